"""Any video file as upright pictures at 25 fps, chosen by their timestamps."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from math import ceil, inf

from lipray.units import FPS
from lipray.vision.container import check_size, opened
from lipray.vision.picture import Picture
from lipray.vision.playhead import Playhead
from lipray.vision.source import Reader, Span

_STEADY_CLOCKS: dict[tuple[int, int], bool] = {}  # by file, so that its many clips share one reading of it


def _first_frame_from(seconds: float) -> int:
    return ceil(seconds * FPS - 0.499)


class Video(ExitStack):
    """The span of a file. It stays open for the `with` block, since a video of many scenes is played from
    many places, and starting afresh for each would take time as the square of its length."""

    def __init__(self, reader: Reader, span: Span, max_side: int, ahead: bool) -> None:
        super().__init__()
        self.span, self._reader, self._max_side, self._ahead = span, reader, max_side, ahead
        self._playheads: list[Playhead] = []
        self._seek_failed = False
        self._trusted_seconds = 0.0
        """How far the video can be played before its length must be checked."""

    def pictures(self, first: int = 0, stop: int | None = None) -> Iterator[Picture]:
        """Frames, counted from the span's first. Each 40 ms gets the one that is on screen in its middle, as
        with `ffmpeg -r 25`."""
        span = self.span
        index = first = span.first + first
        stop = span.stop if stop is None else span.first + stop
        for shown, until in self._playhead(first).play():
            if until > self._trusted_seconds:
                self._check_length()
            reach = _first_frame_from(until)
            span.check(reach)
            if reach > index:
                picture = Picture(shown.frame, shown.display)
                while index < reach:
                    yield picture
                    index += 1
                    if index == stop:
                        return
        check_size(self._reader)
        if index == first:
            raise span.past_the_end()

    def _playhead(self, first: int) -> Playhead:
        """One at or before that frame. Where seeking is impossible, a few take turns at going forward."""
        start, heads = first / FPS, self._playheads
        if first > FPS and self._can_seek(head := heads[-1] if heads else self._new_playhead()):
            if head.seek(start):
                return head
            heads.remove(head)
            self._seek_failed = True
        behind = [head for head in heads if _first_frame_from(head.next.time) <= first]
        return max(behind, key=lambda head: head.next.time) if behind else self._new_playhead()

    def _new_playhead(self) -> Playhead:
        container = self.enter_context(opened(self._reader, self._max_side))
        if not self._trusted_seconds:
            self._trusted_seconds = container.stated_seconds + 1
            if not self.span.allows(container.stated_seconds * FPS):
                self._check_length()
        self._playheads.append(self.enter_context(closing(Playhead(container, self._max_side, self._ahead))))
        return self._playheads[-1]

    def _check_length(self) -> None:
        self._trusted_seconds = inf
        if not self.span.allows(inf):
            with opened(self._reader, self._max_side) as container:
                container.check_length(self.span)

    def _can_seek(self, head: Playhead) -> bool:
        if self._seek_failed or head.origin is None:
            return False
        if not head.container.clock_may_jump:
            return not any(each.clock_jumped for each in self._playheads)
        file = self._reader.size, hash(self._reader.head(2**16))
        if file not in _STEADY_CLOCKS:
            with opened(self._reader, self._max_side) as container:
                steady = container.has_steady_clock()
            if self._reader.failure:  # only a part was seen
                raise self._reader.failure
            _STEADY_CLOCKS[file] = steady
        return _STEADY_CLOCKS[file]
