"""The DC-TCN paper's comparisons on a word recipe: back-ends, SE, and variable length against dropped frames.

    lipray extract jobs/grid-words-cpu.yaml
    python benchmarks/claims.py jobs/grid-words-cpu.yaml --set train.epochs=3

Every network gets the same updates on the same batches. Those already trained are not trained again.
"""

import argparse
from functools import cache
from pathlib import Path

import numpy as np

from lipray.bundles.parent import plan_job
from lipray.config.loading import load_recipe, vary
from lipray.evaluation.intervals import Rate
from lipray.models.hardware import find_device
from lipray.models.scoring import Scorer
from lipray.shards.dataset import Dataset, dataset_folder
from lipray.training.clips import load
from lipray.training.loop import train
from lipray.training.runs import Run
from lipray.units import FPS

KIND, SE, VARIABLE_LENGTH = "model.backend.kind", "model.backend.se", "train.augment.variable_length"
BACKENDS = [
    ("partially_dense", True),
    ("partially_dense", False),
    ("fully_dense", True),
    ("fully_dense", False),
    ("multiscale", False),
    ("linear", False),
    ("gru", False),
]
MOST_DROPPED = 5


def without_frames(example, count, rng):
    """The pixels less `count` random frames, and where the word then lies."""
    dropped = rng.choice(len(example.pixels), count, replace=False)
    start, end = (time - np.clip(time * FPS - dropped, 0, 1).sum() / FPS for time in example.boundary)
    return np.delete(example.pixels, dropped, axis=0), (start, max(end, start + 1 / FPS))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipe", type=Path)
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", default=[])
    arguments = parser.parse_args()
    recipe = load_recipe(arguments.recipe, arguments.set)
    dataset = Dataset.open(dataset_folder(recipe.storage, recipe.name))
    tests = load(dataset.shards("test"), recipe.model.input)

    @cache
    def trained(kind, se, variable_length):
        job = plan_job(vary(recipe, {KIND: kind, SE: se, VARIABLE_LENGTH: variable_length}), dataset)
        run = Run.open(recipe.storage, recipe.name, job)
        if not run.result():
            train(job, run, find_device())
        return run.best_network(job), job.labels

    def accuracy(network, labels, dropped=0):
        rng = np.random.default_rng(dropped)
        clips = zip(*(without_frames(example, dropped, rng) for example in tests), strict=True)
        found = (labels[scores.argmax()] for scores in Scorer(network, find_device())(*clips))
        rate = Rate.of_trials(sum(text == x.text for text, x in zip(found, tests, strict=True)), len(tests))
        return f"{100 * rate.value:.1f} ({100 * rate.low:.1f} to {100 * rate.high:.1f})"

    print("| Back-end | SE | Its parameters | Top-1, % |\n|---|---|---|---|")
    for kind, se in BACKENDS:
        network, labels = trained(kind, se, True)
        size = sum(weight.numel() for weight in network.backend.parameters())
        print(f"| `{kind}` | {'on' if se else 'off'} | {size / 1000:.0f} k | {accuracy(network, labels)} |")
    print("\n| Frames dropped | With variable length | Without |\n|---|---|---|")
    for dropped in range(MOST_DROPPED + 1):
        cells = [accuracy(*trained(*BACKENDS[0], varied), dropped) for varied in (True, False)]
        print(f"| {dropped} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
