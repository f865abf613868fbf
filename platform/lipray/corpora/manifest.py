"""A table with a row per clip: `path` and `text`, and optionally `split`, `speaker`, `start` and `end`."""

import posixpath
import re
import unicodedata
from collections.abc import Iterator, Sequence

from lipray.config.data import DataConfig
from lipray.corpora.clip import SPLIT_NAMES, Clip, Split
from lipray.corpora.files import CROP_SUFFIXES, absolute, stamps_of
from lipray.corpora.tables import Row, read_rows
from lipray.errors import LiprayError
from lipray.text import normaliser

_ELSEWHERE = re.compile(r"[A-Za-z]:/|//|\w+://")
_TIME = re.compile(r"(?:(\d{1,3}):)??(?:(\d{1,3}):)?\+?(\d{0,9}[.,]?\d{1,20}(?:e[+-]?\d\d?)?)\.? ?s?")
_THOUSANDS_MARK = re.compile(r"(?<=\d)(?:[ ']|,(?=\d{3}\.)|\.(?=\d{3},))(?=\d{3}\b)")
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_SPREADSHEET_ERROR = re.compile(r"#(NAME\?|REF!|VALUE!|DIV/0!|N/A|ERROR!)")
_MARKUP = re.compile(r"</\w{1,9}>|&(?:amp|nbsp|quot|apos|lt|gt|#\w{2,5});")
MAX_PATH_CHARACTERS = 4096


class _BadCell(Exception):
    """What is wrong with a row, and the remedy. The reader adds the file and the line."""


def read(config: DataConfig, required: Sequence[str] = ("path", "text")) -> Iterator[Clip]:
    source, normalise = absolute(config.source), normaliser(config.text)
    folder = posixpath.dirname(source).rstrip("/") + "/"
    rows = read_rows(source, required)
    decimal_marks = _decimal_marks(rows)
    if odd := next((row for row in rows if len(row.path) > MAX_PATH_CHARACTERS or "\0" in row.path), None):
        raise LiprayError(f"{source}, line {odd.line}: {odd.path[:40]!r} cannot be a path. Mend the row.")
    paths = [_resolve(row.path, folder) for row in rows]
    files = _find(paths)
    lines: dict[str, int] = {}
    for row, listed in zip(rows, paths, strict=True):
        path, stamp = files[listed]
        try:
            _check_path(row, found=bool(stamp))
            if "text" in required:
                _check_text(row.text)
            split = _split(row.split)
            start, end = _times(row, decimal_marks)
            id = _name(path, folder) + ("" if start is end is None else f"#{start or 0.0}-{end or ''}")
            if lines.setdefault(id, row.line) != row.line:
                raise _BadCell(f"{id} is already on line {lines[id]}. Remove one, or give each its times.")
        except _BadCell as error:
            raise LiprayError(f"{source}, line {row.line}: {error}") from None
        cropped = path.lower().endswith(CROP_SUFFIXES)
        yield Clip(id, path, stamp, normalise(row.text), split, row.speaker, start, end, cropped=cropped)


def _check_path(row: Row, *, found: bool) -> None:
    if not row.path:
        raise _BadCell("the path is empty. Fill it in or remove the row.")
    if found:
        return
    if not row.path.startswith("s3://") and _ELSEWHERE.match(row.path.replace("\\", "/")):
        raise _BadCell(f"{row.path} is not on this machine or S3. Give a path relative to the manifest.")
    if not row.text and not posixpath.splitext(row.path)[1]:
        raise _BadCell(f"{row.path!r} is no file and has no text. Remove rows of notes and totals.")


def _check_text(text: str) -> None:
    """A model would learn these as if they had been spoken."""
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise _BadCell(f"the text is {text}, a spreadsheet's error. Type it again, with no leading - or =.")
    if markup := _MARKUP.search(text):
        raise _BadCell(f"the text holds the markup {markup[0]}. Leave only what is said.")


def _resolve(cell: str, folder: str) -> str:
    path = posixpath.expanduser(cell.replace("\\", "/"))
    if not path.startswith(("/", "s3://")):
        path = folder + path
    scheme = "s3://" if path.startswith("s3://") else ""
    return scheme + posixpath.normpath(path.removeprefix(scheme))


def _name(path: str, folder: str) -> str:
    """The path from the manifest's folder, which stays the same when the two move together."""
    if path.startswith(folder) or path.startswith("s3://") != folder.startswith("s3://"):
        return path.removeprefix(folder)
    return posixpath.relpath(path, folder)


def _find(paths: Sequence[str]) -> dict[str, tuple[str, str]]:
    """Each path as the storage spells it, with its stamp. Names from a Mac keep é as e and an accent."""
    files = {path: (path, stamp) for path, stamp in stamps_of(set(paths)).items()}
    spellings = {
        unicodedata.normalize(form, path): path
        for path, stamp in files.values()
        if not stamp and not path.isascii()
        for form in ("NFC", "NFD")
    }
    return files | {spellings[path]: (path, stamp) for path, stamp in stamps_of(spellings).items() if stamp}


def _split(cell: str) -> Split | None:
    if cell and cell.lower() not in SPLIT_NAMES:
        raise _BadCell(f"the split is {cell[:40]!r}. Write train, val or test, or leave it empty.")
    return SPLIT_NAMES.get(cell.lower())


def _decimal_marks(rows: Sequence[Row]) -> set[str]:
    """The marks that some time shows to be decimal, as 1,5 does and 1,500 does not."""
    times = {time for row in rows for time in (row.start, row.end)}
    plain = "".join(_THOUSANDS_MARK.sub("", t) for t in times if not _THOUSANDS_OR_DECIMALS.fullmatch(t))
    return {mark for mark in ".," if mark in plain} or {"."}


def _times(row: Row, decimal_marks: set[str]) -> tuple[float | None, float | None]:
    start, end = _seconds(row.start, decimal_marks), _seconds(row.end, decimal_marks)
    if end is not None and end <= (start or 0):
        raise _BadCell(
            f"the clip ends at {row.end}, which is not after its start, {row.start or 0}. Mend one."
        )
    return start, end


def _seconds(cell: str, decimal_marks: set[str]) -> float | None:
    if not cell or cell.lower() == "nan":  # as pandas leaves an absent number
        return None
    if (doubtful := _THOUSANDS_OR_DECIMALS.fullmatch(cell)) and decimal_marks != {doubtful[1]}:
        whole, rest = cell.split(doubtful[1])
        raise _BadCell(f"{cell} could be {whole}{rest} or {whole}.{rest}0 seconds. Write one of these.")
    plain = _THOUSANDS_MARK.sub("", unicodedata.normalize("NFKC", cell).lower())
    if not (time := _TIME.fullmatch(plain)) or re.search(r":[6-9]\d|:\d{3}", plain):  # 1:75 may mean 1.75
        raise _BadCell(f"{cell[:40]!r} is not a time. Write seconds (83.5) or a clock time (1:23.5).")
    hours, minutes, seconds = time.groups("0")
    return round(3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", ".")), 6)
