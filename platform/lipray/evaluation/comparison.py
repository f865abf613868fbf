"""Two models on the same clips."""

import math
from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import Self

from lipray.evaluation.intervals import Z
from lipray.evaluation.metrics import METRIC_NAMES, Metric
from lipray.evaluation.outcomes import Outcome


@dataclass(frozen=True)
class Comparison:
    version: str
    promoted: str
    metric: Metric
    clips: int
    error: float
    promoted_error: float
    margin: float
    """A smaller difference between the two errors is within noise, at 95 %."""

    @classmethod
    def of(cls, metric: Metric, clips: Set[str], outcomes: dict[str, Iterable[Outcome]]) -> Self:
        """`outcomes` has the new version's, and then the promoted one's."""
        ours, theirs = (
            {clip.id: clip.errors(metric, clip.read) for clip in each if clip.id in clips}
            for each in outcomes.values()
        )
        total = sum(length for _, length in ours.values())
        error, their_error = (sum(errors for errors, _ in each.values()) / total for each in (ours, theirs))
        # Were the models equally good, each clip's difference would have either sign as likely.
        margin = Z * math.hypot(*(ours[clip][0] - theirs[clip][0] for clip in clips)) / total
        version, promoted = outcomes
        return cls(version, promoted, metric, len(clips), error, their_error, margin)

    @property
    def is_better(self) -> bool:
        return self.error < self.promoted_error

    def summary(self) -> str:
        verdict = "better" if self.is_better else "worse" if self.error > self.promoted_error else "no better"
        doubt = ", within noise" if 0 < abs(self.error - self.promoted_error) <= self.margin else ""
        return (
            f"{self.version} is {verdict} than the promoted {self.promoted}{doubt}: "
            f"{METRIC_NAMES[self.metric]} {self.error:.1%} against {self.promoted_error:.1%}, "
            f"on {self.clips:,} validation clips that neither trained on."
        )
