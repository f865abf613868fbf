"""CUDA graphs. A network is hundreds of small kernels, and launching them costs more than running them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

# Recording needs cuDNN and the compiler to have met the shapes, and pays only for shapes that recur.
RUNS_BEFORE_RECORDING = 2
MAX_RECORDINGS = 128


def usual_size(count: int) -> int:
    """Round up by less than an eighth, to one of few sizes, so that a recording serves many batches."""
    step = 1 << max(count.bit_length() - 4, 2)
    return -(-count // step) * step


class Recordings(Generic[T]):
    """What `record` made of each shape of inputs. They share their memory, so only one may run at a time."""

    def __init__(self, record: Callable[[Sequence[Tensor]], T]) -> None:
        self.record = record
        self.pool = torch.cuda.graph_pool_handle()
        self.runs: Counter[tuple[torch.Size, ...]] = Counter()
        self.recorded: dict[tuple[torch.Size, ...], tuple[list[Tensor], T]] = {}

    def load(self, inputs: Sequence[Tensor]) -> T | None:
        """The recording for these inputs, ready to replay; or None, and the caller computes as usual."""
        shapes = tuple(tensor.shape for tensor in inputs)
        if shapes not in self.recorded:
            self.runs[shapes] += 1
            if self.runs[shapes] <= RUNS_BEFORE_RECORDING or len(self.recorded) == MAX_RECORDINGS:
                return None
            slots = [tensor.clone() for tensor in inputs]
            self.recorded[shapes] = slots, self.record(slots)
        slots, recording = self.recorded[shapes]
        for slot, tensor in zip(slots, inputs, strict=True):
            slot.copy_(tensor)
        return recording

    @contextmanager
    def graph(self) -> Iterator[torch.cuda.CUDAGraph]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self.pool, capture_error_mode="thread_local"):
            yield graph
