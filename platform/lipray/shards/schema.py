"""What a dataset stores: its columns, and the manifest that commits it."""

from hashlib import sha256
from typing import NamedTuple

import pyarrow as pa

from lipray.config.crop import CropConfig
from lipray.config.data import SplitConfig, TextConfig
from lipray.config.section import Section
from lipray.corpora.clip import Split

FORMAT_VERSION = 1


class Labels(NamedTuple):
    """What the corpus says about a clip. These can change without the video being decoded again."""

    id: str
    text: str
    split: Split
    speaker: str
    boundary_start: float | None
    boundary_end: float | None


class CropFacts(NamedTuple):
    """What is known about a crop without decoding it."""

    frames: int
    faces: int
    face_pixels: float
    tracked_share: float
    score: float
    crop_key: str
    """A hash of all that the crop was made from."""
    crop_digest: str
    """A hash of its pixels."""


class Row(NamedTuple):
    labels: Labels
    facts: CropFacts


class Rejection(NamedTuple):
    id: str
    path: str
    text: str
    split: str
    speaker: str
    reason: str
    message: str
    key: str
    """A hash of all that the verdict depends on."""


def _column(name: str, kind: pa.DataType, meaning: str, *, nullable: bool = False) -> pa.Field:
    return pa.field(name, kind, nullable, metadata={"description": meaning})


ROW_SCHEMA = pa.schema(
    [
        _column("id", pa.string(), "The clip's name in its corpus"),
        _column("text", pa.string(), "What is said, normalised"),
        _column("split", pa.string(), "train, val or test"),
        _column("speaker", pa.string(), "Empty if the corpus does not say"),
        _column("boundary_start", pa.float64(), "When the word starts, in seconds", nullable=True),
        _column("boundary_end", pa.float64(), "When the word ends, in seconds", nullable=True),
        _column("frames", pa.int32(), "The crop's length, at 25 frames a second"),
        _column("faces", pa.int32(), "The most faces seen at once"),
        _column("face_pixels", pa.float64(), "The width of the followed face in the video"),
        _column("tracked_share", pa.float64(), "The share of frames in which the face was followed"),
        _column("score", pa.float64(), "How well the face was followed, from 0 to 1"),
        _column("crop_key", pa.string(), "A hash of the source, the times and the crop settings"),
        _column("crop_digest", pa.string(), "A hash of the pixels"),
    ]
)
SHARD_SCHEMA = ROW_SCHEMA.append(_column("crop", pa.binary(), "The pixels, losslessly encoded"))
INDEX_SCHEMA = ROW_SCHEMA.append(_column("shard", pa.string(), "The file in shards/ that holds the crop"))
REJECTED_SCHEMA = pa.schema([pa.field(name, pa.string(), nullable=False) for name in Rejection._fields])


class Manifest(Section):
    """dataset.json. A version of a dataset exists once this is written."""

    format_version: int = FORMAT_VERSION
    id: str
    """A hash of the pixels, labels and splits, whichever way they are sharded."""
    version: str
    """The folder in versions/ that holds the index, the rejections and the contact sheet."""
    crop: CropConfig
    text: TextConfig
    split: SplitConfig
    counts: dict[Split, int]
    shards: dict[Split, list[str]]
    """File names in shards/."""


def fingerprint(*parts: object) -> str:
    """128 bits that stand for some strings, numbers and tuples of them."""
    return digest(ascii(parts).encode())


def digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:32]
