import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from lipray.bundles.bundle import read_manifest
from lipray.bundles.parent import plan_job
from lipray.config.cluster import Cluster
from lipray.config.loading import load_recipe
from lipray.errors import LiprayError
from lipray.shards.dataset import dataset_folder
from lipray.stages.train import train
from lipray.training.runs import Run
from support.processes import descendants
from support.training import TINY, flash_dataset

ONE_WORKER = Cluster(train={"workers": 1, "cpus_per_worker": 1})


def write_recipe(folder, storage, **train):
    settings = {
        "name": "tiny",
        "storage": str(storage),
        "data": {"source": "."},
        "model": TINY,
        "train": {"batch_size": 8} | train,
    }
    (folder / "recipe.yaml").write_text(yaml.safe_dump(settings))
    return folder / "recipe.yaml", flash_dataset(dataset_folder(storage, "tiny"))


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


def workers(kind="RayTrainWorker"):
    """Of the tests' own Ray, which is a child of this process."""
    return set(descendants(f"ray::{kind}"))


def test_training_outlives_a_worker_and_then_its_driver(ray_cluster, storage, tmp_path):
    path, dataset = write_recipe(tmp_path, storage, epochs=100, checkpoint_minutes=0.005)
    (tmp_path / "cluster.yaml").write_text("train: {workers: 2}")
    recipe = load_recipe(path)
    run = Run.open(storage, "tiny", plan_job(recipe, dataset))

    def saved(epochs):
        checkpoint = run.furthest_checkpoint()
        return checkpoint and len(checkpoint[0].history) >= epochs and checkpoint[0].history

    command = [sys.executable, "-m", "lipray", "train", path, "--cluster", tmp_path / "cluster.yaml"]
    with subprocess.Popen(command) as driver:
        try:
            before_worker = wait_for(lambda: saved(1))
            assert not any(map(workers, ["DatasetManager", "PlacementGroupCleaner", "PreemptionWatcher"]))
            first_team = workers()
            next(iter(first_team)).kill()
            wait_for(lambda: workers() - first_team)
            reached = len(saved(1))
            before_driver = wait_for(lambda: saved(reached + 1))
        finally:
            driver.kill()
    wait_for(lambda: not workers())
    assert run.result() is None

    history = read_manifest(train(recipe, ONE_WORKER, dataset).model).lineage.history
    assert [epoch["epoch"] for epoch in history] == list(range(1, 101))
    for earlier in (before_worker, before_driver):  # their timings would differ, had they been run again
        assert history[: len(earlier)] == [epoch.model_dump() for epoch in earlier]


def test_divergence_on_a_worker_reaches_the_user_as_one_message(ray_cluster, tmp_path):
    path, dataset = write_recipe(tmp_path, tmp_path, epochs=2, learning_rate=1e30, memory_gb=0)
    with pytest.raises(LiprayError, match=r"^the loss is nan by step 4: training has diverged"):
        train(load_recipe(path), ONE_WORKER, dataset)


def test_a_worker_that_keeps_failing_ends_the_job_with_its_cause(ray_cluster, tmp_path):
    path, dataset = write_recipe(tmp_path, tmp_path)
    Path(dataset.shards("train")[0]).unlink()
    with pytest.raises(LiprayError, match=r"^training failed at every restart: .*\.parquet.*\nRun it again"):
        train(load_recipe(path), Cluster(train={"workers": 1, "max_failures": 0}), dataset)


def test_a_word_that_the_model_could_not_spell_stops_the_job_before_it_trains(tmp_path):
    path, dataset = write_recipe(tmp_path, tmp_path)
    with pytest.raises(LiprayError, match="cannot spell"):
        train(load_recipe(path, ["decode.words=[ab, zebra]"]), ONE_WORKER, dataset)
    assert not (tmp_path / "runs").exists()
