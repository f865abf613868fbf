"""Clips that say none of a word model's labels, made from those that do.

Shown only its labels, a network answers as soon as any part of a clip fits one. These teach it to look at all
of the clip, so that a phrase which only begins or ends like a taught one gets scores unlike any label's.
"""

from dataclasses import replace

import numpy as np

from lipray.training.clips import Example
from lipray.training.dice import Dice
from lipray.training.job import Job
from lipray.training.loss import NO_LABEL

SPLICE_REACH = 0.15  # a splice falls within this share of the middle
FROZEN, REVERSED = 0.15, 0.35  # shares of the nonsense


def remix(
    examples: list[Example], partners: np.ndarray, job: Job, dice: Dice
) -> tuple[list[Example], np.ndarray]:
    """The changed clips, and the share of each that is its own rather than its partner's."""
    config, whole = job.train.augment, np.ones(len(examples))
    if job.task != "word":
        return examples, whole
    examples = [
        replace(example, text=NO_LABEL, pixels=_nonsense(example.pixels, kind)) if chosen else example
        for example, chosen, kind in zip(
            examples, dice.uniform() < config.nonsense, dice.uniform(), strict=True
        )
    ]
    if job.model.boundaries:
        return examples, whole
    shares = np.where(dice.uniform() < config.splice, 0.5 + dice.around_zero(SPLICE_REACH), whole)
    spliced = [
        _splice(example, examples[partner], share) if share < 1 else example
        for example, partner, share in zip(examples, partners, shares, strict=True)
    ]
    return spliced, shares


def _nonsense(pixels: np.ndarray, kind: float) -> np.ndarray:
    """Frozen, reversed, or with its halves swapped."""
    if kind < FROZEN:
        frame = int(kind / FROZEN * len(pixels))
        return pixels[frame : frame + 1].repeat(len(pixels), axis=0)
    return pixels[::-1] if kind < FROZEN + REVERSED else np.roll(pixels, -_moment(pixels, 0.5), axis=0)


def _splice(first: Example, second: Example, share: float) -> Example:
    parts = [first.pixels[: _moment(first.pixels, share)], second.pixels[_moment(second.pixels, share) :]]
    return replace(first, pixels=np.concatenate(parts), boundary=None)


def _moment(pixels: np.ndarray, share: float) -> int:
    """How many frames hold this share of the motion. People wait, unevenly, before and after they speak."""
    coarse = pixels[:, ::4, ::4].astype(np.float32)
    motion = np.sqrt(np.square(np.diff(coarse, axis=0)).mean((1, 2)))
    done = (motion - motion.min(initial=np.inf)).cumsum()
    return int(np.searchsorted(done, share * done.max(initial=0))) + 1
