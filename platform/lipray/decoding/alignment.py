"""Forced alignment: how well given tokens fit the scores, and where each word lies."""

import math
from itertools import pairwise

import numpy as np

from lipray.decoding.alphabet import Alphabet
from lipray.decoding.compiled import kernel
from lipray.decoding.results import Word
from lipray.errors import LiprayError

# Only this many states around the best are followed, so that time and memory are linear in the frames.
# A token has two states, so up to 127 tokens are aligned exactly.
BAND = 256
# CTC marks a letter with a narrow spike, so a word reaches about this far beyond its first and last.
REACH_SECONDS = 0.08


def force_align(probs: np.ndarray, tokens: np.ndarray, blank: int) -> tuple[float, np.ndarray]:
    """The log probability of the tokens over all alignments to (frames, tokens) probabilities, and by frame
    the state of the likeliest alignment: 2i + 1 on token i, and 2i in the blanks before it."""
    labels = np.full(2 * len(tokens) + 1, blank)
    labels[1::2] = tokens
    can_skip = np.zeros(len(labels), np.bool_)
    can_skip[3::2] = tokens[1:] != tokens[:-1]
    # Each token still to come takes a frame, and so does each blank between doubled letters.
    takes_frame = np.ones(len(labels), np.int64)
    takes_frame[::2] = 0
    takes_frame[2:-1:2] = ~can_skip[3::2]
    frames_needed = takes_frame.sum() - takes_frame.cumsum()
    path = np.zeros(len(probs), np.int64)
    if frames_needed[0] > len(probs):
        return -math.inf, path
    moves = np.empty((len(probs), min(BAND, len(labels))), np.int8)
    return _sweep(probs, labels, can_skip, frames_needed, np.zeros((2, len(labels) + 2)), moves, path), path


@kernel
def _sweep(
    probs: np.ndarray, labels: np.ndarray, can_skip: np.ndarray, frames_needed: np.ndarray,
    weights: np.ndarray, moves: np.ndarray, path: np.ndarray,
) -> float:  # fmt: skip
    """The forward and Viterbi passes together, in place. State s has column s + 2 of `weights`."""
    (num_frames, band), total, best = moves.shape, weights[0], weights[1]
    total[2] = best[2] = 1.0
    low, log_scale = 0, 0.0
    for frame in range(num_frames):
        top_total, top_best, leader = 0.0, 0.0, low
        for state in range(low + band - 1, low - 1, -1):
            move, skip = 0, can_skip[state]
            if best[state + 1] > best[state + 2]:
                move = 1
            if skip and best[state] > best[state + 2 - move]:
                move = 2
            prob = probs[frame, labels[state]] * (frames_needed[state] < num_frames - frame)
            total[state + 2] = (total[state + 2] + total[state + 1] + total[state] * skip) * prob
            best[state + 2] = best[state + 2 - move] * prob
            moves[frame, state - low] = move
            top_total += total[state + 2]
            if best[state + 2] > top_best:
                top_best, leader = best[state + 2], state
        if top_best == 0:
            return -math.inf
        log_scale += math.log(top_total)
        for column in range(low + 2, low + band + 2):
            total[column] /= top_total
            best[column] /= top_best
        path[frame] = low  # until the way back, which needs it to read `moves`
        while low < leader - band // 2 and low + band < len(labels):
            total[low + 2] = best[low + 2] = 0.0
            low += 1
    for frame in range(num_frames - 1, -1, -1):
        path[frame], leader = leader, leader - moves[frame, leader - path[frame]]
    return log_scale


def align_words(
    probs: np.ndarray, tokens: np.ndarray, alphabet: Alphabet, seconds_per_frame: float
) -> tuple[float, tuple[Word, ...]]:
    """The log probability of the tokens, and each word's times and probability between its neighbours."""
    log_prob, path = force_align(probs, tokens, alphabet.blank)
    if log_prob == -math.inf:
        raise LiprayError(f"the text cannot be aligned to these {len(probs)} frames; check that they match")
    # Token i is emitted in the frames from edges[2i + 1] up to edges[2i + 2].
    edges = np.searchsorted(path, np.arange(2 * len(tokens) + 2)).tolist()
    spans = _word_spans(tokens.tolist(), alphabet)
    spikes = [(edges[2 * first + 1], edges[2 * stop]) for first, stop in spans]
    borders = [0.0, *((a[1] + b[0]) / 2 for a, b in pairwise(spikes)), len(probs)]
    if alphabet.separator is not None:  # at a word's edge, either is as good as the other
        probs = probs.copy()
        probs[:, alphabet.blank] += probs[:, alphabet.separator]
    words = []
    for index, ((first, stop), (onset, offset)) in enumerate(zip(spans, spikes, strict=True)):
        before, after = borders[index : index + 2]
        start = max(before * seconds_per_frame, onset * seconds_per_frame - REACH_SECONDS)
        end = min(after * seconds_per_frame, offset * seconds_per_frame + REACH_SECONDS)
        fit, _ = force_align(probs[int(before) : int(after)], tokens[first:stop], alphabet.blank)
        words.append(
            Word(alphabet.text(tokens[first:stop]), round(start, 3), round(end, 3), min(math.exp(fit), 1.0))
        )
    return log_prob, tuple(words)


def _word_spans(tokens: list[int], alphabet: Alphabet) -> list[tuple[int, int]]:
    """For each word, the index of its first token and that after its last."""
    spans: list[tuple[int, int]] = []
    unbroken = False
    for index, token in enumerate(tokens):
        label = alphabet.labels[token]
        if label.strip():
            continues = unbroken and not label.startswith(" ")
            spans.append((spans.pop()[0] if continues else index, index + 1))
        unbroken = bool(label.strip()) and (alphabet.separator is not None or alphabet.has_word_pieces)
    return spans
