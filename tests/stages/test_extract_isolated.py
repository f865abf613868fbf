import time
import tracemalloc
from contextlib import closing
from functools import partial

import numpy as np
import psutil
import pytest

from lipray.config.crop import CropConfig
from lipray.errors import LiprayError, Reason, VideoError
from lipray.stages.isolated import IsolatedCropper
from lipray.storage import storage_errors
from lipray.vision import Cropper
from support.cropping import ScriptedCropper, pixels_of
from support.s3 import free_ports, s3_environment

BUILD = partial(ScriptedCropper, CropConfig(size=16))


@pytest.mark.parametrize(("act", "cause"), [("crash", "SIGSEGV"), ("spin", "hangs")])
def test_a_crash_or_hang_costs_that_video_only(tmp_path, act, cause):
    (tmp_path / "bad").write_text(f"bad {act}")
    (tmp_path / "good").write_text("good")
    with closing(IsolatedCropper(BUILD, cpu_seconds=0.5)) as cropper:
        with pytest.raises(VideoError, match=cause) as refusal:
            cropper.crop(str(tmp_path / "bad"))
        assert refusal.value.reason is Reason.DECODER_CRASH
        np.testing.assert_array_equal(cropper.crop(str(tmp_path / "good")).pixels, pixels_of("good"))


def test_a_crop_arrives_without_being_copied(tmp_path):
    (tmp_path / "video").write_text("video")
    with closing(IsolatedCropper(partial(ScriptedCropper, CropConfig(size=512)), cpu_seconds=5)) as cropper:
        tracemalloc.start()
        pixels = cropper.crop(str(tmp_path / "video")).pixels
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1.5 * pixels.nbytes
    np.testing.assert_array_equal(pixels, pixels_of("video", 512))


def test_a_stalled_read_is_not_blamed_on_the_video(tmp_path):
    (tmp_path / "video").write_text("video block")
    with closing(IsolatedCropper(BUILD, cpu_seconds=0.1)) as cropper, pytest.raises(TimeoutError):
        cropper.crop(str(tmp_path / "video"))


def test_an_s3_outage_under_the_real_decoder_is_not_blamed_on_the_video(monkeypatch):
    nobody_listens = s3_environment(*free_ports(1)) | {"AWS_MAX_ATTEMPTS": "1"}
    for name, value in nobody_listens.items():
        monkeypatch.setenv(name, value)
    with (
        closing(IsolatedCropper(partial(Cropper, CropConfig()), cpu_seconds=60)) as cropper,
        pytest.raises(LiprayError, match="S3 failed"),
        storage_errors(),
    ):
        cropper.crop("s3://tests/video.mp4")


def test_a_child_that_cannot_start_blames_no_video():
    with pytest.raises(RuntimeError, match="did not start"):
        IsolatedCropper(ScriptedCropper, cpu_seconds=1).crop("any.mp4")


def test_an_idle_child_ends_and_another_takes_the_next_video(tmp_path):
    (tmp_path / "first").write_text("first")
    (tmp_path / "second").write_text("second kill the decoder once")
    others = set(psutil.Process().children())
    with closing(IsolatedCropper(BUILD, cpu_seconds=5, idle_seconds=0.5)) as cropper:
        cropper.crop(str(tmp_path / "first"))
        (child,) = set(psutil.Process().children()) - others
        while child.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)
        np.testing.assert_array_equal(cropper.crop(str(tmp_path / "second")).pixels, pixels_of("second"))
