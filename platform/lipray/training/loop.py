"""The training loop."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from lipray.errors import LiprayError
from lipray.training.augment import make_batch
from lipray.training.clips import read_with_arrow
from lipray.training.feed import Feed, ReadShards
from lipray.training.job import Job
from lipray.training.learner import Learner
from lipray.training.runs import Epoch, Progress, Run
from lipray.training.team import Team
from lipray.training.tensorboard import write_curves
from lipray.training.validation import validate

# Reading the loss makes the host wait for a GPU and the workers for each other, so it is done seldom.
STEPS_BETWEEN_CHECKS = 20
BEST = "best."  # in a checkpoint, this starts the names of the best epoch's weights


@dataclass(frozen=True)
class Status:
    step: int
    loss: float
    clips_per_second: float
    last_epoch: Epoch | None
    fold: int = 0
    """Which fold of a cross-validation this is, or 0 for the model itself."""


Report = Callable[[Status], object]


def train(
    job: Job,
    run: Run,
    device: torch.device,
    read: ReadShards = read_with_arrow,
    report: Report = lambda status: None,
) -> None:
    """Train to the end from the run's furthest checkpoint. Every worker calls this; the leader reports."""
    Trainer(Feed(job, read, Team.current(device)), run, report).fit()


class Meter:
    """Running totals of one epoch."""

    def __init__(self, device: torch.device) -> None:
        self.started = time.monotonic()
        self.summed_loss = torch.zeros((), device=device)
        self.steps = 0
        self.waiting_seconds = 0.0
        self.loss = self.clips_per_second = self.waiting_share = 0.0

    def settle(self, team: Team, batch_size: int) -> None:
        self.loss = team.add_up(self.summed_loss.item())[0] / self.steps
        seconds = time.monotonic() - self.started
        self.clips_per_second, self.waiting_share = (
            self.steps * batch_size / seconds,
            self.waiting_seconds / seconds,
        )


class Trainer:
    def __init__(self, feed: Feed, run: Run, report: Report = lambda status: None) -> None:
        job, team = feed.job, feed.team
        self.job, self.team, self.feed, self.run, self.report = job, team, feed, run, report
        self.learner = Learner(job, team)
        self.best: dict[str, Tensor] = {}
        self.progress = Progress(first_candidate=job.first_candidate)
        if checkpoint := team.ask_leader(run.furthest_checkpoint() if team.leads else None):
            self.progress, tensors = checkpoint
            self.learner.restore(tensors)
            self.best = {name.removeprefix(BEST): x for name, x in tensors.items() if name.startswith(BEST)}
        self.batches = feed.batches(self.progress.step)
        self.meter = Meter(team.device)
        self.saved_at = time.monotonic()

    def fit(self) -> None:
        for epoch in range(len(self.progress.history), self.job.train.epochs):
            self.train_epoch(epoch)
            self.validate(epoch)
        self.finish()

    def train_epoch(self, epoch: int) -> None:
        self.meter, end = Meter(self.team.device), (epoch + 1) * self.job.steps_per_epoch
        torch.manual_seed(hash((self.job.train.seed, self.progress.step, self.team.rank)))  # for dropout
        while self.progress.step < end:
            self._save_if_due()
            self.train_step()
            if self.progress.step == end or self.progress.step % STEPS_BETWEEN_CHECKS == 0:
                self._check()

    def train_step(self) -> None:
        step, asked = self.progress.step, time.monotonic()
        examples = next(self.batches)
        self.meter.waiting_seconds += time.monotonic() - asked
        batch = make_batch(examples, self.job, self.team, step)
        self.meter.summed_loss += self.learner.update(batch, step, weight=self.feed.has_share)
        self.meter.steps += 1
        self.progress.step += 1

    def validate(self, epoch: int) -> None:
        val_error, val_loss = validate(self.learner.average, self.feed.validation(), self.job, self.team)
        record = Epoch(
            epoch=epoch + 1,
            loss=self.meter.loss,
            val_loss=val_loss,
            val_error=val_error,
            clips_per_second=self.meter.clips_per_second,
            waiting_share=self.meter.waiting_share,
        )
        self.progress.history.append(record)
        if self.progress.best is record:
            self.best = {name: value.clone() for name, value in self.learner.average.state_dict().items()}
        self._report()

    def finish(self) -> None:
        if self.team.leads:
            write_curves(self.run.own_folder, self.progress.history)
            self.run.finish(self.progress, self.best)

    def _check(self) -> None:
        self.meter.settle(self.team, self.job.batch_size)
        if not self.meter.loss < float("inf"):
            raise LiprayError(
                f"the loss is {self.meter.loss} by step {self.progress.step}: training has diverged. "
                f"Lower train.learning_rate ({self.job.train.learning_rate:g}), or set train.clip_norm"
            )
        self._report()

    def _report(self) -> None:
        if self.team.leads:
            last = self.progress.history[-1] if self.progress.history else None
            self.report(Status(self.progress.step, self.meter.loss, self.meter.clips_per_second, last))

    def _save_if_due(self) -> None:
        due = time.monotonic() - self.saved_at >= 60 * self.job.train.checkpoint_minutes
        if due and self.team.leads and self.learner.is_finite():
            self.saved_at = time.monotonic()
            best = {BEST + name: value for name, value in self.best.items()}
            self.run.save(self.progress, self.learner.state() | best)
            write_curves(self.run.own_folder, self.progress.history)
