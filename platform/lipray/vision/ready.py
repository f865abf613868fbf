"""Mouths that someone has cropped already: NumPy files, and folders of numbered JPEG frames."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from math import floor
from tokenize import TokenError
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import av
import cv2
import numpy as np
from numpy.lib import format as npy
from upath import UPath

from lipray.errors import Reason, VideoError
from lipray.units import FPS
from lipray.vision.picture import Display, Picture
from lipray.vision.source import Reader, Span, check_frame_size, reading

NPY_MAGIC, ZIP_MAGIC = npy.MAGIC_PREFIX, b"PK\x03\x04"
MAX_ARRAY_SIDE = 1024  # no mouth is stored larger, and a small .npz could unpack to terabytes


def is_array(reader: Reader) -> bool:
    return reader.head(len(NPY_MAGIC)).startswith((NPY_MAGIC, ZIP_MAGIC))


def array_frames(reader: Reader, span: Span, max_side: int) -> Iterator[np.ndarray]:
    """(height, width) frames of a .npy file, or of `data` in a .npz file."""
    zipped = reader.head(len(ZIP_MAGIC)) == ZIP_MAGIC
    reader.seek(0)
    try:
        file = _unzip(reader) if zipped else reader
        yield from _read_frames(file, span, min(max_side, MAX_ARRAY_SIDE))  # type: ignore[arg-type]
    except (ValueError, KeyError, EOFError, RuntimeError, TokenError, BadZipFile, zlib.error):
        message = "not a crop: it must be a whole .npy file, or a .npz file with the key 'data'."
        raise VideoError(Reason.UNREADABLE, message) from None


def _unzip(reader: Reader) -> IO[bytes]:
    archive = ZipFile(reader)
    if archive.getinfo("data.npy").compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise BadZipFile  # NumPy writes no other kind, and zipfile unpacks the others without bound
    return archive.open("data.npy")


def _read_frames(file: IO[bytes], span: Span, max_side: int) -> Iterator[np.ndarray]:
    """Judges the header before any data is unpacked; `np.load` would allocate whatever it claims."""
    if npy.read_magic(file) != (1, 0):  # later versions serve only huge record types
        raise ValueError
    shape, fortran_order, dtype = npy.read_array_header_1_0(file)
    if dtype != np.uint8 or len(shape) != 3 or min(shape[1:]) < 1 or fortran_order:
        order = " in Fortran order" if fortran_order else ""
        message = f"a crop must be uint8 of shape (frames, height, width), not {dtype} of {shape}{order}."
        raise VideoError(Reason.UNREADABLE, message)
    frames, height, width = shape
    if max(height, width) > max_side:
        message = f"a ready crop of {width} × {height} is past the limit of {max_side} a side; scale it down."
        raise VideoError(Reason.TOO_LARGE, message)
    span.check(frames)
    if span.count(frames) <= 0:
        raise span.past_the_end()
    file.seek(span.first * height * width, 1)
    for _ in range(int(span.count(frames))):
        yield np.frombuffer(file.read(height * width), np.uint8).reshape(height, width)


def folder_frames(
    folder: UPath, start: float | None, end: float | None, span: Span, max_side: int
) -> Iterator[np.ndarray | None]:
    """(height, width) frames, or None for a missing one. The frame at t seconds is floor(25 t) + 1."""
    files = {int(path.stem): path for path in folder.iterdir() if re.fullmatch(r"\d+\.jpg", path.name)}
    if not files:
        raise VideoError(Reason.NO_VIDEO, "a folder without frames named 1.jpg, 2.jpg, …; give a video file.")
    first = min(files) if start is None else floor(start * FPS + 1e-6) + 1
    stop = max(files) + 1 if end is None else max(floor(end * FPS + 1e-6) + 1, first + 1)
    present = [number for number in files if first <= number < stop]
    span = replace(span, first=first - 1, stop=stop - 1)
    if not present:
        raise span.past_the_end()
    span.check(max(present))
    # From `first` even if that is missing, since a word's boundaries count from there.
    for number in range(first, max(present) + 1):
        yield _read_jpeg(files[number], max_side) if number in files else None


def _read_jpeg(path: UPath, max_side: int) -> np.ndarray:
    with reading(path) as reader:
        packet = av.Packet(reader.readall())
    decoder = av.VideoCodecContext.create("mjpeg", "r")
    decoder.options = {"max_pixels": str(max_side**2)}
    try:
        (frame,) = decoder.decode(packet)
    except (av.FFmpegError, ValueError):
        raise VideoError(Reason.UNREADABLE, f"{path.name} is damaged or too large; replace it.") from None
    check_frame_size(frame.width, frame.height, max_side)
    return Picture(frame, Display(1, 1j)).whole()


def resize(frame: np.ndarray, size: int) -> np.ndarray:
    shrinking = min(frame.shape) >= size
    return cv2.resize(frame, (size, size), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)
