"""A video file as FFmpeg opens it, and what can be learned of it without decoding."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from math import inf

import av
from av.container import InputContainer
from av.format import Flags
from av.stream import Discard, Disposition

from lipray.errors import Reason, VideoError
from lipray.units import FPS
from lipray.vision.source import Reader, Span, check_frame_size

# Formats that hold their own data. Playlists (concat, HLS, DASH) would open other files and URLs.
VIDEO_FORMATS = (
    "mov,matroska,avi,mpeg,mpegts,mpegvideo,flv,asf,ogg,mxf,dv,gif,ivf,nut,h264,hevc,m4v,yuv4mpegpipe"
)
SOUND_FORMATS = "mp3,wav,flac,aac,aiff"  # opened only to say that they have no picture
SELF_CONTAINED = {"format_whitelist": f"{VIDEO_FORMATS},{SOUND_FORMATS}", "protocol_whitelist": "none"}
MAX_CLOCK_JUMP_SECONDS = 10
MAX_CLOCK_SLIP_SECONDS = 0.5
MATROSKA_SEGMENT = re.compile(rb"\x1a\x45\xdf\xa3.{1,99}?\x18\x53\x80\x67\x01(.{7})", re.DOTALL)


class Container:
    """An open file, and its first video stream."""

    def __init__(self, file: InputContainer) -> None:
        streams = [each for each in file.streams.video if not each.disposition & Disposition.attached_pic]
        if not streams:
            message = "there is no video stream, only audio; lip reading needs pictures."
            raise VideoError(Reason.NO_VIDEO, message)
        self.file, self.stream = file, streams[0]
        if self.stream.codec_context is None:
            raise damaged("its codec is unknown")
        self.stream.thread_count = 1
        for other in file.streams:
            other.discard = Discard.default if other is self.stream else Discard.all
        self.tick = float(self.stream.time_base or 0)
        """In seconds, as is `stated_seconds`."""
        self.stated_seconds = file.duration / av.time_base if file.duration else inf
        self.clock_may_jump = Flags.ts_discont in Flags(file.format.flags)

    def packets(self) -> Iterator["av.Packet[av.VideoStream]"]:
        """Up to the empty one that drains the decoder; past it, PyAV trips over streams that began midway."""
        for packet in self.file.demux(self.stream):
            if packet.size:
                yield packet
            elif packet.pts is None:
                yield packet
                return

    def has_steady_clock(self) -> bool:
        """In recordings that were joined end to end, seeking by timestamp would land in the wrong one."""
        ticks = (packet.dts for packet in self.packets() if packet.dts is not None)
        steps = ((later - earlier) * self.tick for earlier, later in pairwise(ticks))
        return all(-MAX_CLOCK_SLIP_SECONDS < step < MAX_CLOCK_JUMP_SECONDS for step in steps)

    def check_length(self, span: Span) -> None:
        """Headers can be wrong or silent; the packets tell, at a hundredth of the cost of decoding them."""
        origin, ticks, last, end = self.stream.start_time or 0, 0, None, 0
        if self.stated_seconds < inf and not self.clock_may_jump:  # an index leads straight to the limit
            with suppress(av.FFmpegError, OverflowError):
                limit = span.first / FPS + span.max_seconds
                self.file.seek(origin + int(limit / self.tick), stream=self.stream)
        for packet in self.packets():
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is None or self.clock_may_jump:
                # A packet's own duration is the codec's nominal one, which the clock may belie.
                step, last = -1 if packet.dts is None or last is None else packet.dts - last, packet.dts
                ticks += step if 0 <= step * self.tick < MAX_CLOCK_JUMP_SECONDS else packet.duration or 0
            else:
                ticks = stamp - origin
                end = ticks + (packet.duration or 0)
            span.check(int(ticks * self.tick * FPS))
        span.check(int(end * self.tick * FPS))  # at a low rate, the last frame may be what passes the limit

    def check_end(self, end_stamp: float) -> None:
        """Only MP4 and QuickTime state a length that is reliable enough to hold against a file."""
        stated = (self.stream.duration or 0) * self.tick
        seconds = end_stamp - (self.stream.start_time or 0) * self.tick
        if "mp4" in self.file.format.name and stated > seconds + 0.5:
            raise damaged(f"it is truncated at {seconds:.1f} of {stated:.1f} s")


@contextmanager
def opened(reader: Reader, max_side: int) -> Iterator[Container]:
    """With a position of its own in the file, so that several can be open."""
    options = SELF_CONTAINED | {"max_pixels": str(max_side**2)}  # opening decodes a frame or two
    try:
        with av.open(Reader(reader), "r", options=options, metadata_errors="ignore") as file:
            container = Container(file)
            check_frame_size(container.stream.width, container.stream.height, max_side)
            yield container
    except av.FFmpegError:
        raise VideoError(Reason.UNREADABLE, _diagnose(reader.head(16))) from None


def check_size(reader: Reader) -> None:
    """An AVI, MKV or WebM file states its size in bytes, unless it was written as a stream."""
    head = reader.head(128)
    if segment := MATROSKA_SEGMENT.match(head):
        size = segment[1]
    else:
        size = head[4:8][::-1] if head.startswith(b"RIFF") else b""
    if size.strip(b"\xff") and (stated := int.from_bytes(size)) > reader.size:
        raise damaged(f"it is truncated at {reader.size:,} of {stated:,} bytes")


def damaged(cause: str) -> VideoError:
    return VideoError(Reason.UNREADABLE, f"{cause}; copy or export the video again.")


def _diagnose(head: bytes) -> str:
    if head.startswith((b"ffconcat", b"#EXTM3U")):
        return "a playlist, not a video; give the video file itself."
    if head[4:8] == b"ftyp":
        return "a truncated or damaged video; copy or export it again."
    return "not a video, or a damaged one; export it as MP4, MOV, MKV, WebM, AVI or MPEG."
