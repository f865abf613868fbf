"""The two ways in which stages use Ray Data: reading shards, and spreading work over the cluster."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa
import ray.data
from ray.data._internal.execution import backpressure_policy
from ray.data.block import BlockMetadata

from lipray.errors import LiprayError
from lipray.shards.files import read_table
from lipray.stages.capacity import node_groups, place
from lipray.stages.runtime import CORES, is_embedded, leave_working_directory, real_cores
from lipray.storage import locate, storage_errors

Work = TypeVar("Work")
Result = TypeVar("Result")


class ShardSource(ray.data.Datasource):
    """Unlike `read_parquet`, this opens no file before the first is needed, which saves seconds a pass."""

    def __init__(self, paths: Sequence[str], columns: Sequence[str] | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.paths, self.columns = paths, columns

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *args: Any, **kwargs: Any) -> list[ray.data.ReadTask]:
        return [
            ray.data.ReadTask(
                partial(_read, path, self.columns),
                BlockMetadata(num_rows=None, size_bytes=None, exec_stats=None, input_files=(path,)),
            )
            for path in self.paths
        ]


def _read(path: str, columns: Sequence[str] | None) -> list[pa.Table]:
    return [read_table(locate(path), columns)]


def spread(
    function: Callable[[Work], Result], works: Sequence[Work], workers: int | None
) -> Iterator[Result]:
    """Call a function on each piece of work, a core each, and give the results as they come.

    They are tasks, not actors: Ray repeats one whose node is lost, and uses new nodes as soon as they join.
    """
    if not works:
        return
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
