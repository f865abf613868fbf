"""The check on scores that come from outside."""

import math
from typing import Any

import numpy as np

from lipray.decoding.automaton import NONE
from lipray.decoding.compiled import kernel
from lipray.errors import LiprayError

# Log probabilities that were rounded to bfloat16 sum to 1 within about 0.02.
SUM_TOLERANCE = 0.05

_SQUARINGS = 10
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_LOWEST_LOG = -700.0  # a little under this, float64 ends


def probabilities(log_probs: Any, num_labels: int) -> np.ndarray:
    """(frames, tokens) log probabilities of any float type, checked, as new float64 probabilities."""
    if hasattr(log_probs, "detach"):  # NumPy takes no tensor in bfloat16, on a GPU or with gradients
        log_probs = log_probs.detach().cpu().double().numpy()
    probs = np.array(log_probs, np.float64, order="C")
    if probs.ndim != 2 or probs.shape[1] != num_labels:
        raise LiprayError(
            f"log_probs has shape {probs.shape}, but {num_labels} labels need (frames, {num_labels}); "
            "give one utterance, and list a label for each column, the blank's included"
        )
    frame = _exponentiate(probs)
    if frame == NONE:
        return probs
    if np.isnan(probs[frame]).any():
        raise LiprayError(f"log_probs holds NaN in frame {frame}; check the model that gave it")
    raise LiprayError(
        f"log_probs is not normalised: the probabilities of frame {frame} sum to {probs[frame].sum():.3g}; "
        "apply log_softmax to logits, or log to probabilities"
    )


@kernel
def _exponentiate(scores: np.ndarray) -> int:
    """In place. Gives the first frame that does not sum to 1, or NONE.

    np.exp does not vectorise float64 on most CPUs, and would take longer than searching confident scores.
    This does, as exp(x / 1024) ** 1024, and is right to nine digits.
    """
    flat = scores.flat
    for index in range(scores.size):
        score, value = flat[index], 0.0
        small = 0.0 if score < _LOWEST_LOG else score / 2**_SQUARINGS
        for coefficient in _TAYLOR:
            value = value * small + coefficient
        for _ in range(_SQUARINGS):
            value *= value
        flat[index] = 0.0 if score < _LOWEST_LOG else value
    for frame in range(len(scores)):
        total = 0.0
        for token in range(scores.shape[1]):
            total += scores[frame, token]
        if not abs(total - 1) <= SUM_TOLERANCE:
            return frame
    return NONE
