"""What a model made of each clip: the one table from which every figure of a report is computed."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
from upath import UPath

from lipray.corpora.clip import Split
from lipray.evaluation.metrics import Metric, count_errors
from lipray.shards.dataset import Dataset
from lipray.shards.files import parquet_bytes, read_table, records_of
from lipray.storage import publish

MOST_DROPPED = 5
TOP = 5


class Outcome(NamedTuple):
    id: str
    speaker: str
    text: str
    read: str = ""
    confidence: float = 0.0
    best_path: str = ""
    """A sentence model's reading without search or guidance."""
    top: Sequence[str] = ()
    """A word model's likeliest labels, best first."""
    dropped: Sequence[str] = ("",) * MOST_DROPPED
    """The readings with one frame dropped, two frames, and so on."""
    rejected: str = ""
    """Why extraction gave no crop. Then nothing was read."""

    def errors(self, metric: Metric, read: str) -> tuple[int, int]:
        """The errors in a reading of this clip, and out of how many. A clip without text is one of one."""
        return count_errors(metric, self.text, read) if self.text else (1, 1)


_TYPES = {str: pa.string(), float: pa.float64(), Sequence[str]: pa.list_(pa.string())}
SCHEMA = pa.schema({name: _TYPES[kind] for name, kind in Outcome.__annotations__.items()})


def rejected_outcomes(dataset: Dataset, split: Split) -> list[Outcome]:
    rows = records_of(dataset.rejected(), ["split", "id", "speaker", "text", "reason"])
    return [
        Outcome(clip, speaker, text, rejected=reason)
        for its_split, clip, speaker, text, reason in rows
        if its_split == split
    ]


def save_outcomes(path: UPath, outcomes: Sequence[Outcome]) -> None:
    publish(path, parquet_bytes(outcomes, SCHEMA, compression="zstd"))


def load_outcomes(path: UPath) -> list[Outcome]:
    return list(map(Outcome._make, records_of(read_table(path), Outcome._fields)))
