"""The rows of a manifest, as text, however a spreadsheet or a script saved them."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from lipray.corpora.files import decode
from lipray.errors import LiprayError
from lipray.storage import locate

COLUMNS = ("path", "text", "split", "speaker", "start", "end")
_DELIMITERS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 30
_SURROGATE = re.compile("[\ud800-\udfff]")  # as Python's json writes a file name that is not UTF-8
_OTHER_NAMES = {"split": "subset|partition", "start": "begin|onset|offset|from", "end": "stop|finish|to"}
_TRIMMINGS = r"[\W_]*(clip|seg|segment|utt|time|timestamp|t|s|secs?|seconds|ms|frame)?[\W_]*"

_Records = Iterator[tuple[int, Sequence[str]]]


class Row(NamedTuple):
    """Cells stay text, so that "null" and "007" are words. An absent cell is empty."""

    line: int
    path: str
    text: str
    split: str
    speaker: str
    start: str
    end: str


def read_rows(source: str, required: Sequence[str]) -> list[Row]:
    path = locate(source)
    if path.is_dir():
        raise LiprayError(f"{source} is a folder. Name the manifest in it, or set data.format to its layout.")
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise LiprayError(f"{source} is a workbook. Save its sheet as 'CSV UTF-8' and name that file.")
    read = {".parquet": _parquet, ".jsonl": _json_lines, ".ndjson": _json_lines, ".json": _json_lines}
    records = read.get(suffix, _csv)(path.read_bytes(), source, required)
    rows = (Row(line, *map(str.strip, cells)) for line, cells in records)
    # Files that were joined end to end repeat their header.
    headers = ("path", "text"), ("path", "")
    return [row for row in rows if any(row[1:]) and (row.path.lower(), row.text.lower()) not in headers]


def _picker(
    header: Sequence[str], where: str, required: Sequence[str]
) -> Callable[[Sequence[str]], Sequence[str]]:
    """Takes COLUMNS out of a row that has an empty cell appended, which stands for any absent column."""
    names = [name.strip().lower() for name in header]
    for column in COLUMNS:
        if names.count(column) > 1:
            raise LiprayError(f"{where}: two columns are named {column}. Remove one.")
        if column in required and column not in names:
            raise LiprayError(f"{where}: there is no {column} column among: {', '.join(header)}. Add it.")
        if column in names or column == "text":
            continue
        # Ignoring a `split` or `start` under another name would train on the wrong clips.
        for name in names:
            if _resembles(name, column):
                raise LiprayError(
                    f"{where}: is the column '{name}' meant as {column}? Name it {column}, or "
                    "something else altogether to have it ignored."
                )
    if "start" in names and "end" not in names and any(name.startswith("dur") for name in names):
        raise LiprayError(f"{where}: the clips have a start and a duration. Add an end column, their sum.")
    return itemgetter(*(names.index(column) if column in names else -1 for column in COLUMNS))


def _resembles(name: str, column: str) -> bool:
    stems = f"{column}|{_OTHER_NAMES.get(column, column)}"
    dressed = re.fullmatch(rf"{column}[\W_].*|{_TRIMMINGS}({stems}){_TRIMMINGS}", name[:80])
    return bool(dressed or get_close_matches(name, [column], cutoff=0.8))


def _csv(content: bytes, source: str, required: Sequence[str]) -> _Records:
    lines = io.StringIO(decode(content, source), newline=None)
    above, delimiter, header = _find_header(lines, source, required)
    pick = _picker(header, f"{source}, line {above}", required)
    width = max(number for number, name in enumerate(header, 1) if name.strip())
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for cells in reader:
            if len(cells) > len(header) and any(map(str.strip, cells[width:])):
                raise LiprayError(
                    f"{source}, line {line}: there are more cells than columns. "
                    f"Put double quotes around a cell that contains {delimiter!r}."
                )
            yield line, pick(cells + [""] * max(1, len(header) + 1 - len(cells)))
            line = above + reader.line_num + 1
    except csv.Error as error:
        problem = f'a double quote is out of place ({error}). Inside quotes, write it as "".'
        if "limit" in str(error):
            problem = f"a cell is over {csv.field_size_limit():,} characters. Shorten it, or close its quote."
        raise LiprayError(f"{source}, line {line}: {problem}") from error


def _find_header(lines: io.StringIO, source: str, required: Sequence[str]) -> tuple[int, str, list[str]]:
    """The header's line number, delimiter and cells. Titles and notes above it are passed over."""
    for number, line in enumerate(islice(lines, _MAX_LINES_ABOVE_HEADER), 1):
        for delimiter in _DELIMITERS:
            cells = next(
                csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
            )
            if set(required) <= {cell.strip().lower() for cell in cells}:
                return number, delimiter, cells
    first = lines.getvalue().lstrip().partition("\n")[0][:80]
    raise LiprayError(f"{source}, line 1: expected a header with {' and '.join(required)}, found {first!r}.")


def _json_lines(content: bytes, source: str, required: Sequence[str]) -> _Records:
    decoder = json.JSONDecoder(
        object_pairs_hook=tuple,  # a dict would hide a repeated key
        parse_int=str,
        parse_float=str,
        parse_constant=lambda name: name.replace("NaN", ""),
    )
    pickers = {}
    for line, text in enumerate(io.StringIO(decode(content, source), newline=None), 1):
        if text.isspace():
            continue
        try:
            record = decoder.decode(text)
        except (json.JSONDecodeError, RecursionError):
            record = None
        if not isinstance(record, tuple):
            raise LiprayError(
                f"{source}, line {line}: {text.strip()[:60]!r} is not a whole JSON object. "
                "Write one a line, with no commas or brackets between them."
            )
        if (keys := tuple(key for key, _ in record)) not in pickers:
            pickers[keys] = _picker(keys, f"{source}, line {line}", required)
        cells = pickers[keys]([*("" if value is None else value for _, value in record), ""])
        if odd := [column for column, cell in zip(COLUMNS, cells, strict=True) if not isinstance(cell, str)]:
            raise LiprayError(f"{source}, line {line}: {odd[0]} is neither text nor a number. Quote it.")
        if _SURROGATE.search("".join(cells)):
            raise LiprayError(f"{source}, line {line}: a \\u escape is half a character. Mend or remove it.")
        yield line, cells


def _parquet(content: bytes, source: str, required: Sequence[str]) -> _Records:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        header = file.schema_arrow.names
        wanted = _picker(header, source, required)([*header, ""])
        table = file.read([name for name in wanted if name])
        if timed := [field.name for field in table.schema if pa.types.is_temporal(field.type)]:
            raise LiprayError(f"{source}: the column {timed[0]} has a time type. Store seconds as numbers.")
        columns = [
            table[name].cast(pa.string()).fill_null("").to_pylist() if name else [""] * len(table)
            for name in wanted
        ]
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise LiprayError(f"{source} is not a Parquet table of text and numbers: {error}") from error
    return enumerate(zip(*columns, strict=True), 1)
