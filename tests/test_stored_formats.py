"""What a release has stored must open whole, and mean the same, in every later release."""

import json
import shutil
from dataclasses import asdict
from hashlib import sha256

import numpy as np
import pytest
import torch

from lipray import Recognizer
from lipray.bundles.bundle import FACE_MODELS, FORMAT_VERSION, Bundle, read_manifest
from lipray.bundles.parent import plan_job
from lipray.bundles.registry import Registry
from lipray.config.recipe import Recipe
from lipray.shards.codec import decode_crop
from lipray.shards.dataset import Dataset
from lipray.storage import locate, publish
from lipray.vision import FaceModels
from support.needs import ROOT
from support.training import trained

FIXTURES = ROOT / "tests" / "fixtures"
FIRST = FIXTURES / "format-1"
RECORDS = {
    path.parent.name: json.loads(path.read_text()) for path in sorted(FIXTURES.glob("*/recorded.json"))
}
RECORDED = RECORDS[FIRST.name]
BUNDLES = {
    f"{folder}/models/{name}": outputs
    for folder, recorded in RECORDS.items()
    for name, outputs in recorded["bundles"].items()
}


@pytest.fixture
def stored(tmp_path):
    """A copy, with Google's face models put back."""
    folder = locate(shutil.copytree(FIXTURES, tmp_path / "stored"))
    for bundle in BUNDLES:
        for name, content in FaceModels.load().files.items():
            publish(folder / bundle / FACE_MODELS / name, content)
    return folder


@pytest.fixture
def dataset(stored):
    return Dataset.open(stored / FIRST.name / "datasets" / "drawn")


def assert_holds(found, recorded, tolerance=0):
    """Later releases may add fields, but must keep these."""
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            assert_holds(found[key], value, tolerance)
    elif isinstance(recorded, list):
        for ours, theirs in zip(found, recorded, strict=True):
            assert_holds(ours, theirs, tolerance)
    else:
        assert found == (pytest.approx(recorded, abs=tolerance) if isinstance(recorded, float) else recorded)


def test_every_bundle_format_has_its_fixtures():
    versions = {
        json.loads((FIXTURES / name / "bundle.json").read_text())["format_version"] for name in BUNDLES
    }
    assert versions == set(range(1, FORMAT_VERSION + 1))


def test_the_dataset_has_its_rows_pixels_and_rejections(dataset):
    rows = [row for split in ("train", "val", "test") for row in dataset.table(split).to_pylist()]
    assert dataset.id == RECORDED["dataset"]
    assert_holds(rows, RECORDED["rows"])
    assert_holds(sorted(dataset.index().to_pylist(), key=lambda row: row["id"]), RECORDED["rows"])
    assert [sha256(decode_crop(row["crop"]).tobytes()).hexdigest() for row in rows] == RECORDED["pixels"]
    assert_holds(dataset.rejected().to_pylist(), RECORDED["rejected"])
    written = json.loads((FIRST / "datasets" / "drawn" / "dataset.json").read_text())
    assert_holds(dataset.manifest.model_dump(), written)


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_keeps_all_its_settings(stored, name):
    folder = stored / name
    assert_holds(
        read_manifest(folder).model_dump(mode="json"), json.loads((folder / "bundle.json").read_text())
    )
    for file, content in Recognizer.load(folder).decoder.to_files().items():
        if file.endswith(".json"):
            assert_holds(json.loads(content), json.loads((folder / "decoder" / file).read_text()))


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_gives_its_scores_and_readings(stored, dataset, name):
    recorded, reader = BUNDLES[name], Recognizer.load(stored / name, precision="fp32")
    (scores,) = reader.log_probs([decode_crop(dataset.table("train")["crop"][0].as_py())])
    np.testing.assert_allclose(scores, recorded["scores"], atol=1e-3)
    assert_holds(asdict(reader.decoder.read(scores)), recorded["reading"], 1e-3)

    # Finding the face rounds differently on other processors.
    result = reader.predict(str(FIRST / "we-owe.mp4"))
    essence = {key: recorded["video"][key] for key in ("text", "confidence", "uncertain", "words", "model")}
    assert_holds(asdict(result), essence, 0.05)


def test_a_word_model_keeps_its_profiles(stored):
    folder = stored / "format-2" / "models" / "word" / "v1"
    written = np.load(folder / "decoder" / "profiles.npy")
    np.testing.assert_array_equal(Recognizer.load(folder).decoder.profiles.typical, written)


def test_the_registry_has_its_versions_and_takes_more(stored):
    registry = Registry.of(stored / FIRST.name, "sentence")
    assert list(registry.versions()) == ["v1", "v2"]
    assert Recognizer.load(registry.folder).version == "v1"
    registry.promote("v2")
    assert Recognizer.load(registry.folder).version == "v2"
    assert registry.add(Bundle.read(registry.folder / "v1")) == "v3"


@pytest.mark.parametrize("name", ["format-1/models/sentence/v1", "format-2/models/ensemble/v1"])
def test_a_bundle_can_be_fine_tuned_on_the_dataset(stored, dataset, tmp_path, name):
    parent = stored / name
    train = {"init_from": str(parent), "epochs": 1, "learning_rate": 1e-3, "warmup": 0}
    job = plan_job(Recipe(name="again", data={"source": ""}, train=train), dataset)
    (_, weights), before = trained(job, tmp_path), Bundle.read(parent).weights()
    assert 0 < torch.dist(weights["head.weight"], before["head.weight"], torch.inf) < 0.01
