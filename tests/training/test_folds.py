from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from lipray import LiprayError, Recognizer
from lipray.config.cluster import Cluster
from lipray.config.recipe import Recipe
from lipray.stages import train as stage
from lipray.training import feed
from lipray.training.folds import plan_folds
from lipray.training.job import Parent
from lipray.training.runs import Epoch, Progress, Run
from support.training import CALM, CPU, TINY, WORDS, flash_dataset, flashes, plan, train_here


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


def test_a_fold_never_trains_on_what_it_holds_out(dataset, tmp_path, monkeypatch):
    seen, read_example = set(), feed.read_example
    monkeypatch.setattr(
        feed, "read_example", lambda row, view: seen.add(row["id"]) or read_example(row, view)
    )
    fold = folds_of(dataset, tmp_path, epochs=1)[0]
    fold.train(CPU, feed.read_with_arrow)
    assert set(dataset.table("train", ["id"])["id"].to_pylist()) - seen == fold.held_out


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
    monkeypatch.setattr(stage, "train_on_workers", train_here)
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
