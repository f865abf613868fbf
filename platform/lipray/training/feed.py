"""Shuffled batches of clips of similar length, from memory or streamed."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, count, islice

import numpy as np

from lipray.shards.spool import Row, Spool, worth_spooling
from lipray.training.clips import (
    DECODING_THREADS,
    Clips,
    Example,
    load,
    load_training,
    read_example,
    read_examples,
    rows_by_shard,
)
from lipray.training.job import Job
from lipray.training.team import Team

ReadShards = Callable[[Sequence[str]], Iterable[Row]]
"""Streams `clips.COLUMNS` of every row of one or more shards, in any order."""

# Clips are sorted by length within a pool of this many batches, and a stream is shuffled no further.
POOL_BATCHES = 32
# Sorted exactly, a batch would often hold one label only, which misleads BatchNorm.
LENGTH_JITTER = 0.15
BATCHES_AHEAD = 16


class Stream:
    """Rows that are read again in every epoch: those of some shards, or the ones there with the given ids."""

    def __init__(self, read: ReadShards, shards: Sequence[str], ids: set[str] | None = None) -> None:
        self.read, self.shards, self.ids = read, shards, ids
        self.spool = Spool() if worth_spooling(shards) else None

    def lap(self, rng: np.random.Generator) -> Iterator[Row]:
        if self.spool and self.spool.is_whole:
            return self.spool.replay(rng)
        stored = self.read([self.shards[i] for i in rng.permutation(len(self.shards))]) if self.shards else []
        rows = (row for row in stored if self.ids is None or row["id"] in self.ids)
        return self.spool.fill(rows) if self.spool else rows


class Feed:
    """One worker's clips.

    A training set that fits in memory is held whole by every worker, and each takes its share of the same
    batches, so the number of workers changes nothing. A larger one streams, each worker its own part.
    """

    def __init__(self, job: Job, read: ReadShards, team: Team, clips: Clips | None = None) -> None:
        """`clips` are the job's, if they are in memory already."""
        self.job, self.read, self.team = job, read, team
        self.share = team.share(job.batch_size)
        self.held = clips.train if clips else None
        if not clips and (job.fits_in_memory(job.clips) or job.clips < team.size):
            self.held = load_training(job)
        val_shards = job.dataset.shards("val")[team.rank :: team.size]
        self.val: list[Example] | Stream
        if clips and clips.val:
            self.val = clips.val[team.rank :: team.size]
        elif job.fits_in_memory(job.dataset.count("val") / team.size):
            self.val = load(val_shards, job.model.input)
        else:
            self.val = Stream(read, val_shards)

    def validation(self) -> Iterable[Example]:
        """This worker's validation clips. Each belongs to exactly one worker."""
        if isinstance(self.val, Stream):
            return (read_example(row, self.job.model.input) for row in self.val.lap(np.random.default_rng(0)))
        return self.val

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
        """Other threads read the next pool and decode the next batches, so training waits for neither."""
        size = max(self.share.stop - self.share.start, 1)
        rng, order = np.random.default_rng([self.job.train.seed, first_step, self.team.rank]).spawn(2)
        stream = Stream(self.read, *self._own_clips())
        rows = chain.from_iterable(stream.lap(order) for _ in count())
        ahead: deque[Future[list[Example]]] = deque()
        with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(DECODING_THREADS) as decoders:
            reading = reader.submit(list, islice(rows, POOL_BATCHES * size))
            while pool := reading.result():
                reading = reader.submit(list, islice(rows, POOL_BATCHES * size))
                for batch in _by_length(np.array([row["frames"] for row in pool]), size, rng):
                    ahead.append(
                        decoders.submit(read_examples, [pool[i] for i in batch], self.job.model.input)
                    )
                    if len(ahead) > BATCHES_AHEAD:
                        yield ahead.popleft().result()

    def _own_clips(self) -> tuple[list[str], set[str]]:
        """The shards and ids of an equal part of the training clips. Two workers may divide a shard."""
        shards = list(rows_by_shard(self.job.dataset, "train", ["id", "text", "frames"]).items())
        shards = [shards[i] for i in np.random.default_rng(self.job.train.seed).permutation(len(shards))]
        clips = [
            (shard, row["id"])
            for shard, rows in shards
            for row in rows
            if self.job.can_learn(row["text"], row["frames"])
        ]
        start, stop = (len(clips) * rank // self.team.size for rank in (self.team.rank, self.team.rank + 1))
        return sorted({shard for shard, _ in clips[start:stop]}), {clip for _, clip in clips[start:stop]}

    @property
    def has_share(self) -> bool:
        """With more workers than pairs of clips, some run on a stand-in whose loss counts for nothing."""
        return bool(self.share.stop > self.share.start)


def _by_length(lengths: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """(batches, size) indices: similar lengths together, and the batches in random order."""
    jittered = lengths * rng.uniform(1 - LENGTH_JITTER, 1 + LENGTH_JITTER, len(lengths))
    return rng.permutation(jittered.argsort().reshape(-1, size))
