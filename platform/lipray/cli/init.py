"""`lipray init`: a starter recipe that fits the videos in a folder."""

import csv
import io
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from lipray.errors import LiprayError
from lipray.wording import counted

MAX_LOOSE_SHARE = 0.1  # a video or two beside the labels' folders, such as one to try the model on
LABELS_SHOWN = 20


def init(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="A new folder, or one with videos.")
    ] = Path(),
) -> None:
    """Write a commented starter recipe and manifest. Files that exist are left as they are."""
    from lipray.schemas import write_schema

    recipe = folder / "recipe.yaml"
    run = shlex.join(["lipray", "run", str(recipe)])
    if recipe.exists():
        raise LiprayError(
            f"{recipe} already exists. To learn from new videos, put them in their labels' folders or in "
            f"the manifest, and then: {run}"
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        template, news = _prepare(folder)
        name = re.sub(r"\W+", "-", folder.resolve().name)[:60].strip("-") or "lips"
        text = (files("lipray.cli") / "templates" / template).read_text(encoding="utf-8")
        _create(recipe, Template(text).safe_substitute(name=f'"{name}"'))
        if not (folder / "recipe.schema.json").exists():
            write_schema("recipe", folder)  # the recipe's first line names it, for editors
    except OSError as error:
        raise LiprayError(f"Cannot use {error.filename}: {error.strerror}. Name another folder.") from error
    typer.echo(f"Wrote {recipe}. {news}\nThen: {run}")


def _prepare(folder: Path) -> tuple[str, str]:
    """The template that fits the folder, and what to tell the user. Writes a manifest if one is needed."""
    from lipray.config.data import DataConfig
    from lipray.corpora import folders
    from lipray.corpora.clip import SPLIT_NAMES

    manifest = folder / "manifest.csv"
    if manifest.exists():
        return "sentences.yaml", f"It reads your {manifest}."
    clips = list(folders.read(DataConfig(source=str(folder), format="folders")))
    labels = Counter(clip.text for clip in clips)
    loose = labels.pop("", 0)
    if len(labels) > 1 and loose <= MAX_LOOSE_SHARE * len(clips) and not labels.keys() <= SPLIT_NAMES.keys():
        return "labels.yaml", _census(labels, loose)
    _create(manifest, _manifest([(clip.id, clip.split or SPLIT_NAMES.get(clip.text, "")) for clip in clips]))
    if clips:
        videos = counted(len(clips), "video")
        return "sentences.yaml", f"{manifest} lists {videos}: fill in the text that each one says."
    return "sentences.yaml", f"Add a row to {manifest} for each video, such as: videos/001.mp4,good morning"


def _census(labels: Counter[str], loose: int) -> str:
    """The rarest come first: a stray or misspelt folder is among them."""
    rarest = sorted(labels, key=lambda label: (labels[label], label))
    lines = [f"It learns {len(labels)} labels from the {labels.total()} videos in their folders:"]
    lines += [f"{labels[label]:6}  {label}" for label in rarest[:LABELS_SHOWN]]
    if more := rarest[LABELS_SHOWN:]:
        lines.append(f"        and {len(more)} more")
    if loose:
        lines.append(f"Left out, since no folder gives their text: {loose} of the videos.")
    return "\n".join([*lines, "Each must be what is said. If not, rename its folder, or use a manifest."])


def _manifest(videos: Sequence[tuple[str, str]]) -> str:
    """A row for each path and split, with the text left for the user."""
    table = io.StringIO()
    # A spreadsheet would run a name such as "=1+1.mp4" as a formula, but not "./=1+1.mp4". The quotes keep
    # one that splits at semicolons from finding a formula further along a name.
    rows = [(name if name[0].isalnum() else f"./{name}", "", split) for name, split in videos]
    table.write("\ufeffpath,text,split\n")  # the mark makes Excel open and save the file as UTF-8
    csv.writer(table, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(rows)
    return table.getvalue()


def _create(path: Path, text: str) -> None:
    with path.open("x", encoding="utf-8", errors="replace", newline="") as file:
        file.write(text)
