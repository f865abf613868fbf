"""Batch inference: crops in, log-probabilities out."""

import copy
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch.nn.utils.fusion import fuse_conv_bn_eval

from lipray.config.train import Precision
from lipray.errors import LiprayError
from lipray.models.frontend import ConvNorm
from lipray.models.hardware import uses_bf16
from lipray.models.inputs import Layout, Span, centre_window, normalise, pad, resize, word_flags
from lipray.models.network import Network

# Input pixels in one pass. A CPU is quickest while the feature maps stay in its cache.
PIXELS_PER_PASS = {"cpu": 2**20, "cuda": 2**25}


class Scorer:
    """A frozen copy of a network. A crop's scores do not depend on the crops that come with it."""

    def __init__(self, network: Network, device: torch.device, precision: Precision = "auto") -> None:
        self.config = network.config
        self.device = device
        self.bf16 = uses_bf16(precision, device)
        self.network = copy.deepcopy(network).eval().requires_grad_(False).to(device)
        for pair in [module for module in self.network.modules() if isinstance(module, ConvNorm)]:
            pair[0] = fuse_conv_bn_eval(pair[0], pair.pop(1))  # type: ignore[type-var, arg-type]

    def __call__(
        self, crops: Sequence[np.ndarray], boundaries: Sequence[Span | None] | None = None
    ) -> list[np.ndarray]:
        """For each uint8 (frames, side, side) crop: (frames, labels), or (labels,) from a word model."""
        flags = self._flags(crops, boundaries or [None] * len(crops))
        scores: dict[int, np.ndarray] = {}
        for group in self._groups([len(crop) for crop in crops]):
            batch = self._score([crops[i] for i in group], [flags[i] for i in group] if flags else [])
            scores.update(zip(group, batch, strict=True))
        return [scores[i] for i in range(len(crops))]

    def _flags(self, crops: Sequence[np.ndarray], boundaries: Sequence[Span | None]) -> list[np.ndarray]:
        if not self.config.boundaries:
            return []
        flags = []
        for crop, boundary in zip(crops, boundaries, strict=True):
            if boundary is None:
                raise LiprayError("this model needs the word's boundary: its start and end in seconds")
            flags.append(word_flags(boundary, len(crop)))
        return flags

    def _groups(self, lengths: list[int]) -> Iterator[list[int]]:
        """Indices of crops of similar length, as many as fill a pass."""
        frames_per_pass = PIXELS_PER_PASS[self.device.type] // self.config.input.window**2
        longest_first = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
        start = 0
        while start < len(lengths):
            count = max(frames_per_pass // lengths[longest_first[start]], 1)
            yield longest_first[start : start + count]
            start += count

    @torch.inference_mode()
    def _score(self, crops: list[np.ndarray], flags: list[np.ndarray]) -> list[np.ndarray]:
        view = self.config.input
        lengths = np.array([len(crop) for crop in crops])
        longest = int(lengths.max())
        layout = Layout.of(lengths, longest, self.device)
        pixels = pad([resize(crop, view) for crop in crops], longest, self.device)
        frames = normalise(centre_window(pixels, view), layout.mask, view)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            logits = self.network(frames, layout, pad(flags, longest, self.device) if flags else None)
        scores = logits.float().log_softmax(-1).cpu().numpy()
        if self.network.task == "word":
            return list(scores)
        return [clip[:length] for clip, length in zip(scores, lengths, strict=True)]
