"""The files of a dataset's folder, and reading and writing the Parquet ones."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from lipray.shards.schema import ROW_SCHEMA, SHARD_SCHEMA, CropFacts, Labels, Row, digest
from lipray.storage import publish

MANIFEST = "dataset.json"
SHARDS = "shards"
VERSIONS = "versions"
INDEX = "clips.parquet"
REJECTED = "rejected.parquet"
FAILED_ATTEMPT = "rejected-in-failed-attempt.parquet"
FILE_HASHES = "file-hashes.json"
CONTACT_SHEET = "contact-sheet.png"

PARALLEL_REQUESTS = 32
ROWS_PER_GROUP = 8  # a single crop costs the reading of its whole group


def write_shard(folder: UPath, rows: Sequence[Row], crops: Sequence[bytes]) -> str:
    """Store rows of one split. The name is a hash of the bytes, so no writer can change what it means."""
    records = [(*row.labels, *row.facts, crop) for row, crop in zip(rows, crops, strict=True)]
    content = parquet_bytes(
        records,
        SHARD_SCHEMA,
        row_group_size=ROWS_PER_GROUP,
        compression="none",
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
    )
    name = f"{rows[0].labels.split}-{digest(content)}.parquet"
    publish(folder / SHARDS / name, content)
    return name


def parquet_bytes(records: Sequence[tuple[object, ...]], schema: pa.Schema, **options: object) -> bytes:
    columns = {name: [record[place] for record in records] for place, name in enumerate(schema.names)}
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns, schema), sink, **options)
    content: bytes = sink.getvalue().to_pybytes()
    return content


@contextmanager
def open_parquet(path: UPath) -> Iterator[pq.ParquetFile]:
    # Without cache_type, s3fs reads 50 MB ahead of each column. Local files ignore it.
    with path.fs.open(path.path, cache_type="none") as file:
        try:
            yield pq.ParquetFile(file, pre_buffer=True, page_checksum_verification=True)
        except (OSError, pa.ArrowInvalid) as error:  # Arrow does not say which file is damaged
            raise OSError(f"cannot read {path}: {error}") from error


def read_table(path: UPath, columns: Sequence[str] | None = None) -> pa.Table:
    with open_parquet(path) as file:
        return file.read(columns, use_threads=False)


def read_crop(path: UPath, place: int) -> bytes:
    """The encoded crop in one row of a shard."""
    group, place = divmod(place, ROWS_PER_GROUP)
    with open_parquet(path) as file:
        crop: bytes = file.read_row_group(group, ["crop"])["crop"][place].as_py()
    return crop


def read_rows(path: UPath) -> list[Row]:
    """All of a shard but its crops."""
    return rows_of(read_table(path, ROW_SCHEMA.names))


def rows_of(table: pa.Table) -> list[Row]:
    labels = map(Labels._make, records_of(table, Labels._fields))
    facts = map(CropFacts._make, records_of(table, CropFacts._fields))
    return list(map(Row, labels, facts))


def records_of(table: pa.Table, columns: Iterable[str]) -> Iterator[tuple[Any, ...]]:
    return zip(*(table[name].to_pylist() for name in columns), strict=True)


def names_in(folder: UPath) -> list[str]:
    """What a folder holds, but for drafts and other hidden files. That is nothing if it is not there."""
    try:
        names = [path.rpartition("/")[2] for path in folder.fs.ls(folder.path, detail=False)]
    except FileNotFoundError:
        return []
    return sorted(name for name in names if not name.startswith("."))


def stored_shards(folder: UPath) -> list[str]:
    """Every whole shard, committed or not."""
    return [name for name in names_in(folder / SHARDS) if name.endswith(".parquet")]
