"""The report as one HTML page, which needs no other file and runs no script."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from rapidfuzz.distance import Levenshtein

from lipray.evaluation.metrics import METRIC_NAMES, Metric, tokens
from lipray.evaluation.report import FIGURE_NAMES, Report
from lipray.tuning.leaderboard import Leaderboard, Trial
from lipray.wording import counted

MOST_POINTS = 400
MOST_TRIALS = 200

Place = tuple[float, float]


class Curve(NamedTuple):
    """A line chart whose axes start at its lower left. Places are shares of its width and height."""

    points: list[Place]
    chosen: Place
    ticks: list[tuple[float, float]]
    """Each level's value and place."""


class Plot(NamedTuple):
    """Some places for each trial, the winner last so that it is drawn on top."""

    trials: list[tuple[Trial, list[Place]]]
    ticks: list[tuple[float, float]]
    right: float
    """The value at the right edge. The left one is 0."""


def render(report: Report, faces: Mapping[str, str] | None = None) -> bytes:
    """`faces` has a picture, as a data URI, for each of the worst clips."""
    return _fill(
        "report.html",
        report=report,
        faces=faces or {},
        marked=partial(marked, report.metric),
        curve=partial(curve, report.history, report.best_epoch),
    )


def render_leaderboard(board: Leaderboard) -> bytes:
    return _fill("leaderboard.html", board=board)


def _fill(template: str, **values: object) -> bytes:
    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"percent": "{:.1%}".format, "number": "{:,}".format}
    pages.globals |= {"counted": counted, "learning": learning, "tradeoff": tradeoff}
    pages.globals["names"] = FIGURE_NAMES | METRIC_NAMES
    return pages.get_template(template).render(values).encode()


def marked(metric: Metric, text: str, other: str) -> list[tuple[str, bool]]:
    """A text in runs, each with whether it differs from the other text."""
    ours, space = tokens(metric, text), "" if metric == "cer" else " "
    return [
        (space.join(ours[run.src_start : run.src_end]), run.tag != "equal")
        for run in Levenshtein.opcodes(ours, tokens(metric, other))
        if run.tag != "insert"
    ]


def curve(history: Sequence[Mapping[str, float]], best_epoch: int | None, name: str) -> Curve:
    values = {record["epoch"]: record[name] for record in history}
    first, last, ticks = min(values), max(values), _ticks(max(values.values()))
    places = {
        epoch: ((epoch - first) / max(last - first, 1), value / ticks[-1][0])
        for epoch, value in values.items()
    }
    return Curve(_thinned(list(places.values())), places[best_epoch or last], ticks)


def learning(board: Leaderboard) -> Plot:
    """Each trial's validation error by epoch."""
    return _plot(board, lambda trial: [(epoch["epoch"], epoch["val_error"]) for epoch in trial.history])


def tradeoff(board: Leaderboard) -> Plot:
    """Each trial's error against its latency."""
    return _plot(board, lambda trial: [(trial.latency_ms or 0, trial.error or 0)])


def _plot(board: Leaderboard, points_of: Callable[[Trial], list[Place]]) -> Plot:
    trials = [(trial, points_of(trial)) for trial in board.trials[:MOST_TRIALS] if trial.can_win]
    right, highest = (max(point[axis] for _, points in trials for point in points) for axis in (0, 1))
    ticks = _ticks(highest)
    placed = [
        (trial, _thinned([(across / right, up / ticks[-1][0]) for across, up in points]))
        for trial, points in reversed(trials)
    ]
    return Plot(placed, ticks, right)


def _ticks(highest: float) -> list[tuple[float, float]]:
    """Round levels from 0 to at least `highest`, each with its place."""
    highest = highest or 1
    decade = 10 ** math.floor(math.log10(highest / 4))
    step = next(decade * factor for factor in (1, 2, 5, 10) if highest <= 4 * decade * factor)
    levels = math.ceil(highest / step)
    return [(level * step, level / levels) for level in range(levels + 1)]


def _thinned(places: list[Place]) -> list[Place]:
    return places[:: math.ceil(len(places) / MOST_POINTS)]
