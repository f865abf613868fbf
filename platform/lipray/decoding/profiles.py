"""What a word model's scores look like when a label really is said.

The best score says only that no rival fits better. All the scores together say more: "lay red" always gets
a little for "lay blue" and "bin red", and the untaught "lay green" gets another pattern, whoever wins.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Self

import numpy as np

FLOOR = -100


@dataclass(frozen=True)
class Profiles:
    typical: np.ndarray
    """(classes, classes): for each class, the mean centred scores of its training clips."""

    @classmethod
    def of(cls, scores: Sequence[np.ndarray], truths: np.ndarray) -> Self:
        centred = _centred(np.array(scores))
        means = [centred[truths == label].mean(axis=0) for label in range(centred.shape[1])]
        return cls(np.array(means, np.float32))

    def likeness(self, log_probs: np.ndarray) -> float:
        """1 for scores just like those of the winning class, or clearer still, and 0 for flat ones."""
        typical, scores = self.typical[np.argmax(log_probs)], _centred(log_probs)
        strength = np.linalg.norm(typical) + 1e-6
        scores /= max(np.linalg.norm(scores) / strength, 1)
        return float(1 - np.linalg.norm(scores - typical) / strength)

    def to_bytes(self) -> bytes:
        np.save(file := BytesIO(), self.typical)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(np.load(BytesIO(content)))


def _centred(log_probs: np.ndarray) -> np.ndarray:
    finite = np.clip(log_probs, FLOOR, None)
    return np.asarray(finite - finite.mean(axis=-1, keepdims=True))
