"""Crops that were made elsewhere."""

import zipfile
from io import BytesIO

import cv2
import numpy as np
import pytest

import lipray
from lipray.errors import Reason, VideoError
from lipray.storage import locate, publish
from support.videos import numbered, numbers_in

CROP = np.random.default_rng(0).integers(256, size=(29, 96, 96), dtype=np.uint8)


def saved(save, *arrays, **named):
    file = BytesIO()
    save(file, *arrays, **named)
    return file


def claiming(shape):
    """A header with no data behind it."""
    return saved(
        np.lib.format.write_array_header_1_0, {"descr": "|u1", "fortran_order": False, "shape": shape}
    )


def zipped(file, method=zipfile.ZIP_DEFLATED):
    archive = BytesIO()
    with zipfile.ZipFile(archive, "w", method) as writer:
        writer.writestr("data.npy", file.getvalue())
    return archive


@pytest.mark.parametrize(
    "file", [saved(np.save, CROP), saved(np.savez_compressed, data=CROP)], ids=["npy", "npz"]
)
def test_an_array_passes_unchanged(file):
    assert np.array_equal(lipray.mouth_crop(file), CROP)
    assert np.array_equal(lipray.mouth_crop(file, start=0.2, end=0.6), CROP[5:15])
    assert lipray.mouth_crop(file, size=122).shape == (29, 122, 122)


@pytest.mark.parametrize(
    ("file", "reason", "cause"),
    [
        (saved(np.savez, video=CROP), Reason.UNREADABLE, "key 'data'"),
        (saved(np.save, CROP / 255), Reason.UNREADABLE, "not float64"),
        (saved(np.save, CROP[0]), Reason.UNREADABLE, r"of \(96, 96\)"),
        (saved(np.save, np.array([print])), Reason.UNREADABLE, "not object"),
        (saved(np.save, CROP[:0]), Reason.EMPTY, "no frames"),
        (claiming((29, 96, 96)), Reason.UNREADABLE, "whole"),
        (BytesIO(saved(np.savez, data=CROP).getvalue()[:9999]), Reason.UNREADABLE, "whole"),
        (zipped(saved(np.save, CROP), zipfile.ZIP_BZIP2), Reason.UNREADABLE, "not a crop"),
        (zipped(claiming((10**9, 96, 96))), Reason.TOO_LONG, "limit"),
        (zipped(claiming((29, 8000, 8000))), Reason.TOO_LARGE, "8000 × 8000"),
    ],
)
def test_a_bad_array_is_refused_with_its_cause(file, reason, cause):
    with pytest.raises(VideoError, match=cause) as refusal:
        lipray.mouth_crop(file)
    assert refusal.value.reason == reason


def test_numbered_frames_keep_their_time_when_some_are_missing(cropper, storage):
    for number, frame in enumerate(numbered(30, side=50)):
        if number not in (0, 21, 22):
            publish(locate(f"{storage}/mouth/{number}.jpg"), cv2.imencode(".jpg", frame)[1].tobytes())
    crop = cropper.crop(f"{storage}/mouth", start=0.74, end=1.02)
    assert numbers_in(crop.pixels) == [19, 20, 20, 20, 23, 24, 25]
    assert crop.quality.tracked_share == pytest.approx(5 / 7)
    assert numbers_in(cropper.crop(f"{storage}/mouth", start=0.8, end=0.96).pixels) == [23, 23, 23, 24]
    assert cropper.crop(f"{storage}/mouth").pixels.shape == (29, 96, 96)
    with pytest.raises(VideoError, match="no frames from 5 s"):
        cropper.crop(f"{storage}/mouth", start=5, end=6)
    publish(locate(f"{storage}/mouth/3.jpg"), b"not a picture")
    with pytest.raises(VideoError, match=r"3\.jpg is damaged"):
        cropper.crop(f"{storage}/mouth")


def test_a_folder_without_frames_is_refused(tmp_path):
    with pytest.raises(VideoError, match="a folder without frames"):
        lipray.mouth_crop(tmp_path)
