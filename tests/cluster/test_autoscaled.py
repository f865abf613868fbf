"""One cluster's life, from no workers to a served model, with a node lost in each stage."""

import csv
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Event
from types import SimpleNamespace

import httpx
import psutil
import pytest
import yaml

from lipray.config.cluster import Cluster
from lipray.config.loading import load_cluster, load_recipe
from lipray.config.nodes import CPU_WORK, GPU_WORK, SERVING
from lipray.corpora.drawn import draw_clip
from lipray.shards.dataset import Dataset, dataset_folder
from lipray.stages.extract import extract
from lipray.storage import files_under, locate, publish
from support.cluster import API_KEY, autoscaled, kill_node, node_of, wait_for
from support.processes import command_of
from support.s3 import BUCKET, free_ports
from support.serving import post, ready_crop

pytestmark = pytest.mark.timeout(1200)  # the first test to need the job waits for all of it

STORAGE = f"s3://{BUCKET}/autoscaled"
WORDS = ("cats", "milk", "soup")
SPLITS = ["train"] * 10 + ["val"] * 2 + ["test"] * 3
RECIPE = {
    "name": "words",
    "task": "word",
    "data": {"source": "videos/manifest.csv", "clips_per_shard": 5},
    "model": {
        "input": {"resize": 36, "window": 24},
        "frontend": {"stem_width": 8, "stem_frames": 3, "stem_stride": 2, "widths": [16, 24]},
        "backend": {"blocks": 1, "reduced": 48, "growth": 16},
    },
    "train": {
        "epochs": 100,
        "batch_size": 8,
        "folds": 0,
        "learning_rate": 6e-3,
        "checkpoint_minutes": 0.01,
        "augment": {"shift": 1, "time_masks": 0},
    },
}
CLUSTER = {
    "storage": STORAGE,
    "sources": {"words": f"{STORAGE}/videos/manifest.csv"},
    "idle_minutes": 0.2,
    "nodes": {
        "cpu": {"instance": "any", "cpus": 1, "spot": True, "max": 2},
        "gpu": {"instance": "any", "cpus": 8, "gpus": 1, "max": 1},
        "serve": {"instance": "any", "cpus": 2, "serve": True, "max": 2},
    },
    "train": {"gpu": False},
    "serve": {"cropping": {"cpus": 1, "max_replicas": 2}, "network": {"cpus": 1, "max_replicas": 2}},
}
CLUSTER["serve"]["scale_down_seconds"] = 1


@pytest.fixture(scope="module")
def files(tmp_path_factory, s3_server):
    folder = tmp_path_factory.mktemp("autoscaled")
    (folder / "recipe.yaml").write_text(yaml.safe_dump(RECIPE))
    (folder / "cluster.yaml").write_text(yaml.safe_dump(CLUSTER))
    rows = [(f"{word}{n}.mp4", word, split) for word in WORDS for n, split in enumerate(SPLITS)]
    for seed, (name, word, _) in enumerate(rows):
        draw_clip(folder / "videos" / name, word, seed=seed)
    with (folder / "videos" / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "text", "split"), *rows])
    for path in (folder / "videos").iterdir():
        publish(locate(STORAGE) / "videos" / path.name, path.read_bytes())
    return folder


@pytest.fixture(scope="module")
def cluster(files):
    with autoscaled(load_cluster(files / "cluster.yaml")) as running:
        yield running


@pytest.fixture(scope="module")
def job(cluster, files):
    """The whole job, and what was seen of it."""
    seen, log = SimpleNamespace(before=cluster.groups_ever_started()), files / "job.log"
    arguments = ["run", files / "recipe.yaml", "--cluster", files / "cluster.yaml", "--json"]
    submitted = cluster.submit(*arguments, log=log)

    def during_the_job(condition, pause=0.5):
        found = wait_for(lambda: submitted.poll() is not None or condition(), pause=pause)
        assert submitted.poll() is None, log.read_text()
        return found

    # Frozen in the middle of a task, one worker keeps extraction from ending before its node is killed.
    frozen = during_the_job(lambda: frozen_worker(cluster, "ray::MapBatches"))
    during_the_job(lambda: stored("datasets", ".parquet"))
    seen.extracting = len(cluster.nodes(CPU_WORK))
    kill_node(node_of(frozen))

    # Training takes only seconds, so its node is found beforehand.
    node = node_of(during_the_job(lambda: cluster.processes("ray::RayTrainWorker"))[0])
    during_the_job(lambda: stored("runs", "step-"), pause=0.05)
    kill_node(node)

    assert submitted.wait() == 0, log.read_text()
    seen.log = log.read_text()
    seen.result = json.loads(re.search(r'^{"model.*', seen.log, re.MULTILINE)[0])
    return seen


def frozen_worker(cluster, title):
    for worker in cluster.processes(title):
        with suppress(psutil.NoSuchProcess):
            worker.suspend()
            if title in command_of(worker):
                return worker
            worker.resume()
    return None


def stored(folder, part):
    return [path for path in files_under(locate(STORAGE) / folder) if part in path.name]


