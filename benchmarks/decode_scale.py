"""How decoding scales: loading a large language model from a bundle's files, and time against frames.

    python benchmarks/decode_scale.py

The words, n-grams and scores are random, as only their amounts matter here.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from string import ascii_lowercase

import numpy as np

from lipray.decoding import Guidance, NgramModel, SentenceDecoder
from lipray.decoding.confidence import Calibration
from lipray.decoding.ngrams import MARKERS, Ngrams

LABELS = ["", " ", *ascii_lowercase]
NUM_WORDS, NUM_NGRAMS = 100_000, 1_000_000

LOAD = """
import pathlib, sys, time
from functools import partial
start = time.perf_counter()
import numpy as np
from lipray.decoding import SentenceDecoder
from lipray.config.data import TextConfig
from lipray.text import normalise
imported = time.perf_counter()
files = {path.name: path.read_bytes() for path in pathlib.Path(sys.argv[1]).iterdir()}
decoder = SentenceDecoder.from_files(sys.argv[2:], files, partial(normalise, config=TextConfig()))
loaded = time.perf_counter()
decoder.read(np.log(np.full((3, 28), 1 / 28)))
print(f"load {loaded - imported:.2f} s; before it, imports {imported - start:.2f} s;", end=" ")
print(f"after it, the first read {time.perf_counter() - loaded:.2f} s")
"""


def large_guidance(rng):
    words = set()
    while len(words) < NUM_WORDS:
        words.add(bytes(rng.integers(97, 123, rng.integers(3, 13)).tolist()).decode())
    vocabulary, count = [*MARKERS, *sorted(words)], (NUM_NGRAMS - NUM_WORDS) // 2
    trigrams = rng.integers(len(MARKERS), len(vocabulary), (count, 3))
    levels = [np.arange(len(vocabulary))[:, None], trigrams[:, :2], trigrams]
    orders = [Ngrams(level, -rng.uniform(1, 12, len(level)), -rng.random(len(level))) for level in levels]
    return Guidance(words=sorted(words), language_model=NgramModel.build(vocabulary, orders))


def noisy_scores(rng, words, frames):
    text = " ".join(words[index] for index in rng.integers(len(words), size=frames))
    path = [token for letter in text[: frames // 3] for token in (LABELS.index(letter), 0, 0)]
    logits = rng.normal(0, 1.5, (frames, len(LABELS)))
    logits[np.arange(frames), path] += 9
    return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def main():
    rng = np.random.default_rng(0)
    guidance = large_guidance(rng)
    decoder = SentenceDecoder(LABELS, guidance, Calibration.fit(), beam_width=64, n_best=5)
    decoder.read(noisy_scores(rng, guidance.words, 75))  # fills Numba's cache, if it is empty
    with tempfile.TemporaryDirectory() as folder:
        for name, content in decoder.to_files().items():
            Path(folder, name).write_bytes(content)
        num_ngrams = len(guidance.language_model.automaton.arcs)
        print(f"{NUM_WORDS:,} words and {num_ngrams:,} n-grams, in a new process:", flush=True)
        subprocess.run([sys.executable, "-c", LOAD, folder, *LABELS], check=True)
    for frames in (750, 7_500, 75_000):
        scores, start = noisy_scores(rng, guidance.words, frames), time.perf_counter()
        decoder.read(scores)
        print(f"{frames:>6} frames: {(time.perf_counter() - start) / frames * 1e6:.1f} µs a frame")


if __name__ == "__main__":
    main()
