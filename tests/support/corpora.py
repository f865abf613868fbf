"""Miniature corpora in the real layouts. Each factory returns what `data.source` should name.

Their videos show drawn faces, and can be cropped and trained on. With `videos=False` they are stand-ins
of a few bytes, which is quicker and enough for listing.
"""

import zlib
from pathlib import Path

import cv2
import numpy as np

from lipray.corpora import faces
from lipray.corpora.drawn import draw_clip, write_video
from lipray.corpora.grid import sentence_of

WORDS = ("ABOUT", "WORLD", "MUSIC")
SENTENCES = ("CATS LOVE MILK", "DOGS FIND SOUP", "OWLS DON'T DRAW", "MICE WANT 2 FIGS")
GRID_CODES = ("bbaf3s", "lgwz9n", "prbt1p", "swiczn", "bbbq7a", "lgam2s")
PINYIN = (("今天", "jin tian"), ("我们", "wo men"), ("中国", "zhong guo"))
SPLIT_SIZES = {"train": 4, "val": 1, "test": 1}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def _seed(path):
    return zlib.crc32("/".join(path.parts[-4:]).encode())


def _pictures(path, text, frames):
    """The text, spoken in exactly this many frames."""
    drawn = list(faces.talking_face(text, _seed(path), np.random.default_rng(_seed(path))))
    return [drawn[round(at)] for at in np.linspace(0, len(drawn) - 1, frames)]


def _mouths(path, text, frames):
    x, y = faces.MOUTH_X, faces.MOUTH_Y
    grey = [cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in _pictures(path, text, frames)]
    return np.stack([cv2.resize(image[y - 36 : y + 36, x - 36 : x + 36], (96, 96)) for image in grey])


def _video(path, text, videos, frames=None):
    if not videos:
        write(path, f"stand-in {_seed(path)}")
    elif frames:
        write_video(path, _pictures(path, text, frames))
    else:
        draw_clip(path, text, speaker=_seed(path), seed=_seed(path))


def write_folders(root: Path, *, labels=("yes", "no", "thank you"), each=6, videos=True) -> Path:
    for label in labels:
        for number in range(each):
            _video(root / label / f"{number}.mp4", label, videos)
    return root


def grid_alignment(code, first_tick=15_000):
    """Six words of 0.3 s each, in a clip of 75 frames."""
    ticks = [0, *range(first_tick, first_tick + 45_001, 7_500), 74_500]
    words = ["sil", *sentence_of(code).split(), "sil"]
    return "".join(f"{ticks[i]} {ticks[i + 1]} {word}\r\n" for i, word in enumerate(words))


def write_grid(root: Path, *, speakers=("s1", "s3"), codes=GRID_CODES, videos=True) -> Path:
    for speaker in speakers:
        for code in codes:
            _video(root / speaker / f"{code}.mp4", sentence_of(code), videos, frames=75)
            write(root / "alignments" / speaker / f"{code}.align", grid_alignment(code))
    return root


def _lrw_stems(root):
    for word in WORDS:
        for split, count in SPLIT_SIZES.items():
            yield from ((word, root / word / split / f"{word}_{n + 1:05}") for n in range(count))


def write_lrw(root: Path, *, videos=True) -> Path:
    for word, stem in _lrw_stems(root):
        _video(stem.with_suffix(".mp4"), word, videos, frames=29)
        write(stem.with_suffix(".txt"), f"Disk reference: 1\nText:  {word}\nDuration: 0.52 seconds\n")
    return root


def write_lrw_npz(root: Path) -> Path:
    for word, stem in _lrw_stems(root):
        stem.parent.mkdir(parents=True, exist_ok=True)
        np.savez(stem.with_suffix(".npz"), data=_mouths(stem, word, 29))
    return root


def write_lrw1000(root: Path, *, videos=True) -> Path:
    for split, name in {"train": "trn", "val": "val", "test": "tst"}.items():
        rows = []
        for number, (word, pinyin) in enumerate(PINYIN * SPLIT_SIZES[split]):
            folder = root / "images" / f"{zlib.crc32(f'{split}{number}'.encode()):032x}"
            mouths = _mouths(folder, pinyin, 40) if videos else np.zeros((2, 8, 8), np.uint8)
            for frame, mouth in enumerate(mouths, 1):
                write(folder / f"{frame}.jpg", cv2.imencode(".jpg", mouth)[1].tobytes())
            rows.append(f"{folder.name},{word},{pinyin},0.4,1.16\n")
        write(root / "info" / f"{name}_1000.txt", "".join(rows))
    return root


def lrs_note(text, times=()):
    """A clip's .txt. Pretraining clips have (start, end) for each word."""
    rows = [
        f"{word} {start:.2f} {end:.2f} 7.5\n" for word, (start, end) in zip(text.split(), times, strict=False)
    ]
    return f"Text:  {text}\nConf:  4\n" + ("\nWORD START END ASDSCORE\n" + "".join(rows) if rows else "")


def _lrs_set(folder, recordings, videos):
    """Two clips for each recording; returns their names as LRS2's lists give them."""
    names = [f"{recording}/{number:05}" for recording in recordings for number in (1, 2)]
    for index, name in enumerate(names):
        text = SENTENCES[index % len(SENTENCES)]
        times = [(0.2 + 0.4 * n, 0.5 + 0.4 * n) for n in range(4)] if folder.name == "pretrain" else ()
        _video(folder / f"{name}.mp4", text, videos)
        write(folder / f"{name}.txt", lrs_note(text, times))
    return names


def write_lrs2(root: Path, *, videos=True) -> Path:
    programmes = {"pretrain": ["550"], "train": ["551", "552", "553"], "val": ["630"], "test": ["633"]}
    for name, recordings in programmes.items():
        names = _lrs_set(root / ("pretrain" if name == "pretrain" else "main"), recordings, videos)
        write(root / f"{name}.txt", "".join(f"{n} NF\n" if name == "test" else f"{n}\n" for n in names))
    return root


def write_lrs3(root: Path, *, videos=True) -> Path:
    talks = {"pretrain": ["talkA"], "trainval": ["talkA", "talkB", "talkC", "talkD"], "test": ["talkE"]}
    for name, recordings in talks.items():
        _lrs_set(root / name, recordings, videos)
    return root
