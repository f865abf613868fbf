"""From packets to frames, on this thread or ahead of it."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import av

from lipray.vision.container import Container, damaged

MAX_BAD_PACKETS = 25
MOST_FRAMES_AHEAD, MOST_PIXELS_AHEAD = 16, 2**24

Decoding = Callable[[], list[av.VideoFrame]]
"""Gives one packet's frames."""


def decode(container: Container, ahead: bool) -> Generator[av.VideoFrame, None, None]:
    """Like a player, passes over a little damage. Close it before the container seeks or closes."""
    bad_packets = 0
    with closing(_ahead(container) if ahead else (each.decode for each in container.packets())) as packets:
        for frames in packets:
            try:
                yield from frames()
            except av.InvalidDataError:
                bad_packets += 1
                if bad_packets > MAX_BAD_PACKETS:
                    raise damaged(f"over {MAX_BAD_PACKETS} frames cannot be decoded") from None


def _ahead(container: Container) -> Generator[Decoding, None, None]:
    """One thread decodes in order. FFmpeg's own gain less on small frames, and conceal damage unevenly."""
    codec, begun = container.stream.codec_context, deque[Decoding]()
    with ThreadPoolExecutor(1, "decoder") as thread:
        try:
            for packet in container.packets():
                begun.append(_begin(packet.decode, thread))
                lead = min(MOST_PIXELS_AHEAD // max(codec.width * codec.height, 1) + 1, MOST_FRAMES_AHEAD)
                while len(begun) > lead:
                    yield begun.popleft()
        except av.FFmpegError:  # which is no fault of a clip that ends before it
            yield from begun
            raise
        yield from begun


def _begin(decoding: Decoding, thread: ThreadPoolExecutor) -> Decoding:
    try:
        return thread.submit(decoding).result
    except RuntimeError:  # executors take no more work once the main thread has ended
        return decoding
