"""The demo corpus: real video files of drawn faces, so that the whole job runs without anyone's data."""

import csv
import os
from collections.abc import Iterable
from itertools import product
from pathlib import Path

import av
import cv2
import numpy as np

from lipray.corpora.clip import Split
from lipray.corpora.faces import SIDE, SPEAKERS, talking_face
from lipray.units import FPS

# Every word has four letters, so that a clip's length says nothing about its text.
_SUBJECTS = ("cats", "dogs", "hens", "mice", "owls")
_VERBS = ("draw", "find", "love", "pick", "want")
_OBJECTS = ("figs", "milk", "rain", "snow", "soup")


def draw_clip(path: str | os.PathLike[str], text: str, *, speaker: int = 0, seed: int = 0) -> None:
    """Write an H.264 video of a face that says the text. The seed sets its pace, light and movement."""
    write_video(path, talking_face(text, speaker, np.random.default_rng([seed, speaker])))


def write_video(path: str | os.PathLike[str], pictures: Iterable[np.ndarray]) -> None:
    """Encode RGB pictures, (SIDE, SIDE, 3) each."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(os.fspath(path), "w") as video:
        stream = video.add_stream("libx264", rate=FPS, options={"preset": "ultrafast", "crf": "20"})
        stream.width = stream.height = SIDE
        stream.codec_context.thread_count = 1  # faster at this size, and the same bytes on any machine
        for picture in pictures:
            planes = cv2.cvtColor(picture, cv2.COLOR_RGB2YUV_I420).astype(np.uint8, copy=False)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")))
        video.mux(stream.encode())


def draw_corpus(folder: str | os.PathLike[str], *, clips: int = 240, seed: int = 0) -> Path:
    """Write videos and their manifest, whose path is returned. No sentence is in two splits."""
    rng = np.random.default_rng(seed)
    manifest = Path(folder, "manifest.csv")
    rows = [("path", "text", "split", "speaker")]
    for number, (text, split) in enumerate(_script(clips, rng)):
        name, speaker = f"videos/{number:04}.mp4", int(rng.integers(len(SPEAKERS)))
        draw_clip(manifest.parent / name, text, speaker=speaker, seed=int(rng.integers(2**63)))
        rows.append((name, text, split, f"face{speaker}"))
    with manifest.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
    return manifest


def _script(clips: int, rng: np.random.Generator) -> list[tuple[str, Split]]:
    """What each clip says, and its split: 75, 10 and 15 %."""
    # A round is five sentences that use every word once, so even a small corpus teaches them all.
    size = len(_SUBJECTS)
    rounds = [
        [f"{_SUBJECTS[i]} {_VERBS[(i + verb) % size]} {_OBJECTS[(i + thing) % size]}" for i in range(size)]
        for verb, thing in product(range(size), repeat=2)
    ]
    sentences = rng.permutation(rounds).ravel().tolist()
    test, val = max(1, round(0.15 * clips)), max(1, round(0.1 * clips))
    plan: list[tuple[Split, int, list[str]]] = [
        ("train", clips - val - test, sentences[7 * size :]),
        ("val", val, sentences[4 * size : 7 * size]),
        ("test", test, sentences[: 4 * size]),
    ]
    return [(pool[i % len(pool)], split) for split, count, pool in plan for i in range(count)][:clips]
