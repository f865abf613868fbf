"""Opening what the caller names, and keeping faults of the storage apart from faults of the video."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import isfinite
from typing import IO, Any, Self

from upath import UPath

from lipray.errors import LiprayError, Reason, VideoError
from lipray.storage import Location
from lipray.units import FPS

Source = Location | IO[bytes]
S3_BLOCK_BYTES = 2**21  # s3fs would read 50 MB ahead for each short clip of a long video


@dataclass(frozen=True)
class Span:
    """The frames wanted, counted at 25 fps from the video's first."""

    first: int
    stop: int | None
    max_seconds: float
    limit_name: str

    @classmethod
    def between(cls, start: float | None, end: float | None, max_seconds: float, limit_name: str) -> Self:
        start = start or 0
        if not isfinite(start) or not isfinite(end or 0):
            raise LiprayError(f"start and end must be numbers of seconds, not {start} and {end}.")
        if start < 0 or (end is not None and end <= start):
            raise VideoError(Reason.EMPTY, f"start {start:g} and end {end} enclose nothing; correct them.")
        first = round(start * FPS)
        return cls(first, None if end is None else max(round(end * FPS), first + 1), max_seconds, limit_name)

    def count(self, total: float) -> float:
        """How many frames it takes from a video of `total`."""
        return min(total, total if self.stop is None else self.stop) - self.first

    def allows(self, total: float) -> bool:
        return self.count(total) <= round(self.max_seconds * FPS)

    def check(self, total: float) -> None:
        if not self.allows(total):
            remedy = f"cut it into parts, or raise {self.limit_name}"
            raise VideoError(Reason.TOO_LONG, f"longer than the limit of {self.max_seconds:g} s; {remedy}.")

    def past_the_end(self) -> VideoError:
        return VideoError(Reason.EMPTY, f"no frames from {self.first / FPS:g} s on; check start and end.")


def check_frame_size(width: int, height: int, max_side: int) -> None:
    if max(width, height) > max_side:
        raise VideoError(
            Reason.TOO_LARGE,
            f"frames of {width} × {height} are past the limit of {max_side} a side; "
            "scale the video down, or raise limits.max_frame_side.",
        )


class Reader(io.RawIOBase):
    """A file that keeps its storage's failure for later, and appears to end there.

    FFmpeg and zipfile would swallow the failure or report it as bad data. The reader has no name, so
    that a file is judged by its content alone.
    """

    def __init__(self, file: "IO[bytes] | Reader") -> None:
        self._file = file
        self._position = 0
        self.failure: BaseException | None = None
        file.seek(0, os.SEEK_END)
        self.size = file.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        # Damaged files ask for absurd positions, which must not look like a failure of the storage.
        self._position = max(offset + (0, self._position, self.size)[whence], 0)
        return self._position

    def head(self, size: int) -> bytes:
        self.seek(0)
        return self.read(size) or b""

    def readinto(self, buffer: Any) -> int:
        if self.failure or self._position >= self.size:
            return 0
        try:
            self._file.seek(self._position)
            data = self._file.read(len(buffer)) or b""
        except BaseException as failure:  # Ctrl-C too
            self.failure = failure
            return 0
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@contextmanager
def reading(source: UPath | IO[bytes]) -> Iterator[Reader]:
    """Whatever the block concludes from the bytes, a failure to read them takes its place."""
    if isinstance(source, UPath):
        with _open(source) as file, reading(file) as reader:
            yield reader
        return
    reader = Reader(source)
    if not reader.size:
        raise VideoError(Reason.EMPTY, "the file is empty; copy or record it again.")
    try:
        yield reader
    finally:
        if reader.failure:
            raise reader.failure from None


def _open(path: UPath) -> IO[bytes]:
    try:
        if path.protocol != "s3":
            return path.open("rb")
        file = path.fs.open(path.path, "rb", block_size=S3_BLOCK_BYTES)
    except (FileNotFoundError, NotADirectoryError):
        raise VideoError(Reason.MISSING, "no such file; check the path.") from None
    if file.details["type"] == "directory":  # `is_dir` would cost a request, and hide an outage
        raise IsADirectoryError(str(path))
    return file  # type: ignore[no-any-return]
