"""Where a trial runs: in Tune's own actor, or on a team of Ray Train workers that the actor leads."""

import math
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import ray
import torch
from ray.tune import Trainable
from ray.util.queue import Empty, Queue

from lipray.config.cluster import Cluster, TrainResources
from lipray.errors import LiprayError
from lipray.models.hardware import find_device
from lipray.stages.capacity import most_cores, most_gpus, place, require_shared
from lipray.stages.metrics import record_training
from lipray.stages.runtime import is_embedded, this_node
from lipray.training.clips import Clips
from lipray.training.job import Job
from lipray.training.loop import Report
from lipray.training.runs import Epoch, Run
from lipray.training.team import Team
from lipray.tuning.leaderboard import Trial, score
from lipray.tuning.trial import Bench, epochs_of

NEXT_TO_NOTHING = 0.01  # CPUs: Tune wants every trial to reserve something


@dataclass(frozen=True)
class Seating:
    """What one trial takes, and how many run at once."""

    workers: int
    cpus: int
    gpus: float
    """Both are for each worker."""
    reservation: dict[str, float]
    """Of Tune's actor. A team reserves its own."""
    trials_at_once: int
    max_failures: int

    @classmethod
    def of(cls, cluster: Cluster) -> Self:
        asked = cluster.tune
        workers, cpus, gpus = asked.workers_per_trial, asked.cpus_per_worker, _gpus_per_worker(cluster)
        if is_embedded():  # it has nobody to share with, and a reservation that it could not meet would hang
            room, own = most_cores() // cpus, {"CPU": NEXT_TO_NOTHING, "GPU": gpus}
            room = min(room, most_gpus() * int(1 / gpus)) if gpus else room
        else:
            role, room = place("tune", cpus, gpus, least=workers)
            own = {"CPU": cpus, "GPU": gpus} | role
        reservation = own if workers == 1 else {"CPU": NEXT_TO_NOTHING}
        at_once = asked.max_concurrent_trials or max(room // workers, 1)
        return cls(workers, cpus, gpus, reservation, at_once, cluster.train.max_failures)


def _gpus_per_worker(cluster: Cluster) -> float:
    workers, gpus = cluster.tune.workers_per_trial, cluster.tune.gpus_per_worker
    if gpus == "auto":
        gpus = float(most_gpus() > 0 if cluster.train.gpu == "auto" else cluster.train.gpu)
    if gpus > 1 or (workers > 1 and gpus % 1):
        raise LiprayError(
            f"tune.gpus_per_worker is {gpus:g}, but a worker uses at most one GPU, "
            "and only trials of one worker can share one; make it 1"
        )
    if is_embedded() and workers * gpus > most_gpus():
        raise LiprayError(
            f"a trial asks for {workers * gpus:g} GPUs, and this machine has {most_gpus()}; "
            "change tune.gpus_per_worker or tune.workers_per_trial"
        )
    return gpus


def share_clips(job: Job, seating: Seating) -> list[Any]:
    """One copy in shared memory for all trials, if they run here: a cluster's head may have no room.

    The reference is in a list, so that Tune passes it on as it is.
    """
    return [ray.put(Clips.of(job) if is_embedded() and seating.workers == 1 else None)]


def progress_of(epoch: dict[str, float]) -> dict[str, float]:
    """What ASHA is told."""
    return {"epoch": epoch["epoch"], "score": score(epoch)}


class TrialRunner(Trainable):
    """A step is an epoch. Unlike a function, a class is asked to stop, and so can let its workers go."""

    def setup(self, config: dict[str, Any], *, bench: Bench, seating: Seating, shared: list[Any]) -> None:  # type: ignore[override]
        self.bench, self.seating = bench, seating
        self.clips: Clips | None = ray.get(shared[0])
        self._take(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Taking the next trial in the same process saves importing PyTorch again."""
        self.cleanup()
        self._take(new_config)
        return True

    def step(self) -> dict[str, Any]:
        try:
            epoch = next(self.epochs).model_dump()
            if not math.isfinite(epoch["val_loss"]):
                raise LiprayError(f"the validation loss is {epoch['val_loss']}: training has diverged")
        except LiprayError as error:  # any other is left to Tune, which tries again in a new process
            return {"done": True, "failure": str(error).partition("\n")[0], "epoch": 0, "score": 0}
        return {"done": epoch["epoch"] == self.trial.epochs, "record": epoch} | progress_of(epoch)

    def cleanup(self) -> None:
        self.epochs.close()

    def _take(self, config: dict[str, Any]) -> None:
        self.trial = Trial.model_validate_json(config["trial"])
        self.epochs = self._train()

    def _train(self) -> Generator[Epoch, None, None]:
        require_shared(self.bench.folder)
        job = self.bench.job(self.trial.settings)
        run = self.bench.run(job)
        report = partial(record_training, recipe=self.bench.recipe.name, trial=str(self.trial.number))
        if self.seating.workers > 1:
            yield from _on_team(job, run, self.seating, report)
        else:
            torch.set_num_threads(self.seating.cpus)
            device = find_device("cuda" if self.seating.gpus else "cpu")
            self.clips = Clips.of(job, self.clips)
            yield from epochs_of(job, run, device, report, self.clips)


def _on_team(job: Job, run: Run, seating: Seating, report: Report) -> Generator[Epoch, None, None]:
    """The workers are told to end, since killing Ray Train's driver can leave their reservation behind."""
    from lipray.stages.train_workers import train_on_workers  # a trial of one worker need not import Train

    resources = TrainResources(
        workers=seating.workers,
        min_workers=seating.workers,
        gpu=seating.gpus > 0,
        cpus_per_worker=seating.cpus,
        max_failures=seating.max_failures,
    )
    epochs, verdicts = (Queue(actor_options={"num_cpus": 0, "label_selector": this_node()}) for _ in range(2))
    with ThreadPoolExecutor(1) as thread:
        training = thread.submit(
            train_on_workers, job, run, resources, partial(_obey, epochs, verdicts, report)
        )
        try:
            while not training.done():
                with suppress(Empty):
                    yield Epoch.model_validate(epochs.get(timeout=0.5))
                    verdicts.put(True)
            training.result()
        finally:
            verdicts.put_nowait_batch([False] * (seating.max_failures + 1))  # one for each restart too


def _obey(
    epochs: Queue,
    verdicts: Queue,
    report: Report,
    job: Job,
    run: Run,
    device: torch.device,
    *_: object,
) -> None:
    """A worker's loop. After each epoch, the leader asks whether to go on."""
    team = Team.current(device)
    for epoch in epochs_of(job, run, device, report):
        if team.leads:
            epochs.put(epoch.model_dump())  # an Epoch would make the queue's process import PyTorch
        if not team.ask_leader(team.leads and verdicts.get()):
            return
