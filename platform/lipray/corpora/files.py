"""Listing and reading many files at once, in a directory or on S3.

Paths are strings here: half a million path objects would take longer than the listing itself.
A stamp is `SIZE-VERSION`, where the version is the modification time or the ETag.
"""

# ruff: noqa: PTH113, PTH116, PTH123
import os
import posixpath
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from stat import S_ISREG
from typing import Any

from lipray.errors import LiprayError, s3_errors
from lipray.storage import Location, locate

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".f4v"),
    *(".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".mxf", ".dv", ".ogv", ".gif", ".y4m"),
    *(".h264", ".264", ".h265", ".265", ".hevc", ".m2v", ".m2t", ".mpe", ".divx", ".ogm", ".ivf", ".nut"),
)
CROP_SUFFIXES = (".npz", ".npy")
_MAX_FOLDERS_LISTED_SINGLY = 64


@contextmanager
def reading(source: str) -> Iterator[None]:
    """A source that cannot be read fails the job by name: it says nothing about any clip."""
    try:
        with s3_errors():
            yield
    except FileNotFoundError as error:
        raise LiprayError(f"{error.filename or source} does not exist. Check data.source.") from error
    except OSError as error:
        access = "the AWS credentials" if source.startswith("s3://") else "access to it"
        raise LiprayError(f"Cannot read {source}: {error}\nCheck data.source and {access}.") from error


def absolute(location: Location) -> str:
    return str(locate(location)).rstrip("/")


def size_of(stamp: str) -> int:
    """In bytes; 0 for a missing file."""
    return int(stamp.partition("-")[0] or 0)


def is_video(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0]


def walk(root: str, suffixes: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """The relative name and stamp of each file under the root, in order. Hidden files are passed over."""
    if root.startswith("s3://"):
        for path, stamp in _list_s3(root, recursive=True):
            name = path[len(root) + 1 :]
            if name.lower().endswith(suffixes) and "/." not in f"/{name}":
                yield name, stamp
    elif os.path.isfile(root):
        raise LiprayError(f"{root} is a file, but this data.format reads a folder. Name the folder.")
    else:
        yield from _walk_local(root, "", suffixes, ancestors=())


def stamps_of(paths: Collection[str]) -> dict[str, str]:
    """The stamp of each path, empty if there is no such file."""
    folders = {posixpath.dirname(path) for path in paths if path.startswith("s3://")}
    listed: dict[str, str] = {}
    for bucket in {folder.split("/")[2] for folder in folders}:
        inside = [folder.removeprefix("s3://") for folder in folders if folder.split("/")[2] == bucket]
        # A few folders may lie far apart in a huge bucket; many are cheaper to list in one sweep.
        sweep = len(inside) > _MAX_FOLDERS_LISTED_SINGLY
        for folder in [posixpath.commonpath(inside)] if sweep else inside:
            listed.update(_list_s3(f"s3://{folder}", recursive=sweep))
    return {path: listed.get(path, "") if path.startswith("s3://") else _local_stamp(path) for path in paths}


def read_texts(paths: Sequence[str]) -> Iterator[str]:
    """Small UTF-8 files that exist in one place. On S3 they are requested concurrently."""
    contents: Iterable[bytes] = map(_read_local, paths)
    if paths and paths[0].startswith("s3://"):
        unbounded = [None] * len(paths)
        contents = locate(paths[0]).fs.cat_ranges(list(paths), unbounded, unbounded)
    for path, content in zip(paths, contents, strict=True):
        if isinstance(content, Exception):  # fsspec hands failures back in their files' places
            raise content
        yield decode(content, path)


def decode(content: bytes, path: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise LiprayError(
            f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8 (in Excel, 'CSV UTF-8')."
        ) from error


def _read_local(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def _local_stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError, ValueError):  # the last for a name that no file can have
        return ""
    return f"{status.st_size}-{status.st_mtime_ns}" if S_ISREG(status.st_mode) else ""


def _walk_local(
    folder: str, prefix: str, suffixes: tuple[str, ...], ancestors: tuple[str, ...]
) -> Iterator[tuple[str, str]]:
    # Corpora are often assembled from links, so follow them, but never round in a circle.
    if (real := os.path.realpath(folder)) in ancestors:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _walk_local(entry.path, f"{prefix}{entry.name}/", suffixes, (*ancestors, real))
        elif entry.name.lower().endswith(suffixes):
            yield prefix + entry.name, _local_stamp(entry.path)


def _list_s3(folder: str, *, recursive: bool) -> Iterator[tuple[str, str]]:
    place = locate(folder)
    found: dict[str, dict[str, Any]] = place.fs.find(place.path, None if recursive else 1, detail=True)
    for key, info in sorted(found.items()):
        etag = info["ETag"].strip('"')
        yield f"s3://{key}", f"{info['size']}-{etag}"
