"""Shards → clips in memory, at the network's size."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Self

import numpy as np

from lipray.config.model import InputConfig
from lipray.corpora.clip import Split
from lipray.models.inputs import Span, resize
from lipray.shards.codec import decode_crops
from lipray.shards.dataset import Dataset
from lipray.shards.files import ROWS_PER_GROUP, open_parquet, read_table
from lipray.shards.spool import Row
from lipray.storage import locate
from lipray.training.job import Job

COLUMNS = ["id", "text", "frames", "crop", "boundary_start", "boundary_end"]
DECODING_THREADS = 4


@dataclass(frozen=True, slots=True)
class Example:
    id: str
    text: str
    pixels: np.ndarray
    """uint8 (frames, resize, resize)."""
    boundary: Span | None


@dataclass(frozen=True)
class Clips:
    """Decoded once for several trainings: a search's trials, or a model and its folds."""

    side: int
    train: list[Example]
    val: list[Example] | None
    """None if they do not fit beside the training clips."""

    @classmethod
    def of(cls, job: Job, known: Self | None = None) -> Self | None:
        """The `known` ones if they suit the job, and None if its training clips have to stream."""
        view = job.model.input
        if not job.fits_in_memory(job.clips):
            return None
        if known and known.side == view.resize:
            return known
        has_room = job.fits_in_memory(job.clips + job.dataset.count("val"))
        return cls(
            view.resize, load_training(job), load(job.dataset.shards("val"), view) if has_room else None
        )


def load_training(job: Job) -> list[Example]:
    """In the order of their ids, so that batches do not depend on how the clips are sharded."""
    clips = load(job.dataset.shards("train"), job.model.input)
    return sorted(
        (clip for clip in clips if job.can_learn(clip.text, len(clip.pixels))), key=attrgetter("id")
    )


def load(shards: Sequence[str], view: InputConfig) -> list[Example]:
    return _decode(shards, lambda shard: read_with_arrow([shard]), view)


def load_chosen(dataset: Dataset, split: Split, ids: Set[str], view: InputConfig) -> list[Example]:
    """In the order of the shards, of which it reads only the row groups that hold them."""
    groups = {
        shard: {place // ROWS_PER_GROUP for place, row in enumerate(rows) if row["id"] in ids}
        for shard, rows in rows_by_shard(dataset, split, ["id"]).items()
    }

    def read(shard: str) -> list[Row]:
        with open_parquet(locate(shard)) as file:
            table = file.read_row_groups(sorted(groups[shard]), COLUMNS, use_threads=False)
        return [row for row in table.to_pylist() if row["id"] in ids]

    return _decode([shard for shard in groups if groups[shard]], read, view)


def _decode(shards: Sequence[str], read: Callable[[str], Iterable[Row]], view: InputConfig) -> list[Example]:
    with ThreadPoolExecutor(DECODING_THREADS) as pool:
        parts = pool.map(lambda shard: [read_example(row, view) for row in read(shard)], shards)
        return list(chain.from_iterable(parts))


def rows_by_shard(dataset: Dataset, split: Split, columns: Sequence[str]) -> dict[str, list[Row]]:
    """Each shard's path with its rows, from the index, which has no crops."""
    rows = defaultdict(list)
    for row in dataset.table(split, ["shard", *columns]).to_pylist():
        rows[row["shard"]].append(row)
    names = dataset.manifest.shards[split]
    return {path: rows[name] for path, name in zip(dataset.shards(split), names, strict=True)}


def read_with_arrow(shards: Sequence[str]) -> Iterator[Row]:
    for shard in shards:
        yield from read_table(locate(shard), COLUMNS).to_pylist()


def read_example(row: Row, view: InputConfig) -> Example:
    return read_examples([row], view)[0]


def read_examples(rows: Sequence[Row], view: InputConfig) -> list[Example]:
    examples = []
    for row, crop in zip(rows, decode_crops([row["crop"] for row in rows]), strict=True):
        boundary = None if row["boundary_start"] is None else (row["boundary_start"], row["boundary_end"])
        examples.append(Example(row["id"], row["text"], resize(crop, view), boundary))
    return examples
