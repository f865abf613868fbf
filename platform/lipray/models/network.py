"""The whole network: front-end, back-end and head."""

import re
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lipray.config.model import ModelConfig, Task
from lipray.models import backends, released
from lipray.models.frontend import Frontend
from lipray.models.inputs import Layout
from lipray.models.layers import Pointwise, masked_mean


class Network(nn.Module):
    def __init__(self, config: ModelConfig, task: Task, labels: int, words: int = 0) -> None:
        """With `words`, a second head adds that many logits after the labels'. Bundles never have it."""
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
        backend = backends.backend_class(config.backend)
        self.backend = backend(config.backend, channels + config.boundaries, config.activation)
        self.head = nn.Linear(self.backend.width, labels)  # type: ignore[arg-type]
        self.word_head = nn.Linear(self.head.in_features, words) if words else None
        single = config.model_copy(update={"members": 1})
        self.peers = nn.ModuleList(Network(single, task, labels, words) for _ in range(config.members - 1))

    def forward(self, frames: Tensor, layout: Layout, flags: Tensor) -> Tensor:
        """Normalised (batch, frames, side, side) → logits: (batch, frames, labels), or (batch, labels).

        `flags` is (batch, frames), and marks the word for a network that takes boundaries.
        An ensemble's logits are averaged. In training, its members' follow each other on the batch axis.
        """
        logits = self._own_logits(frames, layout, flags)
        if not self.peers:
            return logits
        members = torch.stack([logits, *(peer(frames, layout, flags) for peer in self.peers)])
        return members.flatten(0, 1) if self.training else members.mean(0)

    def _own_logits(self, frames: Tensor, layout: Layout, flags: Tensor) -> Tensor:
        x = F.embedding(layout.slots, self.frontend(frames, layout.real))
        if self.narrow:
            x = self.narrow(x, layout.mask)
        if self.config.boundaries:
            x = torch.cat([x, flags.unsqueeze(-1).to(x.dtype)], dim=-1)
        x = self.backend(x, layout.mask)
        logits: Tensor = self.head(masked_mean(x, layout.mask) if self.task == "word" else x)
        return torch.cat([logits, self.word_head(x)], dim=-1) if self.word_head else logits

    @property
    def recordable(self) -> bool:
        """Whether a pass is known never to wait for the host, as a CUDA graph requires."""
        return self.config.backend.kind != "gru" and not self.config.backend.is_custom

    def drop_word_heads(self) -> None:
        for member in self.modules():
            if isinstance(member, Network):
                member.word_head = None

    def fuse(self, *, backend: bool = True) -> None:
        """Have torch.compile merge the element-wise work. A part that repeats is compiled once."""
        repeated = (backends.Block, released.Layer) if backend else ()
        for part in self.modules():
            if isinstance(part, (Frontend, *repeated)):
                part.forward = _compiled_for_any_length(part.forward)


def part_of(parameter: str) -> str:
    """The part of a member, such as `backend` or `head`, that has the parameter of this name."""
    return re.sub(r"^peers\.\d+\.", "", parameter).partition(".")[0]


def _compiled_for_any_length(forward: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    # Dropout keeps PyTorch's usual generator: Inductor's draws other masks, and in 2.13 faulty ones on CUDA.
    compiled = torch.compile(forward, options={"fallback_random": True})

    def call(*inputs: Tensor) -> Tensor:
        for tensor in inputs:  # frames are the second axis, or the only one
            torch._dynamo.maybe_mark_dynamic(tensor, min(tensor.ndim - 1, 1))
        if not torch.is_grad_enabled():  # in training, the batch size never changes
            torch._dynamo.maybe_mark_dynamic(inputs[0], 0)
        return compiled(*inputs)

    return call
