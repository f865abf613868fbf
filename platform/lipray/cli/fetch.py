"""`lipray fetch`: download a corpus."""

import re
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from lipray.errors import LiprayError

_GRID_URL = "https://zenodo.org/record/3625687/files"
_GRID_CREDIT = "GRID is by Cooke, Barker, Cunningham and Shao (2006), CC BY 4.0, doi:10.5281/zenodo.3625687."


def grid(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to put the corpus in.")],
    speakers: Annotated[str, typer.Option(help="Numbers or ranges, such as 1,2,20-22; or all.")] = "1",
    mirror: Annotated[str, typer.Option(metavar="URL", help="Where s1.zip and the rest are.")] = _GRID_URL,
) -> None:
    """Download GRID's videos and word alignments. Run it again to resume."""
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

    from lipray.corpora.download import SPEAKERS, fetch_part

    if out.parts[:1] == ("s3:",):  # it would become a local folder of that name
        raise LiprayError(
            "--out is a folder on this machine; fetch into one, then upload it with aws s3 sync"
        )
    names = [f"s{number}" for number in _chosen(speakers, SPEAKERS)]
    columns = (*Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn())
    for name in (*names, "alignments"):
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            fetch_part(name, out, mirror, partial(bar.update, bar.add_task(name, total=None)))
    typer.echo(f"{', '.join(names)} and the alignments are in {out}. {_GRID_CREDIT}")
    typer.echo(f"To train on them, set data.format to grid and data.source to {out.absolute()}")


def _chosen(speakers: str, available: tuple[int, ...]) -> list[int]:
    if speakers.strip().lower() == "all":
        return list(available)
    chosen: set[int] = set()
    for item in speakers.split(","):
        span = re.fullmatch(r"s?(\d\d?)(?:-s?(\d\d?))?", item.strip().lower())
        first, last = (int(span[1]), int(span[2] or span[1])) if span else (0, 0)
        named = [number for number in available if first <= number <= last]
        if not named or first < available[0] or last > available[-1]:
            raise LiprayError(
                f"--speakers: GRID has no video of '{item.strip()}'. Choose from 1-20 and 22-34."
            )
        chosen.update(named)
    return sorted(chosen)