def test_the_cluster_has_no_lipray_and_needs_its_token(cluster):
    done = subprocess.run(
        [cluster.python, "-c", "import lipray"], env=cluster.environment, capture_output=True
    )
    assert b"No module named 'lipray'" in done.stderr
    assert httpx.get(f"{cluster.url}/api/jobs/", trust_env=False).status_code == 401


def test_a_job_grows_the_cluster_from_nothing_and_only_where_it_belongs(cluster, job):
    assert (job.before, job.extracting) == ([], 2)
    assert set(cluster.groups_ever_started()) == {CPU_WORK}
    assert "with 1 to 2 CPU workers" in job.log


def test_a_node_lost_in_extraction_changes_nothing_in_the_dataset(job, files, ray_cluster):
    undisturbed = extract(load_recipe(files / "recipe.yaml"), Cluster()).dataset
    dataset = Dataset.open(dataset_folder(STORAGE, "words"))
    assert dataset.manifest.counts == {"train": 30, "val": 6, "test": 9}
    assert dataset.id == undisturbed.id  # a hash of every label and pixel


def test_a_node_lost_in_training_still_gives_a_working_model(job):
    assert len(re.findall(r"^Started \d CPU workers?\.$", job.log, re.MULTILINE)) >= 2
    assert job.result["metrics"]["test_top1"] >= 8 / 9


def test_the_log_is_plain_lines(job):
    ours = job.log.partition("Running entrypoint")[2].partition('{"model"')[0].splitlines()[1:]
    starts = ("Extracting", "45 clips", "Dataset", "Training", "Started", "Evaluating")
    assert [line for line in ours if not (line.startswith(starts) and line.isprintable())] == []
    assert len(ours) >= 4


def test_a_failed_stage_fails_the_job_with_its_remedy(cluster, files):
    submitted = cluster.submit("run", "jobs/grid.yaml", log=files / "failed.log")
    assert submitted.wait() != 0
    assert "error: storage is in the job's working directory" in (files / "failed.log").read_text()


@pytest.fixture(scope="module")
def client(cluster, files, job):
    """Of a model whose deploying job has ended."""
    (port,) = free_ports(1)
    arguments = ["serve", f"{STORAGE}/models/words", "--cluster", files / "cluster.yaml", "--detach"]
    submitted = cluster.submit(*arguments, "--port", port, log=files / "serve.log")
    assert submitted.wait() == 0, (files / "serve.log").read_text()
    key = {"Authorization": f"Bearer {API_KEY}"}
    with httpx.Client(
        base_url=f"http://127.0.0.1:{port}", headers=key, timeout=120, trust_env=False
    ) as client:
        yield client


def test_a_served_model_outlives_its_job_on_nodes_that_only_serve(cluster, client, files):
    draw_clip(files / "new.mp4", "milk", seed=99)
    assert post(client, (files / "new.mp4").read_bytes()).json()["text"] == "milk"
    assert client.get("/v1/model", headers={"Authorization": ""}).status_code == 401
    replicas = cluster.processes("ray::ServeReplica")
    assert {node_of(each) for each in replicas} == set(cluster.nodes(SERVING)) != set()


def test_the_nodes_of_the_job_are_given_back(cluster, job):
    wait_for(lambda: not cluster.nodes(CPU_WORK))


def test_load_adds_replicas_and_a_node_for_them_and_quiet_removes_the_replicas(cluster, client, files):
    def replicas():
        deployments = cluster.api.get("/api/serve/applications/").json()["applications"]["lipray"]
        return [
            sum(replica["state"] == "RUNNING" for replica in deployments["deployments"][name]["replicas"])
            for name in ("Cropping", "Network")
        ]

    assert replicas() == [1, 1]
    video = (files / "videos" / "cats0.mp4").read_bytes()
    with load(client, [video] * 4 + [ready_crop(frames=300)] * 8):
        wait_for(lambda: replicas() == [2, 2])
    assert len(cluster.nodes(SERVING)) == 2
    wait_for(lambda: replicas() == [1, 1])
    assert post(client, video).json()["text"] == "cats"
    assert GPU_WORK not in cluster.groups_ever_started()


@contextmanager
def load(client, uploads):
    """Each upload is sent again and again, and every one must be answered."""
    enough = Event()

    def send(upload):
        while not enough.is_set():
            post(client, upload).raise_for_status()

    with ThreadPoolExecutor(len(uploads)) as pool:
        senders = [pool.submit(send, upload) for upload in uploads]
        try:
            yield
        finally:
            enough.set()
    for sender in senders:
        sender.result()


def test_no_secret_is_logged_or_stored(cluster, client):
    secrets = [API_KEY.encode(), cluster.environment["AWS_SECRET_ACCESS_KEY"].encode()]
    logs = [
        path for path in (cluster.folder / "ray" / "session_latest" / "logs").rglob("*") if path.is_file()
    ]
    written = [*logs, *files_under(locate(STORAGE) / "models"), *files_under(locate(STORAGE) / "runs")]
    assert len(logs) > 10
    assert [path for path in written if any(secret in path.read_bytes() for secret in secrets)] == []
