"""CTC scores with a planted answer, and the slow, obviously right ways to read them."""

import json
from collections import defaultdict
from itertools import groupby, product
from string import ascii_lowercase

import numpy as np

from support.needs import shared_data

LABELS = ["", " ", *ascii_lowercase]


def log_softmax(logits):
    logits = np.asarray(logits, float)
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def planted(*frames, labels=LABELS, doubt=1e-6):
    """Each character of a string is a frame, with _ for the blank; a dict is one frame of probabilities."""
    rows = [row for part in frames for row in ([part] if isinstance(part, dict) else [{c: 1} for c in part])]
    probs = np.full((len(rows), len(labels)), doubt)
    for frame, row in enumerate(rows):
        for label, prob in row.items():
            probs[frame, labels.index(label.replace("_", ""))] = prob
    return log_softmax(np.log(probs))


def spoken(text, rng, clarity=12.0):
    """Noisy scores for a text. At a clarity of about 5 some letters go wrong, and at 0 nothing is left."""
    path = [LABELS.index(label.replace("_", "")) for label in f"__{'_'.join(text)}__"]
    logits = rng.normal(0, 1.2, (len(path), len(LABELS)))
    logits[np.arange(len(path)), path] += clarity
    return log_softmax(1.5 * logits)


def random_scores(seed, frames, tokens):
    rng = np.random.default_rng(seed)
    return log_softmax(rng.normal(0, rng.uniform(0.5, 3), (frames, tokens)))


def brute_force(log_probs, blank):
    """The log probability of every token sequence, from every alignment."""
    probs, totals = np.exp(log_probs), defaultdict(float)
    paths = np.array(list(product(range(probs.shape[1]), repeat=len(probs))))
    for path, prob in zip(paths.tolist(), probs[np.arange(len(probs)), paths].prod(axis=1), strict=True):
        totals[tuple(token for token, _ in groupby(path) if token != blank)] += prob
    return {tokens: np.log(prob) for tokens, prob in totals.items()}


def torch_log_prob(log_probs, tokens, blank):
    import torch

    targets = torch.tensor(tokens, dtype=torch.long)
    loss = torch.nn.functional.ctc_loss(
        torch.from_numpy(log_probs), targets, (len(log_probs),), (len(tokens),), blank, "sum"
    )
    return -loss.item()


def random_arpa(seed, words, order):
    """A back-off model as pruning leaves one: some n-grams lack their suffix, and some a back-off weight."""
    rng = np.random.default_rng(seed)
    levels = [[(word,) for word in ("<unk>", "<s>", "</s>", *words)]]
    for _ in range(order - 1):
        histories = [ngram for ngram in levels[-1] if ngram[-1] not in ("</s>", "<unk>")]
        ngrams = [(*history, word) for history in histories for word in (*words, "</s>")]
        shorter = set(levels[-1])
        levels.append([ngram for ngram in ngrams if rng.random() < (0.75 if ngram[1:] in shorter else 0.04)])
    lines = ["\\data\\", *(f"ngram {n}={len(level)}" for n, level in enumerate(levels, 1))]
    for n, level in enumerate(levels, 1):
        lines += ["", f"\\{n}-grams:"]
        for ngram in level:
            backoff = f"\t{-rng.uniform(0, 1):.4f}" if n < order and rng.random() < 0.8 else ""
            lines.append(f"{-rng.uniform(0.1, 2):.4f}\t{' '.join(ngram)}{backoff}")
    return "\n".join([*lines, "", "\\end\\", ""])


def real_speech():
    """Labels with the blank last, (371, 29) logits, and their text."""
    folder = shared_data("ctc-speech")
    about = json.loads((folder / "labels.json").read_text())
    logits = np.array(json.loads((folder / "libri_logits.json").read_text()), float)
    return [*about["labels"], "<blank>"], logits, about["expected_decode"]
