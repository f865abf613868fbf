"""Reading a long crop in sentence-sized segments, cut where the mouth rests.

Pixels alone cannot tell a short breath between sentences from a slow word, so the model has the last say:
where it is uncertain, a doubtful cut is tried the other way too.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import NamedTuple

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
EDIT_JUMP, EDIT_REACH_FRAMES = 0.5, 3  # an edit may lie just past a pause, if speech follows at once
CERTAIN = Reading("", 1.0, uncertain=False)

Read = Callable[[range], Reading]
ReadBatch = Callable[[Sequence[range]], list[Reading]]


class Pause(NamedTuple):
    frames: range
    cut: int
    """At an edit, if the video has one here; otherwise in the middle."""


def read_segments(crop: np.ndarray, stretch: range, read_batch: ReadBatch) -> list[Segment]:
    """The segments of a stretch of the crop's frames. `read_batch` puts runs of frames through the model."""
    known: dict[range, Reading] = {}

    def read(frames: range) -> Reading:
        if frames not in known:
            (known[frames],) = read_batch([frames])
        return known[frames]

    if len(stretch) <= UNCUT_FRAMES:
        return _whole(stretch, read)
    pauses = list(_pauses(crop, stretch))

    def cut(read: Read) -> list[Segment]:
        return [segment for passage in _passages(stretch, pauses) for segment in _read(passage, pauses, read)]

    # What a model without doubts would read is read in any case, and in batches that takes half the time.
    likeliest = map(_frames, cut(lambda frames: CERTAIN))
    for _, neighbours in groupby(likeliest, lambda frames: frames.start // MAX_FRAMES):
        known.update(zip(batch := list(neighbours), read_batch(batch), strict=True))
    return cut(read)


def _pauses(crop: np.ndarray, stretch: range) -> Iterator[Pause]:
    """The runs of frames in which the mouth hardly moves."""
    small = np.stack([cv2.resize(crop[frame], (24, 24), interpolation=cv2.INTER_AREA) for frame in stretch])
    small = small * (100 / (small.mean((1, 2), np.float32, keepdims=True) + 1))
    motion, jump = _motion(small[:, 6:20, 5:19]), _jump(small[:, :7])
    noise, speech = np.percentile(motion, [10, 98])
    still = motion <= noise + min(REST_SHARE * (speech - noise), MAX_REST_MOTION)
    for start, stop in np.flatnonzero(np.diff(still, prepend=False, append=False)).reshape(-1, 2).tolist():
        edit = start + int(jump[start : stop + EDIT_REACH_FRAMES].argmax())
        frames = stretch[start:stop]
        yield Pause(frames, stretch[edit] if jump[edit] > EDIT_JUMP else _middle(frames))


def _motion(lips: np.ndarray) -> np.ndarray:
    """(frames,) how much the lips change. The median passes over an edit, or a jolt of the tracker."""
    change = np.pad(np.abs(lips[2:] - lips[:-2]).mean((1, 2)), 3, "edge")
    return np.asarray(np.median(sliding_window_view(change, 5), axis=1))


def _jump(nose: np.ndarray) -> np.ndarray:
    """(frames,) how much more the nose and cheeks change into each frame than into those around it."""
    change = sliding_window_view(np.pad(np.abs(np.diff(nose, axis=0)).mean((1, 2)), (3, 2)), 5)
    return np.asarray(change[:, 2] - change[:, [0, 1, 3, 4]].max(axis=1))


def _passages(stretch: range, pauses: Sequence[Pause]) -> Iterator[range]:
    """What lies between the long rests, with its margins."""
    rests = [pause.frames for pause in pauses if len(pause.frames) > 2 * MARGIN_FRAMES]
    for before, after in pairwise([range(stretch.start), *rests, range(stretch.stop, stretch.stop)]):
        if before.stop < after.start:
            start, stop = before.stop - MARGIN_FRAMES, after.start + MARGIN_FRAMES
            yield range(max(start, stretch.start), min(stop, stretch.stop))


def _read(frames: range, pauses: Sequence[Pause], read: Read) -> list[Segment]:
    """In one piece, or in two at the longest pause, and those likewise."""
    allowed, middle = frames[MIN_FRAMES:-MIN_FRAMES], _middle(frames)
    inner = [
        p for p in pauses if p.cut in allowed and p.frames.start in frames[1:] and p.frames.stop in frames
    ]
    pause = max(inner, key=lambda pause: (len(pause.frames), -abs(pause.cut - middle)), default=None)
    whole = partial(_whole, frames, read)
    parts = partial(_parts, frames, pause.cut if pause else middle, inner, read)
    if len(frames) > MAX_FRAMES:
        return parts()
    if not pause:
        return whole()
    likelier, other = (parts, whole) if len(pause.frames) >= REST_FRAMES else (whole, parts)
    segments = likelier()
    if any(segment.uncertain for segment in segments):
        return max(segments, other(), key=_certain_letters)
    return segments


def _whole(frames: range, read: Read) -> list[Segment]:
    return [Segment.of(read(frames), frames)]


def _parts(frames: range, cut: int, pauses: Sequence[Pause], read: Read) -> list[Segment]:
    """Something unreadable beside the cut, such as a breath, may belong to the sentence across it."""
    *before, left = _read(range(frames.start, cut), pauses, read)
    right, *after = _read(range(cut, frames.stop), pauses, read)
    seam = range(_frames(left).start, _frames(right).stop)
    if left.uncertain != right.uncertain and len(seam) <= MAX_FRAMES:
        (joined,) = _whole(seam, read)
        if not joined.uncertain:
            return [*before, joined, *after]
    return [*before, left, right, *after]


def _frames(segment: Segment) -> range:
    return range(round(segment.start * FPS), round(segment.end * FPS))


def _middle(frames: range) -> int:
    return (frames.start + frames.stop) // 2


def _certain_letters(segments: Sequence[Segment]) -> int:
    return sum(len(segment.text) for segment in segments if not segment.uncertain)
