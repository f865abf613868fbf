"""From crops to a network's input: the steps that training and inference must take alike."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from lipray.config.model import InputConfig
from lipray.models.graphs import usual_size
from lipray.models.layers import masked_mean
from lipray.units import FPS

Span = tuple[float, float]
"""Start and end, in seconds."""

# Motion is about a quarter as strong as a mouth's contrast, so this brings it near unit variance.
MOTION_GAIN = 4


def resize(crop: np.ndarray, config: InputConfig) -> np.ndarray:
    """(frames, side, side) → (frames, resize, resize), uint8."""
    frames, side, _ = crop.shape
    if side == config.resize:
        return crop
    size = (config.resize, config.resize)
    return np.stack([cv2.resize(crop[frame], size, interpolation=cv2.INTER_AREA) for frame in range(frames)])


def word_flags(boundary: Span, frames: int) -> np.ndarray:
    """(frames,) true while the word is spoken, with the frame or two of margin that the authors give it."""
    start, end = (seconds * FPS for seconds in boundary)
    middle = math.ceil(round((start + end) / 2, 3)) - 1
    half = math.floor(round((end - start) / 2, 3)) + 1
    flags = np.zeros(frames, bool)
    flags[max(middle - half, 0) : middle + half] = True
    return flags


def pad(clips: Sequence[np.ndarray], frames: int, device: torch.device) -> Tensor:
    """Stack clips of unequal length into (batch, frames, ...), on their way to `device` without waiting."""
    dtype = torch.from_numpy(np.empty(0, clips[0].dtype)).dtype
    batch = torch.empty(
        len(clips), frames, *clips[0].shape[1:], dtype=dtype, pin_memory=device.type == "cuda"
    )
    for row, clip in zip(batch.numpy(), clips, strict=True):
        row[: len(clip)] = clip
        row[len(clip) :] = 0
    return batch.to(device, non_blocking=True)


def send(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


class Layout(NamedTuple):
    """Where the real frames lie in a padded batch."""

    mask: Tensor
    """(batch, frames, 1), true on real frames."""
    real: Tensor
    """(real frames,) their positions in the flattened batch."""
    slots: Tensor
    """(batch, frames) each frame's position in `real`."""

    @classmethod
    def of(cls, lengths: np.ndarray, device: torch.device, multiple: int = 1) -> "Layout":
        """On a GPU, sizes are rounded up: the batch by more padding, and `real` by repeating some frames.

        Elsewhere only `real` is, to a `multiple`: a CPU too prepares its convolutions anew for every size.
        """
        fit = usual_size if device.type == "cuda" else int
        mask = np.arange(fit(int(lengths.max()))) < lengths[:, None]
        real = np.flatnonzero(mask)
        slots = mask.cumsum().reshape(mask.shape) - 1
        real = np.resize(real, fit(-(-len(real) // multiple) * multiple))
        return cls(send(mask[..., None], device), send(real, device), send(slots, device))

    @property
    def frames(self) -> int:
        return self.mask.shape[1]


def centre_window(pixels: Tensor, config: InputConfig) -> Tensor:
    start = (config.resize - config.window) // 2
    return pixels[..., start : start + config.window, start : start + config.window].float()


def normalise(pixels: Tensor, mask: Tensor, config: InputConfig) -> Tensor:
    """(batch, frames, window, window) in 0..255 → about zero mean and unit variance, and zero in padding."""
    flat = pixels.flatten(2)
    if config.normalise == "fixed":
        centred, scale = flat - 255 * config.mean, mask / (255 * config.std)
    else:
        still = masked_mean(flat, mask).unsqueeze(1)
        centred, scale = flat - still, mask * MOTION_GAIN / (still.std(2, keepdim=True) + 1)
    return (centred * scale).view(pixels.shape)
