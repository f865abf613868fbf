"""Lossless crop encoding: differences between frames and between rows, regrouped, then Zstandard.

It has no checksum of its own: the Parquet pages that hold it have one.
"""

import math
import struct
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from lipray.errors import LiprayError

MAGIC = b"LRC1"
HEADER = struct.Struct("<4s3I")  # magic, frames, height, width
BIAS = 8  # nearly all differences lie between -8 and 7, and so fit a byte's low four bits with this added
ZSTD = pa.Codec("zstd", compression_level=1)  # what is left is noise, on which higher levels gain nothing
DAMAGED = "a stored crop is damaged; copy the dataset again, or delete it and extract anew"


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
    return decode_crops([data])[0]


def decode_crops(encoded: Sequence[bytes]) -> list[np.ndarray]:
    """However many there are, this is three calls that release the GIL, which training needs for itself."""
    shapes = list(map(_shape, encoded))
    starts = list(accumulate(map(math.prod, shapes), initial=0))
    try:  # Zstandard reads its frames end to end as one
        bodies = ZSTD.decompress(b"".join(data[HEADER.size :] for data in encoded), starts[-1])
    except (OSError, MemoryError, OverflowError) as error:  # the last two from a damaged shape
        raise LiprayError(DAMAGED) from error
    pixels = np.empty(starts[-1], np.uint8)
    _compiled_restore()(np.frombuffer(bodies, np.uint8), np.array(shapes), pixels)
    return [
        pixels[start:end].reshape(shape) for (start, end), shape in zip(pairwise(starts), shapes, strict=True)
    ]


def _shape(data: bytes) -> list[int]:
    if len(data) <= HEADER.size:
        raise LiprayError(DAMAGED)
    magic, *shape = HEADER.unpack_from(data)
    if magic != MAGIC:
        raise LiprayError(f"crop encoding {magic!r} is unknown to this release; upgrade lipray")
    return shape


def _swap_nibbles(values: np.ndarray) -> None:
    """Gather the low four bits of all bytes in the first half, and the high four in the second.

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


def _restore(bodies: np.ndarray, shapes: np.ndarray, crops: np.ndarray) -> None:
    """For each of the crops that lie end to end, swap the nibbles back and undo both differences."""
    start = 0
    for frames, height, width in shapes:
        size = frames * height * width
        body, pixels = (
            bodies[start : start + size],
            crops[start : start + size].reshape(frames, height, width),
        )
        start += size
        first, second = body[: size // 2], body[size // 2 :]
        for i in range(len(first)):
            low, high = first[i], second[i]
            first[i], second[i] = high << 4 | low & 0x0F, high & 0xF0 | low >> 4
        rows, change = body.reshape(height, frames, width), np.zeros((frames, width), np.uint8)
        for y in range(height):
            row = np.zeros(width, np.uint8)
            for frame in range(frames):
                for x in range(width):
                    change[frame, x] += rows[y, frame, x] - BIAS
                    row[x] += change[frame, x]
                    pixels[frame, y, x] = row[x]


@cache
def _compiled_restore() -> Callable[[np.ndarray, np.ndarray, np.ndarray], None]:
    from numba import njit  # half a second that extraction's workers need not pay

    return njit(cache=True, nogil=True)(_restore)
