"""Forward and backward passes, into one flat gradient."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lipray.models.graphs import Recordings
from lipray.models.inputs import Layout
from lipray.models.network import Network

ALIGNMENT = 64  # numbers; kernels expect each tensor to start on a boundary


def flatten_parameters(network: nn.Module, rank: Callable[[str], int]) -> Tensor:
    """Move the parameters into one tensor, so that clipping, AdamW and averaging are a kernel each.

    They lie in the order of their names' `rank`.
    """
    parameters = [each for _, each in sorted(network.named_parameters(), key=lambda pair: rank(pair[0]))]
    sizes = list(map(flat_size, parameters))
    flat = parameters[0].new_zeros(sum(sizes))
    for parameter, piece in zip(parameters, flat.split(sizes), strict=True):
        parameter.data = piece.as_strided(parameter.shape, parameter.stride()).copy_(parameter.data)
    return flat


def flat_size(parameter: Tensor) -> int:
    return -(-parameter.numel() // ALIGNMENT) * ALIGNMENT


class Recorded(NamedTuple):
    forward: torch.cuda.CUDAGraph
    logits: Tensor
    backward: torch.cuda.CUDAGraph
    logits_gradient: Tensor


class Gradients:
    """Fills `weights.grad`. On a GPU it replays CUDA graphs; the loss stays outside, as CTC's must."""

    def __init__(self, network: Network, weights: Tensor, bf16: bool) -> None:
        self.parameters = list(network.parameters())
        self.network = network
        self.bf16 = bf16
        self.flat = flat = weights.grad = torch.zeros_like(weights)
        self.pieces = [flat.as_strided(p.shape, p.stride(), p.storage_offset()) for p in self.parameters]
        self.recordings = Recordings(self._record) if weights.is_cuda and network.recordable else None

    def __call__(
        self, frames: Tensor, layout: Layout, flags: Tensor, loss_of: Callable[[Tensor], Tensor]
    ) -> Tensor:
        inputs = [frames, flags, *layout]
        recorded = self.recordings.load(inputs) if self.recordings else None
        if recorded is None:
            loss = loss_of(self._forward(inputs))
            self._backward(loss)
            return loss.detach()
        recorded.forward.replay()
        logits = recorded.logits.detach().requires_grad_()
        loss = loss_of(logits)
        recorded.logits_gradient.copy_(torch.autograd.grad(loss, logits)[0])
        recorded.backward.replay()
        return loss.detach()

    def _forward(self, inputs: Sequence[Tensor]) -> Tensor:
        frames, flags, *layout = inputs
        with torch.autocast(frames.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False):
            logits: Tensor = self.network(frames, Layout(*layout), flags)
        return logits.float()

    def _backward(self, output: Tensor, gradient: Tensor | None = None) -> None:
        found = torch.autograd.grad(output, self.parameters, gradient, materialize_grads=True)
        torch._foreach_copy_(self.pieces, found)

    def _record(self, inputs: Sequence[Tensor]) -> Recorded:
        assert self.recordings
        with self.recordings.graph() as forward:
            logits = self._forward(inputs)
        gradient = torch.zeros_like(logits)
        with self.recordings.graph() as backward:
            self._backward(logits, gradient)
        return Recorded(forward, logits.detach(), backward, gradient)
