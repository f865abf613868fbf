"""The cheapest reading of CTC scores. It needs NumPy only, so that training never waits for Numba."""

from collections.abc import Sequence

import numpy as np


def best_path(log_probs: np.ndarray, labels: Sequence[str]) -> str:
    """The likeliest alignment through (frames, tokens) scores, collapsed, with words single-spaced."""
    path = np.asarray(log_probs).argmax(axis=1)
    tokens = path[(np.diff(path, prepend=-1) != 0) & (path != 0)]  # the blank is first
    return " ".join("".join(labels[token] for token in tokens).split())
