"""Each recipe in jobs/, with its real network, on a miniature corpus in the real layout."""

import math
from functools import partial

import pytest

from lipray import Recognizer
from lipray.config.cluster import Cluster
from lipray.config.loading import load_recipe
from lipray.models.official import RELEASED
from lipray.shards.codec import decode_crop
from lipray.stages import train
from lipray.stages.extract import extract
from lipray.storage import locate
from support import corpora
from support.bundles import untrained_bundle
from support.needs import ROOT
from support.training import train_here

# Between them, these sentences have every letter that GRID's grammar needs.
CODES = ["bbaf3s", "lgwz9n", "prbj1p", "swik6n", "bbbq7a", "lgam2s"]
write_grid = partial(corpora.write_grid, speakers=["s3"], codes=CODES)


def write_grid_with_manifest(root):
    write_grid(root)
    splits = ["train"] * 6 + ["val"]
    corpora.draw_clip(root / "s3" / "sgaa1s.mp4", "set green at a one soon")
    corpora.write(root / "alignments" / "s3" / "sgaa1s.align", corpora.grid_alignment("sgaa1s"))
    rows = [
        f"s3/{code}.mp4,{corpora.sentence_of(code)},{split}\n"
        for code, split in zip([*CODES, "sgaa1s"], splits, strict=True)
    ]
    corpora.write(root / "manifest.csv", "path,text,split\n" + "".join(rows))
    return root


RECIPES = {
    "lrw": corpora.write_lrw,
    "lrw-released": corpora.write_lrw,
    "lrw-search": corpora.write_lrw,
    "lrw1000": corpora.write_lrw1000,
    "lrs3": corpora.write_lrs3,
    "grid": write_grid_with_manifest,
    "grid-cpu": lambda root: write_grid_with_manifest(root) / "manifest.csv",
    "grid-words-cpu": write_grid_with_manifest,
    "phrases-cpu": write_grid_with_manifest,
    "new-speaker-cpu": lambda root: write_grid_with_manifest(root) / "manifest.csv",
    "grid-search-cpu": write_grid_with_manifest,
}


def test_the_released_recipe_has_the_architecture_of_the_authors_checkpoints():
    assert load_recipe(ROOT / "jobs" / "lrw-released.yaml").model == RELEASED


def test_no_recipe_is_left_out():
    names = {path.stem for path in (ROOT / "jobs").glob("*.yaml")}
    assert names - {"runtime-env", "runtime-env-pip"} == RECIPES.keys()


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_makes_a_model_from_its_corpus(name, ray_cluster, tmp_path, monkeypatch):
    # Starting Ray Train takes longer than these epochs, and has tests of its own.
    monkeypatch.setattr("lipray.stages.train_workers.train_on_workers", train_here)
    changes = [f"data.source={RECIPES[name](tmp_path / 'corpus')}", f"storage={tmp_path}"]
    if name == "phrases-cpu":
        changes += ["data.grid.labels=[]", "data.grid.phrase_words=[2, 3]"]  # validation says a taught one
    if name == "new-speaker-cpu":
        untrained_bundle().write(locate(tmp_path / "parent"))
        changes.append(f"train.init_from={tmp_path / 'parent'}")
    recipe = load_recipe(ROOT / "jobs" / f"{name}.yaml", [*changes, "train.epochs=1", "train.batch_size=4"])
    extraction = extract(recipe, Cluster())
    training = train.train(recipe, Cluster(), extraction.dataset)

    crop = decode_crop(extraction.dataset.table("val", ["crop"])["crop"][0].as_py())
    reader = Recognizer.load(training.model)
    (scores,) = reader.log_probs([crop], [(0.4, 0.7)])
    assert extraction.rejected == 0
    assert crop.shape[1:] == ((122, 122) if name == "lrw1000" else (96, 96))
    assert scores.shape == ((len(crop),) if recipe.task == "sentence" else ()) + (len(reader.labels),)
    assert 0 < training.metrics["val_loss"] < math.inf
