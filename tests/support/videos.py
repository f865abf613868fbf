"""Footage of faces, the many ways in which it gets saved, and how alike two crops are."""

from fractions import Fraction
from functools import cache
from itertools import islice

import av
import cv2
import numpy as np

from lipray.corpora.faces import talking_face
from support.needs import shared_data

FRAMES = 40
QUICK = {"libx264": {"preset": "ultrafast", "crf": "16"}, "libvpx": {"deadline": "realtime"}}


@cache
def drawn(speaker=0, text="cats love milk"):
    """RGB (FRAMES, 240, 320, 3): a drawn face that talks."""
    frames = np.array(list(talking_face(text, speaker, np.random.default_rng(speaker))))
    frames = np.resize(frames, (FRAMES, *frames.shape[1:]))
    return np.pad(frames, ((0, 0), (40, 40), (80, 80), (0, 0)), mode="edge")


@cache
def filmed(number=0):
    """RGB (FRAMES, 288, 360, 3): one of ten real people, talking."""
    paths = sorted(shared_data("grid-speakers").glob("s*/*.mpg"))
    with av.open(paths[number % len(paths)]) as video:
        frames = islice(video.decode(video=0), 12, 12 + FRAMES)
        return np.array([frame.to_ndarray(format="rgb24") for frame in frames])


def write_video(path, frames, *, codec="libx264", pixels="yuv420p", rate=25, ticks=None, **more):
    """Encode RGB frames. `ticks` are their timestamps in 1/rate s; `turn` sets a display rotation."""
    with av.open(path, "w", format=more.get("format"), options=more.get("muxing")) as video:
        options = more.get("options", QUICK.get(codec, {}))
        stream = video.add_stream(codec, rate=rate, options=options, pix_fmt=pixels)
        stream.height, stream.width = frames[0].shape[:2]
        stream.codec_context.thread_count = 1
        if codec != "libx264":
            stream.bit_rate = 4_000_000
        if "aspect" in more:
            stream.codec_context.sample_aspect_ratio = more["aspect"]
        if "turn" in more:
            stream.set_display_rotation(*more["turn"])
        levels = "JPEG" if more.get("full_range") or "j" in pixels else "MPEG"
        if more.get("full_range"):
            stream.codec_context.color_range = av.video.reformatter.ColorRange.JPEG
        for tick, rgb in zip(ticks or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24")
            frame = frame.reformat(format=pixels, dst_color_range=levels, threads=1)
            frame.pts, frame.time_base = tick, 1 / Fraction(rate)
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    return path


def scaled(frames, x, y=None):
    size = (round(frames.shape[2] * x / 2) * 2, round(frames.shape[1] * (y or x) / 2) * 2)
    method = cv2.INTER_AREA if x < 1 else cv2.INTER_CUBIC
    return np.array([cv2.resize(frame, size, interpolation=method) for frame in frames])


def placed(frames, width, height, left, top):
    canvas = np.full((len(frames), height, width, 3), 90, np.uint8)
    canvas[:, top : top + frames.shape[1], left : left + frames.shape[2]] = frames
    return canvas


def side_by_side(*footages):
    height = max(frames.shape[1] for frames in footages)
    return np.concatenate([placed(frames, frames.shape[2], height, 0, 0) for frames in footages], axis=2)


def swung(frames, hertz=1.5):
    """The head thrown about by 60 pixels, 15 degrees and 15 % in size."""
    height, width = frames.shape[1:3]
    moved = []
    for index, frame in enumerate(frames):
        phase = 2 * np.pi * hertz * index / 25
        matrix = cv2.getRotationMatrix2D(
            (width / 2, height / 2), 15 * np.sin(phase), 1 + 0.15 * np.sin(phase / 2)
        )
        matrix[:, 2] += (60 + 60 * np.sin(phase), 40 + 30 * np.cos(phase * 0.7))
        moved.append(
            cv2.warpAffine(frame, matrix, (width + 120, height + 80), borderMode=cv2.BORDER_REPLICATE)
        )
    return np.array(moved)


def correlation(crop, reference):
    frames = min(len(crop), len(reference))
    return np.corrcoef(crop[:frames].ravel(), reference[:frames].ravel())[0, 1]


def numbered(count, side=32):
    """RGB frames whose brightness tells their number, up to 60; `numbers_in` reads it back from a crop."""
    return np.broadcast_to(
        (8 + 4 * (np.arange(count) % 60)).astype(np.uint8)[:, None, None, None], (count, side, side, 3)
    )


def numbers_in(crop):
    return np.round((crop.mean(axis=(1, 2)) - 8) / 4).astype(int).tolist()
