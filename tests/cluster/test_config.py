import os

import pytest
import yaml

from lipray.cli.options import load_job
from lipray.config.loading import load_cluster
from lipray.errors import LiprayError
from support.needs import ROOT

CPU = {"cpus": 8, "max": 2}
GPU = {"cpus": 4, "gpus": 1, "max": 2}
SERVE = {"cpus": 3, "serve": True, "max": 2}


@pytest.fixture
def load(tmp_path):
    def loaded(**settings):
        (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(settings))
        return load_cluster(tmp_path / "cluster.yaml")

    return loaded


@pytest.mark.parametrize(
    ("nodes", "settings", "message"),
    [
        ([GPU, SERVE], {}, "no node group can extract"),
        (
            [CPU],
            {"train": {"gpu": True}},
            "train needs room for 1 × 1 CPU and 1 GPU, and its node groups hold 0",
        ),
        ([CPU, GPU], {"train": {"cpus_per_worker": 6}}, "train needs room for 1 × 6 CPUs and 1 GPU"),
        ([CPU, GPU], {"train": {"min_workers": 3}}, "train needs room for 3 .* hold 2"),
        ([CPU], {"train": {"workers": 3, "cpus_per_worker": 5}}, "hold 2"),  # 16 cores, but not in fives
        ([CPU, GPU | {"serve": True}], {"train": {"gpu": True}}, "train needs"),
        ([CPU, GPU], {"tune": {"gpus_per_worker": 2}}, "tune needs room for 1 × 1 CPU and 2 GPUs"),
        ([CPU, GPU, SERVE], {"serve": {"network": {"gpu": True}}}, "serve.network needs"),
        ([CPU, SERVE], {"serve": {"cropping": {"max_replicas": 3}}}, "serve.cropping needs room for 3"),
        (
            [CPU, SERVE],
            {"serve": {"network": {"min_replicas": 2}}},
            "cannot hold the min_replicas .* together",
        ),
        ([CPU], {"model": "s3://bucket/model"}, "add one with `serve: true`"),
        ([CPU, SERVE | {"spot": True}], {}, "nodes.group1: a group that serves cannot be spot"),
        ([CPU | {"min": 3}], {}, "max must be at least min"),
        ([CPU], {"head": {"spot": True}}, "head.spot is not a setting"),
        ([CPU], {"train": {"workers": 1, "min_workers": 2}}, "workers must be at least min_workers"),
        ([CPU | {"pod": {"spec": {"priority": 1}}}], {}, "nodes.group0.pod: it is the pod's spec already"),
        ([CPU | {"pod": {"containers": [{"name": "ray-worker"}]}}], {}, "name a container `ray`"),
        ([CPU], {"name": "My Lab"}, "name is 'My Lab'"),
        ([CPU], {"image": "lipray:$(git describe)"}, "image is 'lipray:"),
        ([CPU], {"kubernetes": {"recipe": "jobs/a;b.yaml"}}, "kubernetes.recipe is 'jobs/a;b.yaml'"),
    ],
)
def test_what_could_never_run_is_refused_at_once(load, nodes, settings, message):
    with pytest.raises(LiprayError, match=message):
        load(nodes={f"group{n}": group for n, group in enumerate(nodes)}, **settings)


def test_what_just_fits_is_accepted(load):
    tune = {"workers_per_trial": 8, "gpus_per_worker": 0.25}
    nodes = {"cpu": CPU, "gpu": GPU, "serve": SERVE}
    assert (
        load(nodes=nodes, train={"min_workers": 2, "cpus_per_worker": 4}, tune=tune).nodes.keys()
        == nodes.keys()
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"env": {"LIPRAY_API_KEY": "hunter2"}},
        {"env": {"AWS_SECRET_ACCESS_KEY": "hunter2"}},
        {"env": {"hf_token": "hunter2"}},
        {"env": {"PGPASSWORD": "hunter2"}},
        {"env": ["HF_TOKEN=hunter2"]},
        {"secrets": ["LIPRAY_API_KEY=hunter2"]},
        {"aws": {"region": "r", "ami": "a", "launcher": {"setup_commands": ["export HF_TOKEN='hunter2'"]}}},
        {"env": {"PIP_INDEX_URL": "https://me:hunter2@index.example"}},
        {
            "head": {
                "pod": {"containers": [{"name": "ray", "env": [{"name": "HF_TOKEN", "value": "hunter2"}]}]}
            }
        },
        {"aws": {"region": "r", "ami": "a", "launcher": {"provider": {"aws_secret_access_key": "hunter2"}}}},
    ],
)
def test_a_secret_that_is_written_down_is_refused_and_not_repeated(load, settings):
    with pytest.raises(LiprayError, match="looks like a secret") as refusal:
        load(**settings)
    assert "hunter2" not in str(refusal.value)


def test_a_command_may_refer_to_a_secret(load):
    launcher = {"setup_commands": ['HF_TOKEN="$(cat token)" TOKEN_FILE=token fetch']}
    assert load(aws={"region": "r", "ami": "a", "launcher": launcher}).aws.launcher == launcher


def test_settings_for_other_programs_keep_their_types_and_ours_stay_text(tmp_path):
    (tmp_path / "cluster.yaml").write_text(
        "head: {pod: {priority: 7, hostPID: false, nodeSelector: {a: 'true'}}}\nenv: {RETRIES: 7, DEBUG: no}"
    )
    cluster = load_cluster(tmp_path / "cluster.yaml")
    assert cluster.head.pod == {"priority": 7, "hostPID": False, "nodeSelector": {"a": "true"}}
    assert cluster.env == {"RETRIES": "7", "DEBUG": "no"}


def test_a_recipe_runs_unchanged_with_the_clusters_storage_and_corpus(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    cluster = ROOT / "cluster" / "cluster.yaml"
    recipe, _ = load_job(ROOT / "jobs" / "grid.yaml", [], cluster)
    assert (recipe.storage, recipe.data.source) == (
        "s3://my-lipray-bucket/runs",
        "s3://my-lipray-bucket/data/grid",
    )
    assert (
        load_job(ROOT / "jobs" / "grid.yaml", ["data.source=s3://b/c"], cluster)[0].data.source == "s3://b/c"
    )
    assert load_job(ROOT / "jobs" / "lrw.yaml", [], cluster)[0].data.source == str(ROOT / "data" / "lrw")
