"""Shards → shuffled batches of clips of similar length."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from operator import attrgetter
from typing import Any

import numpy as np

from lipray.config.model import InputConfig
from lipray.models.inputs import Span, resize
from lipray.models.labels import frames_needed
from lipray.shards.codec import decode_crop
from lipray.shards.files import read_table
from lipray.storage import locate
from lipray.training.job import Job
from lipray.training.team import Team

Row = Mapping[str, Any]
ReadShards = Callable[[Sequence[str]], Iterable[Row]]
"""Yields COLUMNS of every row of the given shards, in any order."""

COLUMNS = ["id", "text", "frames", "crop", "boundary_start", "boundary_end"]
# Clips are sorted by length within a pool of this many batches, and a stream is shuffled no further.
POOL_BATCHES = 32
# Sorted exactly, a batch would often hold one label only, which misleads BatchNorm.
LENGTH_JITTER = 0.15
BATCHES_AHEAD = 16
DECODING_THREADS = 3


def read_with_arrow(shards: Sequence[str]) -> Iterator[Row]:
    for shard in shards:
        yield from read_table(locate(shard), COLUMNS).to_pylist()


@dataclass(frozen=True, slots=True)
class Example:
    id: str
    text: str
    pixels: np.ndarray
    """uint8 (frames, resize, resize)."""
    boundary: Span | None


def read_example(row: Row, view: InputConfig) -> Example:
    boundary = None if row["boundary_start"] is None else (row["boundary_start"], row["boundary_end"])
    return Example(row["id"], row["text"], resize(decode_crop(row["crop"]), view), boundary)


class Feed:
    """One worker's clips.

    A training set that fits in memory is held whole by every worker, and each takes its share of the same
    batches, so the number of workers changes nothing. A larger one streams, each worker from its own shards.
    """

    def __init__(self, job: Job, read: ReadShards, team: Team) -> None:
        self.job, self.read, self.team = job, read, team
        self._example = partial(read_example, view=job.model.input)
        self.share = team.share(job.batch_size)
        self.shards = job.dataset.shards("train")
        fits = job.fits_in_memory(job.clips) or len(self.shards) < team.size
        self.held = (
            sorted(map(self._example, self._trainable(self.shards)), key=attrgetter("id")) if fits else None
        )
        self.val_shards = job.dataset.shards("val")[team.rank :: team.size]
        val_fits = job.fits_in_memory(job.dataset.count("val") / team.size)
        self.held_val = list(self._read_val()) if val_fits else None

    def validation(self) -> Iterable[Example]:
        """This worker's validation clips. Each belongs to exactly one worker."""
        return self._read_val() if self.held_val is None else self.held_val

    def batches(self, first_step: int) -> Iterator[list[Example]]:
        """This worker's part of every batch from `first_step` on. It never runs out, so no worker waits."""
        return self._streamed(first_step) if self.held is None else self._from_memory(self.held, first_step)

    def _from_memory(self, examples: list[Example], first_step: int) -> Iterator[list[Example]]:
        first_epoch, done = divmod(first_step, self.job.steps_per_epoch)
        lengths = np.array([len(example.pixels) for example in examples])
        size = self.job.batch_size
        for epoch in count(first_epoch):
            rng = np.random.default_rng([self.job.train.seed, epoch])
            order = rng.permutation(len(examples))[: self.job.steps_per_epoch * size]
            pools = np.split(order, range(POOL_BATCHES * size, len(order), POOL_BATCHES * size))
            batches = [pool[batch] for pool in pools for batch in _by_length(lengths[pool], size, rng)]
            for batch in batches[done:]:
                yield [examples[i] for i in (batch[self.share] if self.has_share else batch[:1])]
            done = 0

    def _streamed(self, first_step: int) -> Iterator[list[Example]]:
        size = max(self.share.stop - self.share.start, 1)
        rng = np.random.default_rng([self.job.train.seed, first_step, self.team.rank])
        rows = self._endless_rows(first_step)
        ahead: deque[Future[list[Example]]] = deque()
        with ThreadPoolExecutor(DECODING_THREADS) as decoders:
            while pool := list(islice(rows, POOL_BATCHES * size)):
                for batch in _by_length(np.array([row["frames"] for row in pool]), size, rng):
                    ahead.append(decoders.submit(self._examples, [pool[i] for i in batch]))
                    if len(ahead) > BATCHES_AHEAD:
                        yield ahead.popleft().result()

    def _endless_rows(self, first_step: int) -> Iterator[Row]:
        for lap in count():
            order = np.random.default_rng([self.job.train.seed, first_step, lap]).permutation(
                len(self.shards)
            )
            yield from self._trainable([self.shards[i] for i in order[self.team.rank :: self.team.size]])

    @property
    def has_share(self) -> bool:
        """With more workers than pairs of clips, some run on a stand-in whose loss counts for nothing."""
        return bool(self.share.stop > self.share.start)

    def _trainable(self, shards: Sequence[str]) -> Iterator[Row]:
        return (
            row for row in self.read(shards) if row["frames"] >= frames_needed(self.job.task, row["text"])
        )

    def _read_val(self) -> Iterator[Example]:
        return map(self._example, self.read(self.val_shards) if self.val_shards else [])

    def _examples(self, rows: list[Row]) -> list[Example]:
        return list(map(self._example, rows))


def _by_length(lengths: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """(batches, size) indices: similar lengths together, and the batches in random order."""
    jittered = lengths * rng.uniform(1 - LENGTH_JITTER, 1 + LENGTH_JITTER, len(lengths))
    return rng.permutation(jittered.argsort().reshape(-1, size))
