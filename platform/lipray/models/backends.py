"""The paper's temporal back-ends: DC-TCN, partially or fully dense, and its three baselines."""

from itertools import product
from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from lipray.config.model import Activation, BackendConfig
from lipray.errors import LiprayError
from lipray.models.layers import Branches, Pointwise, make_activation
from lipray.models.released import ReleasedTCN


def backend_class(config: BackendConfig) -> type[nn.Module]:
    """A back-end is made from `(config, channels, activation)`, and maps `(x, mask)` to its `width`."""
    if not config.is_custom:
        return {"gru": BidirectionalGRU, "released": ReleasedTCN}.get(config.kind, TCN)
    try:
        custom: type[nn.Module] = resolve_name(config.kind)
    except (ImportError, AttributeError) as error:
        raise LiprayError(f"cannot import the back-end {config.kind}: {error}") from error
    return custom


def layer_plan(config: BackendConfig) -> list[list[tuple[int, int]]]:
    """A block's (kernel, dilation) pairs: the outer list runs in turn, each inner one side by side."""
    if config.kind in ("partially_dense", "multiscale"):
        return [[(kernel, dilation) for kernel in config.kernels] for dilation in config.dilations]
    shapes = product(config.kernels, config.dilations)
    return [[shape] for shape in sorted(shapes, key=lambda shape: (shape[0] - 1) * shape[1])]


class Block(nn.Module):
    """In a dense block each layer reads all that came before it; otherwise, only the layer before."""

    def __init__(self, config: BackendConfig, channels: int, activation: Activation) -> None:
        super().__init__()
        self.dense = config.kind.endswith("dense")
        self.shortcut = Pointwise(channels, config.reduced) if channels != config.reduced else None
        self.layers = nn.ModuleList()
        for shapes in layer_plan(config):
            width = config.growth if self.dense else config.reduced // len(shapes)
            layer = Branches(
                channels, width, shapes, activation, "relu" if config.se else None, config.dropout
            )
            self.layers.append(layer)
            channels = channels + layer.width if self.dense else layer.width
        self.reduce = Pointwise(channels, config.reduced)
        self.activation = make_activation(activation, config.reduced)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        residual = self.shortcut(x, mask) if self.shortcut else x
        for layer in self.layers:
            x = torch.cat([x, layer(x, mask)], dim=-1) if self.dense else layer(x, mask)
        output: Tensor = self.activation(self.reduce(x, mask) + residual)
        return output


class TCN(nn.Module):
    def __init__(self, config: BackendConfig, channels: int, activation: Activation) -> None:
        super().__init__()
        self.width = config.reduced
        widths = [channels] + [config.reduced] * (config.blocks - 1)
        self.blocks = nn.ModuleList(Block(config, width, activation) for width in widths)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        for block in self.blocks:
            x = block(x, mask)
        return x


class BidirectionalGRU(nn.Module):
    """`blocks` layers of `reduced` units each way."""

    def __init__(self, config: BackendConfig, channels: int, activation: Activation) -> None:
        super().__init__()
        self.width = 2 * config.reduced
        dropout = config.dropout if config.blocks > 1 else 0
        self.gru = nn.GRU(channels, config.reduced, config.blocks, dropout=dropout, bidirectional=True)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        lengths = mask.sum((1, 2)).cpu()
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        output, _ = self.gru(packed)
        return nn.utils.rnn.pad_packed_sequence(output, batch_first=True, total_length=x.shape[1])[0]
