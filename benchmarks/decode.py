"""lipray's beam search against four other CTC decoders, on a real model's output.

    python -m venv peers && peers/bin/pip install "numpy<2" kenlm \\
        fast-ctc-decode ctc-beam-decoder pyctcdecode flashlight-text
    python benchmarks/decode_grid.py MODEL grid/manifest.csv --save-scores scores/
    python benchmarks/decode.py peers/bin/python grid/manifest.csv scores/confident.npz scores/unsure.npz

The word list and language model are learned from the manifest's training text. Each .npz holds `labels`
(blank first), `texts`, and one (frames, tokens) array of log probabilities for each text: arr_0, arr_1, ...
"""

import csv
import json
import math
import subprocess
import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import kenlm
import numpy as np
import typer
from decode_peers import PEERS, timed
from rapidfuzz.distance import Levenshtein

from lipray import BeamDecoder
from lipray.decoding import Guidance
from lipray.decoding.alignment import force_align
from lipray.decoding.kneser_ney import estimate

WIDTHS = (16, 256)
NUM_CLIPS = 100  # of GRID's 75 frames, so 7,500 when joined
WEIGHT, BONUS = 0.5, 1.5  # pyctcdecode's defaults, for all
PEER_SECONDS = 3  # a peer that needs longer for one pass is not the fastest


class Outcome(NamedTuple):
    ms: float
    wer: float
    log_prob: float
    """The exact CTC score of the best result, as a mean over the inputs."""

    guided_score: float | None
    """That plus the language model's and the bonus: what a guided search maximises."""

    def __str__(self):
        guided = "" if self.guided_score is None else f" ({self.guided_score:.3f})"
        return f"{float(f'{self.ms:.3g}'):g} ms, {self.wer:.1%}, {self.log_prob:.3f}{guided}"


def write_arpa(path, vocabulary, orders):
    lines = ["\\data\\", *(f"ngram {n}={len(level.words)}" for n, level in enumerate(orders, 1))]
    for n, level in enumerate(orders, 1):
        lines += ["", f"\\{n}-grams:"]
        for words, log_prob, backoff in zip(*level, strict=True):
            fields = [log_prob / math.log(10), " ".join(vocabulary[word] for word in words)]
            lines.append("\t".join(map(str, fields + [backoff / math.log(10)] * (n < len(orders)))))
    path.write_text("\n".join([*lines, "", "\\end\\", ""]))


def joined(clips, texts, labels):
    """One long input, of the clips in a row, with a space in place of each one's last frame."""
    space = np.where(np.array(labels) == " ", 0, -20).astype(np.float32)
    scores = np.vstack([np.vstack([clip[:-1], space]) for clip in clips])
    scores[-1] = clips[-1][-1]
    return [scores], [" ".join(texts)]


def judged(ms, found, inputs, texts, labels, model):
    errors = sum(Levenshtein.distance(a.split(), b.split()) for a, b in zip(found, texts, strict=True))
    log_probs = [
        force_align(np.exp(scores, dtype=float), np.array([*map(labels.index, text)], int), 0)[0]
        for scores, text in zip(inputs, found, strict=True)
    ]
    log_prob, guided_score = np.mean(log_probs), None
    if model:
        added = [WEIGHT * math.log(10) * model.score(text) + BONUS * len(text.split()) for text in found]
        guided_score = log_prob + np.mean(added)
    return Outcome(ms, errors / len(" ".join(texts).split()), log_prob, guided_score)


def lipray_decoder(labels, width, shared):
    guidance = shared and Guidance(
        words=shared["words"],
        language_model=Path(shared["arpa"]),
        language_model_weight=shared["weight"],
        word_bonus=shared["bonus"],
    )
    return BeamDecoder(labels, 0, width, guidance)


def count_optimal(labels, shared, clips):
    """In how many clips the narrowest beam finds the text that exact search proves best."""
    decoder = lipray_decoder(labels, min(WIDTHS), shared)
    return sum(decoder.decode(clip)[0].text == decoder.decode_exact(clip)[0].text for clip in clips)


def run_lipray(labels, width, shared, inputs):
    decoder = lipray_decoder(labels, width, shared)
    decoder.decode(inputs[0][:1])  # loads the compiled search
    return timed(lambda scores: decoder.decode(scores)[0].text, inputs)


def run_peer(python, **job):
    command = [python, Path(__file__).with_name("decode_peers.py")]
    try:
        done = subprocess.run(
            command, input=json.dumps(job), text=True, capture_output=True, timeout=PEER_SECONDS
        )
    except subprocess.TimeoutExpired:
        return None
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)


def compare(python, folder, labels, width, shared, inputs, texts):
    """The cells of one row: lipray, its ratio to the fastest peer, and each peer."""
    np.savez(folder / "inputs.npz", *inputs)
    judge = partial(
        judged, inputs=inputs, texts=texts, labels=labels, model=shared and kenlm.Model(shared["arpa"])
    )
    ours, cells, times = judge(*run_lipray(labels, width, shared, inputs)), [], []
    for peer in PEERS:
        if shared and peer == "fast-ctc-decode":
            cells.append("unsupported")
        elif result := run_peer(
            python, peer=peer, labels=labels, width=width, guidance=shared, inputs=str(folder / "inputs.npz")
        ):
            cells.append(judge(*result))
            times.append(result[0])
        else:
            cells.append("timed out")
    return [ours, f"{min(times) / ours.ms:.1f}×" if times else "", *cells]


def shared_guidance(manifest, held_out, folder):
    with manifest.open(encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file) if row["split"] == "train"]
    sentences = [text.split() for text in texts if text not in held_out]
    write_arpa(folder / "model.arpa", *estimate(sentences, order=3))
    words = sorted({word for sentence in sentences for word in sentence})
    return {"words": words, "arpa": str(folder / "model.arpa"), "weight": WEIGHT, "bonus": BONUS}


def main(peers_python: Path, manifest: Path, scores: list[Path]):
    print("Each cell: time for one input, WER, exact CTC score (and that with the language model's).\n")
    print("| Scores | Frames | Beam | Guided | lipray | Ratio |", " | ".join(PEERS), "|")
    print("|---" * (6 + len(PEERS)) + "|")
    notes = []
    with tempfile.TemporaryDirectory() as folder:
        for path in scores:
            data = np.load(path)
            labels, texts = data["labels"].tolist(), data["texts"].tolist()[:NUM_CLIPS]
            clips = [data[f"arr_{index}"].astype(np.float32) for index in range(len(texts))]
            cases = (clips, texts), joined(clips, texts, labels)
            guided = shared_guidance(manifest, set(texts), Path(folder))
            for shared, case, width in product((None, guided), cases, WIDTHS):
                row = [path.stem, len(case[0][0]), width, "yes" if shared else "no"]
                row += compare(peers_python, Path(folder), labels, width, shared, *case)
                print("|", " | ".join(map(str, row)), "|", flush=True)
            counts = [count_optimal(labels, shared, clips) for shared in (None, guided)]
            notes.append(f"{path.stem}: of {len(clips)} clips, provably best (plain, guided) in {counts}")
    print("", *notes, sep="\n")


if __name__ == "__main__":
    typer.run(main)
