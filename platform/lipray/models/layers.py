"""Layers that ignore padding. `mask` is (batch, frames, 1): true on a clip's own frames."""

from collections.abc import Sequence
from functools import reduce
from operator import add

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lipray.config.model import Activation

SE_RATIO = 16


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """(batch, frames, channels) → (batch, channels)."""
    return (x * mask).sum(1) / mask.sum(1)


class PReLU(nn.PReLU):
    """One slope per channel, for pictures (channels second) and for sequences (channels last)."""

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim == 3:
            return super().forward(input.flatten(0, 1)).view(input.shape)
        return super().forward(input)


def make_activation(kind: Activation, channels: int) -> nn.Module:
    return PReLU(channels) if kind == "prelu" else nn.ReLU() if kind == "relu" else nn.SiLU()


class MaskedBatchNorm(nn.BatchNorm1d):
    running_mean: Tensor
    running_var: Tensor
    momentum: float

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        if not self.training:
            return super().forward(x.flatten(0, 1)).view(x.shape)
        count = mask.sum()
        weights = mask / count
        mean = (x * weights).sum((0, 1))
        centred = x - mean
        variance = (centred.square() * weights).sum((0, 1))
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * count / (count - 1).clamp(min=1), self.momentum)
        return torch.addcmul(self.bias, centred, self.weight * torch.rsqrt(variance + self.eps)).to(x.dtype)


class SqueezeExcite(nn.Module):
    """A gate on the channels for each of several branches, all in one product."""

    def __init__(self, branches: int, channels: int, activation: Activation) -> None:
        super().__init__()
        hidden = max(channels // SE_RATIO, 1)
        self.squeeze = nn.Parameter(torch.randn(branches, channels, hidden) * (2 / channels) ** 0.5)
        self.activation = make_activation(activation, hidden)
        self.excite = nn.Parameter(torch.randn(branches, hidden, channels) * (2 / hidden) ** 0.5)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """Gates of shape (branches, batch, 1, channels)."""
        hidden: Tensor = self.activation(masked_mean(x, mask) @ self.squeeze)
        return (hidden @ self.excite).sigmoid().unsqueeze(2)


class TemporalConv(nn.Conv1d):
    """A centred convolution over the time of (batch, frames, channels)."""

    def __init__(self, channels: int, width: int, kernel: int, dilation: int) -> None:
        super().__init__(channels, width, kernel, dilation=dilation, bias=False)
        self.weight.data = self.weight.data.mT.contiguous().mT  # channels last, like the input

    def forward(self, input: Tensor) -> Tensor:
        (kernel,), (dilation,) = self.kernel_size, self.dilation
        reach, frames = dilation * (kernel // 2), input.shape[1]
        # Each sum below would be a launch of its own on a GPU, unless fused, and a node in an exported graph.
        if torch.compiler.is_exporting() or (input.is_cuda and not torch.compiler.is_compiling()):
            picture = input.unsqueeze(1).permute(0, 3, 1, 2)
            output = F.conv2d(picture, self.weight.unsqueeze(2), padding=(0, reach), dilation=(1, dilation))
            return output.permute(0, 2, 3, 1).squeeze(1)
        # One wide product for all taps is quicker than a convolution with so few outputs.
        taps = F.pad(F.linear(input, self.weight.mT.flatten(0, 1)), (0, 0, reach, reach))
        shifted = taps.unflatten(2, (-1, kernel)).unbind(3)
        total: Tensor = reduce(add, (tap.narrow(1, i * dilation, frames) for i, tap in enumerate(shifted)))
        return total


class Branches(nn.Module):
    """Temporal convolutions side by side on one input, each (kernel, dilation) giving `width` channels."""

    def __init__(
        self,
        channels: int,
        width: int,
        shapes: Sequence[tuple[int, int]],
        activation: Activation,
        se: Activation | None,
        dropout: float,
    ) -> None:
        super().__init__()
        self.width = width * len(shapes)
        self.se = SqueezeExcite(len(shapes), channels, se) if se else None
        self.convs = nn.ModuleList(TemporalConv(channels, width, *shape) for shape in shapes)
        self.norm = MaskedBatchNorm(self.width)
        self.activation = make_activation(activation, self.width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = x * mask  # past its end a clip must see zeros, as it would alone
        inputs = [x * gate for gate in self.se(x, mask)] if self.se else [x] * len(self.convs)
        y = torch.cat([conv(each) for conv, each in zip(self.convs, inputs, strict=True)], dim=-1)
        output: Tensor = self.dropout(self.activation(self.norm(y, mask)))
        return output


class Pointwise(nn.Module):
    """A 1×1 convolution with BatchNorm, and an activation if one is named."""

    def __init__(self, channels: int, width: int, activation: Activation | None = None) -> None:
        super().__init__()
        self.conv = nn.Linear(channels, width, bias=False)
        self.norm = MaskedBatchNorm(width)
        self.activation = make_activation(activation, width) if activation else nn.Identity()

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        output: Tensor = self.activation(self.norm(self.conv(x), mask))
        return output
