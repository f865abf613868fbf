"""The random numbers of one step."""

import numpy as np

from lipray.training.job import Job
from lipray.training.team import Team


class Dice:
    """Numbers drawn for the whole batch, of which a worker keeps its share: any team rolls the same."""

    def __init__(self, job: Job, team: Team, step: int, clips: int) -> None:
        self.rng = np.random.default_rng([job.train.seed, step, 1])
        self.size = job.batch_size
        start = min(team.share(self.size).start, self.size - clips)
        self.share = slice(start, start + clips)

    def uniform(self, low: float = 0, high: float = 1) -> np.ndarray:
        return self.rng.uniform(low, high, self.size)[self.share]

    def around_zero(self, reach: float) -> np.ndarray:
        return self.uniform(-reach, reach)

    def integer(self, low: np.ndarray | int, high: np.ndarray | int) -> np.ndarray:
        """From `low` to `high`, both included."""
        return np.asarray(low + np.floor(self.uniform() * (high - low + 1)), int)

    def beta(self, alpha: float) -> np.ndarray:
        return self.rng.beta(alpha, alpha, self.size)[self.share]
