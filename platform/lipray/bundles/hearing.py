"""The scores that a decoder is calibrated on: of clips that a network has not seen, and of spoiled ones."""

from collections import Counter
from collections.abc import Sequence, Set

import numpy as np

from lipray.decoding.word_decoder import Hearing
from lipray.models.hardware import find_device
from lipray.models.network import Network
from lipray.models.scoring import Scorer
from lipray.training.clips import Example, load_chosen
from lipray.training.folds import Fold
from lipray.training.job import Job

CALIBRATION_CLIPS = 500
# A word model's profiles take this many clips of each label. With too many labels for that, it has none.
CLIPS_PER_PROFILE, FEWEST_PER_PROFILE, MOST_PROFILE_CLIPS = 10, 3, 1000


def hear(job: Job, network: Network, folds: Sequence[Fold]) -> list[Hearing]:
    """First the network's own, of validation clips; then each fold's, of the clips that it lacked."""
    profiled = _profile_clips(job)
    needed = profiled.union(*(fold.held_out for fold in folds))
    training = load_chosen(job.dataset, "train", needed, job.model.input) if needed else []

    def those(ids: Set[str]) -> list[Example]:
        return [clip for clip in training if clip.id in ids]

    return [_hear(network, validation_sample(job), those(profiled))] + [
        _hear(fold.run.best_network(job), those(fold.held_out), those(_profile_clips(job, fold.held_out)))
        for fold in folds
    ]


def _hear(network: Network, unseen: list[Example], taught: list[Example]) -> Hearing:
    score, boundaries = Scorer(network, find_device()), [clip.boundary for clip in unseen]
    return Hearing(
        scores=score([clip.pixels for clip in unseen], boundaries),
        texts=[clip.text for clip in unseen],
        unreadable_scores=score([spoil(clip.pixels, n) for n, clip in enumerate(unseen)], boundaries),
        taught_scores=score([clip.pixels for clip in taught], [clip.boundary for clip in taught]),
        taught_texts=[clip.text for clip in taught],
    )


def validation_sample(job: Job, most: int = CALIBRATION_CLIPS) -> list[Example]:
    """From all over the split: its first clips may be those of one speaker, or of a few classes."""
    ids = job.dataset.column("val", "id")
    return load_chosen(job.dataset, "val", set(ids[:: -(-len(ids) // most)]), job.model.input)


def _profile_clips(job: Job, held_out: Set[str] = frozenset()) -> set[str]:
    each = min(CLIPS_PER_PROFILE, MOST_PROFILE_CLIPS // len(job.labels))
    if job.task != "word" or each < FEWEST_PER_PROFILE:
        return set()
    chosen, counts = set(), Counter[str]()
    # In the order of a hash, so from all speakers and sittings.
    for _, clip, text in sorted(job.dataset.records("train", "crop_digest", "id", "text")):
        if clip not in held_out and counts[text] < each:
            chosen.add(clip)
            counts[text] += 1
    return chosen


def spoil(pixels: np.ndarray, number: int) -> np.ndarray:
    """The same mouth saying nothing: in turn frozen, played backwards, and shuffled."""
    rng = np.random.default_rng(number)
    frames = np.arange(len(pixels))
    return pixels[
        (np.full_like(frames, rng.choice(frames)), frames[::-1], rng.permutation(frames))[number % 3]
    ]
