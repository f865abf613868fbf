"""`lipray schemas`: the schemas of the installed release, as files."""

from pathlib import Path
from typing import Annotated

import typer


def schemas(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Such as recipe; by default, all.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write them.")] = Path(),
) -> None:
    """Write the schemas of recipes, cluster configs, stored data and the HTTP API."""
    from lipray.schemas import SCHEMAS, write_schema

    for name in names or SCHEMAS:
        typer.echo(write_schema(name, out))
