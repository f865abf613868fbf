"""Random changes to a batch. The host draws a few numbers a clip; the pixels change on the device."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lipray.models.inputs import Layout, normalise, pad, send, word_flags
from lipray.models.labels import frames_needed
from lipray.training.clips import Example
from lipray.training.dice import Dice
from lipray.training.job import Job
from lipray.training.loss import Blend, stillness
from lipray.training.remix import remix
from lipray.training.team import Team

# With no boundary to say where the speech is, variable length cuts at most this share from each end.
BLIND_CUT = 0.1
FRAME_MULTIPLE = 8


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


def make_batch(examples: list[Example], job: Job, team: Team, step: int) -> Batch:
    device, config = team.device, job.train.augment
    dice = Dice(job, team, step, len(examples))
    clips = np.arange(len(examples))
    partners = np.minimum(clips ^ 1, clips[-1])
    examples, own_share = remix(examples, partners, job, dice)
    spoken = [_spoken(example) for example in examples]
    times = _pick_times(examples, spoken, job, dice)
    own_lengths = np.array([len(each) for each in times])
    lengths = np.maximum(own_lengths, own_lengths[partners]) if config.mixup else own_lengths
    layout = Layout.of(lengths, device, FRAME_MULTIPLE)

    stored = pad([example.pixels for example in examples], max(map(len, spoken)), device)
    pixels = _sample(stored, pad(times, layout.frames, device), between=config.speed > 0)
    own_mask = send(np.arange(layout.frames)[:, None] < own_lengths[:, None, None], device)
    frames = normalise(_warp(pixels, job, dice), own_mask, job.model.input)
    still = stillness(frames, own_mask) if job.task == "sentence" else None
    if config.time_masks:
        frames *= send(_unmasked(own_lengths, layout.frames, job, dice)[..., None, None], device)
    flags = [word[np.rint(at).astype(int)] for word, at in zip(spoken, times, strict=True)]
    marks = pad(flags, layout.frames, device).float()

    if config.mixup:
        share = dice.beta(config.mixup)
        own_share = share * own_share + (1 - share) * (1 - own_share[partners])
        other, weight = send(partners, device), send(share.astype(np.float32), device)
        frames = frames[other].lerp(frames, weight[:, None, None, None])
        still = None if still is None else still.minimum(still[other])
        marks = marks[other].lerp(marks, weight[:, None])
    texts = [example.text for example in examples]
    blend = Blend([texts[i] for i in partners], send(own_share.astype(np.float32), device))
    return Batch(frames, layout, marks, still, lengths, texts, blend if (own_share < 1).any() else None)


def _spoken(example: Example) -> np.ndarray:
    """(frames,) true on the frames that variable length must keep."""
    frames = len(example.pixels)
    if example.boundary:
        return word_flags(example.boundary, frames)
    cut = int(frames * BLIND_CUT)
    return (cut <= np.arange(frames)) & (np.arange(frames) < frames - cut)


def _pick_times(examples: list[Example], spoken: list[np.ndarray], job: Job, dice: Dice) -> list[np.ndarray]:
    """Variable length and speed: for each clip, the moments to show, counted in frames."""
    config = job.train.augment
    ends = np.array([len(example.pixels) for example in examples])
    starts = np.zeros_like(ends)
    if config.variable_length:
        starts = dice.integer(0, np.array([flags.argmax() for flags in spoken]))
        ends = ends - dice.integer(0, np.array([flags[::-1].argmax() for flags in spoken]))
    needed = [frames_needed(job.task, example.text) for example in examples]
    lengths = np.maximum(np.rint((ends - starts) * (1 + dice.around_zero(config.speed))), needed)
    phases = 0.5 + dice.around_zero(0.5 if config.speed else 0)
    times = (
        (start - 0.5 + (np.arange(length) + phase) * (end - start) / length).clip(start, end - 1)
        for start, end, length, phase in zip(starts, ends, lengths, phases, strict=True)
    )
    return [each.astype(np.float32) for each in times]


def _sample(stored: Tensor, times: Tensor, between: bool) -> Tensor:
    """The frames at (batch, frames) times. A sound lasts a frame or two, so none is doubled or dropped."""
    clips = torch.arange(len(stored), device=stored.device)[:, None]
    if not between:
        return stored[clips, times.round().long()]
    before, after = (stored[clips, at.long()].float() for at in (times.floor(), times.ceil()))
    return before.lerp_(after, times.frac()[..., None, None])


def _warp(pixels: Tensor, job: Job, dice: Dice) -> Tensor:
    """Random crop, flip, zoom and rotation as one affine map a clip, down to the window's size."""
    config, view = job.train.augment, job.model.input
    angle = np.radians(dice.around_zero(config.rotate_degrees))
    mirror = np.where(config.flip & (dice.uniform() < 0.5), -1, 1)
    wide, tall = (view.window / view.resize * (1 + dice.around_zero(config.zoom)) for _ in range(2))
    # Whole pixels, so that a crop with no zoom or rotation is not blurred. An odd margin is off centre.
    margin, off_centre = divmod(view.resize - view.window, 2)
    shifts = [dice.integer(-config.shift, config.shift) for _ in range(2)]
    if pixels.is_cpu and not (config.zoom or config.rotate_degrees) and config.shift <= margin:
        return _cut_out(pixels, margin + shifts[0], margin + shifts[1], mirror, view.window)
    right, down = ((shift - off_centre / 2) * 2 / view.resize for shift in shifts)
    maps = np.array(
        [
            [mirror * wide * np.cos(angle), -tall * np.sin(angle), right],
            [mirror * wide * np.sin(angle), tall * np.cos(angle), down],
        ],
        np.float32,
    ).transpose(2, 0, 1)
    shape = [len(pixels), 1, view.window, view.window]
    grid = F.affine_grid(send(maps, pixels.device), shape, align_corners=False)
    return F.grid_sample(pixels.float(), grid, padding_mode="border", align_corners=False)


def _cut_out(pixels: Tensor, lefts: np.ndarray, tops: np.ndarray, mirror: np.ndarray, side: int) -> Tensor:
    """What the affine map comes to without zoom and rotation. A CPU copies far faster than it samples."""
    windows = [
        clip[:, top : top + side, left : left + side]
        for clip, left, top in zip(pixels, lefts, tops, strict=True)
    ]
    return torch.stack(
        [each.flip(2) if way < 0 else each for each, way in zip(windows, mirror, strict=True)]
    ).float()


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
