"""One stage of a search: it hands out trials until its budget is spent, and records what comes of them."""

import math
import time
from collections import deque

from lipray.config.loading import vary
from lipray.config.tune import Stage
from lipray.evaluation.metrics import METRIC_NAMES
from lipray.progress import console
from lipray.tuning.leaderboard import Trial, spell
from lipray.tuning.search import Search, values_in
from lipray.tuning.space import Point, candidates, is_grid, size_of, values_at

DEFAULT_TRIALS = 20


class Contest:
    def __init__(self, search: Search, number: int, stage: Stage) -> None:
        self.search, self.number, self.stage = search, number, stage
        self.parent = search.best(before_stage=number)
        staged = [trial for trial in search.trials.values() if trial.stage == number]
        self.trials = [trial for trial in staged if trial.parent == (self.parent and self.parent.id)]
        # A larger budget can change the parent. What was begun from the old one is still seen through.
        self._waiting = deque(trial for trial in staged if trial.state == "running")
        self._began = time.monotonic() - max((trial.clock_seconds for trial in self.trials), default=0)
        self.deadline = self._began + 60 * (stage.minutes or math.inf)
        self._most = stage.trials or (math.inf if stage.minutes or is_grid(stage.space) else DEFAULT_TRIALS)
        # Two points can make one trial, as when a stage holds the winner that it starts from.
        self._repeats: list[Point] = []

    def rivals(self) -> list[Trial]:
        """Those that have run already, and that new trials must keep up with."""
        return [trial for trial in (self.parent, *self.trials) if trial and trial.can_win]

    def has_work(self) -> bool:
        if not self._waiting and self._within_budget():
            self._propose()
        return bool(self._waiting)

    def take(self) -> Trial:
        """Call it after `has_work`. Trials that a killed driver left come first."""
        return self._waiting.popleft()

    def share_done(self) -> float:
        """Of its trials or its minutes, whichever will run out first."""
        trained = [trial for trial in self.trials if trial.state != "too large"]
        done = sum(len(each.history) / each.epochs if each.state == "running" else 1 for each in trained)
        elapsed = (time.monotonic() - self._began) / (self.deadline - self._began)
        return min(max(done / min(self._most, size_of(self.stage.space)), elapsed), 1)

    def standing(self, trial: Trial) -> str:
        return f"epoch {len(trial.history)}, val {METRIC_NAMES[self.search.base.metric]} {trial.error:.1%}"

    def _within_budget(self) -> bool:
        trained = sum(trial.state != "too large" for trial in self.trials)
        return not trained or (trained < self._most and time.monotonic() < self.deadline)

    def _propose(self) -> None:
        for point in candidates(self.stage.space, self.search.config.seed, self.trials):
            if point not in self._repeats and all(point != trial.point for trial in self.trials):
                self._enter(point)
            if self._waiting or not self._within_budget():
                return

    def _enter(self, point: Point) -> None:
        search = self.search
        typed = (self.parent.settings if self.parent else {}) | values_at(self.stage.space, point)
        settings = values_in(vary(search.recipe, typed), typed)
        job = search.bench.job(settings)
        if (key := job.fingerprint()) in search.trials:
            self._repeats.append(point)
            return
        trial = Trial(
            id=key,
            number=max((trial.number for trial in search.trials.values()), default=0) + 1,
            stage=self.number,
            parent=self.parent.id if self.parent else None,
            point=point,
            settings=settings,
            epochs=job.train.epochs,
            first_candidate=job.first_candidate,
        )
        search.weigh(trial, job)
        self.trials.append(trial)
        self._save(trial)
        if trial.state == "running":
            self._waiting.append(trial)

    def record(self, trial: Trial, epoch: dict[str, float]) -> None:
        """A trial that starts again tells its epochs again."""
        trial.history[int(epoch["epoch"]) - 1 :] = [epoch]
        self._save(trial)

    def end(self, trial: Trial, failure: str = "") -> None:
        trial.failure = failure
        trial.state = "failed" if failure else "finished" if len(trial.history) == trial.epochs else "stopped"
        self._save(trial)

    def _save(self, trial: Trial) -> None:
        trial.clock_seconds = time.monotonic() - self._began
        self.search.save(trial)
        if trial.state != "running":
            console.print(self._describe(trial))

    def _describe(self, trial: Trial) -> str:
        settings = " ".join(
            f"{name.rpartition('.')[2]}={spell(trial.settings[name])}" for name in trial.point
        )
        if trial.can_win:
            outcome = f"{trial.state} at {self.standing(trial)}"
        else:
            outcome = f"failed: {trial.failure}" if trial.failure else "is too large"
        return f"Trial {trial.number} ({settings}) {outcome}"
