import json
import runpy

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import lipray
from lipray.cli.main import app
from lipray.errors import LiprayError
from lipray.models.official import load_official
from lipray.models.scoring import Scorer
from support.needs import shared_data

SETTINGS = {
    "relu_type": "swish",
    "densetcn_block_config": [3, 3, 3, 3],
    "densetcn_growth_rate_set": [384, 384, 384, 384],
    "densetcn_kernel_size_set": [3, 5, 7],
    "densetcn_dilation_size_set": [1, 2, 5],
    "densetcn_reduced_size": 512,
    "densetcn_se": True,
    "densetcn_dropout": 0.2,
}


@pytest.fixture(scope="module")
def expected():
    return np.load(shared_data("official-dctcn") / "expected.npz")


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp("official")
    state_dict = runpy.run_path(str(shared_data("official-dctcn") / "make_checkpoint.py"))["state_dict"]
    for variant in ("plain", "boundary"):
        torch.save({"model_state_dict": state_dict(variant)}, folder / f"{variant}.pth")
    return folder


def gap(log_probs, logits):
    """As a share of the largest logit."""
    return np.abs(log_probs - torch.tensor(logits).log_softmax(0).numpy()).max() / np.abs(logits).max()


def test_imported_weights_give_the_official_logits_even_in_one_batch(checkpoints, expected):
    score = Scorer(load_official(checkpoints / "plain.pth"), torch.device("cpu"), "fp32")
    long, short = score([expected["crop_29"], expected["crop_17"]])
    assert gap(long, expected["logits_29"]) < 1e-4
    assert gap(short, expected["logits_17"]) < 1e-4


def test_the_boundary_model_is_imported_and_read_through_the_command_line(checkpoints, expected, tmp_path):
    (tmp_path / "labels.txt").write_text("\ufeff" + "".join(f"WORD{n:03}\r\n" for n in range(500)))
    np.save(tmp_path / "crop.npy", expected["crop_29"])
    bundle, run = str(tmp_path / "bundle"), CliRunner().invoke
    arguments = [str(checkpoints / "boundary.pth"), "--labels", str(tmp_path / "labels.txt"), "--out", bundle]
    assert run(app, ["models", "import-official", *arguments]).exit_code == 0

    reader = lipray.Recognizer.load(bundle, precision="fp32")
    assert (
        gap(reader.log_probs([expected["crop_29"]], [(0.41, 0.75)])[0], expected["logits_29_boundary"]) < 1e-4
    )
    predict = ["predict", bundle, str(tmp_path / "crop.npy"), "--json"]
    answer = json.loads(run(app, [*predict, "--boundary", "0.41", "0.75"]).stdout)
    assert answer["text"] == f"WORD{expected['logits_29_boundary'].argmax():03}"
    assert "boundary" in str(run(app, predict).exception)


def test_the_authors_json_sets_what_the_weights_cannot_show(checkpoints, tmp_path):
    path = tmp_path / "config.json"
    path.write_text(json.dumps(SETTINGS | {"relu_type": "relu", "densetcn_dilation_size_set": [1, 2, 4]}))
    config = load_official(checkpoints / "plain.pth", path).config
    assert (config.activation, config.backend.dilations) == ("relu", (1, 2, 4))
    path.write_text(json.dumps(SETTINGS | {"densetcn_reduced_size": 256}))
    with pytest.raises(LiprayError, match="do not match"):
        load_official(checkpoints / "plain.pth", path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"model_state_dict": {"trunk.conv1.weight": torch.ones(1)}}, "not a video DC-TCN"),
        (print, "plain tensors"),
    ],
)
def test_other_checkpoints_are_refused_and_never_executed(tmp_path, content, message):
    torch.save(content, tmp_path / "other.pth")
    with pytest.raises(LiprayError, match=message):
        load_official(tmp_path / "other.pth")
