"""The front-end: a 3D convolution and a 2D ResNet, from pixels to one vector a frame."""

from torch import Tensor, nn

from lipray.config.model import Activation, FrontendConfig
from lipray.models.layers import make_activation


class ConvNorm(nn.Sequential):
    def __init__(self, channels: int, width: int, kernel: int, stride: int) -> None:
        conv = nn.Conv2d(channels, width, kernel, stride, padding=kernel // 2, bias=False)
        nn.init.kaiming_normal_(conv.weight, mode="fan_out")
        super().__init__(conv, nn.BatchNorm2d(width))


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
    """(frames, stem_frames, side, side) → (frames, width).

    Each frame comes stacked with its neighbours, so the 3D convolution runs as a 2D one. That is the
    same arithmetic on much faster kernels, and it lets padding frames be left out altogether.
    """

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

    def forward(self, stacks: Tensor) -> Tensor:
        maps: Tensor = self.blocks(self.pool(self.activation(self.stem(stacks))))
        return maps.permute(0, 2, 3, 1).flatten(1) if self.flatten else maps.mean((2, 3))
