"""Clips that are decoded and resized once for many trials, since that can take longer than a first rung."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Self

from lipray.corpora.clip import Split
from lipray.models.labels import frames_needed
from lipray.training.feed import DECODING_THREADS, Example, read_example, read_with_arrow
from lipray.training.job import Job


@dataclass(frozen=True)
class Clips:
    """What the feed of a lone worker would hold, in the same order."""

    side: int
    train: list[Example]
    val: list[Example]

    @classmethod
    def of(cls, job: Job, known: Self | None = None) -> Self | None:
        """The `known` ones if they suit the job, and None if its clips have to stream."""
        if not job.fits_in_memory(job.clips + job.dataset.count("val")):
            return None
        if known and known.side == job.model.input.resize:
            return known
        train = [
            clip for clip in _read(job, "train") if len(clip.pixels) >= frames_needed(job.task, clip.text)
        ]
        return cls(job.model.input.resize, sorted(train, key=attrgetter("id")), _read(job, "val"))


def _read(job: Job, split: Split) -> list[Example]:
    def examples_in(shard: str) -> list[Example]:
        return [read_example(row, job.model.input) for row in read_with_arrow([shard])]

    with ThreadPoolExecutor(DECODING_THREADS) as pool:
        return list(chain.from_iterable(pool.map(examples_in, job.dataset.shards(split))))
