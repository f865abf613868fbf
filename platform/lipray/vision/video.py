"""Any video file as upright pictures at 25 fps, chosen by their timestamps."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, pairwise
from math import ceil, inf
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.format import Flags
from av.stream import Discard, Disposition

from lipray.errors import Reason, VideoError
from lipray.units import FPS, SECONDS_PER_FRAME
from lipray.vision.picture import Display, Picture
from lipray.vision.source import Reader, Span, check_frame_size

# Formats that hold their own data. Playlists (concat, HLS, DASH) would open other files and URLs.
VIDEO_FORMATS = (
    "mov,matroska,avi,mpeg,mpegts,mpegvideo,flv,asf,ogg,mxf,dv,gif,ivf,nut,h264,hevc,m4v,yuv4mpegpipe"
)
SOUND_FORMATS = "mp3,wav,flac,aac,aiff"  # opened only to say that they have no picture
SELF_CONTAINED = {"format_whitelist": f"{VIDEO_FORMATS},{SOUND_FORMATS}", "protocol_whitelist": "none"}
MAX_BAD_PACKETS = 25
MAX_CLOCK_JUMP_SECONDS = 10
MAX_CLOCK_SLIP_SECONDS = 0.5
MATROSKA_SEGMENT = re.compile(rb"\x1a\x45\xdf\xa3.{1,99}?\x18\x53\x80\x67\x01(.{7})", re.DOTALL)
_STEADY_CLOCKS: dict[tuple[int, int], bool] = {}  # by file, so that its many clips share one reading of it


class Timed(NamedTuple):
    frame: av.VideoFrame
    display: Display
    stamp: float | None
    """Seconds by the file's own clock."""
    time: float
    """Seconds from the first frame."""


class Video:
    def __init__(self, reader: Reader, max_side: int) -> None:
        self._reader = reader
        self._max_side = max_side
        self._seekable = True

    def pictures(self, span: Span) -> Iterator[Picture]:
        """Each 40 ms gets the frame that is on screen in the middle of it, as with `ffmpeg -r 25`."""
        index = span.first
        for shown, until in self._frames(span):
            stop = ceil(until * FPS - 0.499)
            span.check(stop)
            if stop > index:
                picture = Picture(shown.frame, shown.display)
                while index < stop:
                    yield picture
                    index += 1
                    if index == span.stop:
                        return
        if index == span.first:
            raise span.past_the_end()

    def _frames(self, span: Span) -> Iterator[tuple[Timed, float]]:
        """Frames from the span's start or earlier, each with the time at which it leaves the screen."""
        with ExitStack() as files:
            container, stream = files.enter_context(self._open())
            if not span.allows(_stated_seconds(container) * FPS):
                _check_length(span, container, stream)
                container, stream = files.enter_context(self._open())
            if span.first > FPS and _clock_may_jump(container):
                self._seekable = self._has_steady_clock()
                container, stream = files.enter_context(self._open())
            frames = self._timed(container, stream)
            shown = next(frames, None)
            if shown is None:
                raise _damaged("no frame can be decoded")
            if span.first > FPS and self._seekable and shown.stamp is not None:
                frames = self._seek(container, stream, shown.stamp, span.first / FPS)
                if (shown := next(frames, None)) is None:
                    frames = self._timed(*files.enter_context(self._open()))
                    shown = next(frames)
            for following in frames:
                yield shown, following.time
                shown = following
            yield shown, shown.time + _duration(shown.frame, stream)
            _check_complete(container, stream, shown)
            if (stated := _stated_bytes(self._reader)) > self._reader.size:
                raise _damaged(f"it is truncated at {self._reader.size:,} of {stated:,} bytes")

    def _has_steady_clock(self) -> bool:
        """In recordings that were joined end to end, seeking by timestamp would land in the wrong one."""
        self._reader.seek(0)
        file = self._reader.size, hash(self._reader.read(2**16))
        if file not in _STEADY_CLOCKS:
            with self._open() as (container, stream):
                ticks = (packet.dts for packet in _packets(container, stream) if packet.dts is not None)
                steps = ((later - earlier) * _tick(stream) for earlier, later in pairwise(ticks))
                steady = all(-MAX_CLOCK_SLIP_SECONDS < step < MAX_CLOCK_JUMP_SECONDS for step in steps)
            if self._reader.failure:  # only a part was seen
                raise self._reader.failure
            _STEADY_CLOCKS[file] = steady
        return _STEADY_CLOCKS[file]

    def _seek(
        self, container: InputContainer, stream: av.VideoStream, origin: float, start: float
    ) -> Iterator[Timed]:
        """Frames from a key frame before `start`, or none if seeking cannot reach one."""
        # MPEG streams have no index, so a seek may land past the key frame, and mistime the first frames.
        for margin in (2, 16) if _clock_may_jump(container) else (0, 2, 16):
            try:
                container.seek(int((origin + max(start - margin, 0)) / _tick(stream)), stream=stream)
            except av.FFmpegError:
                break
            frames = self._timed(container, stream, origin)
            first = next(frames, None)
            if first and first.stamp is not None and first.time < start + SECONDS_PER_FRAME / 2:
                return chain([first], frames)
        return iter(())

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        self._reader.seek(0)
        options = SELF_CONTAINED | {"max_pixels": str(self._max_side**2)}  # opening decodes a frame or two
        try:
            with av.open(self._reader, "r", options=options, metadata_errors="ignore") as file:
                yield file, self._stream(file)
        except av.FFmpegError:
            raise VideoError(Reason.UNREADABLE, _diagnose(self._reader)) from None

    def _stream(self, container: InputContainer) -> av.VideoStream:
        streams = [
            each for each in container.streams.video if not each.disposition & Disposition.attached_pic
        ]
        if not streams:
            raise VideoError(
                Reason.NO_VIDEO, "there is no video stream, only audio; lip reading needs pictures."
            )
        stream = streams[0]
        if stream.codec_context is None:
            raise _damaged("its codec is unknown")
        check_frame_size(stream.width, stream.height, self._max_side)
        stream.thread_count = 1
        for other in container.streams:
            other.discard = Discard.default if other is stream else Discard.all
        return stream

    def _timed(
        self, container: InputContainer, stream: av.VideoStream, origin: float | None = None
    ) -> Iterator[Timed]:
        """Times count from the timestamp `origin`, or else from the first, and never run backwards."""
        tick = _tick(stream)
        max_jump = MAX_CLOCK_JUMP_SECONDS if _clock_may_jump(container) else inf
        by_order = container.format.name == "avi"  # it stores no time of display, and FFmpeg's guess is wrong
        previous: Timed | None = None
        shape = None
        for frame in _decode(container, stream):
            if shape != (shape := (frame.width, frame.height, frame.rotation)):
                check_frame_size(frame.width, frame.height, self._max_side)
                display = _display(frame, stream)
            ticks = frame.dts if by_order else frame.pts
            stamp = None if ticks is None else ticks * tick
            time = None if stamp is None or origin is None else stamp - origin
            if time is None or (previous and not 0 <= time - previous.time < max_jump):
                behind = previous.time - time if previous and time is not None else inf
                time = previous.time + _duration(previous.frame, stream) if previous else 0.0
                if stamp is not None and not 0 < behind < MAX_CLOCK_SLIP_SECONDS:
                    origin = stamp - time  # the first frame, or recordings joined end to end
                    self._seekable &= previous is None
            yield (previous := Timed(frame, display, stamp, time))


