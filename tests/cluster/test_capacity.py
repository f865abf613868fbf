"""What stages ask for on clusters that this machine cannot be. Only Ray's list of nodes is made up."""

from collections import Counter
from types import SimpleNamespace

import pytest
import ray
from ray.train import WorkerGroupError

from lipray.config.cluster import Cluster, ServeResources, TrainResources
from lipray.config.nodes import CPU_WORK, GPU_WORK, GROUPS_VARIABLE, SERVING, SLIVER
from lipray.errors import LiprayError
from lipray.stages import evaluate_workers, train_workers
from lipray.stages.capacity import most_cores, most_gpus, place, require_shared

NODES = {
    "cpu": {"cpus": 16, "max": 3},
    "gpu": {"cpus": 48, "gpus": 4, "max": 2},
    "serve": {"cpus": 8, "serve": True, "max": 2},
}
JOB = SimpleNamespace(batch_size=32, clips=64, steps=2, train=SimpleNamespace(epochs=1))


@pytest.fixture
def nodes(monkeypatch):
    """The resources of the nodes that are up: at first, only a head."""
    up = [{"memory": 1}]
    monkeypatch.setenv(GROUPS_VARIABLE, Cluster(nodes=NODES).groups_environment[GROUPS_VARIABLE])
    monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True, "Resources": each} for each in up])
    monkeypatch.setattr(ray, "cluster_resources", lambda: dict(sum(map(Counter, up), Counter())))
    return up


def test_auto_takes_gpus_from_groups_that_have_no_node_yet(nodes):
    scaling, threads = train_workers._scaling(JOB, TrainResources())
    assert (scaling.use_gpu, scaling.num_workers, threads) == (True, (1, 8), 12)
    assert scaling.resources_per_worker == {"CPU": 12, GPU_WORK: SLIVER}
    assert evaluate_workers._gpus(Cluster()) == 1


def test_each_kind_of_work_counts_only_its_own_groups(nodes):
    assert (most_cores(), most_gpus(), most_gpus(serving=True)) == (48, 8, 0)
    assert place("extract", 1) == ({CPU_WORK: SLIVER}, 48)
    assert place("serve", 3, serving=True) == ({SERVING: SLIVER}, 4)


def test_a_job_that_asks_for_more_than_the_cluster_can_become_is_refused(nodes):
    with pytest.raises(LiprayError, match=r"train needs room for 9 × 12 CPUs and 1 GPU, .* hold 8 "):
        train_workers._scaling(JOB, TrainResources(min_workers=9))


def test_groups_are_ignored_on_a_cluster_that_was_started_otherwise(nodes, capsys):
    nodes += [{"CPU": 2}, {"CPU": 2}]
    scaling, _ = train_workers._scaling(JOB, TrainResources())
    assert (scaling.use_gpu, scaling.num_workers, scaling.resources_per_worker) == (False, (1, 4), {"CPU": 1})
    assert place("train", 4) == ({}, 0)
    assert capsys.readouterr().err == "Waiting for the cluster to add room for 1 × 4 CPUs.\n"


def test_replicas_may_grow_to_what_the_serving_groups_hold(nodes, monkeypatch):
    from lipray.serving import application

    job = SimpleNamespace(runtime_env=ray.runtime_env.RuntimeEnv())
    monkeypatch.setattr(ray, "get_runtime_context", lambda: job)
    settings = ServeResources()
    network = application._deployment(application.Network, settings.network, settings, gpu=False)
    assert network._deployment_config.autoscaling_config.max_replicas == 8


@pytest.mark.parametrize(("saved_steps", "rounds"), [([], 1), ([10, 20, 30, 30], 4)])
def test_lost_workers_end_training_only_when_it_gets_no_further(nodes, monkeypatch, saved_steps, rounds):
    tries = []

    def lose_every_worker(*arguments):
        tries.append(arguments)
        raise WorkerGroupError("lost", {0: OSError("the node is gone")})

    monkeypatch.setattr(train_workers, "_fit", lose_every_worker)
    run = SimpleNamespace(own_folder="", milestones=lambda: set(saved_steps[: len(tries)]))
    with pytest.raises(LiprayError, match="failed at every restart: the node is gone"):
        train_workers.train_on_workers(JOB, run, TrainResources())
    assert len(tries) == rounds


def test_a_path_that_a_worker_lacks_is_refused_with_the_remedy(tmp_path):
    require_shared(tmp_path, "s3://any/thing")
    with pytest.raises(LiprayError, match=r"cannot see .*gone; set storage to s3://"):
        require_shared(tmp_path / "gone")
