"""Turning a model's own probabilities into chances of being right."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

# How far validation may move a curve from its prior: the standard deviation of slope and intercept.
PRIOR_SPREAD = np.array([1.0, 2.0])
MIN_SLOPE = 0.1  # however unlucky the validation set, better evidence never means less confidence


@dataclass(frozen=True)
class Curve:
    """A logistic curve from evidence to a probability. By default it undoes `log_odds`."""

    slope: float = 1.0
    intercept: float = 0.0

    def __call__(self, evidence: float) -> float:
        return float(_sigmoid(self.slope * evidence + self.intercept))

    def fitted(self, examples: Sequence[tuple[float, bool]]) -> Self:
        """Platt scaling with this curve as the prior, which holds when data are few, one-sided or absent."""
        evidence, outcomes = np.array(examples, float).reshape(-1, 2).T
        features = np.column_stack([evidence, np.ones(len(evidence))])
        prior = np.array([self.slope, self.intercept])
        precision = np.diag(PRIOR_SPREAD**-2)
        # A quarter bounds the sigmoid's slope, so unlike Newton's these steps cannot overshoot.
        step = np.linalg.inv(features.T @ features / 4 + precision)
        weights = prior
        for _ in range(1000):
            errors = _sigmoid(features @ weights) - outcomes
            weights = weights - step @ (features.T @ errors + precision @ (weights - prior))
            weights[0] = max(weights[0], MIN_SLOPE)
        return type(self)(*weights.tolist())


def log_odds(log_prob: float) -> float:
    log_prob = min(max(log_prob, -700.0), -1e-4)
    return float(log_prob - np.log(-np.expm1(log_prob)))


def _sigmoid(value: np.ndarray | float) -> np.ndarray:
    return np.asarray(np.exp(-np.logaddexp(0, -value)))
