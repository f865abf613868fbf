import json

import numpy as np
import pytest
import torch

from lipray import LiprayError, Recognizer
from lipray.bundles.bundle import DECODER, FACE_MODELS, Bundle
from lipray.cli.export import export
from lipray.models.inputs import word_flags
from lipray.storage import locate
from support.bundles import TINY, untrained_bundle
from support.needs import ROOT

MODELS = {
    "sentence": {"input": {"resize": 48, "window": 16}, "members": 3},
    "word": {"boundaries": True, "backend": TINY["backend"] | {"kind": "released", "dilations": [2]}},
}


def with_uneven_norms(bundle):
    """Untrained members all have the same BatchNorm, which would hide one's standing in for another's."""
    weights = {name: x + torch.rand_like(x) / 4 if x.ndim == 1 else x for name, x in bundle.weights().items()}
    return Bundle.pack(bundle.manifest, weights, bundle.part(DECODER), bundle.part(FACE_MODELS))


@pytest.mark.parametrize("task", MODELS)
def test_onnx_scores_as_pytorch_does_at_any_batch_size_and_length(task, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    with_uneven_norms(untrained_bundle(task, **MODELS[task])).write(locate(tmp_path / "bundle"))
    export(str(tmp_path / "bundle"), str(tmp_path / "model.onnx"))
    session, reader = (
        onnxruntime.InferenceSession(tmp_path / "model.onnx"),
        Recognizer.load(tmp_path / "bundle", precision="fp32"),
    )

    assert f"Exporting {tmp_path / 'bundle'}" in capsys.readouterr().err
    assert str(ROOT).encode() not in (tmp_path / "model.onnx").read_bytes()
    assert tuple(json.loads(session.get_modelmeta().custom_metadata_map["labels"])) == reader.labels
    for lengths in ([31, 12, 5], [6]):
        crops = np.random.default_rng(0).integers(0, 256, (len(lengths), max(lengths), 96, 96), np.uint8)
        inputs = {"crops": crops, "lengths": np.array(lengths)}
        if task == "word":
            inputs["boundaries"] = np.array([word_flags((0, 0.1), max(lengths))] * len(lengths))
        (scores,) = session.run(None, inputs)
        for crop, length, got in zip(crops, lengths, scores, strict=True):
            (expected,) = reader.log_probs([crop[:length]], [(0, 0.1)])
            np.testing.assert_allclose(got[: len(expected)], expected, atol=1e-3)


def test_missing_packages_are_named(monkeypatch):
    monkeypatch.setattr("lipray.cli.export.find_spec", lambda name: None)
    with pytest.raises(LiprayError, match="pip install onnx onnxscript"):
        export("anything", "model.onnx")


def test_an_existing_file_is_not_replaced(tmp_path):
    (tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(LiprayError, match="exists"):
        export("anything", str(tmp_path / "model.onnx"))
