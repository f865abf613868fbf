"""LRW-1000: rows of `info/trn_1000.txt` time words in folders of mouth images, `images/FOLDER/N.jpg`."""

import hashlib
import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from lipray.config.data import DataConfig
from lipray.corpora.clip import Clip, Split
from lipray.corpora.files import absolute, decode, size_of, walk
from lipray.corpora.windows import Window, centred_window
from lipray.errors import LiprayError
from lipray.storage import locate
from lipray.text import normaliser
from lipray.units import FPS

_LISTS: dict[Split, str] = {"train": "trn_1000.txt", "val": "val_1000.txt", "test": "tst_1000.txt"}
_ROW = re.compile(r"([\w-]+),[^,]*,([^,]*),(-?\d+\.?\d*),(-?\d+\.?\d*)")


def read(config: DataConfig) -> Iterator[Clip]:
    root, normalise = absolute(config.source), normaliser(config.text)
    rows = [(split, *row) for split, name in _LISTS.items() for row in _rows(f"{root}/info/{name}")]
    stamps = _folder_stamps(f"{root}/images")
    repeats: Counter[str] = Counter()
    for split, folder, pinyin, word_start, word_end in rows:
        id = f"{split}/{folder}#{word_start}-{word_end}"
        repeats[id] += 1
        # Some rows end before they start. They keep their times, and are rejected for them.
        possible = 0 <= word_start <= word_end
        window = _window(word_start, word_end, config.lrw1000.window_frames) if possible else None
        yield Clip(
            id=id if repeats[id] == 1 else f"{id}#{repeats[id]}",
            path=f"{root}/images/{folder}",
            stamp=stamps.get(folder, ""),
            text=normalise(pinyin),
            split=split,
            start=window.start if window else word_start,
            end=window.end if window else word_end,
            boundary=window.boundary if window else None,
            cropped=True,
            recording=folder,
        )


def _window(start: float, end: float, frames: int) -> Window:
    return centred_window((start, end), max(frames, math.ceil((end - start) * FPS) + 1))


def _rows(path: str) -> Iterator[tuple[str, str, float, float]]:
    """Folder, pinyin, start and end. The class is the pinyin, which several Chinese words may share."""
    for number, line in enumerate(decode(locate(path).read_bytes(), path).splitlines(), 1):
        if row := _ROW.fullmatch(line.strip()):
            yield row[1], row[2], float(row[3]), float(row[4])
        elif line.strip():
            raise LiprayError(
                f"{path}, line {number}: expected folder,word,pinyin,start,end. Mend or remove it."
            )


def _folder_stamps(images: str) -> dict[str, str]:
    """One stamp for all the frames of a folder, which changes when any of them does."""
    stamps = {}
    for folder, group in groupby(walk(images, (".jpg",)), key=lambda file: posixpath.dirname(file[0])):
        frames = list(group)
        size = sum(size_of(stamp) for _, stamp in frames)
        stamps[folder] = f"{size}-{hashlib.blake2b(repr(frames).encode(), digest_size=12).hexdigest()}"
    return stamps
