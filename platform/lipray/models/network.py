"""The whole network: front-end, back-end and head."""

from collections.abc import Callable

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
        self.local_head = nn.Linear(channels, labels) if task == "sentence" else None

    def forward(self, frames: Tensor, layout: Layout, flags: Tensor) -> Tensor:
        """Normalised (batch, frames, side, side) → logits, of which the first is the answer.

        A word model gives (1, batch, labels). A sentence model gives (2, batch, frames, labels): the second
        is read off the front-end alone, and is for training. Left to itself, CTC on a wide back-end learns
        to recite likely text by its distance from the clip's ends, and keeps that timing for good. A head that
        sees five frames can only put letters where the lips move, and the back-end adds to what it says.

        `flags` is (batch, frames), and marks the word for a network that takes boundaries.
        """
        x = F.embedding(layout.slots, self.frontend(self._stack_neighbours(frames, layout)))
        if self.narrow:
            x = self.narrow(x, layout.mask)
        if self.config.boundaries:
            x = torch.cat([x, flags.unsqueeze(-1).to(x.dtype)], dim=-1)
        context = self.backend(x, layout.mask)
        if not self.local_head:
            return self.head(masked_mean(context, layout.mask)).unsqueeze(0)  # type: ignore[no-any-return]
        local = self.local_head(x)
        return torch.stack([local + self.head(context), local])

    @property
    def recordable(self) -> bool:
        """Whether a pass is known never to wait for the host, as a CUDA graph requires."""
        return self.config.backend.kind != "gru" and not self.config.backend.is_custom

    def compiled(self) -> Callable[[Tensor, Layout, Tensor], Tensor]:
        """`forward` with its element-wise work fused. It is compiled once, for all lengths."""
        fused = torch.compile(self)

        def forward(frames: Tensor, layout: Layout, flags: Tensor) -> Tensor:
            for tensor in (frames, flags, layout.mask, layout.slots):
                torch._dynamo.maybe_mark_dynamic(tensor, 1)
            torch._dynamo.maybe_mark_dynamic(layout.real, 0)
            logits: Tensor = fused(frames, layout, flags)
            return logits

        return forward

    def _stack_neighbours(self, frames: Tensor, layout: Layout) -> Tensor:
        """(real frames, stem_frames, side, side), channels last."""
        span = self.config.frontend.stem_frames
        padded = F.pad(frames, (0, 0, 0, 0, span // 2, span // 2)).flatten(0, 1)
        first = layout.real + layout.real // frames.shape[1] * (span - 1)
        return padded.unfold(0, span, 1).index_select(0, first).permute(0, 3, 1, 2)
