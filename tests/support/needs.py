"""What some tests need from outside the repository: missing, it skips them, or fails them in CI."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    return path if path.exists() else missing(f"{path} is missing")


def program(name):
    return shutil.which(name) or missing(f"{name} is not on the PATH")


def missing(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
