"""However a video was saved, it gives the crop of its clean original."""

from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

import lipray
from lipray.errors import Reason
from support.needs import shared_data
from support.videos import FRAMES, QUICK, correlation, drawn, filmed, placed, scaled, swung, write_video


def at_rate(folder, frames, rate):
    shown = ((np.arange(round(len(frames) * rate / 25)) + 0.5) * 25 / rate).astype(int)  # as FFmpeg does
    return write_video(folder / "v.mp4", frames[shown], rate=rate)


def variable_rate(folder, frames):
    ticks = sorted({*range(0, 4 * len(frames), 4), *range(20, 70)})
    return write_video(folder / "v.mkv", frames[np.array(ticks) // 4], rate=100, ticks=ticks)


def size_changes(folder, frames):
    """Two recordings joined end to end, so the clock starts again too."""
    halves = write_video(folder / "a.ts", frames[:20]), write_video(folder / "b.ts", scaled(frames[20:], 1.5))
    (folder / "v.ts").write_bytes(b"".join(half.read_bytes() for half in halves))
    return folder / "v.ts"


def gif(folder, frames):
    first, *rest = (Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE) for frame in frames)
    first.save(folder / "v.gif", save_all=True, append_images=rest, duration=40)
    return folder / "v.gif"


def woven(frames):
    """Odd rows are half a frame later."""
    frames = frames.copy()
    frames[:-1, 1::2] = frames[:-1, 1::2] // 2 + frames[1:, 1::2] // 2
    return frames


def saved(name, change=lambda frames: frames, **options):
    return lambda folder, frames: write_video(folder / name, change(frames), **options)


def turned(quarters):
    return lambda frames: np.rot90(frames, -quarters, axes=(1, 2))


WAYS = {
    "rotated 90": saved("v.mp4", turned(1), turn=(90,)),
    "rotated 180": saved("v.mov", turned(2), turn=(180,)),
    "rotated 270": saved("v.mp4", turned(3), turn=(270,)),
    "sideways, no flag": saved("v.mp4", turned(1)),
    "upside down, no flag": saved("v.mp4", turned(2)),
    "mirrored": saved("v.mp4", lambda frames: frames[:, :, ::-1], turn=(0, True)),
    "wide pixels": saved("v.mp4", lambda frames: scaled(frames, 0.75, 1), aspect=Fraction(4, 3)),
    "narrow pixels": saved("v.mkv", lambda frames: scaled(frames, 1.5, 1), aspect=Fraction(2, 3)),
    "wide pixels, rotated": saved(
        "v.mp4", lambda frames: turned(1)(scaled(frames, 1, 0.75)), aspect=Fraction(4, 3), turn=(90,)
    ),
    "30 fps": lambda folder, frames: at_rate(folder, frames, Fraction(30000, 1001)),
    "50 fps": lambda folder, frames: at_rate(folder, frames, 50),
    "variable rate": variable_rate,
    "10 bits": saved("v.mkv", pixels="yuv422p10le"),
    "10 bits, rare matrix": saved(
        "v.mkv", pixels="yuv420p10le", options=QUICK["libx264"] | {"x264-params": "colormatrix=bt2020c"}
    ),
    "WMV": saved("v.wmv", codec="wmv2"),
    "Ogg": saved("v.ogv", codec="libvpx"),
    "interlaced": saved("v.mpg", woven, codec="mpeg2video", options={"flags": "+ilme+ildct"}),
    "GIF": gif,
    "full range": saved("v.mp4", full_range=True),
    "grey": saved("v.mkv", codec="ffv1", pixels="gray", full_range=True),
    "RGB": saved("v.avi", codec="rawvideo", pixels="bgr24"),
    "MJPEG": saved("v.avi", codec="mjpeg", pixels="yuvj422p"),
    "MPEG-2": saved("v.mpg", codec="mpeg2video"),
    "odd size": saved("v.mkv", lambda frames: frames[:, 1:, 1:], pixels="yuv444p"),
    "no duration": saved("v.webm", codec="libvpx", muxing={"live": "1"}),
    "no timestamps": saved("v.h264"),
    "late start": saved("v.ts", ticks=range(90_000, 90_000 + FRAMES)),
    "size changes": size_changes,
    "small face": saved("v.mp4", lambda frames: placed(scaled(frames, 0.6), 1280, 720, 900, 420)),
    "large face": saved("v.mp4", lambda frames: scaled(frames, 3)),
    "fast head": saved("v.mp4", swung),
    "odd name": saved("-concat: 50% [a] %d?#'é 口.TXT", format="mp4"),
}


@pytest.mark.parametrize("footage", [drawn, filmed])
@pytest.mark.parametrize(("number", "way"), list(enumerate(WAYS)), ids=list(WAYS))
def test_each_way_of_saving_gives_the_same_crop(cropper, crop_of, tmp_path, footage, number, way):
    frames = footage(number % 10)
    clean, crop = crop_of(frames).pixels, cropper.crop(WAYS[way](tmp_path, frames))
    assert abs(len(crop.pixels) - FRAMES) <= 1
    assert correlation(crop.pixels, clean) >= 0.95
    # Correlation is blind to a wrong colour range.
    assert crop.pixels.mean() == pytest.approx(clean.mean(), abs=3)
    assert crop.pixels.std() == pytest.approx(clean.std(), rel=0.08)
    assert (crop.quality.faces, crop.quality.tracked_share) == (1, 1)


def test_real_files_give_the_clean_crop():
    folder = shared_data("videos-as-saved")
    clean = lipray.mouth_crop(folder / "clean.mp4")
    crops = {path.name: lipray.mouth_crop(path) for path in folder.iterdir() if "refuse" not in path.name}
    assert len(crops) == 21
    for name, crop in crops.items():
        assert abs(len(crop) - 75) <= 2, name
        assert correlation(crop[8:], clean[8:]) >= 0.95, name


@pytest.mark.parametrize(
    ("name", "reason", "cause"),
    [
        ("refuse_audio_only.m4a", Reason.NO_VIDEO, "only audio"),
        ("refuse_empty.mp4", Reason.EMPTY, "is empty"),
        ("refuse_no_face.mp4", Reason.NO_FACE, "no face found"),
        ("refuse_not_video.mp4", Reason.UNREADABLE, "not a video"),
        ("refuse_playlist.mp4", Reason.UNREADABLE, "a playlist"),
        ("refuse_truncated.mp4", Reason.UNREADABLE, "a truncated"),
    ],
)
def test_real_files_are_refused_with_their_cause(name, reason, cause):
    with pytest.raises(lipray.VideoError, match=f"{name}: .*{cause}") as refusal:
        lipray.mouth_crop(shared_data("videos-as-saved") / name)
    assert refusal.value.reason == reason
