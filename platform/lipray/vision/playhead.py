"""A container's frames in order, each with the time at which a player would show it."""

from collections.abc import Generator, Iterator
from contextlib import closing
from math import inf
from typing import NamedTuple

import av
import numpy as np

from lipray.units import FPS, SECONDS_PER_FRAME
from lipray.vision.container import MAX_CLOCK_JUMP_SECONDS, MAX_CLOCK_SLIP_SECONDS, Container, damaged
from lipray.vision.frames import decode
from lipray.vision.picture import Display
from lipray.vision.source import check_frame_size


class Timed(NamedTuple):
    frame: av.VideoFrame
    display: Display
    stamp: float | None
    """Seconds by the file's own clock."""
    time: float
    """Seconds from the first frame."""


class Playhead:
    """A place in the video, from which playing goes on where it was left."""

    def __init__(self, container: Container, max_side: int, ahead: bool) -> None:
        self.container, self._max_side, self._ahead = container, max_side, ahead
        self.clock_jumped = False
        self._frames = self._timed(None)
        if (first := next(self._frames, None)) is None:
            raise damaged("no frame can be decoded")
        self.next = first
        self.origin = first.stamp

    def play(self) -> Iterator[tuple[Timed, float]]:
        """Each frame with the time at which it leaves the screen."""
        for following in self._frames:
            shown, self.next = self.next, following
            yield shown, following.time
        last, duration = self.next, self._duration(self.next.frame)
        yield last, last.time + duration
        if last.stamp is not None:
            self.container.check_end(last.stamp + duration)

    def is_before(self, start: float) -> bool:
        return self.next.time < start + SECONDS_PER_FRAME / 2

    def seek(self, start: float) -> bool:
        """To a key frame before `start` seconds. If that fails, this playhead is of no more use."""
        assert self.origin is not None
        container = self.container
        # MPEG streams have no index, so a seek may land past the key frame, and mistime the first frames.
        for margin in (2, 16) if container.clock_may_jump else (0, 2, 16):
            self.close()
            try:
                target = int((self.origin + max(start - margin, 0)) / container.tick)
                container.file.seek(target, stream=container.stream)
            except av.FFmpegError:
                break
            self._frames = self._timed(self.origin)
            if first := next(self._frames, None):
                self.next = first
                if first.stamp is not None and self.is_before(start):
                    return True
        return False

    def _timed(self, origin: float | None) -> Generator[Timed, None, None]:
        """Times count from the timestamp `origin`, or else from the first, and never run backwards."""
        container, tick = self.container, self.container.tick
        max_jump = MAX_CLOCK_JUMP_SECONDS if container.clock_may_jump else inf
        by_order = container.file.format.name == "avi"  # it stores no time of display, and FFmpeg guesses ill
        previous: Timed | None = None
        shape = None
        with closing(decode(container, self._ahead)) as frames:
            for frame in frames:
                if shape != (shape := (frame.width, frame.height, frame.rotation)):
                    check_frame_size(frame.width, frame.height, self._max_side)
                    display = _display(frame, container.stream)
                ticks = frame.dts if by_order else frame.pts
                stamp = None if ticks is None else ticks * tick
                time = None if stamp is None or origin is None else stamp - origin
                if time is None or (previous and not 0 <= time - previous.time < max_jump):
                    behind = previous.time - time if previous and time is not None else inf
                    time = previous.time + self._duration(previous.frame) if previous else 0.0
                    if stamp is not None and not 0 < behind < MAX_CLOCK_SLIP_SECONDS:
                        origin = stamp - time  # the first frame, or recordings joined end to end
                        self.clock_jumped |= previous is not None
                yield (previous := Timed(frame, display, stamp, time))

    def _duration(self, frame: av.VideoFrame) -> float:
        stated = (frame.duration or 0) * self.container.tick
        return stated or 1 / float(self.container.stream.guessed_rate or FPS)

    def close(self) -> None:
        """Ends the decoding, which refers back to this and would wait for the garbage collector."""
        self._frames.close()


def _display(frame: av.VideoFrame, stream: av.VideoStream) -> Display:
    right, down = 1 + 0j, 1j
    if side_data := frame.side_data.get("DISPLAYMATRIX"):  # `frame.rotation` alone would miss a mirror
        a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
        if a * d != b * c:
            right, down = complex(a, b) / abs(complex(a, b)), complex(c, d) / abs(complex(c, d))
    aspect = float(stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio or 1)
    return Display(right * min(aspect, 1), down / max(aspect, 1))
