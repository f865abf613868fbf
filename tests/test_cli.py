import subprocess
import sys
from pathlib import Path

import pytest

HEAVY = {"av", "cv2", "mediapipe", "numba", "numpy", "pyarrow", "pydantic", "ray", "s3fs", "torch"}


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def imported_by(*arguments):
    lines = python("-X", "importtime", *arguments, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def test_help_imports_nothing_heavy():
    assert imported_by("-m", "lipray", "--help") & (HEAVY | {"typer"}) == {"typer"}


def test_the_version_is_the_changelogs_newest():
    version = python("-m", "lipray", "--version", check=True).stdout.removeprefix("lipray ")
    assert (Path(__file__).parents[1] / "CHANGELOG.md").read_text().split("## ")[1].startswith(version)


def test_training_and_decoding_import_on_a_bare_pytorch_machine():
    modules = imported_by("-c", "import lipray.training.loop, lipray.decoding.beam, lipray.models.official")
    assert modules & {"av", "botocore", "mediapipe", "ray", "s3fs", "torch"} == {"torch"}


def test_missing_s3_credentials_are_no_traceback(monkeypatch, tmp_path):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    done = python("-m", "lipray", "models", "list", "s3://tests/models/ward")
    assert done.returncode == 1
    assert done.stderr.startswith("error: S3 failed: Unable to locate credentials")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.yaml"], "cannot read absent.yaml"),
        (["train", "recipe.yaml", "--set", "train.epoch=5"], "did you mean train.epochs?"),
        (["train", "recipe.yaml"], "make it with `lipray extract`"),
        (["predict", "nowhere", "talk.mp4"], "there is no model at"),
    ],
)
def test_a_mistake_is_one_line_on_stderr_and_a_failure(tmp_path, arguments, message):
    (tmp_path / "recipe.yaml").write_text("name: ward\ndata: {source: manifest.csv}")
    done = python("-m", "lipray", *arguments, cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    assert line.startswith("error: ")
    assert message in line
