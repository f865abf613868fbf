"""Datasets that a tiny network learns in seconds, and ways to train on them without Ray."""

from unittest.mock import patch

import numpy as np
import torch
import torch.distributed as dist

from lipray.config.model import ModelConfig
from lipray.config.train import TrainConfig
from lipray.training.clips import read_with_arrow
from lipray.training.job import Job
from lipray.training.loop import train
from lipray.training.runs import Run
from support.datasets import write_dataset

CPU = torch.device("cpu")
TINY = {
    "input": {"resize": 24, "window": 16},
    "frontend": {"stem_width": 8, "stem_kernel": 3, "stem_stride": 2, "widths": [16]},
    "backend": {"kernels": [3], "dilations": [1, 2], "growth": 16, "reduced": 32, "blocks": 1},
}
NO_DROPOUT = {"backend": TINY["backend"] | {"dropout": 0}}
CALM = {"shift": 0, "splice": 0, "nonsense": 0}  # in these clips, each of them can make another label
WORDS = ("ab", "ba", "ca", "bc")


def flashes(text, rng):
    """A band lights up for each character, at a height of its own."""
    frames = rng.integers(40, size=(4 * len(text) + rng.integers(3, 9), 24, 24), dtype=np.uint8)
    for position, character in enumerate(text):
        top = 5 + 3 * (ord(character) % 5)
        frames[2 + 4 * position : 5 + 4 * position, top : top + 3] += 200
    return frames


def flash_dataset(folder, texts=WORDS, *, each=8, extra=(), clips_per_shard=8):
    """Sorted by label, as corpora come."""
    rng = np.random.default_rng(0)
    splits = ["train"] * each + ["val"] * 2 + ["test"]
    rows = [(text, split, flashes(text, rng)) for text in texts for split in splits]
    return write_dataset(folder, [*rows, *extra], clips_per_shard=clips_per_shard)


def plan(dataset, task="sentence", model=None, **settings):
    config = TrainConfig.model_validate({"epochs": 2, "batch_size": 8, "precision": "fp32"} | settings)
    return Job.plan(task, ModelConfig.model_validate(TINY | (model or {})), config, dataset)


def trained(job, storage, device=CPU, **options):
    """The result and the best weights."""
    run = Run.open(storage, "tiny", job)
    train(job, run, device, **options)
    return run.result(), run.best_weights(run.result())


def train_here(job, run, resources, train=train, fold_steps=0):
    """Stands in for `train_on_workers`."""
    train(job, run, CPU, read_with_arrow, lambda status: None)


class Killed(Exception):
    pass


def die_after(step):
    """A `report` that ends the run."""

    def report(status):
        if status.step > step:
            raise Killed

    return report


def on_workers(count, meeting_place, function, *arguments):
    """Call a function of a `support` module in each of several processes that form a team."""
    torch.multiprocessing.spawn(_join, (count, f"file://{meeting_place}", function, arguments), count)


def _join(rank, count, address, function, arguments):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", address, rank=rank, world_size=count)
    function(*arguments)
    dist.destroy_process_group()


def train_each(jobs_and_runs):
    """Every job in turn. BatchNorm is frozen, since its statistics are each worker's own."""
    with frozen_batch_norm():
        for job, run in jobs_and_runs:
            train(job, run, CPU)


def frozen_batch_norm():
    new_network = Job.new_network
    return patch.object(Job, "new_network", lambda job: new_network(job).eval())
