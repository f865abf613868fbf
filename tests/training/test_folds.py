from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from operator import itemgetter
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pytest

from lipray import LiprayError, Recognizer
from lipray.config.cluster import Cluster
from lipray.config.data import DataConfig
from lipray.config.recipe import Recipe
from lipray.corpora import manifest
from lipray.shards.dataset import Dataset
from lipray.shards.schema import INDEX_SCHEMA
from lipray.stages import train as stage
from lipray.training.augment import make_batch
from lipray.training.clips import read_example
from lipray.training.folds import plan_folds, train_with_folds
from lipray.training.job import Parent
from lipray.training.runs import Epoch, Progress, Run
from support.training import CALM, CPU, TINY, WORDS, flash_dataset, flashes, plan


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return flash_dataset(tmp_path_factory.mktemp("dataset"))


def folds_of(dataset, storage, task="word", **settings):
    job = plan(dataset, task, **settings)
    return plan_folds(job, Run.open(storage, "tiny", job))


def test_folds_share_every_label_evenly_and_keep_copies_together(tmp_path):
    copy = ("ab", "train", flashes("ab", np.random.default_rng(5)))
    dataset = flash_dataset(tmp_path / "dataset", each=8, extra=[copy, copy])
    rows = {row["id"]: row for row in dataset.table("train", ["id", "text", "crop_digest"]).to_pylist()}
    folds = [[rows[clip] for clip in fold.held_out] for fold in folds_of(dataset, tmp_path)]
    assert sorted(row["id"] for fold in folds for row in fold) == sorted(rows)
    assert sum(len({row["crop_digest"] for row in fold}) for fold in folds) == len(rows) - 1
    assert [Counter(row["text"] for row in fold)["ba"] for fold in folds] == [2] * 4


def renamed(dataset, ids):
    """The index of a dataset whose first training clips have these ids."""
    index = dataset.index().to_pylist()
    first = sorted((row for row in index if row["split"] == "train"), key=itemgetter("id"))
    for row, id in zip(first, ids, strict=False):
        row["id"] = id
    return patch.object(Dataset, "index", return_value=pa.Table.from_pylist(index, INDEX_SCHEMA))


def test_overlapping_clips_of_a_manifests_video_are_in_one_fold(dataset, tmp_path):
    (tmp_path / "manifest.csv").write_text(
        "path,text,start,end\n"
        "a.mp4,ab,,2\na.mp4,ab,1.5,3\na.mp4,ab,2.9,\nb.mp4,ab,,\nb.mp4,ab,7,8\nb.mp4,ab,9,10\n"
    )
    ids = [clip.id for clip in manifest.read(DataConfig(source=str(tmp_path / "manifest.csv")))]
    with renamed(dataset, ids):
        folds = folds_of(dataset, tmp_path)
    places = [fold.number for id in ids for fold in folds if id in fold.held_out]
    assert places == [places[0]] * 3 + [places[3]] * 3
    assert places[0] != places[3]


def test_clips_that_only_touch_are_dealt_in_turn(dataset, tmp_path):
    with renamed(dataset, [f"a.mp4#{second:.1f}-{second + 1:.1f}" for second in range(32)]):
        rows = dataset.table("train", ["text", "crop_digest", "id"])
        folds = folds_of(dataset, tmp_path)
    ids = rows.sort_by([("text", "ascending"), ("crop_digest", "ascending")])["id"].to_pylist()
    assert [fold.held_out for fold in folds] == [set(ids[number::4]) for number in range(4)]


def test_a_label_whose_clips_all_overlap_cannot_be_cross_validated(dataset, tmp_path):
    with (
        renamed(dataset, [f"a.mp4#0.{tenth}-2.0" for tenth in range(8)]),
        pytest.raises(LiprayError, match="'ab' has only 1 training clips that share no frames"),
    ):
        folds_of(dataset, tmp_path, folds=4)


def test_folds_report_decode_nothing_again_and_never_train_on_what_they_hold_out(dataset, tmp_path):
    job, steps, seen = plan(dataset, "word", epochs=1), {}, defaultdict(set)
    run = Run.open(tmp_path, "tiny", job)
    folds = plan_folds(job, run)

    def note(examples, job, *rest):
        seen[id(job)].update(clip.id for clip in examples)
        return make_batch(examples, job, *rest)

    with (
        patch("lipray.training.loop.make_batch", note),
        patch("lipray.training.clips.read_example", wraps=read_example) as decode,
    ):
        train_with_folds(folds, job, run, CPU, None, lambda status: steps.update({status.fold: status.step}))
    assert steps == {0: 4, 1: 3, 2: 3, 3: 3, 4: 3}
    assert decode.call_count == dataset.count("train") + dataset.count("val")
    assert [seen[id(job)] - seen[id(fold.job)] for fold in folds] == [fold.held_out for fold in folds]


def test_a_folds_checkpoint_counts_as_getting_further(dataset, storage):
    run = Run.open(storage, "tiny", job := plan(dataset, "word"))
    fold = plan_folds(job, run)[0]
    for advance in (partial(fold.run.save, Progress(step=1)), partial(fold.run.finish, Progress())):
        reached = run.milestones()
        advance({})
        assert run.milestones() - reached


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"task": "sentence"}, "only word models"), ({"memory_gb": 0}, "do not fit"), ({}, "only 3 training")],
)
def test_impossible_folds_are_left_out_unless_they_were_asked_for(tmp_path, settings, cause):
    dataset = flash_dataset(tmp_path / "dataset", each=3)
    assert folds_of(dataset, tmp_path, **settings) == []
    with pytest.raises(LiprayError, match=cause):
        folds_of(dataset, tmp_path, folds=4, **settings)


def test_a_fine_tuning_is_not_cross_validated(dataset, tmp_path):
    job = replace(plan(dataset, "word"), parent=Parent("earlier", "word", WORDS, {}))
    assert plan_folds(job, Run.open(tmp_path, "tiny", job)) == []


def test_the_stage_reports_the_error_of_clips_that_were_held_out(tmp_path, monkeypatch):
    """A clip under the wrong label is learned by heart, but misread by the fold that lacks it."""
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    rng = np.random.default_rng(1)
    dataset = flash_dataset(tmp_path / "dataset", extra=[("ab", "train", flashes("ca", rng))])
    settings = {"epochs": 20, "batch_size": 8, "folds": 2, "augment": CALM}
    recipe = Recipe(
        name="x", storage=str(tmp_path), task="word", data={"source": "."}, model=TINY, train=settings
    )
    training = stage.train(recipe, Cluster(), dataset)
    assert 1 / 33 <= training.metrics["cv_top1_error"] < 0.2
    assert "by cross-validation" in training.summary()
    assert Recognizer.load(training.model).decoder.profiles.typical.shape == (len(WORDS), len(WORDS))


def test_with_few_validation_clips_only_a_late_epoch_can_be_the_best(dataset):
    job = plan(dataset, epochs=10)
    rest = {"loss": 0, "val_loss": 0, "clips_per_second": 0, "waiting_share": 0}
    history = [Epoch(epoch=n, val_error={2: 0, 9: 0.1}.get(n, 0.5), **rest) for n in range(1, 11)]
    assert Progress(history=history, first_candidate=job.first_candidate).best.epoch == 9
    assert Progress(history=history).best.epoch == 2
