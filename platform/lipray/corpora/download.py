"""Downloading GRID, the one openly licensed corpus."""

import re
import shutil
import zipfile
import zlib
from pathlib import Path
from typing import Protocol

import httpx

from lipray.errors import LiprayError

SPEAKERS = tuple(number for number in range(1, 35) if number != 21)  # s21 was published without video
_MAX_FILE_BYTES = 20_000_000  # a real video has about 0.5 MB
_MAX_FILES = 40_000  # there are 34,000 alignments
_VIDEO = re.compile(r"(?:^|/)(\w+\.mpg)$", re.ASCII)
_ALIGNMENT = re.compile(r"(?:^|/)(s\d+/\w+\.align)$", re.ASCII)


class Progress(Protocol):
    def __call__(self, *, completed: int, total: int | None) -> None:
        """Told the bytes received so far, and the total if it is known."""


def fetch_part(name: str, out: Path, base_url: str, progress: Progress) -> None:
    """Put `alignments` or a speaker such as `s1` in its folder, which appears only when it is whole."""
    folder, archive, draft = out / name, out / f".{name}.zip.part", out / f".{name}.draft"
    if folder.is_dir() and any(folder.iterdir()):
        return
    url = f"{base_url.rstrip('/')}/{name}.zip?download=1"
    try:
        out.mkdir(parents=True, exist_ok=True)
        _download(url, archive, progress)
        shutil.rmtree(draft, ignore_errors=True)
        _unpack(archive, draft, _ALIGNMENT if name == "alignments" else _VIDEO)
        draft.rename(folder)
    except httpx.HTTPStatusError as error:
        status = f"{error.response.status_code} {error.response.reason_phrase}"
        raise LiprayError(f"{url} answered {status}. Try again later, or name a --mirror.") from error
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise LiprayError(f"Cannot download {url}: {error}. Run the command again to resume.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        archive.unlink()
        shutil.rmtree(draft, ignore_errors=True)
        raise LiprayError(f"{url} gave no sound GRID archive: {error}. Run the command again.") from error
    except OSError as error:
        raise LiprayError(f"Cannot write to {out}: {error.strerror}. Mend that, or change --out.") from error
    archive.unlink()


def _download(url: str, archive: Path, progress: Progress) -> None:
    """Go on from what is there. The archive's own checksums show whether the pieces fit."""
    have = archive.stat().st_size if archive.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with httpx.stream("GET", url, headers=headers, follow_redirects=True, timeout=60) as response:
        if have and response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # it was all there
        response.raise_for_status()
        if response.status_code != httpx.codes.PARTIAL_CONTENT:
            have = 0
        length = response.headers.get("Content-Length")
        with archive.open("ab" if have else "wb") as file:
            for chunk in response.iter_raw():
                file.write(chunk)
                progress(completed=file.tell(), total=have + int(length) if length else None)


def _unpack(archive: Path, folder: Path, wanted: re.Pattern[str]) -> None:
    """Only the part of a name that `wanted` captures is used, so no member can land outside the folder."""
    with zipfile.ZipFile(archive) as files:
        members = {part[1]: member for member in files.infolist() if (part := wanted.search(member.filename))}
        if not 0 < len(members) <= _MAX_FILES:
            raise zipfile.BadZipFile(f"it has {len(members)} of the corpus's files")
        for name, member in members.items():
            if member.file_size > _MAX_FILE_BYTES:
                raise zipfile.BadZipFile(f"{name} is far too large")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with files.open(member) as source, (folder / name).open("wb") as target:
                shutil.copyfileobj(source, target)
