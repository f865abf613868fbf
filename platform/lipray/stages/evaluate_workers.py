"""Reading a split on the cluster's GPUs or, if it has none, on its cores."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import ray

from lipray.config.cluster import Cluster
from lipray.corpora.clip import Split
from lipray.errors import LiprayError
from lipray.evaluation.candidate import Candidate
from lipray.evaluation.outcomes import Outcome
from lipray.evaluation.reading import Piece, divide, read_pieces
from lipray.progress import progress_bar
from lipray.shards.dataset import Dataset
from lipray.stages.capacity import most_cores, most_gpus, place, require_shared
from lipray.stages.runtime import is_embedded, ray_session
from lipray.stages.spreading import is_brief, spread

CLIPS_PER_WORKER = 32  # fewer are read in less time than another worker takes to start
PIECES_PER_GPU_TASK = 128  # Ray frees a GPU by ending the task's process, so each loads the model anew


def read_on_workers(candidate: Candidate, dataset: Dataset, split: Split, cluster: Cluster) -> list[Outcome]:
    """The outcome of each kept clip, in any order."""
    outcomes: list[Outcome] = []
    with progress_bar(f"Evaluating {candidate.name}", dataset.count(split)) as show:
        for result in _results(candidate, dataset, split, cluster):
            outcomes += result
            show(len(outcomes), "")
    return outcomes


def _results(
    candidate: Candidate, dataset: Dataset, split: Split, cluster: Cluster
) -> Iterator[list[Outcome]]:
    clips = dataset.count(split)
    if is_brief(clips):
        yield from (_read(candidate, cluster.train.device, [piece]) for piece in divide(dataset, split, 1))
        return
    with ray_session():
        useful = max(clips // CLIPS_PER_WORKER, 1)
        if gpus := min(_gpus(cluster), useful):
            yield from _spread_on_gpus(partial(_read, candidate, "cuda"), divide(dataset, split, 1), gpus)
        else:
            pieces = divide(dataset, split, most_cores())
            yield from spread(partial(_read, candidate, "cpu"), [[piece] for piece in pieces], useful)


def _read(candidate: Candidate, device: str, pieces: Sequence[Piece]) -> list[Outcome]:
    require_shared(candidate.model, *(piece.shard for piece in pieces))
    return read_pieces(candidate, device, pieces)


def _gpus(cluster: Cluster) -> int:
    """How many to use: those that are there, since a test split is seldom worth more than one new node."""
    present = int(ray.cluster_resources().get("GPU", 0))
    wanted = most_gpus() > 0 if cluster.train.gpu == "auto" else cluster.train.gpu
    if wanted and not present and is_embedded():
        raise LiprayError("the cluster config has train.gpu: true, and this machine has no GPU; make it auto")
    return max(min(present, most_gpus()), 1) if wanted else 0


def _spread_on_gpus(
    read: Callable[[Sequence[Piece]], list[Outcome]], pieces: list[Piece], gpus: int
) -> Iterator[list[Outcome]]:
    tasks = gpus * math.ceil(len(pieces) / gpus / PIECES_PER_GPU_TASK)

    @ray.remote(num_gpus=1)
    def task(share: Sequence[Piece]) -> list[Outcome]:
        return read(share)

    placed = task.options(resources=place("evaluate", cpus=1, gpus=1).role)
    results = [placed.remote(pieces[first::tasks]) for first in range(tasks)]
    try:
        yield from map(ray.get, results)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, LiprayError | OSError):
            raise error.cause from None
        raise
