"""What the stages tell Prometheus. Ray exports each name with `ray_` in front, and a counter's with `_total`.

A process hands its figures to its node every ten seconds, and once more as it ends. The node keeps a count
for as long as it lives, and a gauge for twenty seconds. A worker's node may be removed before the next
scrape, so the stages record on the driver where they can. No label holds a clip's name or text.
"""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import quote

from ray.util.metrics import Counter, Gauge

if TYPE_CHECKING:
    from lipray.training.loop import Status

TRAINING_GAUGES = {
    "step": "Updates made so far",
    "loss": "Mean training loss of the epoch so far",
    "clips_per_second": "Clips trained on per second, by all workers together",
    "epoch": "Epochs finished",
    "val_loss": "Validation loss after the last epoch",
    "val_error": "Validation error after the last epoch, from 0 to 1",
    "waiting_share": "Share of the last epoch spent waiting for clips",
}


def labels(**values: object) -> dict[str, str]:
    """Percent-encoded, since Ray fails on anything but ASCII."""
    return {name: quote(str(value), errors="replace") for name, value in values.items()}


def record_extraction(outcomes: Mapping[str, int], recipe: str) -> None:
    """Add to the clips that were `decoded`, `reused`, or rejected for each reason."""
    for outcome, clips in outcomes.items():
        if clips:
            _extracted_clips().inc(clips, labels(recipe=recipe, outcome=outcome))


def record_training(status: "Status", recipe: str, trial: str = "") -> None:
    """Call it with each status, in any one process of Ray's: best the driver, if statuses reach it.

    `recipe` is the recipe's name, and `trial` the trial's id when tuning.
    """
    figures = (dict(status.last_epoch) if status.last_epoch else {}) | vars(status)
    for name, gauge in _training_gauges().items():
        gauge.set(figures.get(name), labels(recipe=recipe, trial=trial))


@cache
def _extracted_clips() -> Counter:
    return Counter("lipray_extract_clips", "Clips, by what became of them", ("recipe", "outcome"))


@cache
def _training_gauges() -> dict[str, Gauge]:
    keys = ("recipe", "trial")
    return {name: Gauge(f"lipray_train_{name}", about, keys) for name, about in TRAINING_GAUGES.items()}
