"""GRID (Cooke, Barker, Cunningham and Shao, 2006): sentences, or words and phrases cut by the alignments."""

import math
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from string import ascii_lowercase

from lipray.config.data import DataConfig, GridConfig
from lipray.corpora import manifest
from lipray.corpora.clip import Clip, Split
from lipray.corpora.files import VIDEO_SUFFIXES, absolute, is_video, read_texts, walk, without_suffix
from lipray.corpora.groups import shuffle_key
from lipray.corpora.splits import hold_out_speakers
from lipray.corpora.windows import around, centred_window
from lipray.errors import LiprayError
from lipray.text import normaliser
from lipray.units import FPS

UNSEEN_SPEAKERS = ("s1", "s2", "s20", "s22")
_TICKS_PER_SECOND = 25_000
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
# A file's name spells its sentence, one character for each word.
_SLOTS = (
    {"b": "bin", "l": "lay", "p": "place", "s": "set"},
    {"b": "blue", "g": "green", "r": "red", "w": "white"},
    {"a": "at", "b": "by", "i": "in", "w": "with"},
    {letter: letter for letter in ascii_lowercase if letter != "w"},
    dict(zip("z123456789", _DIGITS, strict=True)),
    {"a": "again", "n": "now", "p": "please", "s": "soon"},
)
_SPEAKER = re.compile(r"/(s\d+)(?:[\W_][^/]*?)??(?=/)")
_ALIGNED_WORD = re.compile(r"^ *(\d+)[ \t]+(\d+)[ \t]+(\w+)", re.MULTILINE)


def read(config: DataConfig) -> list[Clip]:
    root, settings = absolute(config.source), config.grid
    files = dict(walk(root, (*VIDEO_SUFFIXES, ".align", "manifest.csv")))
    given = _given_splits(root, config) if "manifest.csv" in files else {}
    clips = _sentences(root, files, given)
    if settings.unseen_speakers and clips:
        present = {clip.speaker for clip in clips}
        clips = hold_out_speakers(clips, [s for s in UNSEEN_SPEAKERS if s in present] or UNSEEN_SPEAKERS)
    if settings.unit != "sentence" and clips:
        clips = list(_cut_all(clips, _find_alignments(root, files, clips), settings))
    return _select(clips, settings, normaliser(config.text))


def sentence_of(code: str) -> str:
    """What a file of this name says, or nothing if the name is not GRID's."""
    words = [slot.get(letter, "") for slot, letter in zip(_SLOTS, code, strict=False)]
    return " ".join(words) if len(code) == len(_SLOTS) and all(words) else ""


def _given_splits(root: str, config: DataConfig) -> dict[str, Split | None]:
    listed = manifest.read(config.model_copy(update={"source": f"{root}/manifest.csv"}))
    return {without_suffix(posixpath.relpath(clip.path, root)): clip.split for clip in listed}


def _code(name: str) -> str:
    return without_suffix(posixpath.basename(name))


def _speaker(path: str) -> str:
    return next(reversed(_SPEAKER.findall(path)), "")


def _sentences(root: str, files: dict[str, str], given: dict[str, Split | None]) -> list[Clip]:
    clips = {}  # by id, since a sentence may be there both as published and converted
    for name in filter(is_video, files):
        path = f"{root}/{name}"
        speaker, text = _speaker(path), sentence_of(_code(name))
        id = f"{speaker}/{_code(name)}" if speaker and text else name
        clips[id] = Clip(id, path, files[name], text, given.get(without_suffix(name)), speaker, recording=id)
    return list(clips.values())


def _find_alignments(root: str, files: dict[str, str], clips: Sequence[Clip]) -> dict[str, str]:
    """Clip id → its .align file.

    The published archive files many folders under the wrong speaker, and one sentence may be spoken by
    several. So a folder belongs to the speaker with whom it shares most sentences, whatever its name.
    """
    folders, spoken = defaultdict(set), defaultdict(set)
    for name in files:
        if name.endswith(".align"):
            folders[posixpath.dirname(f"{root}/{name}")].add(_code(name))
    if not folders:
        raise LiprayError(f"{root} has no .align files to cut words by. Get them with `lipray fetch grid`.")
    for clip in clips:
        spoken[clip.speaker].add(_code(clip.path))
    found: dict[tuple[str, str], str] = {}
    for speaker, codes in spoken.items():
        shared, _, folder = max((len(codes & folders[f]), _speaker(f"{f}/") == speaker, f) for f in folders)
        if 2 * shared > min(len(codes), len(folders[folder])):
            found |= {(speaker, code): f"{folder}/{code}.align" for code in codes & folders[folder]}
    return {clip.id: found[key] for clip in clips if (key := (clip.speaker, _code(clip.path))) in found}


def _cut_all(sentences: Sequence[Clip], alignments: dict[str, str], settings: GridConfig) -> Iterator[Clip]:
    texts = dict(zip(alignments, read_texts(list(alignments.values())), strict=True))
    for sentence in sentences:
        if sentence.text:
            yield from _cut(sentence, texts.get(sentence.id, ""), settings)
        else:
            yield sentence


def _cut(sentence: Clip, alignment: str, settings: GridConfig) -> Iterator[Clip]:
    rows = [
        (int(start) / _TICKS_PER_SECOND, int(end) / _TICKS_PER_SECOND, word)
        for start, end, word in _ALIGNED_WORD.findall(alignment)
    ]
    timed = [row for row in rows if row[2] not in ("sil", "sp")]
    words = sentence.text.split()
    runs = (
        [settings.phrase_words] if settings.unit == "phrase" else [(n, n) for n in range(1, len(words) + 1)]
    )
    for first, last in runs:
        clip = replace(sentence, id=f"{sentence.id}#{first}-{last}", text=" ".join(words[first - 1 : last]))
        if [row[2] for row in timed] != words:
            # Without a sound alignment the clip is rejected as missing, under the name of what it lacks.
            yield replace(clip, path=f"{without_suffix(clip.path)}.align", stamp="")
            continue
        spoken, frames = (timed[first - 1][0], timed[last - 1][1]), math.ceil(rows[-1][1] * FPS)
        if settings.unit == "phrase":
            start, end, boundary = around(spoken, settings.margin_s, frames)
        else:
            start, end, boundary = centred_window(spoken, settings.window_frames, frames)
        yield replace(clip, start=start, end=end, boundary=boundary)


def _select(clips: list[Clip], settings: GridConfig, normalise: Callable[[str], str]) -> list[Clip]:
    if labels := {normalise(label.lower()) for label in settings.labels}:
        if absent := labels - {clip.text for clip in clips}:
            raise LiprayError(
                f"data.grid.labels has '{min(absent)}', but no {settings.unit} says that. "
                "Remove it, or check data.grid.unit and data.grid.phrase_words."
            )
        clips = [clip for clip in clips if clip.text in labels]
    if settings.train_clips_per_label is None:
        return clips
    counts: Counter[str] = Counter()
    surplus = set()
    for clip in sorted(clips, key=lambda clip: (not clip.stamp, shuffle_key(clip.id))):
        if clip.split in ("train", None):
            counts[clip.text] += 1
            if counts[clip.text] > settings.train_clips_per_label:
                surplus.add(clip.id)
    return [clip for clip in clips if clip.id not in surplus]
