"""Reading stored clips with a model, whole and with frames dropped."""

import math
import zlib
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from upath import UPath

from lipray.corpora.clip import Split
from lipray.decoding.best_path import best_path
from lipray.evaluation.candidate import Candidate
from lipray.evaluation.outcomes import MOST_DROPPED, TOP, Outcome
from lipray.models.inputs import Span
from lipray.recognizer import Recognizer
from lipray.shards.codec import decode_crop
from lipray.shards.dataset import Dataset
from lipray.shards.files import ROWS_PER_GROUP, SHARDS, open_parquet, records_of
from lipray.storage import locate
from lipray.text import normalise
from lipray.units import FPS

FRAMES_PER_PIECE = 4096  # 38 MB of pixels, and several passes of a GPU
PIECES_PER_WORKER = 4  # so that workers end at about the same time


class Piece(NamedTuple):
    """Some row groups of a shard: what a worker holds in memory at once."""

    shard: str
    groups: range


def divide(dataset: Dataset, split: Split, workers: int) -> list[Piece]:
    """Pieces that hold each kept clip of a split once."""
    table = dataset.table(split, ["shard", "frames"])
    shards = table.group_by("shard", use_threads=False).aggregate([("frames", "count"), ("frames", "max")])
    pieces = []
    for name, clips, longest in records_of(shards, ["shard", "frames_count", "frames_max"]):
        wanted = min(len(table) // (workers * PIECES_PER_WORKER), FRAMES_PER_PIECE // longest)
        groups, step = range(math.ceil(clips / ROWS_PER_GROUP)), max(wanted // ROWS_PER_GROUP, 1)
        path = f"{dataset.location}/{SHARDS}/{name}"
        pieces += [Piece(path, groups[first : first + step]) for first in groups[::step]]
    return pieces


def read_pieces(candidate: Candidate, device: str, pieces: Sequence[Piece]) -> list[Outcome]:
    reader, outcomes = _load(candidate.model, device, candidate.trusted, candidate.folder.name), []
    for piece in pieces:
        with open_parquet(locate(piece.shard)) as file:
            rows = file.read_row_groups(piece.groups, use_threads=False).to_pylist()
        outcomes += read_rows(reader, rows)
    return outcomes


@lru_cache(maxsize=1)
def _load(model: UPath, device: str, trusted: bool, key: str) -> Recognizer:
    """A worker keeps its model between tasks. `key` tells it from another that was put in the same place."""
    return Recognizer.load(model, device, trust_code=trusted)


def read_rows(reader: Recognizer, rows: Sequence[Mapping[str, Any]]) -> list[Outcome]:
    crops = [decode_crop(row["crop"]) for row in rows]
    spans = [
        (row["boundary_start"], row["boundary_end"]) if reader.about.model.boundaries else None
        for row in rows
    ]
    # Imported labels may be spelled otherwise than the dataset's text, such as in capitals.
    spelled = partial(normalise, config=reader.about.text)

    def read_without(count: int) -> list[str]:
        clips = [
            drop_frames(crop, span, count, row["id"])
            for crop, span, row in zip(crops, spans, rows, strict=True)
        ]
        scores = reader.log_probs(*zip(*clips, strict=True))
        return [spelled(reader.decoder.read(clip).text) for clip in scores]

    whole = reader.log_probs(crops, spans)
    dropped = zip(*map(read_without, range(1, MOST_DROPPED + 1)), strict=True)
    outcomes = []
    for row, scores, texts in zip(rows, whole, dropped, strict=True):
        is_word = reader.about.task == "word"
        reading = reader.decoder.read(scores, n_best=TOP if is_word else None)
        ranked = [reading.text, *(other.text for other in reading.alternatives)]
        outcome = Outcome(
            row["id"],
            row["speaker"],
            row["text"],
            spelled(reading.text),
            reading.confidence,
            best_path="" if is_word else spelled(best_path(scores, reader.labels)),
            top=list(map(spelled, ranked)) if is_word else [],
            dropped=texts,
        )
        outcomes.append(outcome)
    return outcomes


def drop_frames(
    crop: np.ndarray, boundary: Span | None, count: int, clip: str
) -> tuple[np.ndarray, Span | None]:
    """A crop without `count` random frames, but with at least one, and where its word is then.

    The choice depends on the clip's id alone, so every model meets the same input, however work is divided.
    """
    order = np.random.default_rng(zlib.crc32(clip.encode())).permutation(len(crop))
    kept = order >= min(count, len(crop) - 1)
    if boundary is not None:
        kept_before = np.cumsum([0, *kept])
        start, end = np.interp(np.multiply(boundary, FPS), np.arange(len(crop) + 1), kept_before)
        start = min(start, kept_before[-1] - 1)
        boundary = float(start / FPS), float(max(end, start + 1) / FPS)
    return crop[kept], boundary
