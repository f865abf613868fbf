"""Outcomes, datasets and reports with planted answers."""

import numpy as np

from lipray.bundles.bundle import Lineage, Manifest
from lipray.config.crop import CropConfig
from lipray.config.data import DataConfig, TextConfig
from lipray.config.model import ModelConfig
from lipray.evaluation.outcomes import MOST_DROPPED, Outcome
from lipray.evaluation.report import Trial
from lipray.shards.commit import commit
from lipray.shards.files import SHARDS, read_rows
from lipray.shards.schema import Rejection
from lipray.storage import locate


def noise(seed, frames=12, side=96):
    """Coarse enough to survive being scaled down."""
    blocks = np.random.default_rng(seed).integers(0, 256, (frames, 4, 4), np.uint8)
    return blocks.repeat(side // 4, 1).repeat(side // 4, 2)


def outcome(text, read, **fields):
    usual = {"id": "clip", "speaker": "", "best_path": read, "top": [read], "dropped": [read] * MOST_DROPPED}
    return Outcome(text=text, read=read, **usual | fields)


def trial(outcomes, task="sentence", *, trained_on=None, epochs=3, model="tiny/v1", labels=None):
    """By default, the model has every label or character that the texts need."""
    texts = [each.text for each in outcomes]
    history = [
        {"epoch": epoch, "loss": 3 / epoch, "val_loss": 2 / epoch, "val_error": 0.5 / epoch}
        for epoch in range(1, epochs + 1)
    ]
    lineage = trained_on and Lineage(
        key="", dataset=trained_on.id, run="", recipe={}, epoch=epochs, history=history
    )
    about = Manifest(
        name="tiny",
        task=task,
        labels=labels or sorted(set(texts if task == "word" else "".join(texts))),
        model=ModelConfig(),
        crop=CropConfig(),
        text=TextConfig(),
        lineage=lineage,
    )
    return Trial(model, about, outcomes)


def with_rejections(dataset, *clips):
    """A new version of a dataset, in which extraction also rejected these (text, split) clips."""
    folder = locate(dataset.location)
    names = [name for split in dataset.manifest.shards.values() for name in split]
    rejections = [
        Rejection(f"lost{number}", "/private/lost.mp4", text, split, "", "no_face", "", "")
        for number, (text, split) in enumerate(clips)
    ]
    shards = {name: read_rows(folder / SHARDS / name) for name in names}
    return commit(folder, shards, rejections, DataConfig(source=""))
