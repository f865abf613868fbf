"""Shards through Ray Data, for a training set that does not fit in memory."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, cast

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

from lipray.shards.files import read_table
from lipray.shards.spool import Row
from lipray.stages.runtime import this_node
from lipray.storage import locate
from lipray.training.clips import COLUMNS


def stream_rows(shards: Sequence[str]) -> Iterator[Row]:
    for block in read_shards(shards, COLUMNS).iter_batches(batch_size=None, batch_format="pyarrow"):
        yield from cast(pa.Table, block).to_pylist()


def read_shards(paths: Sequence[str], columns: Sequence[str]) -> ray.data.Dataset:
    """Stream shards from a directory or S3: one task and one block for each, started here in this order."""
    source, blocks = ShardSource(paths, columns), len(paths)
    shards: ray.data.Dataset = ray.data.read_datasource(
        source, num_cpus=0, concurrency=min(blocks, 4), override_num_blocks=blocks, label_selector=this_node()
    )
    # Each training worker has a stream of its own, which must leave room for the others.
    shards.context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(
        object_store_memory=2**29
    )
    return shards


class ShardSource(ray.data.Datasource):
    """Unlike `read_parquet`, this opens no file before the first is needed, which saves seconds a pass."""

    def __init__(self, paths: Sequence[str], columns: Sequence[str]) -> None:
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


def _read(path: str, columns: Sequence[str]) -> list[pa.Table]:
    return [read_table(locate(path), columns)]