def _packets(container: InputContainer, stream: av.VideoStream) -> Iterator["av.Packet[av.VideoStream]"]:
    """Up to the empty one that drains the decoder; past it, PyAV trips over streams that began midway."""
    for packet in container.demux(stream):
        if packet.size:
            yield packet
        elif packet.pts is None:
            yield packet
            return


def _decode(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """Like a player, passes over a little damage."""
    bad_packets = 0
    for packet in _packets(container, stream):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            bad_packets += 1
            if bad_packets > MAX_BAD_PACKETS:
                raise _damaged(f"over {MAX_BAD_PACKETS} frames cannot be decoded") from None


def _clock_may_jump(container: InputContainer) -> bool:
    return Flags.ts_discont in Flags(container.format.flags)


def _tick(stream: av.VideoStream) -> float:
    return float(stream.time_base or 0)


def _display(frame: av.VideoFrame, stream: av.VideoStream) -> Display:
    right, down = 1 + 0j, 1j
    if side_data := frame.side_data.get("DISPLAYMATRIX"):  # `frame.rotation` alone would miss a mirror
        a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
        if a * d != b * c:
            right, down = complex(a, b) / abs(complex(a, b)), complex(c, d) / abs(complex(c, d))
    aspect = float(stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio or 1)
    return Display(right * min(aspect, 1), down / max(aspect, 1))


def _duration(frame: av.VideoFrame, stream: av.VideoStream) -> float:
    return (frame.duration or 0) * _tick(stream) or 1 / float(stream.guessed_rate or FPS)


def _stated_seconds(container: InputContainer) -> float:
    return container.duration / av.time_base if container.duration else inf


def _check_length(span: Span, container: InputContainer, stream: av.VideoStream) -> None:
    """Headers can be wrong or silent; the packets tell, at a hundredth of the cost of decoding them."""
    ticks = 0
    for packet in _packets(container, stream):
        if packet.pts is None or _clock_may_jump(container):
            ticks += packet.duration or 0
        else:
            ticks = packet.pts - (stream.start_time or 0)
        span.check(int(ticks * packet.time_base * FPS))


def _check_complete(container: InputContainer, stream: av.VideoStream, last: Timed) -> None:
    """Only MP4 and QuickTime state a length that is reliable enough to hold against a file."""
    if "mp4" not in container.format.name or last.stamp is None:
        return
    stated = (stream.duration or 0) * _tick(stream)
    seconds = last.stamp - (stream.start_time or 0) * _tick(stream) + _duration(last.frame, stream)
    if stated > seconds + 0.5:
        raise _damaged(f"it is truncated at {seconds:.1f} of {stated:.1f} s")


def _stated_bytes(reader: Reader) -> int:
    """The least that an AVI, MKV or WebM file must hold, by its header; 0 if it was written as a stream."""
    reader.seek(0)
    head = reader.read(128) or b""
    if segment := MATROSKA_SEGMENT.match(head):
        size = segment[1]
    else:
        size = head[4:8][::-1] if head.startswith(b"RIFF") else b""
    return int.from_bytes(size) if size.strip(b"\xff") else 0


def _damaged(cause: str) -> VideoError:
    return VideoError(Reason.UNREADABLE, f"{cause}; copy or export the video again.")


def _diagnose(reader: Reader) -> str:
    reader.seek(0)
    head = reader.read(16) or b""
    if head.startswith((b"ffconcat", b"#EXTM3U")):
        return "a playlist, not a video; give the video file itself."
    if head[4:8] == b"ftyp":
        return "a truncated or damaged video; copy or export it again."
    return "not a video, or a damaged one; export it as MP4, MOV, MKV, WebM, AVI or MPEG."
