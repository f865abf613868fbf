"""Which point of a stage's space to try next."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice, product

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial
from pydantic import JsonValue

from lipray.config.tune import Dimension
from lipray.tuning.leaderboard import Trial, score

Space = Mapping[str, Dimension]
Point = dict[str, int | float]

RANDOM_TRIALS = 6  # before Optuna starts to learn from the results
DRAWS = 100  # that give nothing to train, before a space counts as used up


def is_grid(space: Space) -> bool:
    return all(dimension.grid for dimension in space.values())


def size_of(space: Space) -> float:
    """How many points a grid has. Any other space counts as endless."""
    return math.prod(len(each.grid) if each.grid else math.inf for each in space.values())


def values_at(space: Space, point: Point) -> dict[str, JsonValue]:
    return {
        name: each.listed[int(point[name])] if each.listed else point[name] for name, each in space.items()
    }


def candidates(space: Space, seed: int, tried: Sequence[Trial]) -> Iterator[Point]:
    """Points for the next trial, until the caller takes one. Some will have been tried.

    They depend on the trials so far and on nothing else, so a search that was killed goes on where it was.
    """
    grids = {name: range(len(each.grid)) for name, each in space.items() if each.grid}
    cells: list[Point] = [dict(zip(grids, cell, strict=True)) for cell in product(*grids.values())]
    # People list values from small to large, and ASHA stops no trial that beats all before it.
    random.Random(seed).shuffle(cells)
    start = len(tried)
    turns = islice(cycle(cells), start % len(cells), None)
    if is_grid(space):
        yield from islice(turns, len(cells))
        return
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    distributions = {name: _distribution(dimension) for name, dimension in space.items()}
    for draw, cell in enumerate(islice(turns, DRAWS)):
        own_seed = random.Random(f"{seed} {start} {draw}").getrandbits(32)
        # Optuna's favourite may be taken. It would only name it again, so later draws are random.
        sampler = optuna.samplers.TPESampler(seed=own_seed, n_startup_trials=RANDOM_TRIALS)
        study = optuna.create_study(sampler=sampler)
        if not draw:
            study.add_trials(_told(trial, distributions) for trial in tried if trial.state != "running")
        study.enqueue_trial(cell)
        yield study.ask(distributions).params


def _distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.integer:
        return IntDistribution(*dimension.integer)
    if bounds := dimension.uniform or dimension.log_uniform:
        return FloatDistribution(*bounds, log=bool(dimension.log_uniform))
    return CategoricalDistribution(range(len(dimension.listed)))


def _told(trial: Trial, distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    """Optuna ranks a pruned trial by how far it got, so one that never trained is the worst of all."""
    scores = dict(enumerate(map(score, trial.history), 1)) if trial.can_win else {0: math.inf}
    finished = trial.state == "finished"
    return create_trial(
        state=TrialState.COMPLETE if finished else TrialState.PRUNED,
        value=trial.best_score if finished else None,
        intermediate_values=scores,
        params=trial.point,
        distributions=distributions,
    )
