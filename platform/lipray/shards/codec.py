"""Lossless crop encoding: differences between frames and between rows, regrouped, then Zstandard.

Training decodes every crop in every epoch, so each step is a few whole-array operations that release the GIL.
"""

import struct
from itertools import pairwise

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
    rows -= BIAS
    _accumulate(rows)
    pixels = np.ascontiguousarray(rows.swapaxes(0, 1))
    _accumulate(pixels)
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


def _accumulate(slices: np.ndarray) -> None:
    """A running sum along the first axis, in place. np.cumsum is not vectorised for bytes."""
    for before, after in pairwise(slices):
        after += before
