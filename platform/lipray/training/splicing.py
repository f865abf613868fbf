"""New sentences from old: the first words of one clip, then the last words of another.

With a few hundred clips, a network learns to tell a hard word from the clip around it. Splicing takes that
away. Corpora rarely say when words begin, so the network is asked, once it can read a little.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lipray.models.network import Network
from lipray.models.scoring import Scorer
from lipray.training.feed import Example
from lipray.training.job import Job
from lipray.training.team import Team

LEARNING_SHARE = 0.15  # of the epochs, before the network is asked


def find_cuts(network: Network, examples: list[Example], job: Job, team: Team) -> Tensor:
    """(clips, most spaces) the frame of each space in a clip's text; zeros if the network miscounts."""
    cuts = np.zeros((len(examples), max(example.text.count(" ") for example in examples)), np.int32)
    own = examples[team.rank :: team.size]
    scores = Scorer(network, team.device, job.train.precision)([example.pixels for example in own])
    for row, example, log_probs in zip(cuts[team.rank :: team.size], own, scores, strict=True):
        is_space = np.pad(log_probs.argmax(1) == job.labels.index(" "), 1)
        runs = np.flatnonzero(np.diff(is_space)).reshape(-1, 2)
        if len(runs) == example.text.count(" "):
            row[: len(runs)] = runs.sum(1) // 2
    found = torch.from_numpy(cuts).to(team.device)
    team.add_up_in_place(found)
    return found.cpu()


def with_cuts(examples: list[Example], cuts: Tensor) -> list[Example]:
    rows = zip(examples, cuts.tolist(), strict=True)
    return [replace(example, cuts=tuple(row[: example.text.count(" ")])) for example, row in rows]


def splice(first: Example, second: Example, place: float) -> Example:
    """Joined at about the share `place` of each one's words; `first` alone if either has no cuts."""
    if not all(example.cuts and all(example.cuts) for example in (first, second)):
        return first
    leave, enter = (int(place * len(example.cuts)) for example in (first, second))
    # The tail takes on the first clip's average look, or the joint would give a word's start away.
    look = first.pixels.mean(0, np.float32) - second.pixels.mean(0, np.float32)
    tail = np.rint(second.pixels[second.cuts[enter] :] + look).clip(0, 255).astype(np.uint8)
    words = first.text.split(" ")[: leave + 1] + second.text.split(" ")[enter + 1 :]
    return Example(first.id, " ".join(words), np.concatenate([first.pixels[: first.cuts[leave]], tail]), None)
