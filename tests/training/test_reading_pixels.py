from importlib.resources import files

import numpy as np
import pytest

from lipray import mouth_crop
from lipray.config.loading import load_recipe
from lipray.corpora import list_clips
from lipray.corpora.drawn import draw_corpus
from lipray.training.job import Job
from support.datasets import write_dataset
from support.training import trained


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    manifest = draw_corpus(tmp_path_factory.mktemp("drawn"), clips=160)
    changes = [f"data.source={manifest}", "train.epochs=20"]
    recipe = load_recipe(files("lipray.cli") / "templates" / "demo.yaml", changes)
    clips = list_clips(recipe.data)
    return recipe, clips, [mouth_crop(clip.path) for clip in clips]


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_demo_model_reads_held_out_clips_unless_its_labels_are_shuffled(demo, tmp_path, shuffled):
    recipe, clips, crops = demo
    texts = np.array([clip.text for clip in clips])
    taught = np.array([clip.split == "train" for clip in clips])
    if shuffled:
        texts[taught] = np.random.default_rng(0).permutation(texts[taught])
    rows = zip(texts.tolist(), np.where(taught, "train", "val").tolist(), crops, strict=True)
    job = Job.plan("sentence", recipe.model, recipe.train, write_dataset(tmp_path / "dataset", rows))
    wer = trained(job, tmp_path)[0].history[-1].val_error
    assert wer > 0.6 if shuffled else wer < 0.1
