"""Lossless crop encoding: differences between frames, then between rows, then Zstandard."""

import struct

import numpy as np
import pyarrow as pa

from lipray.errors import LiprayError

MAGIC = b"LRC1"
HEADER = struct.Struct("<4s3I")  # magic, frames, height, width
ZSTD = pa.Codec("zstd", compression_level=1)  # what is left is noise, on which higher levels gain nothing


def encode_crop(pixels: np.ndarray) -> bytes:
    """The bytes of a uint8 (frames, height, width) crop."""
    changes = pixels.astype(np.uint8, order="C", casting="safe")
    changes[1:] -= pixels[:-1]
    changes[:, 1:] = np.diff(changes, axis=1)
    body: bytes = ZSTD.compress(changes.ravel(), asbytes=True)
    return HEADER.pack(MAGIC, *pixels.shape) + body


def decode_crop(data: bytes) -> np.ndarray:
    """The uint8 (frames, height, width) crop that `encode_crop` was given."""
    magic, frames, height, width = HEADER.unpack_from(data)
    if magic != MAGIC:
        raise LiprayError(f"crop encoding {magic!r} is unknown to this release; upgrade lipray")
    body = ZSTD.decompress(memoryview(data)[HEADER.size :], frames * height * width)
    pixels = np.frombuffer(body, np.uint8).reshape(frames, height, width)
    _accumulate(pixels.swapaxes(0, 1))
    _accumulate(pixels)
    return pixels


def _accumulate(slices: np.ndarray) -> None:
    """A running sum along the first axis, in place. np.cumsum is not vectorised for bytes."""
    for index in range(1, len(slices)):
        slices[index] += slices[index - 1]
