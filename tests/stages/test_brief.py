"""Little work is done without Ray, to the same end."""

import os
import signal
import subprocess
import sys
import time
from unittest.mock import Mock

import psutil
import pytest

from lipray.config.cluster import Cluster
from lipray.config.recipe import Recipe
from lipray.corpora.clip import Clip
from lipray.errors import LiprayError
from lipray.shards.dataset import dataset_folder
from lipray.stages import extract, spreading, train_workers
from lipray.stages.spreading import is_brief
from lipray.stages.train import train
from support.cropping import Corpus, ScriptedCropper
from support.processes import is_alive
from support.training import CALM, TINY, flash_dataset


def test_much_work_or_a_cluster_is_never_brief(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    assert is_brief(256, [Clip("a", "/a.mp4", "100000000-1", "")])
    assert not is_brief(257)
    assert not is_brief(1, [Clip("a", "/a.mp4", "300000000-1", "")])
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    assert not is_brief(1)


def test_threads_extract_what_ray_does_and_survive_a_crash(ray_cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(extract, "Cropper", ScriptedCropper)
    corpus = Corpus(tmp_path / "corpus", str(tmp_path / "ray")).fill(40)
    corpus.put("c1", "crash")
    on_ray = extract.extract(corpus.recipe(), Cluster())

    monkeypatch.delenv("RAY_ADDRESS")
    monkeypatch.setattr(spreading, "ray_session", lambda: pytest.fail("it asked for Ray"))
    here = extract.extract(corpus.recipe().model_copy(update={"storage": str(tmp_path / "here")}), Cluster())
    assert (here.dataset.id, here.reasons) == (on_ray.dataset.id, {"decoder_crash": 1})


DRIVER = """
import ray
from lipray.stages.runtime import one_session, ray_session

with one_session():
    print(ray.is_initialized())
    with one_session(), ray_session():
        pass
    print(ray.is_initialized())
print(ray.is_initialized())
"""


def test_ray_starts_at_the_first_need_and_stays_for_the_later_stages(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    told = subprocess.check_output([sys.executable, "-c", DRIVER], text=True)
    assert told.split() == ["False", "True", "False"]


def test_ctrl_c_does_not_wait_for_a_stuck_decoder_and_leaves_no_process(tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    corpus = Corpus(tmp_path / "corpus", str(tmp_path / "storage")).fill(20)
    corpus.put("c1", "block once")
    with psutil.Popen(
        [sys.executable, "-m", "support.cropping", corpus.recipe().model_dump_json()]
    ) as driver:
        while not (corpus.folder / "c1.acted").exists():
            assert driver.poll() is None
            time.sleep(0.05)
        decoders = driver.children()
        driver.send_signal(signal.SIGINT)
        assert driver.wait(20) != 0
    assert 1 <= len(decoders) <= os.cpu_count()
    psutil.wait_procs(decoders, timeout=5)
    assert not any(map(is_alive, decoders))


@pytest.fixture
def trained(tmp_path, monkeypatch):
    """Trains a word model and its folds on one machine. Ray Train's part fails the call."""
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(train_workers, "train_on_workers", Mock(side_effect=RuntimeError("asked for Ray")))
    dataset = flash_dataset(dataset_folder(tmp_path, "tiny"))

    def trained(epochs=20, **resources):
        settings = {"epochs": epochs, "batch_size": 8, "augment": CALM}
        fields = {"name": "tiny", "storage": str(tmp_path), "task": "word", "data": {"source": "."}}
        recipe = Recipe.model_validate(fields | {"model": TINY, "train": settings})
        return train(recipe, Cluster(train=resources), dataset)

    return trained


def test_a_little_training_is_done_here_with_its_folds(trained, capsys):
    metrics = trained(gpu=False).metrics
    assert metrics["val_top1_error"] == 0
    assert metrics["cv_top1_error"] < 0.25
    assert "Training on 32 clips for 20 epochs, on the CPU" in capsys.readouterr().err


@pytest.mark.parametrize("asked", [{"epochs": 200}, {"workers": 1}, {"cpus_per_worker": 1}])
def test_more_training_or_a_wish_for_workers_goes_to_ray(trained, asked):
    with pytest.raises(RuntimeError, match="asked for Ray"):
        trained(**asked)


def test_a_lost_shard_is_told_with_the_remedy(trained, tmp_path):
    for shard in tmp_path.glob("datasets/tiny/shards/*.parquet"):
        shard.unlink()
    with pytest.raises(LiprayError, match=r"\.parquet(.|\n)*run the command again"):
        trained()
