"""A search as it is stored. It holds no pickle and no state of Ray's, and goes on from these files alone.

<storage>/searches/<name>/<key>/
    search.json          the dataset, and the latency of the recipe's own network
    trials/<id>.json     rewritten after each of the trial's epochs
    runs/                their checkpoints, until the search ends
    leaderboard.json  leaderboard.html  winner.yaml
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, reduce
from operator import attrgetter, getitem

import yaml
from pydantic import JsonValue
from upath import UPath

from lipray.bundles.parent import plan_job
from lipray.config.loading import vary
from lipray.config.recipe import Recipe
from lipray.config.tune import TuneConfig
from lipray.errors import LiprayError
from lipray.evaluation.page import render_leaderboard
from lipray.shards.dataset import Dataset
from lipray.shards.files import names_in
from lipray.shards.schema import fingerprint
from lipray.storage import locate, publish, read_current
from lipray.training.job import Job
from lipray.training.runs import Progress, Run
from lipray.tuning.cost import Stopwatch, megabytes
from lipray.tuning.leaderboard import LEADERBOARD, Leaderboard, Trial
from lipray.tuning.trial import Bench, plan_trial

# A larger budget goes on with the same search.
BUDGETS = {"trials": True, "minutes": True, "stages": {"__all__": {"trials", "minutes"}}}


class Search:
    def __init__(self, recipe: Recipe, dataset: Dataset) -> None:
        assert recipe.tune
        self.recipe, self.dataset, self.config = recipe, dataset, recipe.tune
        self.base = plan_trial(recipe, dataset, {})
        settings = self.config.model_dump_json(exclude=BUDGETS)  # type: ignore[arg-type]
        key = fingerprint(self.base.fingerprint(), settings, _outside_inputs(recipe, self.config, dataset))
        self.folder = locate(recipe.storage) / "searches" / recipe.name / key[:16]
        self.bench = Bench(recipe, dataset, self.folder)
        self.page, self.winner_file = self.folder / "leaderboard.html", self.folder / "winner.yaml"
        stored = (self.folder / "trials" / name for name in names_in(self.folder / "trials"))
        trials = [Trial.model_validate_json(read_current(path)) for path in stored]
        self.trials = {trial.id: trial for trial in sorted(trials, key=attrgetter("number"))}

    def save(self, trial: Trial) -> None:
        self.trials[trial.id] = trial
        publish(self.folder / "trials" / f"{trial.id}.json", trial.model_dump_json(indent=1).encode())

    def best(self, before_stage: int) -> Trial | None:
        """Trials of all stages are equally long, so a stage that finds nothing better changes nothing."""
        rivals = [trial for trial in self.trials.values() if trial.can_win and trial.stage < before_stage]
        return min(rivals, key=attrgetter("rank"), default=None)

    def weigh(self, trial: Trial, job: Job) -> None:
        """Give a new trial its size and latency, and rule it out if they are too large."""
        stopwatch, yardstick_ms = self._stopwatch
        try:
            network = job.new_network()
            network.drop_word_heads()
            trial.megabytes = megabytes(network)
            trial.latency_ms = yardstick_ms * stopwatch.ratio(network)
        except Exception as error:  # a custom back-end can raise anything
            trial.state, trial.failure = "failed", f"{type(error).__name__}: {error}"
            return
        limits = (trial.megabytes, self.config.max_megabytes), (trial.latency_ms, self.config.max_latency_ms)
        if any(most and value > most for value, most in limits):
            trial.state = "too large"

    @cached_property
    def _stopwatch(self) -> tuple[Stopwatch, float]:
        """The yardstick is stored, so that a search which goes on elsewhere keeps its scale."""
        stopwatch, path = Stopwatch(self.base), self.folder / "search.json"
        about = {"dataset": self.dataset.id, "latency_ms": stopwatch.yardstick_ms()}
        with suppress(FileExistsError):
            publish(path, json.dumps(about, indent=1).encode(), replace=False)
        return stopwatch, json.loads(read_current(path))["latency_ms"]

    def give_up(self) -> LiprayError:
        """When nothing could be trained. The trials are forgotten, so that a rerun tries them again."""
        trials = list(self.trials.values())
        _delete(self.folder)
        if failed := [trial for trial in trials if trial.failure]:
            return LiprayError(f"every trial failed, the first with: {failed[0].failure}")
        return LiprayError(
            "every trial is too large: the least were "
            f"{min(trial.latency_ms or 0 for trial in trials):.3g} ms and "
            f"{min(trial.megabytes or 0 for trial in trials):.3g} MB; "
            "raise tune.max_latency_ms or tune.max_megabytes"
        )

    def conclude(self) -> tuple[Leaderboard, Recipe]:
        """Write the leaderboard and the winner's recipe."""
        names = [name for stage in self.config.plan() for name in stage.space]
        board = Leaderboard(
            name=self.recipe.name,
            metric=self.base.metric,
            val_clips=self.dataset.count("val"),
            epoch_share=self.config.epoch_share,
            searched=values_in(self.recipe.model_copy(update={"model": self.base.model}), names),
            trials=sorted(self.trials.values(), key=attrgetter("rank")),
        )
        winner = vary(self.recipe, board.winner.settings)
        content = board.model_dump_json(indent=1).encode()
        job = plan_job(winner, self.dataset)
        run = Run.open(winner.storage, winner.name, job)
        publish(run.folder / LEADERBOARD, content)  # where the reports of its models look for it
        # A trial that was as long as the full training is that training.
        same = self.bench.run(job)
        if (result := same.result()) and not run.result():
            run.finish(Progress(**result.model_dump(exclude={"attempt"})), same.best_weights(result))
        fields = winner.model_dump(mode="json", exclude_unset=True)
        text = yaml.safe_dump(fields, sort_keys=False, allow_unicode=True, default_flow_style=None)
        publish(self.winner_file, text.encode())
        publish(self.page, render_leaderboard(board.without_locations()))
        publish(self.folder / LEADERBOARD, content)
        _delete(self.folder / "runs")
        return board, winner


def _outside_inputs(recipe: Recipe, config: TuneConfig, dataset: Dataset) -> list[str]:
    """Plan the values that depend on code, models or clips, so that a wrong one fails before any trial."""
    spaces = [stage.space for stage in config.plan()]
    parents = [
        value for space in spaces if "train.init_from" in space for value in space["train.init_from"].listed
    ]
    # A model to fine-tune fixes the architecture.
    bound = ("model.",) if recipe.train.init_from or parents else ("model.backend.kind", "model.boundaries")
    return [
        plan_trial(recipe, dataset, {"train.init_from": parent, name: value}).fingerprint()
        for parent in parents or [recipe.train.init_from]
        for space in spaces
        for name, dimension in space.items()
        if name.startswith((*bound, "train.init_from"))
        for value in dimension.samples()
    ]


def _delete(folder: UPath) -> None:
    with suppress(FileNotFoundError):
        folder.fs.rm(folder.path, recursive=True)


def values_in(recipe: Recipe, names: Iterable[str]) -> dict[str, JsonValue]:
    """As the recipe has checked them: a space holds the text that was typed."""
    fields = recipe.model_dump(mode="json")
    return {name: reduce(getitem, name.split("."), fields) for name in names}
