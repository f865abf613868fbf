"""A run's folder: checkpoints to go on from, and at last the result.

    <storage>/runs/<name>/<fingerprint>/
        run.json                          what is being trained
        attempts/<id>/                    one driver's checkpoint and TensorBoard log
        result.json                       written last, by the first attempt to finish
        folds/<n>-of-<folds>/             the same for each fold of a cross-validation

Every driver writes to an attempt of its own, so two at once can repeat work but never mix it.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from uuid import uuid4

import torch
from pydantic import BaseModel
from torch import Tensor
from upath import UPath

from lipray.models.network import Network
from lipray.models.weights import dump_tensors, load_tensors
from lipray.storage import Location, files_under, locate, publish
from lipray.training.job import Job


class Epoch(BaseModel):
    epoch: int
    """Counted from 1."""
    loss: float
    val_loss: float
    val_error: float
    """The job's metric, by best path."""
    clips_per_second: float
    waiting_share: float
    """Share of the time spent waiting for clips."""


class Progress(BaseModel):
    step: int = 0
    history: list[Epoch] = []
    first_candidate: int = 1
    """The first epoch that may be the best."""

    @property
    def best(self) -> Epoch:
        candidates = self.history[self.first_candidate - 1 :] or self.history[-1:]
        return min(candidates, key=lambda epoch: (epoch.val_error, epoch.val_loss))


class Result(Progress):
    attempt: str


@dataclass(frozen=True)
class Run:
    folder: UPath
    attempt: str

    @classmethod
    def open(cls, storage: Location, name: str, job: Job) -> "Run":
        run = cls(locate(storage) / "runs" / name / job.fingerprint(), uuid4().hex[:12])
        about = {"dataset": job.dataset.id, "model": job.model.model_dump(), "train": job.train.model_dump()}
        publish(run.folder / "run.json", json.dumps(about, indent=2).encode())
        return run

    @property
    def own_folder(self) -> UPath:
        return self.folder / "attempts" / self.attempt

    def save(self, progress: Progress, tensors: dict[str, Tensor]) -> None:
        older = [path for path in self._checkpoints() if path.parent.name == self.attempt]
        note = torch.frombuffer(bytearray(progress.model_dump_json().encode()), dtype=torch.uint8)
        path = self.own_folder / f"step-{progress.step:012}.safetensors"
        publish(path, dump_tensors(tensors | {"progress": note}))
        for checkpoint in older:
            if checkpoint.name != path.name:
                checkpoint.unlink(missing_ok=True)

    def furthest_checkpoint(self) -> tuple[Progress, dict[str, Tensor]] | None:
        while checkpoints := self._checkpoints():
            with suppress(FileNotFoundError):  # a driver that is still at work has just replaced it
                tensors = load_tensors(max(checkpoints, key=lambda path: path.name).read_bytes())
                return Progress.model_validate_json(tensors.pop("progress").numpy().tobytes()), tensors
        return None

    def milestones(self) -> set[UPath]:
        """Its own and its folds' checkpoints and results. A new one shows that training has got further."""
        return {path for path in files_under(self.folder) if path.name.startswith(("step-", "result.json"))}

    def _checkpoints(self) -> list[UPath]:
        return [path for path in files_under(self.folder / "attempts") if path.name.startswith("step-")]

    def finish(self, progress: Progress, best: dict[str, Tensor]) -> None:
        publish(self.own_folder / "best.safetensors", dump_tensors(best))
        result = Result(**dict(progress), attempt=self.attempt)
        with suppress(FileExistsError):
            publish(self.folder / "result.json", result.model_dump_json(indent=2).encode(), replace=False)
        for checkpoint in self._checkpoints():
            checkpoint.unlink(missing_ok=True)

    def result(self) -> Result | None:
        path = self.folder / "result.json"
        return Result.model_validate_json(path.read_bytes()) if path.exists() else None

    def best_weights(self, result: Result) -> dict[str, Tensor]:
        return load_tensors((self.folder / "attempts" / result.attempt / "best.safetensors").read_bytes())

    def best_network(self, job: Job) -> Network:
        """Of a run that has finished."""
        result = self.result()
        assert result
        network = Network(job.model, job.task, len(job.labels))
        network.load_state_dict(self.best_weights(result))
        return network
