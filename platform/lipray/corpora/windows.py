"""Where to cut a word out of a longer video. Cuts fall on whole frames."""

import sys
from typing import NamedTuple

from lipray.units import FPS

Seconds = tuple[float, float]


class Window(NamedTuple):
    start: float
    end: float
    boundary: Seconds
    """When the word is spoken, from the window's start."""


def centred_window(spoken: Seconds, frames: int, video_frames: int = sys.maxsize) -> Window:
    """A window of fixed length around the word, moved inwards where it would leave the video."""
    centred = round(sum(spoken) / 2 * FPS - frames / 2)
    first = max(0, min(centred, video_frames - frames))
    return _window(first, min(first + frames, video_frames), spoken)


def around(spoken: Seconds, margin_s: float, video_frames: int) -> Window:
    """All that is spoken, and a margin on each side."""
    first, stop = round((spoken[0] - margin_s) * FPS), round((spoken[1] + margin_s) * FPS)
    return _window(max(0, first), min(stop, video_frames), spoken)


def _window(first: int, stop: int, spoken: Seconds) -> Window:
    start, end = first / FPS, stop / FPS
    return Window(
        start, end, (round(max(spoken[0], start) - start, 6), round(min(spoken[1], end) - start, 6))
    )
