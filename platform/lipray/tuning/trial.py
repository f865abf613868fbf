"""One trial: the training loop of `lipray train`, shortened, and pausing after every epoch."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass

import torch
from pydantic import JsonValue
from upath import UPath

from lipray.bundles.parent import plan_job
from lipray.config.loading import vary
from lipray.config.recipe import Recipe
from lipray.shards.dataset import Dataset
from lipray.shards.schema import fingerprint
from lipray.training.clips import Clips, read_with_arrow
from lipray.training.feed import Feed
from lipray.training.job import Job
from lipray.training.loop import Report, Trainer
from lipray.training.runs import Epoch, Run
from lipray.training.team import Team


@dataclass(frozen=True, kw_only=True)
class ShortJob(Job):
    """Clips are shuffled for every epoch, so each of these short ones meets others."""

    epoch_share: float

    @property
    def steps_per_epoch(self) -> int:
        return max(round(super().steps_per_epoch * self.epoch_share), 1)

    def fingerprint(self) -> str:
        return fingerprint(super().fingerprint(), self.epoch_share)[:16]


def plan_trial(recipe: Recipe, dataset: Dataset, settings: Mapping[str, JsonValue]) -> Job:
    assert recipe.tune
    length = {"train.epochs": recipe.tune.epochs} if recipe.tune.epochs else {}
    job = plan_job(vary(recipe, {**settings, **length}), dataset)
    return job if recipe.tune.epoch_share == 1 else ShortJob(**vars(job), epoch_share=recipe.tune.epoch_share)


@dataclass(frozen=True)
class Bench:
    """What the trials of a search share."""

    recipe: Recipe
    dataset: Dataset
    folder: UPath

    def job(self, settings: Mapping[str, JsonValue]) -> Job:
        return plan_trial(self.recipe, self.dataset, settings)

    def run(self, job: Job) -> Run:
        return Run.open(self.folder, self.recipe.name, job)


def epochs_of(
    job: Job, run: Run, device: torch.device, report: Report, clips: Clips | None = None
) -> Generator[Epoch, None, None]:
    """Every epoch from the first, those of an earlier attempt included. Each is trained when asked for."""
    team = Team.current(device)
    if result := team.ask_leader(run.result()):
        yield from result.history
        return
    trainer = Trainer(Feed(job, read_with_arrow, team, clips), run, report)
    history = trainer.progress.history
    yield from history
    for epoch in range(len(history), job.train.epochs):
        trainer.train_epoch(epoch)
        trainer.validate(epoch)
        if epoch + 1 == job.train.epochs:
            trainer.finish()
        yield history[-1]
