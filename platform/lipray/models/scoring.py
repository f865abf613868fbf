"""Batch inference: crops in, log-probabilities out."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from threading import Lock

import numpy as np
import torch
from torch import Tensor

from lipray.config.train import Precision
from lipray.errors import LiprayError
from lipray.models.frozen import freeze
from lipray.models.graphs import Recordings
from lipray.models.hardware import uses_bf16
from lipray.models.inputs import Layout, Span, centre_window, normalise, pad, resize, word_flags
from lipray.models.network import Network
from lipray.units import FPS

# Input pixels in one pass. A CPU is quickest while the feature maps stay in its cache.
PIXELS_PER_PASS = {"cpu": 2**20, "cuda": 2**23}


class Scorer:
    """A frozen copy of a network. A crop's scores do not depend on the crops that come with it."""

    def __init__(
        self, network: Network, device: torch.device, precision: Precision = "auto", *, compiled: bool = False
    ) -> None:
        """`compiled` speeds a large front-end up on a GPU, after a slow first call."""
        self.config, self.task = network.config, network.task
        self.device = device
        self.bf16 = uses_bf16(precision, device)
        self.network = freeze(copy.deepcopy(network).to(device), self.bf16)
        if compiled:
            self.network.fuse(backend=False)
        self.recordings = Recordings(self._record) if device.type == "cuda" and network.recordable else None
        self.lock = Lock() if device.type == "cuda" else nullcontext()  # recordings reuse their buffers

    @torch.inference_mode()
    def __call__(
        self, crops: Sequence[np.ndarray], boundaries: Sequence[Span | None] | None = None
    ) -> list[np.ndarray]:
        """For each uint8 (frames, side, side) crop: (frames, labels), or (labels,) from a word model."""
        lengths = [len(crop) for crop in crops]
        flags = [self._flags(*clip) for clip in zip(lengths, boundaries or [None] * len(crops), strict=True)]
        groups = list(self._groups(lengths))
        with self.lock:  # all passes start before any is read, so a GPU works while the next is copied
            passes = [self._start([crops[i] for i in group], [flags[i] for i in group]) for group in groups]
        scores: dict[int, np.ndarray] = {}
        for group, log_probs in zip(groups, passes, strict=True):
            scores.update(zip(group, log_probs.cpu().numpy(), strict=True))
        return [scores[i] if self.task == "word" else scores[i][:length] for i, length in enumerate(lengths)]

    def _flags(self, frames: int, boundary: Span | None) -> np.ndarray:
        if not self.config.boundaries:
            return np.zeros(frames, bool)
        if boundary is None:
            raise LiprayError("this model needs the word's boundary: its start and end in seconds")
        start, end = boundary
        if not (-math.inf < start < end < math.inf and end > 0 and start < frames / FPS):
            raise LiprayError(
                f"the boundary {start:g} to {end:g} s marks no part of a clip of {frames / FPS:g} s"
            )
        return word_flags(boundary, frames)

    def _groups(self, lengths: list[int]) -> Iterator[list[int]]:
        """Indices of crops of similar length, as many as fill a pass."""
        frames_per_pass = PIXELS_PER_PASS[self.device.type] // self.config.input.window**2
        longest_first = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
        start = 0
        while start < len(lengths):
            count = max(frames_per_pass // lengths[longest_first[start]], 1)
            yield longest_first[start : start + count]
            start += count

    def _start(self, crops: list[np.ndarray], flags: list[np.ndarray]) -> Tensor:
        layout = Layout.of(np.array([len(crop) for crop in crops]), self.device)
        pixels = pad([resize(crop, self.config.input) for crop in crops], layout.frames, self.device)
        inputs = [pixels, pad(flags, layout.frames, self.device), *layout]
        if self.recordings and (recorded := self.recordings.load(inputs)):
            graph, log_probs = recorded
            graph.replay()
            return log_probs.clone()
        return self._log_probs(inputs)

    def _log_probs(self, inputs: Sequence[Tensor]) -> Tensor:
        pixels, flags, *parts = inputs
        layout, view = Layout(*parts), self.config.input
        frames = normalise(centre_window(pixels, view), layout.mask, view)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False):
            logits: Tensor = self.network(frames, layout, flags)
        return logits.float().log_softmax(-1)

    def _record(self, inputs: Sequence[Tensor]) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        assert self.recordings
        with self.recordings.graph() as graph:
            return graph, self._log_probs(inputs)
