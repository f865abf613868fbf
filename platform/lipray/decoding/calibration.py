"""Turning a model's own probabilities into chances of being right."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

# How far validation may move a curve from its prior, as standard deviations. Fifty sentences say little
# about a slope, so it is held closer, to a share of itself.
SLOPE_SPREAD, INTERCEPT_SPREAD = 0.3, 3.0
MIN_SLOPE = 0.1  # however unlucky the validation set, better evidence never means less confidence
MIN_CLIPS_FOR_QUANTILES = 10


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
        precision = np.diag([(SLOPE_SPREAD * self.slope) ** -2, INTERCEPT_SPREAD**-2])
        # A quarter bounds the sigmoid's slope, so unlike Newton's these steps cannot overshoot.
        step = np.linalg.inv(features.T @ features / 4 + precision)
        weights = prior
        for _ in range(1000):
            errors = _sigmoid(features @ weights) - outcomes
            weights = weights - step @ (features.T @ errors + precision @ (weights - prior))
            weights[0] = max(weights[0], MIN_SLOPE)
        return type(self)(*weights.tolist())


def fit_readable(
    prior: Curve, real: Sequence[float], spoiled: Sequence[float], surely_readable: float, most_doubted: float
) -> Curve:
    """The chance that input is of a kind that the model can read, from evidence on real and spoiled clips.

    An unknown speaker fits better than a spoiled clip does, so the midpoint between the two groups is raised
    to `surely_readable`. But it never cuts off more than the share `most_doubted` of the real clips: a weak
    model is not that sure of anything, and some spoiled clips, such as "mum" backwards, stay readable.
    """
    curve = prior.fitted([(each, True) for each in real] + [(each, False) for each in spoiled])
    if len(real) < MIN_CLIPS_FOR_QUANTILES:
        return curve
    midpoint = min(
        max(-curve.intercept / curve.slope, surely_readable), float(np.quantile(real, most_doubted))
    )
    return Curve(curve.slope, -curve.slope * midpoint)


def trust(readable: Curve, evidence: float) -> float:
    """1 for input that is likelier readable than not, and falling towards 0 beyond. Validation says nothing
    about input unlike itself, so every calibrated confidence is multiplied by this."""
    return min(2 * readable(evidence), 1.0)


def log_odds(log_prob: float) -> float:
    log_prob = min(max(log_prob, -700.0), -1e-4)
    return float(log_prob - np.log(-np.expm1(log_prob)))


def _sigmoid(value: np.ndarray | float) -> np.ndarray:
    return np.asarray(np.exp(-np.logaddexp(0, -value)))
