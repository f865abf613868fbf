"""The one form that all guidance takes: a deterministic weighted automaton with fallback arcs.

A state that has no arc for a symbol passes the symbol to its fallback state, at a cost. That is how an
n-gram model backs off to a shorter history, and how a spelling that leaves the vocabulary goes on as an
unknown word. Weights are natural logs.
"""

from typing import NamedTuple

import numpy as np

NONE = -1
ALL_BITS = -1

STATE = np.dtype(
    [
        ("first_arc", np.int32),
        ("fallback", np.int32),
        ("fallback_weight", np.float32),
        ("frames_needed", np.int32),  # to finish a sentence from here, at the least
        ("symbol_bits", np.int64),  # bit (symbol % 64) is clear if the symbol surely leads nowhere
    ]
)
ARC = np.dtype(
    [
        ("symbol", np.int32),
        ("target", np.int32),
        ("weight", np.float32),
        ("word", np.int32),  # which this arc completes, as the language model's symbol
    ]
)


class Automaton(NamedTuple):
    states: np.ndarray
    """With one extra at the end, so that the arcs of every state stop where those of the next begin."""
    arcs: np.ndarray
    """Sorted by state, then symbol."""


def new_arcs(
    symbol: np.ndarray,
    target: np.ndarray | int,
    weight: np.ndarray | float = 0.0,
    word: np.ndarray | int = NONE,
) -> np.ndarray:
    arcs = np.empty(len(symbol), ARC)
    arcs["symbol"], arcs["target"], arcs["weight"], arcs["word"] = symbol, target, weight, word
    return arcs


def assemble(num_states: int, sources: np.ndarray, arcs: np.ndarray) -> Automaton:
    """An automaton, as yet without fallbacks, from arcs in any order and the states that they leave."""
    states = np.zeros(num_states + 1, STATE)
    states["fallback"], states["symbol_bits"] = NONE, ALL_BITS
    states["first_arc"][1:] = np.bincount(sources, minlength=num_states).cumsum()
    return Automaton(states, arcs.take(np.argsort(arc_keys(sources, arcs["symbol"]), kind="stable")))


def arc_keys(sources: np.ndarray, symbols: np.ndarray) -> np.ndarray:
    """One integer for each arc, in the order of state and then symbol."""
    return np.asarray(sources.astype(np.int64) << 32 | symbols)
