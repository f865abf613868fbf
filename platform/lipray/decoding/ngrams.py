"""Back-off n-gram language models as automata, whose states are histories and whose symbols are words."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from lipray.decoding.automaton import NONE, STATE, Automaton, arc_keys, assemble, new_arcs
from lipray.errors import LiprayError

MARKERS = ("<unk>", "<s>", "</s>")
UNKNOWN, BEGIN, END = range(len(MARKERS))
NO_HISTORY = 0

_STORED_STATE_FIELDS = ("first_arc", "fallback", "fallback_weight")
_STORED_ARC_FIELDS = ("symbol", "target", "weight")


class Ngrams(NamedTuple):
    """All n-grams of one order, with natural-log weights."""

    words: np.ndarray
    """(count, order) indices into the vocabulary."""
    log_probs: np.ndarray
    backoffs: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class NgramModel:
    vocabulary: tuple[str, ...]
    """Begins with MARKERS."""
    automaton: Automaton

    @classmethod
    def build(cls, vocabulary: Sequence[str], orders: Sequence[Ngrams]) -> Self:
        """From unigrams for the whole vocabulary, bigrams and so on. Arc i leads to state i + 1, which
        is the history that its n-gram makes; those of the highest order lead to their longest suffix."""
        keys = np.empty(0, np.int64)
        suffixes, backoffs, log_probs = [np.array([NONE])], [np.zeros(1)], []
        for order, ngrams in enumerate(orders, 1):
            histories = np.full(len(ngrams.words), NO_HISTORY)
            for column in ngrams.words.T[:-1]:
                histories = _extended(keys, histories, column)
                if (histories == NONE).any():
                    orphan = " ".join(vocabulary[word] for word in ngrams.words[histories.argmin()])
                    raise LiprayError(
                        f"language_model: {orphan!r} is listed, but the n-gram that it extends is not; "
                        "build the model again"
                    )
            new_keys, rows = np.unique(arc_keys(histories, ngrams.words[:, -1]), return_index=True)
            shorter = np.concatenate(suffixes)
            suffixes.append(_longest_suffixes(keys, shorter, histories[rows], ngrams.words[rows, -1]))
            log_probs.append(ngrams.log_probs[rows])
            if order < len(orders):
                backoffs.append(ngrams.backoffs[rows])
            keys = np.concatenate([keys, new_keys])
        num_states = sum(map(len, backoffs))
        targets = np.concatenate([np.arange(1, num_states), suffixes[-1]])
        arcs = new_arcs(keys & 0xFFFFFFFF, targets, np.concatenate(log_probs))
        automaton = assemble(num_states, keys >> 32, arcs)
        automaton.states["fallback"][:-1] = np.concatenate(suffixes[:-1])
        automaton.states["fallback_weight"][:-1] = np.concatenate(backoffs)
        return cls(tuple(vocabulary), automaton)

    @property
    def start(self) -> int:
        return int(self.automaton.arcs["target"][BEGIN])

    @property
    def unigrams(self) -> np.ndarray:
        return self.automaton.arcs["weight"][: len(self.vocabulary)]

    def to_files(self) -> dict[str, bytes]:
        states, arcs = self.automaton
        fields = {name: states[name] for name in _STORED_STATE_FIELDS}
        fields |= {name: arcs[name] for name in _STORED_ARC_FIELDS}
        np.savez(arrays := io.BytesIO(), allow_pickle=False, **fields)
        return {"ngrams.npz": arrays.getvalue(), "ngram_words.json": json.dumps(self.vocabulary).encode()}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        arrays = dict(np.load(io.BytesIO(files["ngrams.npz"]), allow_pickle=False))
        states = np.zeros(len(arrays["first_arc"]), STATE)
        for name in _STORED_STATE_FIELDS:
            states[name] = arrays[name]
        arcs = new_arcs(*(arrays[name] for name in _STORED_ARC_FIELDS))
        return cls(tuple(json.loads(files["ngram_words.json"])), Automaton(states, arcs))


def _extended(keys: np.ndarray, histories: np.ndarray, words: np.ndarray) -> np.ndarray:
    """The state of each history plus its word, or NONE where that is no n-gram."""
    wanted = arc_keys(histories, words)
    arcs = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[arcs] == wanted, arcs + 1, NONE)


def _longest_suffixes(
    keys: np.ndarray, shorter: np.ndarray, histories: np.ndarray, words: np.ndarray
) -> np.ndarray:
    """For each n-gram, the state of its longest proper suffix. Pruned models lack some of the nearest."""
    suffixes = np.full(len(words), NO_HISTORY)
    histories = shorter[histories]
    pending = np.flatnonzero(histories != NONE)
    while len(pending):
        suffixes[pending] = _extended(keys, histories[pending], words[pending])
        pending = pending[suffixes[pending] == NONE]
        histories[pending] = shorter[histories[pending]]
    return suffixes


INDIFFERENT = NgramModel.build(MARKERS, [Ngrams(np.arange(3)[:, None], np.zeros(3), np.zeros(3))])
"""Scores every sentence 0: what the search runs with when there is no language model."""
