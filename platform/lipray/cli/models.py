"""The verbs that manage trained models."""

import json
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lipray.cli.options import JsonOption
from lipray.errors import LiprayError

if TYPE_CHECKING:
    from lipray.bundles.bundle import Manifest

app = typer.Typer(help="List, promote, export and import models.", no_args_is_help=True)

NameArgument = Annotated[str, typer.Argument(metavar="STORAGE/models/NAME")]


@app.command("list")
def list_versions(name: NameArgument, as_json: JsonOption = False) -> None:
    """Compare a name's versions by metrics and differing settings. A star marks the promoted one."""
    from lipray.bundles.registry import Registry
    from lipray.storage import locate
    from lipray.tuning.leaderboard import spell

    registry = Registry(locate(name))
    names, promoted, versions = registry.require_names(), registry.promoted(), registry.versions()
    differences = _differences(versions)
    for version in names:
        about, star = versions.get(version), "*" if version == promoted else " "
        dataset = about.lineage.dataset if about and about.lineage else None
        if as_json:
            facts = about.model_dump(mode="json", include={"created", "metrics", "labels"}) if about else {}
            more = {"dataset": dataset, "settings": differences.get(version, {}), "readable": bool(about)}
            print(json.dumps({"version": version, "promoted": version == promoted} | more | facts))
        elif about:
            metrics = [f"{metric} {value:.4f}" for metric, value in about.metrics.items()]
            settings = [f"{key}={spell(value)}" for key, value in differences.get(version, {}).items()]
            made = f"{star} {version:4} {about.created:%Y-%m-%d %H:%M}"
            labels = [f"{len(about.labels)} labels"] if about.task == "word" else []
            print(made, f"dataset {dataset}", *labels, *metrics, *settings, sep="  ")
        else:
            print(f"{star} {version:4} is damaged, or from a newer release")


def _differences(versions: "dict[str, Manifest]") -> dict[str, dict[str, Any]]:
    """For each trained version, its value of each setting on which they disagree."""
    settings = {
        version: dict(_dotted({key: about.lineage.recipe[key] for key in ("model", "train", "decode")}))
        for version, about in versions.items()
        if about.lineage
    }
    return {
        version: {
            key: value
            for key, value in own.items()
            if any(other.get(key, value) != value for other in settings.values())
        }
        for version, own in settings.items()
    }


def _dotted(section: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


@app.command()
def promote(name: NameArgument, version: Annotated[str, typer.Argument(help="Such as v2.")]) -> None:
    """Make a name stand for one of its versions, newer or older."""
    from lipray.bundles.registry import Registry
    from lipray.storage import locate

    registry, before = Registry(locate(name)), None
    with suppress(LiprayError):  # promoting is also how a damaged pointer is mended
        before = registry.promoted()
    registry.promote(version)
    print(f"{name} now stands for {version}")
    if before and before != version:
        typer.echo(f"To go back: {shlex.join(['lipray', 'models', 'promote', name, before])}", err=True)


@app.command()
def import_official(
    checkpoint: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="The authors' .pth file.")],
    labels: Annotated[Path, typer.Option(exists=True, dir_okay=False, help="One class a line, in order.")],
    out: Annotated[str, typer.Option(help="The folder or URI of the new bundle.")],
    config: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Their JSON, if not the released one.")
    ] = None,
) -> None:
    """Make a bundle of a checkpoint from the DC-TCN authors' code, to serve or to fine-tune."""
    from lipray.bundles.assembly import wrap
    from lipray.corpora.files import decode
    from lipray.models.official import load_official
    from lipray.storage import locate
    from lipray.vision import FaceModels

    lines = decode(labels.read_bytes(), str(labels)).splitlines()
    names = [line.strip() for line in lines if line.strip()]
    wrap(load_official(checkpoint, config), checkpoint.stem, names, FaceModels.load()).write(locate(out))
    print(f"Model: {locate(out)}")
