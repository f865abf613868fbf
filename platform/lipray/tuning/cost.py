"""What a network would cost to serve. Neither figure depends on its weights, so both precede training."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median

import numpy as np
import torch

from lipray.models.network import Network
from lipray.models.scoring import Scorer
from lipray.training.job import Job
from lipray.units import FPS

ROUNDS = 9


def megabytes(network: Network) -> float:
    return sum(tensor.nbytes for tensor in network.state_dict().values()) / 1e6


class Stopwatch:
    """Times one average clip on one core, although trials are training on the same machine.

    CPU time leaves out the waits for a core, but not a shared cache or a busy hyperthread. So each network
    takes turns with the recipe's own, and their ratio scales what that one took before any trial began.
    """

    def __init__(self, job: Job) -> None:
        side = job.dataset.crop.size
        shape = (round(job.frames / (job.clips + job.too_short)), side, side)
        self._clip = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        self._yardstick = self._timer(job.new_network())

    def yardstick_ms(self) -> float:
        with _one_thread():
            return median(self._yardstick() for _ in range(ROUNDS))

    def ratio(self, network: Network) -> float:
        """How many times as long as the recipe's own network it takes."""
        with _one_thread():
            timer = self._timer(network)
            return median(timer() / self._yardstick() for _ in range(ROUNDS))

    def _timer(self, network: Network) -> Callable[[], float]:
        scorer, boundary = Scorer(network, torch.device("cpu")), (0, len(self._clip) / FPS)

        def milliseconds() -> float:
            started = time.thread_time()
            scorer([self._clip], [boundary])
            return 1000 * (time.thread_time() - started)

        return milliseconds


@contextmanager
def _one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
