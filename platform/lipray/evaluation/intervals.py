"""Rates, with 95 % confidence intervals."""

import math
from collections.abc import Iterable
from statistics import NormalDist
from typing import Self

import numpy as np
from pydantic import BaseModel

Z = NormalDist().inv_cdf(0.975)
# A few errors do not show how errors bunch, so this many wholly wrong clips are added to the variance.
# Without them, a 3 % rate in bursts over 80 clips fell inside its interval only 89 times in 100.
UNSEEN_BURSTS = 0.25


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
        trials = total * ceiling
        share, per_clip = count / trials, trials / len(counts)
        seen = np.square(counts - count / total * totals).sum() + UNSEEN_BURSTS * per_clip**2
        if_independent = trials * share * (1 - share) + UNSEEN_BURSTS * per_clip
        low, high = _wilson(share, trials / max(seen / if_independent, 1))
        return cls(value=count / total, low=low * ceiling, high=high * ceiling, count=count, total=total)


def _wilson(share: float, trials: float) -> tuple[float, float]:
    pull = Z**2 / trials
    centre, margin = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = (centre - margin) / (1 + pull), (centre + margin) / (1 + pull)
    return (low if share > 0 else 0.0), (high if share < 1 else 1.0)
