"""What the stages tell Prometheus. Ray exports each name with `ray_` in front, and a counter's with `_total`.

A process hands its figures to its node every ten seconds, and a driver once more as it ends. A worker that is
killed does not, so the stages record on the driver where they can.
"""

from functools import cache
from typing import TYPE_CHECKING

from ray.util.metrics import Gauge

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


def record_training(status: "Status", recipe: str, trial: str = "") -> None:
    """Call it with each status, in any one process of Ray's: best the driver, if statuses reach it.

    `recipe` is the recipe's name, and `trial` the trial's id when tuning.
    """
    figures = (dict(status.last_epoch) if status.last_epoch else {}) | vars(status)
    for name, gauge in _training_gauges().items():
        gauge.set(figures.get(name), {"recipe": recipe, "trial": trial})


@cache
def _training_gauges() -> dict[str, Gauge]:
    labels = ("recipe", "trial")
    return {name: Gauge(f"lipray_train_{name}", about, labels) for name, about in TRAINING_GAUGES.items()}
