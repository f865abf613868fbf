"""Exact prefix search (Graves et al., 2006): best first, until no prefix can beat the best sentence."""

import heapq
import math
from typing import NamedTuple

import numpy as np

from lipray.decoding.automaton import NONE
from lipray.decoding.compiled import kernel
from lipray.decoding.guide import Guide
from lipray.decoding.search import advance, final_weight
from lipray.errors import LiprayError


class _Prefix(NamedTuple):
    tokens: tuple[int, ...]
    spelling: int
    history: int
    weight: float
    """From the guide, with its guess at the unfinished word."""
    settled: float
    """From the guide, for finished words only."""
    entering: np.ndarray
    """(frames,) log probability that the parent is complete, and may be extended, just before each frame."""


def prefix_search(
    probs: np.ndarray, guide: Guide, word_reward: float, max_work: int
) -> tuple[float, tuple[int, ...]] | None:
    """The best score and its tokens. `word_reward` is the most that the guide can add for one word."""
    blank = guide.blank
    with np.errstate(divide="ignore"):
        log_probs = np.log(probs)
    # For each token and frame: its log probability, and the most that all later frames can add.
    promise = (log_probs + _future_bounds(probs, blank, guide.separator, word_reward)[:, None]).T
    best: tuple[float, tuple[int, ...]] = (-math.inf, ())
    queue = [(-math.inf, _Prefix((), 0, guide.ngram_start, 0.0, 0.0, np.full(len(probs), -math.inf)))]
    work = 0
    while queue and -queue[0][0] > best[0]:
        if (work := work + len(probs)) > max_work:
            raise LiprayError(
                f"exact search could not prove a best result within max_work={max_work:,}; "
                "raise that, or use beam search"
            )
        _, prefix = heapq.heappop(queue)
        last = prefix.tokens[-1] if prefix.tokens else blank
        in_blank, in_label = np.full((2, len(probs) + 1), -math.inf)
        in_blank[0] = -math.inf if prefix.tokens else 0.0
        _forward(log_probs, blank, last, prefix.entering, in_blank, in_label)
        complete = np.logaddexp(in_blank, in_label)
        score = float(complete[-1]) + prefix.weight + final_weight(guide, prefix.spelling, prefix.history)
        best = max(best, (score, prefix.tokens))
        for token, bound in enumerate(np.logaddexp.reduce(promise + complete[:-1], axis=1).tolist()):
            if token == blank or bound + prefix.settled <= best[0]:
                continue
            spelling, history, gain, ended_word = advance(guide, prefix.spelling, prefix.history, token)
            if gain > -math.inf:
                weight = prefix.weight + gain
                settled = weight if ended_word else prefix.settled
                entering = in_blank if token == last else complete
                child = _Prefix((*prefix.tokens, token), spelling, history, weight, settled, entering)
                heapq.heappush(queue, (-bound - min(settled, prefix.settled), child))
    return best if best[0] > -math.inf else None


def _future_bounds(probs: np.ndarray, blank: int, separator: int, word_reward: float) -> np.ndarray:
    """By frame, a bound on what follows: a reward now, one at the end, and one for each later separator."""
    totals = probs.sum(axis=1)
    word_ends = totals - probs[:, blank] if separator == NONE else probs[:, separator]
    gains = np.log(totals + word_ends * math.expm1(word_reward))
    bounds: np.ndarray = gains.sum() - gains.cumsum() + 2 * word_reward
    return bounds


@kernel
def _forward(
    log_probs: np.ndarray,
    blank: int,
    token: int,
    entering: np.ndarray,
    in_blank: np.ndarray,
    in_label: np.ndarray,
) -> None:
    """Fills in the log probability that a prefix is complete after so many frames, by how it ends."""
    for frame in range(len(log_probs)):
        in_label[frame + 1] = np.logaddexp(in_label[frame], entering[frame]) + log_probs[frame, token]
        in_blank[frame + 1] = np.logaddexp(in_blank[frame], in_label[frame]) + log_probs[frame, blank]
