"""What serving tells Prometheus, in the way that `stages.metrics` describes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Literal

from ray.util.metrics import Counter, Histogram

from lipray.stages.metrics import labels

Step = Literal["request", "crop", "network", "decode"]

BUCKET_SECONDS = [step * 10.0**power for power in range(-3, 3) for step in (1, 2, 5)]  # 1 ms to 500 s


class _Meters:
    def __init__(self) -> None:
        keys = ("status", "reason", "model", "uncertain")
        self.requests = Counter("lipray_serve_requests", "Predictions and errors", keys)
        self.steps = Histogram("lipray_serve_step_seconds", "Time taken by a step", BUCKET_SECONDS, ("step",))
        self.queued = Counter("lipray_serve_queued_seconds", "Time spent waiting for a step", ("step",))
        self.crops = Counter("lipray_serve_batched_crops", "Crops put through the network")


_meters = cache(_Meters)


def count_answer(model: str, uncertain: bool) -> None:
    _meters().requests.inc(1, labels(status=200, reason="", model=model, uncertain=str(uncertain).lower()))


def count_error(status: int, reason: str) -> None:
    _meters().requests.inc(1, labels(status=status, reason=reason, model="", uncertain=""))


def count_batch(crops: int) -> None:
    _meters().crops.inc(crops)


def record_step(step: Step, seconds: float) -> None:
    _meters().steps.observe(seconds, {"step": step})


@contextmanager
def timed(step: Step, *queued_at: float) -> Iterator[None]:
    """Time a step that ends well. `queued_at` is when each piece of its work began to wait for it."""
    started = time.perf_counter()
    # Seconds waited per second are the queue's mean length. A gauge would miss what passes between scrapes.
    if waited := sum(started - each for each in queued_at):
        _meters().queued.inc(waited, {"step": step})
    yield
    record_step(step, time.perf_counter() - started)
