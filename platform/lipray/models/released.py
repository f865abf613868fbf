"""DC-TCN as its authors released it: two convolutions a layer, and transitions between the blocks."""

import torch
from torch import Tensor, nn

from lipray.config.model import Activation, BackendConfig
from lipray.models.layers import Branches, MaskedBatchNorm, Pointwise, make_activation


class Layer(nn.Module):
    def __init__(self, config: BackendConfig, channels: int, dilation: int, activation: Activation) -> None:
        super().__init__()
        shapes = [(kernel, dilation) for kernel in config.kernels]
        se: Activation | None = "silu" if config.se else None
        self.first = Branches(channels, config.growth, shapes, activation, se, config.dropout)
        self.width = self.first.width
        self.second = Branches(self.width, config.growth, shapes, activation, None, config.dropout)
        self.shortcut = nn.Linear(channels, self.width) if channels != self.width else nn.Identity()
        self.activation = make_activation(activation, self.width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        output: Tensor = self.activation(self.second(self.first(x, mask), mask) + self.shortcut(x))
        return output


class Block(nn.Module):
    """A transition down to `reduced` channels, then one densely connected layer for each dilation."""

    def __init__(
        self, config: BackendConfig, channels: int, entry: Activation, activation: Activation
    ) -> None:
        super().__init__()
        self.transition = Pointwise(channels, config.reduced, entry)
        self.layers = nn.ModuleList()
        self.width = config.reduced
        for dilation in config.dilations:
            layer = Layer(config, self.width, dilation, activation)
            self.layers.append(layer)
            self.width += layer.width

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x = self.transition(x, mask)
        for layer in self.layers:
            x = torch.cat([x, layer(x, mask)], dim=-1)
        return x


class ReleasedTCN(nn.Module):
    def __init__(self, config: BackendConfig, channels: int, activation: Activation) -> None:
        super().__init__()
        first = Block(config, channels, "prelu", activation)
        self.width = first.width
        others = [Block(config, self.width, activation, activation) for _ in range(config.blocks - 1)]
        self.blocks = nn.ModuleList([first, *others])
        self.norm = MaskedBatchNorm(self.width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x, mask)
        output: Tensor = self.norm(x, mask)
        return output
