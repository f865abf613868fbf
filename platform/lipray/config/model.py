"""The recipe's `model` section. The defaults are the small network that trains on a laptop."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, field_validator, model_validator

from lipray.config.section import Section

Task = Literal["sentence", "word"]
Activation = Literal["silu", "relu", "prelu"]
BACKENDS = ("partially_dense", "fully_dense", "linear", "multiscale", "gru", "released")


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("a kernel is centred on its frame or pixel, so its size must be odd")
    return size


Kernel = Annotated[PositiveInt, AfterValidator(_odd)]


class InputConfig(Section):
    """How a crop becomes the network's input."""

    resize: PositiveInt = 52
    """The crop is scaled to this many pixels a side."""
    window: PositiveInt = 36
    """The network sees a square of this many pixels from the middle of that."""
    normalise: Literal["motion", "fixed"] = "motion"
    """`motion` removes the clip's mean frame and its contrast; `fixed` uses `mean` and `std`."""
    mean: float = 0.421
    std: PositiveFloat = 0.165

    @model_validator(mode="after")
    def _window_fits(self) -> Self:
        if self.window > self.resize:
            raise ValueError(f"a window of {self.window} does not fit in a crop resized to {self.resize}")
        return self


class FrontendConfig(Section):
    """A 3D convolution, then a ResNet on each frame."""

    stem_width: PositiveInt = 16
    stem_frames: Kernel = 5
    stem_kernel: Kernel = 5
    stem_stride: PositiveInt = 3
    stem_pool: bool = False
    """Halve the picture by max pooling after the stem; otherwise the first stage strides."""
    widths: tuple[PositiveInt, ...] = Field((32, 64), min_length=1)
    """Channels of each ResNet stage."""
    depth: PositiveInt = 1
    """Residual blocks in each stage."""
    spatial: Literal["mean", "flatten"] = "flatten"
    """How the last feature map becomes one vector a frame."""


class BackendConfig(Section):
    """The temporal model."""

    kind: str = Field("partially_dense", examples=[*BACKENDS, "my_package.my_module:MyBackend"])
    kernels: tuple[Kernel, ...] = Field((3, 5), min_length=1)
    """The paper's K."""
    dilations: tuple[PositiveInt, ...] = Field((1, 2, 4), min_length=1)
    """The paper's D."""
    growth: PositiveInt = 32
    """Channels that each convolution of a dense block adds."""
    reduced: int = Field(128, ge=8)
    """Channels between blocks."""
    blocks: PositiveInt = 2
    se: bool = True
    """Squeeze and excitation on the input of each convolution."""
    dropout: float = Field(0.1, ge=0, lt=1)

    @field_validator("kind")
    @classmethod
    def _known_or_importable(cls, kind: str) -> str:
        if kind not in BACKENDS and not re.fullmatch(r"\w+(\.\w+)*:\w+", kind):
            raise ValueError(f"choose from {', '.join(BACKENDS)}, or name a class as package.module:Class")
        return kind

    @property
    def is_custom(self) -> bool:
        return self.kind not in BACKENDS


class ModelConfig(Section):
    input: InputConfig = InputConfig()
    frontend: FrontendConfig = FrontendConfig()
    backend: BackendConfig = BackendConfig()
    activation: Activation = "silu"
    members: int = Field(1, ge=1, le=32)
    """An ensemble of this many networks. With little data it errs less, for that many times the work."""
    boundaries: bool = False
    """The network is told in which frames the word is spoken, in training and ever after."""
