"""LRS2 and LRS3: `SET/RECORDING/00011.mp4`, each with its text in a .txt beside it."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from lipray.config.data import DataConfig
from lipray.corpora.clip import SPLITS, Clip, Split
from lipray.corpora.files import absolute, read_texts, walk, without_suffix
from lipray.errors import LiprayError
from lipray.text import normaliser

_LRS3_SETS: dict[str, Split] = {"pretrain": "train", "trainval": "train", "test": "test"}
_MARGIN_S = 0.2
_TEXT = re.compile(r"^Text:(.*)", re.MULTILINE)
_TIMED_WORD = re.compile(r"^(\S+)[ \t]+(\d+\.?\d*)[ \t]+(\d+\.?\d*)[ \t]+\S+", re.MULTILINE)
_TAG = re.compile(r"\{[^{}]*\}")  # sounds such as {LG}, laughter

_Files = dict[str, tuple[str, str]]


class _Word(NamedTuple):
    text: str
    start: float
    end: float


def read_lrs2(config: DataConfig) -> Iterator[Clip]:
    root = absolute(config.source)
    files = _files(root)
    splits: dict[str, Split] = {}
    if config.lrs.pretrain and (present := _ids(files, "pretrain")):
        listed = _list(files, "pretrain", "pretrain") if "pretrain.txt" in files else present
        splits = dict.fromkeys(listed, "train")
    for split in SPLITS:
        if f"{split}.txt" not in files:
            raise LiprayError(
                f"{root} has no {split}.txt. Put LRS2's lists there; they are downloaded apart."
            )
        splits |= dict.fromkeys(_list(files, split, "main"), split)
    return _clips(root, files, splits, config)


def read_lrs3(config: DataConfig) -> Iterator[Clip]:
    root = absolute(config.source)
    files = _files(root)
    sets = {name: split for name, split in _LRS3_SETS.items() if config.lrs.pretrain or name != "pretrain"}
    return _clips(root, files, {id: sets[name] for name in sets for id in _ids(files, name)}, config)


def _files(root: str) -> _Files:
    """Path and stamp by `SET/RECORDING/FILE`, under whatever folder the archive was unpacked into."""
    return {
        "/".join(name.split("/")[-3:] if name.count("/") > 1 else name.split("/")[-1:]): (
            f"{root}/{name}",
            stamp,
        )
        for name, stamp in walk(root, (".mp4", ".txt"))
    }


def _ids(files: _Files, set_name: str) -> list[str]:
    return list(dict.fromkeys(without_suffix(name) for name in files if name.startswith(f"{set_name}/")))


def _list(files: _Files, name: str, set_name: str) -> list[str]:
    (text,) = read_texts([files[f"{name}.txt"][0]])
    return [f"{set_name}/{line.split()[0]}" for line in text.splitlines() if line.strip()]


def _clips(root: str, files: _Files, splits: dict[str, Split], config: DataConfig) -> Iterator[Clip]:
    normalise = normaliser(config.text)
    notes = {id: file[0] for id in splits if (file := files.get(f"{id}.txt")) and file[1]}
    texts = read_texts(list(notes.values()))  # lazily, in step with the loop
    for id, split in splits.items():
        note = next(texts) if id in notes else ""
        path, stamp = files.get(f"{id}.mp4", (f"{root}/{id}.mp4", ""))
        text = normalise(_TAG.sub(" ", match[1])) if (match := _TEXT.search(note)) else ""
        recording = id.split("/")[1]
        # An LRS3 recording is one person's talk; an LRS2 one is a programme with many people.
        speaker = recording if config.format == "lrs3" else ""
        clip = Clip(id, path, stamp, text, split, speaker, recording=recording)
        if id.startswith("pretrain/"):
            yield from _pieces(clip, note, config.lrs.max_clip_s, normalise)
        else:
            yield clip


def _pieces(clip: Clip, note: str, max_s: float, normalise: Callable[[str], str]) -> Iterator[Clip]:
    timed = [_Word(text, float(start), float(end)) for text, start, end in _TIMED_WORD.findall(note)]
    words = [word for word in timed if not _TAG.fullmatch(word.text)]
    if not words or timed[-1].end <= max_s:
        yield clip
        return
    for first, stop in _cut_at_pauses(words, 0, len(words), max_s - 2 * _MARGIN_S):
        # The margin takes at most half of a pause, so that pieces never share a frame.
        earliest = (words[first - 1].end + words[first].start) / 2 if first else 0
        latest = (
            (words[stop - 1].end + words[stop].start) / 2 if stop < len(words) else timed[-1].end + _MARGIN_S
        )
        yield replace(
            clip,
            id=f"{clip.id}#{first + 1}-{stop}",
            text=normalise(" ".join(word.text for word in words[first:stop])),
            start=round(max(earliest, words[first].start - _MARGIN_S), 3),
            end=round(min(latest, words[stop - 1].end + _MARGIN_S), 3),
        )


def _cut_at_pauses(words: Sequence[_Word], first: int, stop: int, max_s: float) -> Iterator[tuple[int, int]]:
    """Runs of words that each fit the time, by halving at the longest pause near the middle."""
    if stop - first == 1 or words[stop - 1].end - words[first].start <= max_s:
        yield first, stop
        return
    quarter = max(1, (stop - first) // 4)
    cut = max(
        range(first + quarter, stop - quarter + 1),
        key=lambda at: (round(words[at].start - words[at - 1].end, 2), -abs(2 * at - first - stop)),
    )
    yield from _cut_at_pauses(words, first, cut, max_s)
    yield from _cut_at_pauses(words, cut, stop, max_s)
