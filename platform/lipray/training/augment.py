"""Random changes to a batch. The host draws a few numbers a clip; the pixels change on the device."""

from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from lipray.models.inputs import Layout, normalise, pad, send, word_flags
from lipray.models.labels import frames_needed
from lipray.training.feed import Example
from lipray.training.job import Job
from lipray.training.loss import stillness
from lipray.training.team import Team

# With no boundary to say where the speech is, variable length cuts at most this share from each end.
BLIND_CUT = 0.1


@dataclass(frozen=True)
class Blend:
    """What mixup put into each clip of a batch."""

    other_texts: list[str]
    own_share: Tensor


@dataclass(frozen=True)
class Batch:
    frames: Tensor
    """Normalised (batch, frames, window, window)."""
    layout: Layout
    flags: Tensor
    stillness: Tensor | None
    """For sentences: see `loss.stillness`."""
    lengths: np.ndarray
    texts: list[str]
    blend: Blend | None


class Dice:
    """Numbers drawn for the whole batch, of which a worker keeps its share: any team rolls the same."""

    def __init__(self, job: Job, team: Team, step: int, clips: int) -> None:
        self.rng = np.random.default_rng([job.train.seed, step, 1])
        self.size = job.batch_size
        start = min(team.share(self.size).start, self.size - clips)
        self.share = slice(start, start + clips)

    def uniform(self, low: float = 0, high: float = 1) -> np.ndarray:
        return self.rng.uniform(low, high, self.size)[self.share]

    def around_zero(self, reach: float) -> np.ndarray:
        return self.uniform(-reach, reach)

    def integer(self, low: np.ndarray | int, high: np.ndarray | int) -> np.ndarray:
        """From `low` to `high`, both included."""
        return np.asarray(low + np.floor(self.uniform() * (high - low + 1)), int)

    def beta(self, alpha: float) -> np.ndarray:
        return self.rng.beta(alpha, alpha, self.size)[self.share]


def make_batch(examples: list[Example], job: Job, team: Team, step: int) -> Batch:
    device, mixup = team.device, job.train.augment.mixup
    dice = Dice(job, team, step, len(examples))
    clips = np.arange(len(examples))
    partners = np.minimum(clips ^ 1, clips[-1]) if mixup else clips
    spoken = [_spoken(example) for example in examples]
    picks = _pick_frames(examples, spoken, job, dice)
    own_lengths = np.array([len(pick) for pick in picks])
    lengths = np.maximum(own_lengths, own_lengths[partners])
    layout = Layout.of(lengths, device)

    stored = pad([example.pixels for example in examples], max(map(len, spoken)), device)
    pixels = stored[send(clips[:, None], device), pad(picks, layout.frames, device)]
    own_mask = send(np.arange(layout.frames)[:, None] < own_lengths[:, None, None], device)
    frames = normalise(_warp(pixels.float(), job, dice), own_mask, job.model.input)
    still = stillness(frames, own_mask) if job.task == "sentence" else None
    frames *= send(_unmasked(own_lengths, layout.frames, job, dice)[..., None, None], device)
    flags = pad([word[pick] for word, pick in zip(spoken, picks, strict=True)], layout.frames, device).float()

    texts = [example.text for example in examples]
    if not mixup:
        return Batch(frames, layout, flags, still, lengths, texts, None)
    other, own_share = send(partners, device), send(dice.beta(mixup).astype(np.float32), device)
    frames = frames[other].lerp(frames, own_share[:, None, None, None])
    still = None if still is None else still.minimum(still[other])
    flags = flags[other].lerp(flags, own_share[:, None])
    return Batch(frames, layout, flags, still, lengths, texts, Blend([texts[i] for i in partners], own_share))


def _spoken(example: Example) -> np.ndarray:
    """(frames,) true on the frames that variable length must keep."""
    frames = len(example.pixels)
    if example.boundary:
        return word_flags(example.boundary, frames)
    cut = int(frames * BLIND_CUT)
    return (cut <= np.arange(frames)) & (np.arange(frames) < frames - cut)


def _pick_frames(examples: list[Example], spoken: list[np.ndarray], job: Job, dice: Dice) -> list[np.ndarray]:
    """Variable length and speed: for each clip, which of its frames to show."""
    config = job.train.augment
    ends = np.array([len(example.pixels) for example in examples])
    starts = np.zeros_like(ends)
    if config.variable_length:
        starts = dice.integer(0, np.array([flags.argmax() for flags in spoken]))
        ends = ends - dice.integer(0, np.array([flags[::-1].argmax() for flags in spoken]))
    needed = [frames_needed(job.task, example.text) for example in examples]
    lengths = np.maximum(np.rint((ends - starts) * (1 + dice.around_zero(config.speed))), needed)
    return [
        (start + (np.arange(length) + phase) * (end - start) / length).astype(int).clip(max=end - 1)
        for start, end, length, phase in zip(starts, ends, lengths, dice.uniform(0.01, 0.99), strict=True)
    ]


def _warp(pixels: Tensor, job: Job, dice: Dice) -> Tensor:
    """Random crop, flip, zoom and rotation as one affine map a clip, down to the window's size."""
    config, view = job.train.augment, job.model.input
    angle = np.radians(dice.around_zero(config.rotate_degrees))
    mirror = np.where(config.flip & (dice.uniform() < 0.5), -1, 1)
    wide, tall = (view.window / view.resize * (1 + dice.around_zero(config.zoom)) for _ in range(2))
    # Whole pixels, so that a crop with no zoom or rotation is not blurred. An odd margin is off centre.
    off_centre = (view.resize - view.window) % 2 / 2
    right, down = (
        (dice.integer(-config.shift, config.shift) - off_centre) * 2 / view.resize for _ in range(2)
    )
    maps = np.array(
        [
            [mirror * wide * np.cos(angle), -tall * np.sin(angle), right],
            [mirror * wide * np.sin(angle), tall * np.cos(angle), down],
        ],
        np.float32,
    ).transpose(2, 0, 1)
    shape = [len(pixels), 1, view.window, view.window]
    grid = F.affine_grid(send(maps, pixels.device), shape, align_corners=False)
    return F.grid_sample(pixels, grid, padding_mode="border", align_corners=False)


def _unmasked(lengths: np.ndarray, longest: int, job: Job, dice: Dice) -> np.ndarray:
    """(batch, longest) false under the time masks, each of which hides at most half of its clip."""
    config = job.train.augment
    frame = np.arange(longest)
    visible = np.ones((len(lengths), longest), bool)
    for _ in range(config.time_masks):
        widths = dice.integer(0, np.minimum(config.time_mask_frames, lengths // 2))
        starts = dice.integer(0, lengths - widths)
        visible &= (frame < starts[:, None]) | (frame >= (starts + widths)[:, None])
    return visible
