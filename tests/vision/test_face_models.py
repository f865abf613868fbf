import pickle
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from lipray.errors import LiprayError
from lipray.vision import FaceModels, face_models


@pytest.fixture(scope="module")
def models():
    return FaceModels.load()


@pytest.fixture
def index(models, tmp_path, monkeypatch):
    """A new user, whose pip sees only this empty folder."""
    monkeypatch.delenv("LIPRAY_FACE_MODELS", raising=False)
    monkeypatch.setattr(face_models, "user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    return tmp_path


def offer_wheel(index, files):
    path = index / "mediapipe-0.10.21-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        info = "mediapipe-0.10.21.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: mediapipe\nVersion: 0.10.21\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\n")
        for name, content in files.items():
            wheel.writestr(f"mediapipe/modules/face/{name}", content)
    return path


def test_the_wheel_is_needed_only_once(models, index):
    wheel = offer_wheel(index, models.files)
    assert FaceModels.load() == models
    wheel.unlink()
    assert FaceModels.load() == models


def test_a_tampered_wheel_is_refused_and_not_cached(models, index):
    offer_wheel(index, models.files | {face_models.MESH: b"other"})
    with pytest.raises(LiprayError, match=r"face_landmark\.tflite is missing or damaged"):
        FaceModels.load()
    assert not list(index.rglob("*.tflite"))


def test_without_an_index_the_error_names_the_way_out(index):
    with pytest.raises(LiprayError, match="LIPRAY_FACE_MODELS"):
        FaceModels.load()


def test_concurrent_loads_share_a_download_and_mend_a_damaged_cache(models, index, monkeypatch):
    downloads = []
    monkeypatch.setattr(face_models, "_download", lambda: downloads.append(time.sleep(0.1)) or models.files)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(FaceModels.load, [None] * 4)) == [models] * 4
    assert len(downloads) == 1
    next(index.rglob("*.tflite")).write_bytes(b"half")
    assert FaceModels.load() == models
    assert len(downloads) == 2


def test_a_named_folder_is_used_as_it_is(models, index, monkeypatch):
    monkeypatch.setenv("LIPRAY_FACE_MODELS", str(index))
    with pytest.raises(LiprayError, match=f"missing or damaged in {index}"):
        FaceModels.load()
    for name, content in models.files.items():
        (index / name).write_bytes(content)
    assert FaceModels.load() == models


def test_models_travel_to_workers_and_into_bundles(models):
    assert pickle.loads(pickle.dumps(models)) == FaceModels.from_files(models.files) == models
