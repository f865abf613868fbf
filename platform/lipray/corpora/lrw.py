"""LRW, `WORD/SPLIT/WORD_00001.mp4`, or the DC-TCN authors' crops of it: .npz files in the same layout."""

import re
from collections.abc import Collection, Iterator

from lipray.config.data import DataConfig
from lipray.corpora.clip import SPLIT_NAMES, Clip
from lipray.corpora.files import absolute, read_texts, walk, without_suffix
from lipray.errors import LiprayError
from lipray.text import normaliser
from lipray.units import FPS

_CLIP_S = 29 / FPS
_LAYOUT = re.compile(r"(?:.*/)?([^/]+/(?:train|val|test)/[^/]+)\.\w+")
_DURATION = re.compile(r"^Duration:\s*(\d+\.?\d*)", re.MULTILINE)


def read(config: DataConfig) -> Iterator[Clip]:
    root, normalise = absolute(config.source), normaliser(config.text)
    files = _by_id(root, (".mp4", ".npz"))
    durations = _durations(absolute(config.lrw.annotations or root), files) if config.lrw.boundaries else {}
    for id, (path, stamp) in files.items():
        word, split, _ = id.split("/")
        if config.lrw.boundaries and id not in durations:
            # Rejected as missing, under the name of what it lacks: one clip must not stop the training.
            path, stamp = f"{without_suffix(path)}.txt", ""
        boundary = _in_the_middle(durations[id]) if id in durations else None
        cropped = not path.lower().endswith(".mp4")
        yield Clip(id, path, stamp, normalise(word), SPLIT_NAMES[split], boundary=boundary, cropped=cropped)


def _by_id(root: str, suffixes: tuple[str, ...]) -> dict[str, tuple[str, str]]:
    """`WORD/SPLIT/STEM` → path and stamp. Numbers restart in each split, so the stem alone is no id."""
    files: dict[str, tuple[str, str]] = {}
    for name, stamp in walk(root, suffixes):
        if not (match := _LAYOUT.fullmatch(name)):
            continue
        # Beside its own crop, a video comes first and is the one used.
        other, _ = files.setdefault(match[1], (f"{root}/{name}", stamp))
        if without_suffix(other) != f"{root}/{without_suffix(name)}":
            raise LiprayError(f"{root} holds LRW twice: {other} and {name}. Name the folder of one copy.")
    return files


def _durations(root: str, ids: Collection[str]) -> dict[str, float]:
    notes = {id: path for id, (path, _) in _by_id(root, (".txt",)).items() if id in ids}
    matches = zip(notes, map(_DURATION.search, read_texts(list(notes.values()))), strict=True)
    durations = {id: float(match[1]) for id, match in matches if match}
    if ids and not durations:
        raise LiprayError(
            f"{root} has no .txt files with durations. Set data.lrw.annotations to the original LRW folder."
        )
    return durations


def _in_the_middle(duration_s: float) -> tuple[float, float]:
    rest = max(0, _CLIP_S - duration_s) / 2
    return round(rest, 6), round(_CLIP_S - rest, 6)
