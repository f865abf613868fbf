"""Random changes to a batch. The host draws a few numbers a clip; the pixels change on the device."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lipray.models.inputs import Layout, normalise, pad, round_up, send, word_flags
from lipray.models.labels import frames_needed
from lipray.training.feed import Example
from lipray.training.job import Job
from lipray.training.team import Team

# With no boundary to say where the speech is, variable length cuts at most this share from each end.
BLIND_CUT = 0.1


@dataclass(frozen=True)
class Batch:
    frames: Tensor
    """Normalised (batch, frames, window, window)."""
    layout: Layout
    flags: Tensor | None
    lengths: np.ndarray
    texts: list[str]
    mixed_texts: list[str] | None
    """Under mixup, the text of the clip that each one was blended with."""
    own_share: Tensor
    """(batch,) how much of each blend is the clip itself."""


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
        return (low + np.floor(self.uniform() * (high - low + 1))).astype(int)

    def beta(self, alpha: float) -> np.ndarray:
        return self.rng.beta(alpha, alpha, self.size)[self.share]


def make_batch(examples: list[Example], job: Job, team: Team, step: int, multiples: tuple[int, int]) -> Batch:
    """`multiples` are what the padded length, and the count of real frames, are rounded up to."""
    device, mixup = team.device, job.train.augment.mixup
    dice = Dice(job, team, step, len(examples))
    picks = [*_pick_frames(examples, job, dice)]
    own_lengths = lengths = np.array([len(pick) for pick in picks])
    longest = round_up(int(lengths.max()), multiples[0])

    stored = pad([example.pixels for example in examples], max(len(e.pixels) for e in examples), device)
    clips = torch.arange(len(examples), device=device).unsqueeze(1)
    pixels = _warp(stored[clips, pad(picks, longest, device)].float(), job, dice)
    own_mask = send(np.arange(longest) < own_lengths[:, None], device).unsqueeze(2)
    frames = normalise(pixels, own_mask, job.model.input)
    frames *= send(_unmasked(own_lengths, longest, job, dice), device)[..., None, None]

    flags = None
    if job.model.boundaries:
        spoken = [_spoken(example)[pick] for example, pick in zip(examples, picks, strict=True)]
        flags = pad(spoken, longest, device).float()
    texts, mixed_texts = [example.text for example in examples], None
    own_share = send((dice.beta(mixup) if mixup else np.ones(len(texts))).astype(np.float32), device)
    if mixup:
        partners = np.minimum(np.arange(len(texts)) ^ 1, len(texts) - 1)
        other = send(partners, device)
        frames = frames[other].lerp(frames, own_share[:, None, None, None])
        flags = None if flags is None else flags[other].lerp(flags, own_share[:, None])
        lengths, mixed_texts = np.maximum(lengths, lengths[partners]), [texts[i] for i in partners]
    layout = Layout.of(lengths, longest, device, multiples[1])
    return Batch(frames, layout, flags, lengths, texts, mixed_texts, own_share)


def _spoken(example: Example) -> np.ndarray:
    """(frames,) true on the frames that variable length must keep."""
    frames = len(example.pixels)
    if example.boundary:
        return word_flags(example.boundary, frames)
    cut = int(frames * BLIND_CUT)
    return np.pad(np.ones(frames - 2 * cut, bool), cut)


def _pick_frames(examples: list[Example], job: Job, dice: Dice) -> list[np.ndarray]:
    """Variable length and speed: for each clip, which of its frames to show."""
    config = job.train.augment
    ends = np.array([len(example.pixels) for example in examples])
    starts = np.zeros_like(ends)
    if config.variable_length:
        spoken = [_spoken(example) for example in examples]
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
    right, down = ((dice.integer(-config.shift, config.shift) - off_centre) * 2 / view.resize for _ in range(2))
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
