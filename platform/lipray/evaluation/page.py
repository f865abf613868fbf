"""The report as one HTML page, which needs no other file and runs no script."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from rapidfuzz.distance import Levenshtein

from lipray.evaluation.metrics import METRIC_NAMES, Metric, tokens
from lipray.evaluation.report import FIGURE_NAMES, Report

MOST_POINTS = 400


class Curve(NamedTuple):
    """A line chart whose axes start at its lower left. Places are shares of its width and height."""

    points: list[tuple[float, float]]
    chosen: tuple[float, float]
    ticks: list[tuple[float, float]]
    """Each level's value and place."""


def render(report: Report, faces: Mapping[str, str] | None = None) -> bytes:
    """`faces` has a picture, as a data URI, for each of the worst clips."""
    pages = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"percent": "{:.1%}".format, "number": "{:,}".format}
    page = pages.get_template("report.html").render(
        report=report,
        faces=faces or {},
        names=FIGURE_NAMES | METRIC_NAMES,
        marked=partial(marked, report.metric),
        curve=partial(curve, report.history, report.best_epoch),
    )
    return page.encode()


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
    first, last, highest = min(values), max(values), max(values.values()) or 1
    decade = 10 ** math.floor(math.log10(highest / 4))
    step = next(decade * factor for factor in (1, 2, 5, 10) if highest <= 4 * decade * factor)
    levels = math.ceil(highest / step)
    places = {
        epoch: ((epoch - first) / max(last - first, 1), value / step / levels)
        for epoch, value in values.items()
    }
    return Curve(
        list(places.values())[:: math.ceil(len(places) / MOST_POINTS)],
        places[best_epoch or last],
        [(level * step, level / levels) for level in range(levels + 1)],
    )
