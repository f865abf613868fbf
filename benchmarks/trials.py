"""What a trial costs besides training: a search of very short trials on a recipe's extracted dataset.

    python benchmarks/trials.py jobs/grid-search-cpu.yaml

A trial's overhead is the time since its process was free, or since the search began, less that of training.
So a first trial pays for reading the clips and for starting its process, and each pays for a validation.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from lipray.cli.options import load_job
from lipray.shards.dataset import Dataset, dataset_folder
from lipray.stages.runtime import ray_session

SEARCH = "tune={epochs: 1, epoch_share: 0.04, space: {train.seed: {grid: [10, 11, 12, 13]}}}"
AT_ONCE = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipe", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    recipe, cluster = load_job(arguments.recipe, [*arguments.set, SEARCH], None)
    dataset = Dataset.open(dataset_folder(recipe.storage, recipe.name))
    seats = cluster.tune.model_copy(update={"max_concurrent_trials": AT_ONCE})
    with TemporaryDirectory() as storage, ray_session():
        from lipray.stages.tune import tune  # after Ray has started, as in `lipray tune`
        from lipray.tuning.trial import plan_trial

        began = time.time() - psutil.Process().create_time()
        recipe = recipe.model_copy(update={"storage": storage})
        board = tune(recipe, cluster.model_copy(update={"tune": seats}), dataset).leaderboard
    job = plan_trial(recipe, dataset, {})
    trials = sorted(board.trials, key=lambda trial: trial.number)
    free_since = [0.0] * AT_ONCE + sorted(trial.clock_seconds for trial in trials)
    print(f"The search began {began:.1f} s after this program.")
    for trial, since in zip(trials, free_since, strict=False):
        training = job.steps * job.batch_size / trial.history[0]["clips_per_second"]
        overhead = trial.clock_seconds - since - training
        print(f"Trial {trial.number}: {training:.1f} s of training, {overhead:.1f} s of overhead")


if __name__ == "__main__":
    main()
