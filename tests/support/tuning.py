"""Tiny searches, and a way to hold one with planted results in place of training."""

import yaml
from torch import nn

from lipray.config.loading import load_recipe
from lipray.evaluation.reading import divide, read_pieces
from lipray.tuning.contest import Contest
from lipray.tuning.search import Search
from support.training import CALM, TINY

RATE, GROWTH = "train.learning_rate", "model.backend.growth"
TRAIN = {
    "epochs": 9,
    "batch_size": 8,
    "optimiser": "adamw",
    "precision": "fp32",
    "augment": CALM | {"splice": 0, "nonsense": 0},
}


class Fragile(nn.Module):
    """A back-end that can be built and timed, and fails in training."""

    def __init__(self, config, channels, activation):
        super().__init__()
        self.width = channels

    def forward(self, x, mask):
        if self.training:
            raise ArithmeticError("planted")
        return x


def write_recipe(folder, tune, *, storage=None, **train):
    settings = {
        "name": "tiny",
        "storage": str(storage or folder),
        "task": "word",
        "data": {"source": "manifest.csv", "crop": {"size": 24, "mode": "mouth"}},
        "model": TINY,
        "train": TRAIN | train,
        "tune": tune,
    }
    (folder / "recipe.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return folder / "recipe.yaml"


def read_here(candidate, dataset, split, cluster):
    """Stands in for `read_on_workers`."""
    return read_pieces(candidate, "cpu", divide(dataset, split, 1))


def open_search(folder, dataset, tune, **options):
    return Search(load_recipe(write_recipe(folder, tune, **options)), dataset)


def contests(search):
    return (Contest(search, number, stage) for number, stage in enumerate(search.config.plan(), 1))


def finish(contest, trial, error):
    for epoch in range(1, trial.epochs + 1):
        contest.record(trial, {"epoch": epoch, "loss": 1, "val_loss": 1, "val_error": error})
    contest.end(trial)


def play(search, error_of=lambda settings: 0.5):
    """Run every stage. Returns the settings of the trials that were handed out."""
    played = []
    for contest in contests(search):
        while contest.has_work():
            trial = contest.take()
            finish(contest, trial, error_of(trial.settings))
            played.append(trial.settings)
    return played
