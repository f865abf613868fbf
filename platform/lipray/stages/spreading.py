"""Spreading a stage's work: over the cluster with Ray Data or, if there is little, over threads here."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from threading import Event
from typing import TypeVar

import pyarrow as pa

from lipray.corpora.clip import Clip
from lipray.corpora.files import size_of
from lipray.errors import LiprayError
from lipray.machine import local_cores
from lipray.stages.cancelling import cancelled
from lipray.stages.capacity import node_groups, place
from lipray.stages.runtime import (
    CORES,
    has_cluster,
    is_embedded,
    leave_working_directory,
    ray_session,
    real_cores,
)
from lipray.storage import storage_errors

Work = TypeVar("Work")
Result = TypeVar("Result")

# Ray and its workers take six seconds or more to start. Past these sizes, processes earn that back.
BRIEF_CLIPS, BRIEF_BYTES = 256, 200e6


def is_brief(clips: int, videos: Sequence[Clip] = ()) -> bool:
    """Whether to do without Ray. A cluster's head may have no room for work, so there nothing is brief."""
    size = sum(size_of(clip.stamp) for clip in videos)
    return not has_cluster() and clips <= BRIEF_CLIPS and size <= BRIEF_BYTES


def spread(
    function: Callable[[Work], Result], works: Sequence[Work], workers: int | None, *, brief: bool = False
) -> Iterator[Result]:
    """Call a function on each piece of work, a core each, and give the results as they come."""
    if works and brief:
        yield from _in_threads(function, works, workers)
    elif works:
        with ray_session():
            yield from _in_tasks(function, works, workers)


def _in_threads(
    function: Callable[[Work], Result], works: Sequence[Work], workers: int | None
) -> Iterator[Result]:
    pool = ThreadPoolExecutor(
        workers or local_cores(), initializer=cancelled.set, initargs=(over := Event(),)
    )
    try:
        for done in as_completed([pool.submit(function, work) for work in works]):
            yield done.result()
    finally:
        over.set()
        pool.shutdown(cancel_futures=True)


def _in_tasks(
    function: Callable[[Work], Result], works: Sequence[Work], workers: int | None
) -> Iterator[Result]:
    """Tasks, not actors: Ray repeats one whose node is lost, and uses new nodes as soon as they join."""
    import ray.data  # it takes most of a second
    from ray.data._internal.execution import backpressure_policy

    placement = place("this stage", cpus=1)

    def call(batch: pa.Table) -> pa.Table:
        leave_working_directory()
        result: Result | LiprayError
        try:
            with storage_errors():
                result = function(pickle.loads(batch["work"][0].as_py()))
        except LiprayError as error:  # raised on the driver, where Ray does not bury it in tracebacks
            result = error
        return pa.table({"result": [pickle.dumps(result)]})

    queue = ray.data.from_blocks([pa.table({"work": [pickle.dumps(work)]}) for work in works])
    # A shard of long videos can take longer than Ray Data allows.
    queue.context.execution_no_progress_timeout_s = -1
    resources, in_flight = placement.role, None
    if is_embedded():
        # It has logical CPUs for one more task, which waits in line for the next free core.
        resources, in_flight = {CORES: 1}, real_cores() + 1
    elif node_groups():
        # Ray Data would double the cluster step by step, waiting for nodes to boot each time. Tasks that
        # are all submitted at once show the autoscaler the whole need.
        in_flight = placement.room
        queue.context.set_config(
            backpressure_policy.ENABLED_BACKPRESSURE_POLICIES_CONFIG_KEY,
            [backpressure_policy.ConcurrencyCapBackpressurePolicy],
        )
    most = workers or in_flight
    pool = ray.data.TaskPoolStrategy(size=most and min(most, len(works)))  # it warns of room to spare
    results = queue.map_batches(
        call, batch_size=None, batch_format="pyarrow", compute=pool, resources=resources
    )
    for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        result = pickle.loads(batch["result"][0].as_py())
        if isinstance(result, LiprayError):
            raise result
        yield result
