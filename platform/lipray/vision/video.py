"""Any video file as upright pictures at 25 fps, chosen by their timestamps."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil, inf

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


class Video:
    def __init__(self, reader: Reader, max_side: int) -> None:
        self._reader = reader
        self._max_side = max_side

    def pictures(self, span: Span) -> Iterator[Picture]:
        """Each 40 ms gets the frame that is on screen in the middle of it, as with `ffmpeg -r 25`."""
        index = span.first
        for frame, display, until in self._frames(span):
            stop = ceil(until * FPS - 0.501)
            span.check(stop)
            if stop > index:
                picture = Picture(frame, display)
                while index < stop:
                    yield picture
                    index += 1
                    if index == span.stop:
                        return
        if index == span.first:
            raise span.past_the_end()

    def _frames(self, span: Span) -> Iterator[tuple[av.VideoFrame, Display, float]]:
        """Frames from the span's start or earlier, each with the time at which it leaves the screen."""
        start = span.first / FPS
        # MPEG streams have no index, so a seek may land past the key frame that we need.
        for margin in (0, 2, 16, inf):
            with self._open() as (container, stream):
                if margin == 0 and not span.allows(_stated_seconds(container) * FPS):
                    self._check_length(span, container, stream)
                    continue
                sought = start > margin and _seek(container, stream, start - margin)
                timed = self._timed(container, stream, sought)
                frame, display, time = next(timed, (None, None, inf))
                if sought and time > start + SECONDS_PER_FRAME / 2:
                    continue
                if frame is None or display is None:
                    raise _damaged("no frame can be decoded")
                for following, next_display, time in timed:
                    yield frame, display, time
                    frame, display = following, next_display
                end = time + _duration(frame, stream)
                yield frame, display, end
                _check_complete(container, stream, end)
                return

    def _check_length(self, span: Span, container: InputContainer, stream: av.VideoStream) -> None:
        """Headers can be wrong or silent; the packets tell, at a hundredth of the cost of decoding them."""
        ticks = 0
        for packet in container.demux(stream):
            if packet.pts is None or _clock_may_jump(container):
                ticks += packet.duration or 0
            else:
                ticks = packet.pts - (stream.start_time or 0)
            span.check(int(ticks * packet.time_base * FPS))

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        self._reader.seek(0)
        try:
            with av.open(
                self._reader, "r", container_options=SELF_CONTAINED, metadata_errors="ignore"
            ) as file:
                yield file, self._stream(file)
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise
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
        self, container: InputContainer, stream: av.VideoStream, sought: bool
    ) -> Iterator[tuple[av.VideoFrame, Display, float]]:
        """Frames with their times, in seconds from the first; these never run backwards."""
        tick = float(stream.time_base or 0)
        shift = -(stream.start_time or 0) * tick if sought else None
        max_jump = MAX_CLOCK_JUMP_SECONDS if _clock_may_jump(container) else inf
        previous, time, shape = None, 0.0, None
        for frame in _decode(container, stream):
            if shape != (shape := (frame.width, frame.height, frame.rotation)):
                check_frame_size(frame.width, frame.height, self._max_side)
                display = _display(frame, stream)
            stamp = None if frame.pts is None else frame.pts * tick
            if (
                stamp is not None
                and shift is not None
                and (not previous or 0 <= stamp + shift - time < max_jump)
            ):
                time = stamp + shift
            else:  # no timestamp, or recordings joined end to end
                time += _duration(previous, stream) if previous else 0
                shift = shift if stamp is None else time - stamp
            yield frame, display, time
            previous = frame


def _decode(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """Like a player, passes over a little damage."""
    bad_packets = 0
    for packet in container.demux(stream):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            bad_packets += 1
            if bad_packets > MAX_BAD_PACKETS:
                raise _damaged(f"over {MAX_BAD_PACKETS} frames cannot be decoded") from None


def _clock_may_jump(container: InputContainer) -> bool:
    return Flags.ts_discont in Flags(container.format.flags)


def _seek(container: InputContainer, stream: av.VideoStream, seconds: float) -> bool:
    if Flags.no_timestamps in Flags(container.format.flags) or not stream.time_base:
        return False
    container.seek((stream.start_time or 0) + int(seconds / stream.time_base), stream=stream)
    return True


def _display(frame: av.VideoFrame, stream: av.VideoStream) -> Display:
    right, down = 1 + 0j, 1j
    if side_data := frame.side_data.get("DISPLAYMATRIX"):  # `frame.rotation` alone would miss a mirror
        a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
        if a * d != b * c:
            right, down = complex(a, b) / abs(complex(a, b)), complex(c, d) / abs(complex(c, d))
    aspect = float(stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio or 1)
    return Display(right * min(aspect, 1), down / max(aspect, 1))


def _duration(frame: av.VideoFrame, stream: av.VideoStream) -> float:
    return float((frame.duration or 0) * (stream.time_base or 0)) or 1 / float(stream.guessed_rate or FPS)


def _stated_seconds(container: InputContainer) -> float:
    return container.duration / av.time_base if container.duration else inf


def _check_complete(container: InputContainer, stream: av.VideoStream, seconds: float) -> None:
    """Only MP4 and QuickTime state a length that is reliable enough to hold against a file."""
    stated = float((stream.duration or 0) * (stream.time_base or 0))
    if "mp4" in container.format.name and stated > seconds + 0.5:
        raise _damaged(f"it is truncated at {seconds:.1f} of {stated:.1f} s")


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
