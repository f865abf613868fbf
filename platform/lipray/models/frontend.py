"""The front-end: a 3D convolution and a 2D ResNet, from pixels to one vector a frame."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lipray.config.model import Activation, FrontendConfig
from lipray.models.layers import make_activation
from lipray.models.winograd import Convolution


class ConvNorm(nn.Sequential):
    def __init__(self, channels: int, width: int, kernel: int, stride: int) -> None:
        conv = Convolution(channels, width, kernel, stride, padding=kernel // 2, bias=False)
        nn.init.kaiming_normal_(conv.weight, mode="fan_out")
        super().__init__(conv, nn.BatchNorm2d(width))


def convolve_in_3d(
    conv: nn.Conv2d,
    frames: Tensor,
    real: Tensor,
    fold: int,
    then: Callable[[Tensor], Tensor] = lambda maps: maps,
    at_once: int | None = None,
) -> Tensor:
    """(batch, frames, side, side) → (real frames, width, height, height), where `conv`'s channels are time.

    Each real frame is stacked with its neighbours, so the work is a 2D convolution that skips all padding.
    Tensor cores want many channels: with `fold` equal to the stride, fold × fold pixels become channels too,
    and frames with zero weights fill the count up. A fold of 1 does neither, and the result is the same.
    With `at_once`, that many frames at a time go on through `then`, while their maps are in the cache.
    """
    width, span, kernel, _ = conv.weight.shape
    stride, taps, side = conv.stride[0], -(-kernel // fold), frames.shape[-1]
    stack = span if fold == 1 else -(-span // 8) * 8
    needed = (side - 1) // stride * stride + taps * fold
    margins = (kernel // 2, needed - side - kernel // 2)
    padded = F.pad(frames, (*margins, *margins, span // 2, stack - 1 - span // 2))
    pixels = F.pixel_unshuffle(padded.flatten(0, 1).unsqueeze(1), fold).permute(0, 2, 3, 1)
    if torch.is_autocast_enabled(frames.device.type):  # before stacking, while there is less to cast
        pixels = pixels.to(torch.get_autocast_dtype(frames.device.type))
    first = real + real // frames.shape[1] * (stack - 1)

    spare = taps * fold - kernel
    weight = F.pad(conv.weight, (0, spare, 0, spare, 0, stack - span)).view(
        width, stack, taps, fold, taps, fold
    )
    weight = weight.permute(0, 2, 4, 3, 5, 1).flatten(3).permute(0, 3, 1, 2)

    def convolve(first: Tensor) -> Tensor:
        stacks = pixels.unfold(0, stack, 1).index_select(0, first).flatten(3).permute(0, 3, 1, 2)
        return then(F.conv2d(stacks, weight, conv.bias, stride // fold))

    return torch.cat([convolve(part) for part in first.split(at_once)]) if at_once else convolve(first)


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, width: int, stride: int, activation: Activation) -> None:
        super().__init__()
        self.first = ConvNorm(channels, width, 3, stride)
        self.between = make_activation(activation, width)
        self.second = ConvNorm(width, width, 3, 1)
        same_shape = stride == 1 and channels == width
        self.shortcut = nn.Identity() if same_shape else ConvNorm(channels, width, 1, stride)
        self.activation = make_activation(activation, width)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.activation(self.second(self.between(self.first(x))) + self.shortcut(x))
        return output


class Frontend(nn.Module):
    stem_frames_at_once: int | None = None

    def __init__(self, config: FrontendConfig, side: int, activation: Activation) -> None:
        super().__init__()
        self.stem = ConvNorm(config.stem_frames, config.stem_width, config.stem_kernel, config.stem_stride)
        self.activation = make_activation(activation, config.stem_width)
        self.pool = nn.MaxPool2d(3, stride=2, padding=1) if config.stem_pool else nn.Identity()
        self.blocks = nn.Sequential()
        channels = config.stem_width
        for stage, width in enumerate(config.widths):
            for block in range(config.depth):
                halves = block == 0 and (stage > 0 or not config.stem_pool)
                self.blocks.append(ResidualBlock(channels, width, 2 if halves else 1, activation))
                channels = width
        self.flatten = config.spatial == "flatten"
        last_side = -(-side // (config.stem_stride * 2 ** len(config.widths)))
        self.width: int = channels * last_side**2 if self.flatten else channels

    def forward(self, frames: Tensor, real: Tensor) -> Tensor:
        """(batch, frames, side, side) → (real frames, width)."""
        conv, norm = self.stem
        assert isinstance(conv, nn.Conv2d)
        fold = conv.stride[0] if frames.is_cuda else 1
        maps = convolve_in_3d(
            conv, frames, real, fold, lambda x: self.pool(self.activation(norm(x))), self.stem_frames_at_once
        )
        features: Tensor = self.blocks(maps)
        return features.permute(0, 2, 3, 1).flatten(1) if self.flatten else features.mean((2, 3))
