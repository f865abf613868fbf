import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from lipray.bundles.bundle import MANIFEST, WEIGHTS, Bundle
from lipray.bundles.registry import Registry, resolve
from lipray.cli.main import app
from lipray.errors import LiprayError
from lipray.recognizer import Recognizer
from lipray.storage import locate
from support.bundles import untrained_bundle


@pytest.fixture
def folder(tmp_path):
    untrained_bundle().write(locate(tmp_path / "bundle"))
    return locate(tmp_path / "bundle")


def edit_manifest(folder, **fields):
    (folder / MANIFEST).write_text(json.dumps(json.loads((folder / MANIFEST).read_text()) | fields))


def test_a_bundle_comes_back_whole(storage):
    bundle = untrained_bundle()
    bundle.write(locate(storage))
    assert Bundle.read(locate(storage)) == bundle


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / WEIGHTS).write_bytes(b"other"), "fails its checksum"),
        (lambda folder: (folder / WEIGHTS).unlink(), "weights.safetensors is missing"),
        (lambda folder: (folder / MANIFEST).write_text("{"), "cannot be read"),
        (lambda folder: (folder / MANIFEST).unlink(), "there is no model"),
        (lambda folder: edit_manifest(folder, format_version=99, novelty=1), "format_version 99"),
        (lambda folder: edit_manifest(folder, checksums={"../secret": "0"}), "outside it"),
    ],
)
def test_a_damaged_or_newer_bundle_is_refused_by_name(folder, damage, message):
    damage(folder)
    with pytest.raises(LiprayError, match=message):
        Recognizer.load(folder)


def test_a_custom_backend_is_imported_only_when_trusted(tmp_path):
    untrained_bundle(backend={"kind": "support.backends:PerFrame"}).write(locate(tmp_path))
    with pytest.raises(LiprayError, match=r"would import and run support\.backends:PerFrame"):
        Recognizer.load(tmp_path)
    assert type(Recognizer.load(tmp_path, trust_code=True).scorer.network.backend).__name__ == "PerFrame"


def test_writers_that_finish_together_lose_no_version(storage):
    registry, bundles = Registry.of(storage, "tiny"), [untrained_bundle(seed=seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as writers:
        versions = list(writers.map(registry.add, bundles))
    assert list(registry.versions()) == ["v1", "v2", "v3", "v4"]
    assert [Bundle.read(registry.folder / version) for version in versions] == bundles


def test_a_name_stands_for_its_first_version_until_another_is_promoted(storage):
    registry, run = Registry.of(storage, "tiny"), CliRunner().invoke
    name = str(registry.folder)
    for seed in range(2):
        registry.promote_if_first(registry.add(untrained_bundle(seed=seed)))
    assert resolve(name).name == "v1"
    assert run(app, ["models", "promote", name, "v2"]).exit_code == 0
    listed = [json.loads(line) for line in run(app, ["models", "list", name, "--json"]).stdout.splitlines()]
    assert [(row["version"], row["promoted"]) for row in listed] == [("v1", False), ("v2", True)]

    (registry.folder / "v1" / WEIGHTS).write_bytes(b"other")
    for version, message in [("v1", "checksum"), ("v3", "it has v1, v2")]:
        with pytest.raises(LiprayError, match=message):
            registry.promote(version)
    assert resolve(name).name == "v2"
