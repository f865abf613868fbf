"""One kind of path for a directory and for S3, and writes that readers never see half done."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from upath import UPath

from lipray.errors import LiprayError, s3_errors

Location = str | os.PathLike[str] | UPath


def locate(location: Location) -> UPath:
    """An absolute path, which means the same in every process of a job."""
    text = str(location)
    if text.startswith("s3://"):
        # Other processes write here too, so a cached listing would soon be wrong.
        return UPath(text, use_listings_cache=False)
    return UPath(Path(text).expanduser().absolute())


def files_under(folder: UPath) -> list[UPath]:
    """At any depth; none if the folder is not there. Unlike `glob`, it takes a `[` in a name literally."""
    return [folder.with_segments(path) for path in folder.fs.find(folder.path)]


def read_current(path: UPath) -> bytes:
    """For a file that others replace. On S3, `read_bytes` fails if that happens between its two requests."""
    return bytes(path.fs.cat_file(path.path))


def publish(path: UPath, content: bytes, *, replace: bool = True) -> None:
    """Make a whole file appear in one step. Without `replace`, all writers but one get FileExistsError."""
    if path.protocol == "s3":
        try:
            path.fs.pipe_file(path.path, content, mode="overwrite" if replace else "create")
        except OSError as error:  # s3fs calls S3's refusal an invalid argument
            if not replace and path.exists():
                raise FileExistsError(str(path)) from error
            raise
        return
    target = Path(path.path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if replace:
            draft.replace(target)
        else:
            _create(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _create(draft: Path, target: Path) -> None:
    try:
        os.link(draft, target)
    except FileExistsError:
        raise
    except OSError:  # exFAT and many network mounts have no links, so the file is empty for a moment
        target.touch(exist_ok=False)
        draft.replace(target)


@contextmanager
def storage_errors() -> Iterator[None]:
    """Report a full disk, a refusal or an outage without a traceback."""
    try:
        with s3_errors():
            yield
    except OSError as error:
        raise LiprayError(
            f"the storage failed: {error}\nMend that and run the command again; finished work is kept."
        ) from error
