"""A worker's clips on its own disk, so that only the first epoch reads them from S3."""

import os
import shutil
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from tempfile import TemporaryFile, gettempdir
from typing import Any

import numpy as np

from lipray.storage import locate

Row = Mapping[str, Any]

USABLE_SHARE = 0.8  # of the free space; Ray needs some too
# Neighbours are read together, because a cloud disk is slow to seek.
ROWS_PER_RUN = 16


def worth_spooling(shards: Sequence[str]) -> bool:
    """Whether they are remote, and the disk has room for as much again from each worker on this node."""
    if not shards or (folder := locate(shards[0]).parent).protocol != "s3":
        return False
    sizes = {f"s3://{entry['name']}": entry["size"] for entry in folder.fs.ls(folder.path, detail=True)}
    needed: int = sum(sizes.get(shard, 0) for shard in shards) * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return needed <= USABLE_SHARE * shutil.disk_usage(gettempdir()).free


class Spool:
    """The crops are faces, so their file has no name: it is gone with the process, however that ends."""

    def __init__(self) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: list[tuple[Row, int, int]] = []
        self.is_whole = False

    def fill(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Pass the rows on, and keep them."""
        self._places = []
        self._file.seek(0)
        for row in rows:
            self._places.append(({**row, "crop": None}, self._file.tell(), self._file.write(row["crop"])))
            yield row
        self.is_whole = True

    def replay(self, rng: np.random.Generator) -> Iterator[Row]:
        """Every row once, in a new order."""
        for first in rng.permutation(range(0, len(self._places), ROWS_PER_RUN)):
            run = self._places[first : first + ROWS_PER_RUN]
            start, end = run[0][1], run[-1][1] + run[-1][2]
            self._file.seek(start)
            content = self._file.read(end - start)
            for row, offset, size in run:
                yield {**row, "crop": content[offset - start : offset - start + size]}
