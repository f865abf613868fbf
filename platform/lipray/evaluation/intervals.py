"""Rates, with 95 % confidence intervals."""

import math
from collections.abc import Iterable
from statistics import NormalDist
from typing import Self

import numpy as np
from pydantic import BaseModel

Z = NormalDist().inv_cdf(0.975)


class Rate(BaseModel, frozen=True):
    value: float
    low: float
    high: float
    count: int
    total: int

    @classmethod
    def of_trials(cls, count: int, total: int) -> Self:
        low, high = _wilson(count / total, total)
        return cls(value=count / total, low=low, high=high, count=count, total=total)

    @classmethod
    def over_clips(cls, clips: Iterable[tuple[int, int]]) -> Self:
        """From each clip's (count, total), such as its word errors and its words.

        Errors come in bursts, so words are not independent trials. This is Wilson's interval for as many
        independent trials as would vary as much as these clips do. For top-1, that is one a clip.
        """
        counts, totals = np.array(list(clips)).T
        count, total = int(counts.sum()), int(totals.sum())
        ceiling = max((counts / totals).max(), 1.0)  # insertions can take an error rate past 1
        share = count / total / ceiling
        variance = np.square((counts * total - count * totals) / (total**2 * ceiling)).sum()
        # Clips that are all alike do not show how errors bunch, so assume the worst: whole clips at a time.
        trials = min(share * (1 - share) / variance, total * ceiling) if variance else len(counts)
        low, high = _wilson(share, trials)
        return cls(value=count / total, low=low * ceiling, high=high * ceiling, count=count, total=total)


def _wilson(share: float, trials: float) -> tuple[float, float]:
    pull = Z**2 / trials
    centre, margin = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = (centre - margin) / (1 + pull), (centre + margin) / (1 + pull)
    return (low if share > 0 else 0.0), (high if share < 1 else 1.0)
