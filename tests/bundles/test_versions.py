"""A later version against the promoted one."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

import pytest
from typer.testing import CliRunner

from lipray.bundles.bundle import MANIFEST, WEIGHTS, Lineage
from lipray.bundles.registry import POINTER, Promotion, Registry
from lipray.cli.main import app
from lipray.config.cluster import Cluster
from lipray.config.loading import vary
from lipray.config.recipe import Recipe
from lipray.errors import LiprayError
from lipray.evaluation.comparison import Comparison
from lipray.shards.dataset import dataset_folder
from lipray.stages import evaluate_workers
from lipray.stages.clean import clean
from lipray.stages.compare import challenge
from lipray.storage import locate, publish
from support.bundles import untrained_bundle
from support.datasets import write_dataset
from support.evaluation import noise, outcome
from support.training import flash_dataset
from support.tuning import read_here, write_recipe

VAL = [f"clip{number:04}" for number in range(2, 6)]


class Ward:
    """A name whose versions each read some clips right, and the others wrong."""

    def __init__(self, storage, monkeypatch):
        self.recipe = Recipe(name="tiny", storage=str(storage), task="word", data={"source": "/gone.csv"})
        self.registry, self.right = Registry.of(storage, "tiny"), {}
        self.extract(["train"] * 2 + ["val"] * 4)
        monkeypatch.setattr(evaluate_workers, "read_on_workers", self.read)

    def extract(self, splits, pictures=range(6)):
        rows = [("a", split, noise(seed, 3)) for split, seed in zip(splits, pictures, strict=True)]
        self.dataset = write_dataset(dataset_folder(self.recipe.storage, "tiny"), rows)

    def add(self, right=(), labels=("a", "b"), **settings):
        recipe = vary(self.recipe, {f"train.{key}": value for key, value in settings.items()}).model_dump()
        lineage = Lineage(key="k", dataset=self.dataset.id, run="r", recipe=recipe, epoch=1, history=[])
        bundle = untrained_bundle("word", labels)
        version = self.registry.add(
            replace(bundle, manifest=bundle.manifest.model_copy(update={"lineage": lineage}))
        )
        self.registry.promote_if_first(version)
        self.right[version] = right
        return version

    def read(self, candidate, dataset, split, cluster):
        ids = dataset.table(split, ["id"])["id"].to_pylist()
        return [
            outcome("a", "a" if clip in self.right[candidate.model.name] else "b", id=clip) for clip in ids
        ]

    def challenge(self, version, promote=True):
        return challenge(self.recipe, Cluster(), self.dataset, self.registry.folder / version, promote)


@pytest.fixture
def ward(tmp_path, monkeypatch):
    return Ward(tmp_path, monkeypatch)


def test_only_a_better_version_is_promoted_and_only_when_asked(ward):
    ward.add(VAL[:2])
    for right, promote, verdict in [
        (VAL[:1], True, "worse"),
        (VAL[2:], True, "no better"),
        (VAL, False, "better"),
    ]:
        standing = ward.challenge(ward.add(right), promote)
        assert f"is {verdict} than the promoted v1" in standing.comparison.summary()
        assert (standing.promoted, ward.registry.promoted()) == (False, "v1")
    for _ in range(2):  # and again after a roll-back
        assert (ward.challenge("v4").promoted, ward.registry.promoted()) == (True, "v4")
        ward.registry.promote("v1")


def test_a_version_that_is_no_better_says_which_label_it_adds(ward):
    ward.add(VAL)
    assert len(ward.challenge(ward.add(VAL)).lines()) == 1
    assert "It knows 'c'" in ward.challenge(ward.add(VAL, ("a", "b", "c"))).lines()[1]


def test_clips_that_the_promoted_one_trained_on_are_left_out_even_after_cleaning(ward):
    ward.add(["clip0000", "clip0002"])
    # Its first training clip comes back under another id, and the other's id gets new pixels.
    ward.extract(["train", "val", "val", "val", "val", "train"], pictures=[7, 8, 0, 3, 4, 5])
    assert clean(ward.recipe).files
    comparison = ward.challenge(ward.add(["clip0003"])).comparison
    assert (comparison.clips, comparison.error, comparison.promoted_error) == (2, 0.5, 1)


def test_a_fine_tuned_model_has_seen_what_its_parent_saw(ward):
    ward.add()
    ward.extract(["val"] * 4 + ["train"] * 2)
    ward.registry.promote(ward.add())
    assert ward.challenge(ward.add()).comparison.clips == 4
    assert ward.challenge(ward.add(init_from=str(ward.registry.folder / "v1"))).comparison.clips == 2


@pytest.mark.parametrize("cause", ["trained on every validation clip", "is gone"])
def test_without_a_fair_comparison_nothing_is_promoted(ward, cause):
    ward.add()
    if cause == "is gone":
        shutil.rmtree(ward.dataset.location)
    ward.extract(["val"] * 2 + ["train"] * 4)
    standing = ward.challenge(ward.add(["clip0000", "clip0001"]))
    assert cause in standing.obstacle
    assert (standing.promoted, ward.registry.promoted()) == (False, "v1")


def test_of_runs_that_finish_together_all_are_kept_and_the_best_is_promoted(storage, monkeypatch):
    ward, together, succeed = Ward(storage, monkeypatch), Barrier(3), Registry.succeed
    ward.add()

    def at_once(registry, beaten, version):
        if beaten.version == "v1":
            together.wait(30)
        return succeed(registry, beaten, version)

    def end_run(right):
        ward.challenge(version := ward.add(right))
        return version

    monkeypatch.setattr(Registry, "succeed", at_once)
    with ThreadPoolExecutor(3) as runs:
        versions = list(runs.map(end_run, [VAL[:2], VAL, VAL[:1]]))
    assert (sorted(versions), ward.registry.promoted()) == (["v2", "v3", "v4"], versions[1])


def test_the_pointer_can_be_read_while_others_replace_it(s3):
    registry = Registry.of(s3, "tiny")

    def promote(number):
        publish(registry.folder / POINTER, Promotion.now(f"v{number}").dump())
        return registry.promoted()

    with ThreadPoolExecutor(4) as runs:
        assert all(runs.map(promote, range(60)))


def test_a_slow_run_does_not_undo_a_later_promotion(ward, monkeypatch):
    registry = ward.registry
    ward.add(), ward.add(), ward.add()

    def late(path, *content, **options):
        if path.name == POINTER:
            monkeypatch.setattr("lipray.bundles.registry.publish", publish)
            publish(path, *content)  # as a run that lost to v2 would
            assert registry.succeed(registry.promotion(), "v3")
        publish(path, *content, **options)

    monkeypatch.setattr("lipray.bundles.registry.publish", late)
    assert (registry.succeed(registry.promotion(), "v2"), registry.promoted()) == (False, "v3")


def test_a_small_difference_is_called_noise():
    def summary(right):
        ours = [outcome("a", "ab"[clip >= right], id=str(clip)) for clip in range(20)]
        theirs = [outcome("a", "b", id=str(clip)) for clip in range(20)]
        return Comparison.of("top1_error", set(map(str, range(20))), {"v2": ours, "v1": theirs}).summary()

    assert ["within noise" in summary(right) for right in (2, 8)] == [True, False]


def test_damage_to_one_version_blocks_no_other(ward):
    registry = ward.registry
    ward.add(), ward.add(epochs=3), ward.add(epochs=5)
    (registry.folder / "v1" / MANIFEST).write_text("{")
    (registry.folder / "v2" / WEIGHTS).write_text("")
    assert registry.find("k") == "v3"
    listed = CliRunner().invoke(app, ["models", "list", str(registry.folder)]).stdout.splitlines()
    assert [line.split("  ")[-1].strip() for line in listed] == [
        "is damaged, or from a newer release",
        "train.epochs=3",
        "train.epochs=5",
    ]

    (registry.folder / POINTER).write_text("")
    with pytest.raises(LiprayError, match="lipray models promote"):
        registry.promoted()
    registry.promote("v3")
    assert registry.promoted() == "v3"


def test_a_later_version_does_not_promote_itself_when_none_is_promoted(ward):
    ward.add()
    (ward.registry.folder / POINTER).unlink()
    assert not ward.challenge(ward.add(VAL), promote=False).promoted
    assert ward.registry.promoted() is None


def test_cleaning_spares_the_dataset_of_an_unfinished_search(ward, monkeypatch):
    monkeypatch.setattr("lipray.stages.clean._withdrawn", lambda *_: [])
    search = ward.registry.folder.parents[1] / "searches/tiny/0123"
    publish(search / "search.json", json.dumps({"dataset": ward.dataset.id}).encode())
    ward.extract(["val"] * 2 + ["train"] * 4)
    assert f"delete {search}" in clean(ward.recipe).summary()
    publish(search / "leaderboard.json", b"{}")
    assert clean(ward.recipe).files


def test_a_run_ends_with_the_comparison_and_the_command(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluate_workers, "read_on_workers", read_here)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr("lipray.training.folds.FEW_CLIPS", 0)
    flash_dataset(dataset_folder(tmp_path, "tiny"))
    recipe, name = str(write_recipe(tmp_path, None, epochs=20)), tmp_path / "models" / "tiny"

    def lipray_train(*more):
        return CliRunner().invoke(app, ["train", recipe, *more], catch_exceptions=False).stdout

    assert "promote" not in lipray_train("--set", "train.learning_rate=1e-9", "--set", "train.epochs=1")
    printed = lipray_train()
    assert "v2 is better than the promoted v1: top-1 error 0.0%" in printed
    assert f"lipray models promote {name} v2\n" in printed
    result = json.loads(lipray_train("--promote-if-better", "--json"))
    assert (result["promoted"], result["comparison"]["clips"], Registry(locate(name)).promoted()) == (
        True,
        8,
        "v2",
    )
