"""The tune stage: from a recipe with a search to the winner's recipe, doing only what is missing."""

import math
import os
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from ray import tune as ray_tune
from ray.tune.experiment import Trial as RayTrial
from ray.tune.schedulers import ASHAScheduler
from upath import UPath

from lipray.bundles.assembly import check_decoding
from lipray.config.cluster import Cluster
from lipray.config.recipe import Recipe
from lipray.errors import cause_in
from lipray.progress import Show, console, progress_bar
from lipray.shards.dataset import Dataset
from lipray.stages.runtime import ray_session
from lipray.stages.tune_workers import Seating, TrialRunner, progress_of, share_clips
from lipray.tuning.contest import Contest
from lipray.tuning.leaderboard import LEADERBOARD, Leaderboard, Trial
from lipray.tuning.search import Search

RUNGS = 2  # before a trial's end, by default
ENDLESS = 10**6  # epochs: a trial ends by itself, and searched lengths may differ
TUNE_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output prints to stdout even when told to be silent
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would turn Ctrl-C into a search that seems complete
}


@dataclass(frozen=True)
class Tuning:
    leaderboard: Leaderboard
    winner: Recipe
    winner_file: UPath
    page: UPath

    def summary(self) -> str:
        files = [f"Leaderboard: {self.page}", f"The winner's recipe: {self.winner_file}"]
        return "\n".join([self.leaderboard.summary(), *files])

    def facts(self) -> dict[str, Any]:
        board = self.leaderboard
        return {
            "settings": board.winner.settings,
            "recipe": str(self.winner_file),
            "leaderboard": str(self.page),
            "epochs": board.epochs_used,
            "epochs_in_full": board.epochs_in_full,
        }


def tune(recipe: Recipe, cluster: Cluster, dataset: Dataset) -> Tuning:
    """It reads no test clip."""
    with ray_session(), dataset.in_use():
        seating = Seating.of(cluster)
        search = Search(recipe, dataset)
        check_decoding(recipe, search.base)
        stages = search.config.plan()
        shared: list[Any] = []
        if kept := sum(trial.state != "running" for trial in search.trials.values()):
            console.print(f"Trials of this search that are kept from before: {kept}")
        for number, stage in enumerate(stages, 1):
            contest = Contest(search, number, stage)
            if contest.has_work():
                console.print(f"Searching stage {number} of {len(stages)}: {', '.join(stage.space)}")
                (search.folder / LEADERBOARD).unlink(missing_ok=True)  # it marks a search that has ended
                with progress_bar("Searching", 100) as show:
                    show(0, "starting")
                    shared = shared or share_clips(search.base, seating)
                    _hold(contest, seating, shared, show)
            if not search.best(before_stage=number + 1):
                raise search.give_up()
        return Tuning(*search.conclude(), search.winner_file, search.page)


def _hold(contest: Contest, seating: Seating, shared: list[Any], show: Show) -> None:
    search, deadline, running = contest.search, contest.deadline, dict[str, Trial]()
    runner = ray_tune.with_parameters(TrialRunner, bench=search.bench, seating=seating, shared=shared)
    # By default, Tune would start each process only when the one before it is up.
    environment = TUNE_ENVIRONMENT | {"TUNE_MAX_PENDING_TRIALS_PG": str(seating.trials_at_once)}
    # Tune's own files are pickles that only it would read, so they go to a folder that is thrown away.
    with TemporaryDirectory() as scratch, patch.dict(os.environ, environment):
        ray_tune.run(  # it pickles `stop`, and a Tuner would pickle the contest too
            runner,
            name=Path(scratch).name,
            storage_path=scratch,
            resources_per_trial=ray_tune.PlacementGroupFactory([seating.reservation]),
            search_alg=_Proposer(contest, seating, running),
            num_samples=-1,
            scheduler=_asha(contest) if search.config.asha else None,
            stop=lambda trial_id, result: time.monotonic() >= deadline,
            callbacks=[_Recorder(contest, running, show)],
            reuse_actors=seating.workers == 1,  # an idle runner would keep its team's reservation
            max_failures=seating.max_failures,
            raise_on_failed_trial=False,
            verbose=0,
        )


def _asha(contest: Contest) -> ASHAScheduler:
    """It is told of the trials that have run already, as if they had run under it."""
    config, epochs = contest.search.config, contest.search.base.train.epochs
    first = config.first_rung or math.ceil(epochs / config.reduction**RUNGS)
    asha: Any = ASHAScheduler("epoch", "score", "min", ENDLESS, first, config.reduction)
    for trial in contest.rivals():
        earlier = SimpleNamespace(trial_id=trial.id)
        asha.on_trial_add(None, earlier)
        for epoch in trial.history:
            asha.on_trial_result(None, earlier, progress_of(epoch))
    return asha  # type: ignore[no-any-return]


class _Proposer(ray_tune.search.Searcher):
    def __init__(self, contest: Contest, seating: Seating, running: dict[str, Trial]) -> None:
        super().__init__()
        self.contest, self.seating, self.running = contest, seating, running

    def suggest(self, trial_id: str) -> Any:
        if len(self.running) >= self.seating.trials_at_once:
            return None
        if not self.contest.has_work():
            return self.FINISHED
        trial = self.running[trial_id] = self.contest.take()
        return {"trial": trial.model_dump_json()}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The recorder has told the contest."""


class _Recorder(ray_tune.Callback):
    def __init__(self, contest: Contest, running: dict[str, Trial], show: Show) -> None:
        self.contest, self.running, self.show = contest, running, show

    def on_trial_result(self, *, trial: RayTrial, result: dict[str, Any], **_: Any) -> None:  # type: ignore[override]
        if "record" in result:
            contest, ours = self.contest, self.running[trial.trial_id]
            contest.record(ours, result["record"])
            self.show(round(100 * contest.share_done()), f"trial {ours.number}: {contest.standing(ours)}")

    def on_trial_complete(self, *, trial: RayTrial, **_: Any) -> None:  # type: ignore[override]
        self.contest.end(self.running.pop(trial.trial_id), trial.last_result.get("failure", ""))

    def on_trial_error(self, *, trial: RayTrial, **_: Any) -> None:  # type: ignore[override]
        cause = cause_in(Path(trial.error_file).read_text()) or "its process died, perhaps for lack of memory"
        self.contest.end(self.running.pop(trial.trial_id), cause)
