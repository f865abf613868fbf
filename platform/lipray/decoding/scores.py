"""The check on scores that come from outside."""

from typing import Any

import numpy as np

from lipray.errors import LiprayError

# Log probabilities that were rounded to bfloat16 sum to 1 within about 0.02.
SUM_TOLERANCE = 0.05


def as_array(scores: Any) -> np.ndarray:
    """NumPy takes neither bfloat16 tensors nor those with gradients, so torch converts its own."""
    return np.asarray(scores.detach().cpu().double() if hasattr(scores, "detach") else scores)


def probabilities(log_probs: Any, num_labels: int) -> np.ndarray:
    """(frames, tokens) log probabilities of any float type, checked, as contiguous float64 probabilities."""
    scores = as_array(log_probs)
    if scores.ndim != 2 or scores.shape[1] != num_labels:
        raise LiprayError(
            f"log_probs has shape {scores.shape}, but {num_labels} labels need (frames, {num_labels}); "
            "give one utterance, with a column for each label and for the blank"
        )
    with np.errstate(over="ignore"):
        probs: np.ndarray = np.exp(scores, dtype=np.float64, order="C", casting="unsafe")
    sums = np.einsum("ij->i", probs)
    sound = np.abs(sums - 1) <= SUM_TOLERANCE
    if sound.all():
        return probs
    frame = sound.argmin()
    if np.isnan(sums[frame]):
        raise LiprayError(f"log_probs holds NaN in frame {frame}; check the model that gave it")
    raise LiprayError(
        f"log_probs is not normalised: the probabilities of frame {frame} sum to {sums[frame]:.3g}; "
        "apply log_softmax to logits, or log to probabilities"
    )
