"""The whole network: front-end, back-end and head."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lipray.config.model import ModelConfig, Task
from lipray.models.backends import make_backend
from lipray.models.frontend import Frontend
from lipray.models.inputs import Layout
from lipray.models.layers import Pointwise, masked_mean


class Network(nn.Module):
    def __init__(self, config: ModelConfig, task: Task, labels: int) -> None:
        super().__init__()
        self.config = config
        self.task = task
        self.frontend = Frontend(config.frontend, config.input.window, config.activation)
        self.frontend.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        channels = self.frontend.width
        self.narrow = None
        if self.frontend.flatten:  # a flattened map is too wide for every temporal convolution to read
            self.narrow = Pointwise(channels, config.backend.reduced, config.activation)
            channels = config.backend.reduced
        self.backend = make_backend(config.backend, channels + config.boundaries, config.activation)
        self.head = nn.Linear(self.backend.width, labels)  # type: ignore[arg-type]

    def forward(self, frames: Tensor, layout: Layout, flags: Tensor | None = None) -> Tensor:
        """Normalised (batch, frames, side, side) → logits: (batch, frames, labels), or (batch, labels).

        `flags` is (batch, frames), for a network that takes word boundaries.
        """
        x = self.frontend(self._stack_neighbours(frames, layout))[layout.slots]
        if self.narrow:
            x = self.narrow(x, layout.mask)
        if self.config.boundaries and flags is not None:
            x = torch.cat([x, flags.unsqueeze(-1).to(x.dtype)], dim=-1)
        x = self.backend(x, layout.mask)
        logits: Tensor = self.head(masked_mean(x, layout.mask) if self.task == "word" else x)
        return logits

    def _stack_neighbours(self, frames: Tensor, layout: Layout) -> Tensor:
        """(real frames, stem_frames, side, side), channels last."""
        span = self.config.frontend.stem_frames
        padded = F.pad(frames, (0, 0, 0, 0, span // 2, span // 2)).flatten(0, 1)
        first = layout.real + layout.real // frames.shape[1] * (span - 1)
        stacks = padded[first.unsqueeze(1) + torch.arange(span, device=frames.device)]
        return stacks.contiguous(memory_format=torch.channels_last)
