"""Reading a long crop in sentence-sized segments, cut where the mouth rests.

Pixels alone cannot tell a short breath between sentences from a slow word, so the model has the last say:
where it is uncertain, a doubtful cut is tried the other way too.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipray.decoding.results import Reading
from lipray.transcript import Segment
from lipray.units import FPS

UNCUT_FRAMES = 4 * FPS  # a clip this short is one utterance, and is read just as evaluation reads it
MIN_FRAMES, MAX_FRAMES = FPS, 20 * FPS  # of a segment
REST_FRAMES = FPS // 2  # a pause this long most likely ends a sentence
MARGIN_FRAMES = FPS  # of stillness, kept before and after speech; the network sees no more of a long rest
# In percent of the crop's brightness, a resting mouth changes by about 0.4 and a speaking one by 2 to 6.
MAX_REST_MOTION, REST_SHARE = 0.7, 0.2


def read_segments(crop: np.ndarray, stretch: range, read: Callable[[range], Reading]) -> list[Segment]:
    """The segments of a stretch of the crop's frames. `read` puts some frames through the model."""
    if len(stretch) <= UNCUT_FRAMES:
        return [Segment.of(read(stretch), stretch)]
    pauses = find_pauses(crop[stretch.start : stretch.stop], stretch.start)
    return [segment for passage in _passages(stretch, pauses) for segment in _read(passage, pauses, read)]


def find_pauses(crop: np.ndarray, first: int = 0) -> list[range]:
    """The runs of frames in which the mouth hardly moves, numbered from `first`."""
    motion = _motion(crop)
    noise, speech = np.percentile(motion, [10, 98])
    still = motion <= noise + min(REST_SHARE * (speech - noise), MAX_REST_MOTION)
    edges = first + np.flatnonzero(np.diff(still, prepend=False, append=False))
    return [range(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


def _motion(crop: np.ndarray) -> np.ndarray:
    """(frames,) how much the lips change. The median passes over a jump cut or a jolt of the tracker."""
    small = np.stack([cv2.resize(frame, (24, 24), interpolation=cv2.INTER_AREA) for frame in crop])
    lips = small[:, 6:20, 5:19] * (100 / (small.mean((1, 2), np.float32, keepdims=True) + 1))
    change = np.abs(lips[2:] - lips[:-2]).mean((1, 2))
    return np.asarray(np.median(sliding_window_view(np.pad(change, 3, "edge"), 5), axis=1))


def _passages(stretch: range, pauses: Sequence[range]) -> Iterator[range]:
    """What lies between the long rests, with its margins."""
    rests = [pause for pause in pauses if len(pause) > 2 * MARGIN_FRAMES]
    for before, after in pairwise([range(stretch.start), *rests, range(stretch.stop, stretch.stop)]):
        if before.stop < after.start:
            start, stop = before.stop - MARGIN_FRAMES, after.start + MARGIN_FRAMES
            yield range(max(start, stretch.start), min(stop, stretch.stop))


def _read(frames: range, pauses: Sequence[range], read: Callable[[range], Reading]) -> list[Segment]:
    allowed = frames[MIN_FRAMES:-MIN_FRAMES]
    inner = [p for p in pauses if _middle(p) in allowed and frames.start < p.start and p.stop < frames.stop]
    pause = max(inner, key=lambda pause: (len(pause), -abs(_middle(pause) - _middle(frames))), default=None)

    def whole() -> list[Segment]:
        return [Segment.of(read(frames), frames)]

    def cut(at: int) -> list[Segment]:
        return _read(range(frames.start, at), inner, read) + _read(range(at, frames.stop), inner, read)

    if len(frames) > MAX_FRAMES:
        return cut(_middle(pause or frames))
    if not pause:
        return whole()
    parts = partial(cut, _middle(pause))
    likelier, other = (parts, whole) if len(pause) >= REST_FRAMES else (whole, parts)
    segments = likelier()
    if any(segment.uncertain for segment in segments):
        return max(segments, other(), key=_certain_letters)
    return segments


def _middle(frames: range) -> int:
    return (frames.start + frames.stop) // 2


def _certain_letters(segments: Sequence[Segment]) -> int:
    return sum(len(segment.text) for segment in segments if not segment.uncertain)
