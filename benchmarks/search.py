"""What ASHA saved, and what it cost: the same trials as a finished search, each trained to its end.

    lipray run jobs/grid-search-cpu.yaml
    python benchmarks/search.py jobs/grid-search-cpu.yaml

Give it the same `--set` as the search. Trials that ASHA let finish are not trained again, and nor is anything
after an interruption.
"""

import argparse
from functools import partial
from pathlib import Path

import torch

from lipray.cli.options import load_job
from lipray.evaluation.intervals import Rate
from lipray.evaluation.metrics import METRIC_NAMES
from lipray.progress import console
from lipray.shards.dataset import Dataset, dataset_folder
from lipray.stages.runtime import ray_session
from lipray.stages.spreading import spread
from lipray.training import loop
from lipray.tuning.leaderboard import Leaderboard, Trial
from lipray.tuning.search import Search
from lipray.tuning.trial import Bench


def in_full(bench: Bench, trial: Trial) -> Trial:
    torch.set_num_threads(1)
    job = bench.job(trial.settings)
    run = bench.run(job)
    if not run.result():
        loop.train(job, run, torch.device("cpu"))
    history = [epoch.model_dump() for epoch in run.result().history]
    return trial.model_copy(update={"state": "finished", "history": history})


def describe(board: Leaderboard, trial: Trial) -> str:
    """Each clip counts as one draw, which is exact for words and errs on the wide side for sentences."""
    rate = Rate.of_trials(round(min(trial.error, 1) * board.val_clips), board.val_clips)
    return (
        f"trial {trial.number}, val {METRIC_NAMES[board.metric]} {trial.error:.1%} "
        f"(95% interval {rate.low:.1%} to {rate.high:.1%})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recipe", type=Path)
    parser.add_argument("--set", action="append", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    recipe, _ = load_job(arguments.recipe, arguments.set, None)
    dataset = Dataset.open(dataset_folder(recipe.storage, recipe.name))
    folder = Search(recipe, dataset).folder
    if not (asha := Leaderboard.find(folder)):
        parser.error(
            "this search has not finished with the present code and settings; run `lipray tune` first"
        )

    trials = [trial for trial in asha.trials if trial.state == "finished"]
    stopped = [trial for trial in asha.trials if trial.state == "stopped"]
    with ray_session():
        for trial in spread(partial(in_full, Bench(recipe, dataset, folder / "in-full")), stopped, None):
            console.print(f"In full: {describe(asha, trial)}")
            trials.append(trial)
    full = asha.model_copy(update={"trials": sorted(trials, key=lambda trial: trial.rank)})

    place = [trial.id for trial in full.trials].index(asha.winner.id)
    print("With ASHA", asha.summary(), "\nEvery trial in full", full.summary(), sep="\n")
    share = asha.epochs_used / full.epochs_used
    print(f"\nEpochs: {asha.epochs_used} with ASHA, {full.epochs_used} in full ({share:.0%})")
    print(f"ASHA's winner: {describe(full, full.trials[place])}, place {place + 1} of {len(trials)}")
    print(f"Best in full:  {describe(full, full.winner)}")
    print(f"Worst in full: {describe(full, full.trials[-1])}")


if __name__ == "__main__":
    main()
