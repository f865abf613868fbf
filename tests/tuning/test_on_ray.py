"""One real search, whose driver is killed, and all that follows from it."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import ray
from ray.util import placement_group_table
from typer.testing import CliRunner

from lipray.cli.main import app
from lipray.config.cluster import Cluster
from lipray.config.loading import load_recipe
from lipray.errors import LiprayError
from lipray.shards.dataset import dataset_folder
from lipray.stages import evaluate_workers, extract, tune_workers
from lipray.stages.tune import tune
from lipray.stages.tune_workers import Seating
from lipray.storage import locate
from lipray.tuning.leaderboard import Leaderboard
from support.serving import eventually
from support.training import WORDS, flash_dataset, flashes
from support.tuning import RATE, open_search, read_here, write_recipe

GOOD, HOPELESS, DIVERGING = 0.01, 1e-9, 1e30
# ASHA lets the first trial finish, whatever it is. The seed puts them in this order.
PLANTED = {"space": {RATE: {"grid": [GOOD, DIVERGING, HOPELESS]}}, "seed": 0, "first_rung": 3}
LIPRAY = [sys.executable, "-m", "lipray"]


def reservations():
    return [group for group in placement_group_table().values() if group["state"] != "REMOVED"]


@pytest.fixture(scope="module")
def searched(ray_cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    dataset = flash_dataset(dataset_folder(folder, "tiny"))
    (folder / "cluster.yaml").write_text("tune: {max_concurrent_trials: 1}")
    job = [str(write_recipe(folder, PLANTED, epochs=20)), "--cluster", str(folder / "cluster.yaml")]
    with subprocess.Popen([*LIPRAY, "tune", *job], stderr=subprocess.PIPE, text=True) as driver:
        said = ""
        while "finished at epoch" not in said:
            line = driver.stderr.readline()
            assert line, said
            said += line
        driver.kill()
    assert not (folder / "models").exists()
    before = [json.loads(path.read_text()) for path in folder.glob("searches/*/*/trials/*.json")]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lipray.training.folds.FEW_CLIPS", 0)
        patch.setattr(evaluate_workers, "read_on_workers", read_here)
        # These crops come from no video.
        patch.setattr(extract, "extract", lambda *_: SimpleNamespace(dataset=dataset, summary=str))
        runs = [
            CliRunner().invoke(app, ["run", *job, *more], catch_exceptions=False) for more in ([], ["--json"])
        ]
    (search,) = folder.glob("searches/tiny/*")
    board = Leaderboard.find(locate(search))
    return SimpleNamespace(folder=folder, before=before, runs=runs, search=search, board=board)


def test_the_good_setting_wins_the_hopeless_one_is_stopped_and_a_failure_is_recorded(searched):
    rows = [(trial.settings[RATE], trial.state, len(trial.history)) for trial in searched.board.trials]
    assert rows == [(GOOD, "finished", 20), (HOPELESS, "stopped", 3), (DIVERGING, "failed", 0)]
    printed = searched.runs[0].stdout
    assert "winner" in printed.splitlines()[1]
    assert "training has diverged" in printed
    assert "Epochs: 23 of 40." in printed
    assert load_recipe(searched.search / "winner.yaml").train.learning_rate == GOOD
    eventually(lambda: not reservations())


def test_nothing_is_trained_twice(searched):
    (kept,) = [trial for trial in searched.before if trial["state"] == "finished"]
    assert searched.board.winner.model_dump() == kept  # its timings would differ, had it been run again
    first, second = searched.runs
    assert "Training on" not in first.stderr  # the winning trial was as long as the full training
    assert ["Searching" in run.stderr for run in (first, second)] == [True, False]
    result = json.loads(second.stdout)
    assert (result["model"], result["promoted"]) == (str(searched.folder / "models/tiny/v1"), True)
    assert (result["search"]["settings"], result["metrics"]["test_top1"]) == ({RATE: GOOD}, 1)
    assert not (searched.search / "runs").exists()


def test_only_the_winner_meets_the_test_clips_and_its_report_has_the_leaderboard(searched):
    (report,) = (searched.folder / "reports" / "tiny").iterdir()
    assert report.name.startswith("v1-test-")
    assert len(json.loads((report / "report.json").read_text())["search"]["trials"]) == 3
    page = (report / "report.html").read_text()
    assert all(text in page for text in ("<td>1e-09<td>3", "against latency", 'class="faint"'))


def test_the_name_is_served_by_the_winner(searched, tmp_path):
    command = [*LIPRAY, "serve", str(searched.folder / "models" / "tiny"), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            for word in WORDS:
                np.save(crop := Path(tmp_path, "crop.npy"), flashes(word, np.random.default_rng(1)))
                answer = httpx.post(
                    f"{url}/v1/predict", files={"file": crop.read_bytes()}, timeout=60, trust_env=False
                ).json()
                assert (answer["text"], answer["model"]) == (word, "tiny/v1")
        finally:
            server.terminate()


def test_a_trial_of_two_workers_stops_when_the_minutes_are_over_and_frees_them(
    ray_cluster, flashing, tmp_path
):
    budget = {"space": {RATE: {"uniform": [1e-3, 1e-2]}}, "minutes": 1e-6}
    search = open_search(tmp_path, flashing, budget)
    (trial,) = tune(search.recipe, Cluster(tune={"workers_per_trial": 2}), flashing).leaderboard.trials
    assert (trial.state, len(trial.history)) == ("stopped", 1)
    eventually(lambda: not reservations(), seconds=10)
    eventually(lambda: ray.available_resources()["CPU"] == ray.cluster_resources()["CPU"], seconds=10)


def test_a_search_in_which_every_trial_crashes_says_why_and_keeps_nothing(
    ray_cluster, flashing, tmp_path, s3
):
    space = {"model.backend.kind": {"grid": ["support.tuning:Fragile"]}}
    search = open_search(tmp_path, flashing, {"space": space}, storage=s3)
    with pytest.raises(LiprayError, match=r"^every trial failed, the first with: ArithmeticError: planted$"):
        tune(search.recipe, Cluster(train={"max_failures": 0}), flashing)
    assert not open_search(tmp_path, flashing, {"space": space}, storage=s3).trials


def test_trials_share_a_gpu_but_teams_cannot(monkeypatch):
    for name, answer in {"is_embedded": True, "most_cores": 16, "most_gpus": 2}.items():
        monkeypatch.setattr(tune_workers, name, lambda answer=answer: answer)
    shared = Seating.of(Cluster(tune={"gpus_per_worker": 0.25}))
    assert (shared.reservation["GPU"], shared.trials_at_once) == (0.25, 8)
    assert Seating.of(Cluster(tune={"workers_per_trial": 2})).trials_at_once == 1
    for asked, message in [
        ({"workers_per_trial": 2, "gpus_per_worker": 0.5}, "only trials of one worker"),
        ({"workers_per_trial": 3}, "asks for 3 GPUs, and this machine has 2"),
    ]:
        with pytest.raises(LiprayError, match=message):
            Seating.of(Cluster(tune=asked))
