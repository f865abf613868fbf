"""Lossless crop encoding: differences between frames and between rows, regrouped, then Zstandard.

Training decodes every crop in every epoch, so each step is a few whole-array operations that release the GIL.
"""

import struct
from collections.abc import Callable
from functools import cache

import numpy as np
import pyarrow as pa

from lipray.errors import LiprayError

MAGIC = b"LRC1"
HEADER = struct.Struct("<4s3I")  # magic, frames, height, width
BIAS = 8  # nearly all differences lie between -8 and 7, and so fit a byte's low four bits with this added
ZSTD = pa.Codec("zstd", compression_level=1)  # what is left is noise, on which higher levels gain nothing


def encode_crop(pixels: np.ndarray) -> bytes:
    """The bytes of a uint8 (frames, height, width) crop."""
    rows = pixels.swapaxes(0, 1).astype(np.uint8, order="C", casting="safe")  # (height, frames, width)
    rows[:, 1:] = np.diff(rows, axis=1)
    rows[1:] = np.diff(rows, axis=0)
    rows += BIAS
    _swap_nibbles(rows.ravel())
    body: bytes = ZSTD.compress(rows.ravel(), asbytes=True)
    return HEADER.pack(MAGIC, *pixels.shape) + body


def decode_crop(data: bytes) -> np.ndarray:
    """The uint8 (frames, height, width) crop that `encode_crop` was given."""
    magic, frames, height, width = HEADER.unpack_from(data)
    if magic != MAGIC:
        raise LiprayError(f"crop encoding {magic!r} is unknown to this release; upgrade lipray")
    body = ZSTD.decompress(memoryview(data)[HEADER.size :], frames * height * width)
    rows = np.frombuffer(body, np.uint8).reshape(height, frames, width)
    _swap_nibbles(rows.ravel())
    pixels = np.empty((frames, height, width), np.uint8)
    _compiled_sums()(rows, pixels)
    return pixels


def _swap_nibbles(values: np.ndarray) -> None:
    """Gather the low four bits of all bytes in the first half, and the high four in the second, or undo that.

    With two differences to a byte, Zstandard stops finding chance matches that cost more than they save.
    """
    half = len(values) // 2
    first, second = values[:half], values[half : 2 * half]
    unlike = first >> 4
    unlike ^= second
    unlike &= 0x0F
    second ^= unlike
    unlike *= 16
    first ^= unlike


def _sums(rows: np.ndarray, pixels: np.ndarray) -> None:
    """Undo both differences. In NumPy this is a hundred calls, each making training wait for the GIL."""
    height, frames, width = rows.shape
    change = np.zeros((frames, width), np.uint8)
    for y in range(height):
        row = np.zeros(width, np.uint8)
        for frame in range(frames):
            for x in range(width):
                change[frame, x] += rows[y, frame, x] - BIAS
                row[x] += change[frame, x]
                pixels[frame, y, x] = row[x]


@cache
def _compiled_sums() -> Callable[[np.ndarray, np.ndarray], None]:
    from numba import njit  # half a second that extraction's workers need not pay

    return njit(cache=True, nogil=True)(_sums)
