"""The train stage: from a dataset to a registered bundle, doing only what is missing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from upath import UPath

from lipray.bundles.assembly import check_decoding, register
from lipray.bundles.bundle import read_manifest
from lipray.bundles.hearing import CALIBRATION_CLIPS
from lipray.bundles.parent import plan_job
from lipray.bundles.registry import Registry
from lipray.config.cluster import Cluster, TrainResources
from lipray.config.recipe import Recipe
from lipray.errors import LiprayError
from lipray.evaluation.metrics import METRIC_NAMES, Metric
from lipray.machine import local_cores
from lipray.models.hardware import find_device
from lipray.progress import console
from lipray.shards.dataset import Dataset
from lipray.stages.runtime import has_cluster
from lipray.stages.train_progress import training_progress
from lipray.storage import storage_errors
from lipray.training.clips import read_with_arrow
from lipray.training.folds import Fold, plan_folds, train_with_folds
from lipray.training.job import Job
from lipray.training.runs import Run
from lipray.wording import counted

# Ray Train takes twelve seconds to start. Past so many frames in all epochs, its workers earn that back.
BRIEF_FRAMES = 200_000


@dataclass(frozen=True)
class Training:
    model: UPath
    """The bundle."""
    promoted: bool
    metric: Metric
    metrics: dict[str, float]
    too_short: int
    val_clips: int

    def summary(self) -> str:
        error = self.metrics[f"val_{self.metric}"]
        sample = "a sample of " if self.val_clips > CALIBRATION_CLIPS else ""
        clips = counted(min(self.val_clips, CALIBRATION_CLIPS), "clip")
        text = f"Validation {METRIC_NAMES[self.metric]}: {error:.1%} on {sample}{clips}"
        if (crossed := self.metrics.get(f"cv_{self.metric}")) is not None:
            text += f"; {crossed:.1%} on the training clips, by cross-validation"
        return text


def train(recipe: Recipe, cluster: Cluster, dataset: Dataset) -> Training:
    registry = Registry.of(recipe.storage, recipe.name)
    with dataset.in_use():
        job = plan_job(recipe, dataset)
        guidance = check_decoding(recipe, job)
        if job.too_short:
            console.print(
                f"{job.too_short:,} training clips have too few frames for their text, and are left out."
            )
        run = Run.open(recipe.storage, recipe.name, job)
        folds = plan_folds(job, run)
        pending = [fold for fold in folds if not fold.run.result()]
        if run.result() and not pending:
            console.print("These settings have been trained on this dataset already, so that result is used.")
        else:
            _train(job, run, pending, cluster.train)
        version = register(registry, recipe, guidance, job, run, folds)
    registry.promote_if_first(version)
    model = registry.folder / version
    promoted, metrics = registry.promoted() == version, read_manifest(model).metrics
    return Training(model, promoted, job.metric, metrics, job.too_short, dataset.count("val"))


def _train(job: Job, run: Run, folds: list[Fold], resources: TrainResources) -> None:
    if folds:
        console.print(f"With so few clips, {len(folds)} more models follow, for cross-validation.")
    work, fold_steps = partial(train_with_folds, folds), sum(fold.job.steps for fold in folds)
    if _is_brief([job, *(fold.job for fold in folds)], resources):
        _train_here(job, run, find_device(resources.device), work, fold_steps)
    else:
        from lipray.stages.train_workers import train_on_workers  # Ray Train takes a second to import

        train_on_workers(job, run, resources, work, fold_steps)


def _is_brief(jobs: list[Job], resources: TrainResources) -> bool:
    frames = sum(job.frames * job.train.epochs * job.model.members for job in jobs)
    return frames <= BRIEF_FRAMES and not (has_cluster() or resources.workers or resources.cpus_per_worker)


def _train_here(job: Job, run: Run, device: torch.device, work: Callable[..., None], fold_steps: int) -> None:
    torch.set_num_threads(min(torch.get_num_threads(), local_cores()))  # PyTorch sees no container's quota
    where = "on the GPU" if device.type == "cuda" else "on the CPU"
    try:
        with storage_errors(), training_progress(job, run, fold_steps, where) as report:
            work(job, run, device, read_with_arrow, report)
    except torch.OutOfMemoryError as error:
        raise LiprayError(f"training ran out of memory {where}; lower train.batch_size") from error
