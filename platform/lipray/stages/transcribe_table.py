"""The table of transcripts, and the parts that it is joined from."""

import io
import json
import time
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from lipray.errors import LiprayError
from lipray.storage import publish

Row = dict[str, Any]

_TEXT = [("text", pa.string()), ("confidence", pa.float64())]
_TIMES = [("start", pa.float64()), ("end", pa.float64())]
_READING = [
    *_TEXT,
    ("uncertain", pa.bool_()),
    ("no_match", pa.bool_()),
    ("words", pa.list_(pa.struct([*_TEXT, *_TIMES]))),
    ("alternatives", pa.list_(pa.struct(_TEXT))),
]
_FACE = [("faces", pa.int64()), *((name, pa.float64()) for name in ("face_pixels", "tracked_share", "score"))]
SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("path", pa.string()),
        *_TIMES,
        *_READING,
        ("segments", pa.list_(pa.struct([*_READING, *_TIMES]))),
        ("face", pa.struct(_FACE)),
        ("model", pa.string()),
        ("reason", pa.string()),
        ("error", pa.string()),
        ("stamp", pa.string()),
        ("reader", pa.string()),
    ]
)


def table_at(out: UPath) -> UPath:
    if out.suffix in (".parquet", ".jsonl"):
        return out
    if out.suffix and not out.is_dir():
        raise LiprayError(f"cannot write {out.name}; end --out in .parquet or .jsonl, or name a folder")
    return out / "transcripts.parquet"


def stored_rows(table: UPath, parts: UPath, reader: str) -> dict[str, Row]:
    """By id, the latest of each. Rows of videos that are no longer listed stay."""
    files = [table] * table.exists() + sorted(parts.glob("*.jsonl"), key=str)
    rows = [row for file in files for row in _decode(file)]
    if any(row.get("reader") != reader for row in rows):
        raise LiprayError(f"{table} was not made by this model with these options; name another --out")
    return {row["id"]: row for row in rows}


def write_part(parts: UPath, rows: Sequence[Row]) -> None:
    write_rows(parts / f"{time.time_ns()}-{uuid4().hex[:8]}.jsonl", rows)  # later ones sort later


def write_rows(file: UPath, rows: Sequence[Row]) -> None:
    publish(file, _encode(rows, file.suffix))


def _encode(rows: Sequence[Row], suffix: str) -> bytes:
    if suffix == ".jsonl":
        return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), file := io.BytesIO(), compression="zstd")
    return file.getvalue()


def _decode(file: UPath) -> list[Row]:
    try:
        if file.suffix == ".jsonl":
            return [dict(json.loads(line)) for line in file.read_bytes().splitlines()]
        return list(pq.read_table(pa.BufferReader(file.read_bytes())).to_pylist())
    except (ValueError, TypeError):
        raise LiprayError(f"{file} holds something other than transcripts; name another --out") from None
