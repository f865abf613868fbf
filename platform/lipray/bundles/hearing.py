"""The scores that a decoder is calibrated on: of clips that a network has not seen, and of spoiled ones."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

import numpy as np

from lipray.decoding.word_decoder import Hearing
from lipray.models.hardware import find_device
from lipray.models.network import Network
from lipray.models.scoring import Scorer
from lipray.shards.dataset import Dataset
from lipray.shards.files import records_of
from lipray.training.feed import Example, Row, read_example, read_with_arrow
from lipray.training.folds import Fold
from lipray.training.job import Job
from lipray.training.runs import Run

CALIBRATION_CLIPS = 500
# A word model's profiles take this many clips of each label. With too many labels for that, it has none.
CLIPS_PER_PROFILE, FEWEST_PER_PROFILE, MOST_PROFILE_CLIPS = 10, 3, 1000


def hear_validation(job: Job, run: Run) -> Hearing:
    return _hear(job, run, validation_sample(job.dataset), held_out=())


def hear_fold(fold: Fold) -> Hearing:
    return _hear(fold.job, fold.run, _training_rows(fold.job.dataset, fold.held_out), fold.held_out)


def _hear(job: Job, run: Run, rows: Iterable[Row], held_out: Collection[str]) -> Hearing:
    result = run.result()
    assert result
    network = Network(job.model, job.task, len(job.labels))
    network.load_state_dict(run.best_weights(result))
    scorer = Scorer(network, find_device())

    def score(examples: Sequence[Example]) -> list[np.ndarray]:
        return scorer([each.pixels for each in examples], [each.boundary for each in examples])

    unseen = [read_example(row, job.model.input) for row in rows]
    spoiled = [spoil(example.pixels, number) for number, example in enumerate(unseen)]
    taught = [
        read_example(row, job.model.input)
        for row in _training_rows(job.dataset, _profile_clips(job, held_out))
    ]
    return Hearing(
        scores=score(unseen),
        texts=[each.text for each in unseen],
        unreadable_scores=scorer(spoiled, [each.boundary for each in unseen]),
        taught_scores=score(taught),
        taught_texts=[each.text for each in taught],
    )


def validation_sample(dataset: Dataset, most: int = CALIBRATION_CLIPS) -> Iterator[Row]:
    """From all over the split: its first clips may be those of one speaker, or of a few classes."""
    step = (dataset.count("val") - 1) // most + 1
    return islice(read_with_arrow(dataset.shards("val")), 0, None, max(step, 1))


def _profile_clips(job: Job, held_out: Collection[str]) -> set[str]:
    each = min(CLIPS_PER_PROFILE, MOST_PROFILE_CLIPS // len(job.labels))
    if job.task != "word" or each < FEWEST_PER_PROFILE:
        return set()
    chosen, counts = set(), Counter[str]()
    columns = ["crop_digest", "id", "text"]  # in the order of a hash, so from all speakers and sittings
    for _, clip, text in sorted(records_of(job.dataset.table("train", columns), columns)):
        if clip not in held_out and counts[text] < each:
            chosen.add(clip)
            counts[text] += 1
    return chosen


def _training_rows(dataset: Dataset, ids: Collection[str]) -> Iterator[Row]:
    places = records_of(dataset.table("train", ["id", "shard"]), ["id", "shard"]) if ids else ()
    names = {shard for clip, shard in places if clip in ids}
    shards = [shard for shard in dataset.shards("train") if shard.rpartition("/")[2] in names]
    return (row for row in read_with_arrow(shards) if row["id"] in ids)


def spoil(pixels: np.ndarray, number: int) -> np.ndarray:
    """The same mouth saying nothing: in turn frozen, played backwards, and shuffled."""
    rng = np.random.default_rng(number)
    frames = np.arange(len(pixels))
    return pixels[
        (np.full_like(frames, rng.choice(frames)), frames[::-1], rng.permutation(frames))[number % 3]
    ]
