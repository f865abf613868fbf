"""The rendered files, before the validators of those who read them. Nothing here opens a socket."""

import json
import os
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import botocore.session
import jsonschema
import pytest
import yaml
from botocore.validate import validate_parameters
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.runtime_env import RuntimeEnv
from ray.scripts.scripts import start
from ray.serve.schema import ServeDeploySchema
from typer.testing import CliRunner

from lipray.cli.main import app
from lipray.config.cluster import Cluster
from lipray.config.loading import load_cluster
from lipray.config.nodes import GROUPS_VARIABLE, ROLES
from lipray.deploy.files import render
from lipray.deploy.node import RAY_VERSION, merge
from lipray.errors import LiprayError
from lipray.serving.application import Service
from support.needs import ROOT

EXAMPLE = ROOT / "cluster" / "cluster.yaml"
ZONES = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]} for zone in "ab"]
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
TEAMS_OWN = {
    "env": {"NOTE": "it's $HOME; `id`"},
    "secrets": ["AWS_SECRET_ACCESS_KEY"],
    "aws": {
        "ec2": {"BlockDeviceMappings": [{"DeviceName": "/dev/sda1", "Ebs": {"Iops": 4000}}]},
        "launcher": {"provider": {"use_internal_ips": True}, "docker": {"worker_run_options": ["--init"]}},
    },
    "kubernetes": {
        "pod": {
            "metadata": {"labels": {"team": "speech"}},
            "volumes": [{"name": "corpora", "persistentVolumeClaim": {"claimName": "c", "readOnly": True}}],
            "containers": [{"name": "ray", "volumeMounts": [{"name": "corpora", "mountPath": "/corpora"}]}],
            "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": ZONES}}},
        }
    },
    "nodes": {
        "gpu": {
            "pod": {"tolerations": [{"key": "team", "effect": "NoExecute", "tolerationSeconds": 60}]},
            "ec2": {"IamInstanceProfile": {"Arn": "arn:aws:iam::123456789012:instance-profile/own"}},
        }
    },
}


def rendered(folder, *changes):
    settings = merge(yaml.safe_load(EXAMPLE.read_text()), *changes)
    (folder / "cluster.yaml").write_text(yaml.safe_dump(settings))
    files = render(load_cluster(folder / "cluster.yaml"))
    return {name.removesuffix(".yaml"): list(yaml.safe_load_all(text)) for name, text in files.items()}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return rendered(tmp_path_factory.mktemp("render"), TEAMS_OWN)


def cluster_specs(files):
    job, service = files["rayjob"][-1]["spec"], files["rayservice"][0]["spec"]
    return [files["raycluster"][0]["spec"], job["rayClusterSpec"], service["rayClusterConfig"]]


def pods(spec):
    workers = {group["groupName"]: group["template"] for group in spec["workerGroupSpecs"]}
    return {"head": spec["headGroupSpec"]["template"], **workers}


def test_the_verb_writes_five_files_and_overwrites_only_its_own(tmp_path):
    command = ["cluster", "render", str(EXAMPLE), "--out", str(tmp_path / "out")]
    for _ in range(2):
        names = [Path(line).stem for line in CliRunner().invoke(app, command).stdout.splitlines()]
        assert names == ["aws", "raycluster", "rayjob", "rayservice", "serve"]
    (tmp_path / "out" / "serve.yaml").write_text("mine")
    assert "was not written by this command" in str(CliRunner().invoke(app, command).exception)
    assert (tmp_path / "out" / "serve.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": None}, "a cluster needs `image`"),
        ({"aws": None, "kubernetes": None, "model": None}, "nothing to render"),
        ({"nodes": {"cpu": {"instance": None}}}, "nodes.cpu.instance is not set"),
        ({"aws": {"ec2": {"InstanceMarketOptions": {"MarketType": "spot"}}}}, "would make head spot"),
    ],
)
def test_a_config_that_cannot_be_rendered_says_why(tmp_path, change, message):
    with pytest.raises(LiprayError, match=message):
        rendered(tmp_path, change)


def test_the_launcher_config_is_valid_for_ray_and_its_instances_for_ec2(files):
    config = prepare_config(files["aws"][0])
    validate_config(config)
    assert "pip install" not in json.dumps(config)  # as Ray's defaults would
    assert (config["auth_mode"], config["provider"]["use_internal_ips"]) == ("token", True)
    run_instances = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances")
    types = config["available_node_types"]
    for each in types.values():
        validate_parameters(each["node_config"] | {"MinCount": 1, "MaxCount": 1}, run_instances.input_shape)
        disk = {"VolumeSize": 150, "VolumeType": "gp3", "Encrypted": True, "Iops": 4000}
        disk["DeleteOnTermination"] = True
        assert each["node_config"]["BlockDeviceMappings"] == [{"DeviceName": "/dev/sda1", "Ebs": disk}]
    assert {name for name in types if "InstanceMarketOptions" in types[name]["node_config"]} == {"cpu", "gpu"}
    assert (types["gpu"]["min_workers"], types[config["head_node_type"]]["resources"]["CPU"]) == (0, 0)
    assert list(types["gpu"]["node_config"]["IamInstanceProfile"]) == ["Arn"]


BOTO3 = """
class client:
    def __init__(self, service, region): self.where = f"{service} in {region}"
    def get_secret_value(self, SecretId): return {"SecretString": f"{SecretId} of {self.where}"}
"""
RAY = f"#!{sys.executable}\nimport json, os, sys; print(json.dumps([sys.argv[2:], dict(os.environ)]))"


def started(command, folder, boto3=BOTO3, **variables):
    """Run a start command in a shell, with stand-ins for Secrets Manager and `ray`."""
    (folder / "boto3.py").write_text(boto3)
    (folder / "ray").write_text(RAY)
    (folder / "ray").chmod(0o755)
    path = {"PATH": f"{folder}:{Path(sys.executable).parent}"}
    output = subprocess.run(
        ["/bin/bash", "-c", command], cwd=folder, env=path | variables, capture_output=True
    )
    if not output.stdout:
        return None
    arguments, environment = json.loads(output.stdout)
    return start.make_context("start", arguments).params, environment


def test_a_launched_head_is_private_and_fetches_its_secrets_or_does_not_start(files, tmp_path):
    command = files["aws"][0]["head_start_ray_commands"][-1]
    assert started(command, tmp_path, boto3="raise PermissionError") is None
    options, environment = started(command, tmp_path)
    wanted = {
        "dashboard_host": "127.0.0.1",
        "num_cpus": 0,
        "metrics_export_port": 8080,
        "disable_usage_stats": True,
    }
    assert wanted.items() <= options.items()
    assert environment["LIPRAY_API_KEY"] == "lipray/LIPRAY_API_KEY of secretsmanager in us-east-1"
    assert environment["NOTE"] == TEAMS_OWN["env"]["NOTE"]
    assert len(json.loads(environment[GROUPS_VARIABLE])) == 3


def test_a_launched_node_that_serves_spills_only_to_memory(files, tmp_path):
    (config,) = files["aws"]
    option, teams_own = config["available_node_types"]["serve"]["docker"]["worker_run_options"]
    assert teams_own == "--init"
    name, _, value = shlex.split(option)[1].partition("=")
    command = config["worker_start_ray_commands"][-1]
    options, _ = started(command, tmp_path, RAY_HEAD_IP="head", **{name: value})
    wanted = {"address": "head:6379", "object_spilling_directory": "/dev/shm", "metrics_export_port": 8080}
    assert wanted.items() <= options.items()


def test_both_serve_configs_are_strictly_valid(files):
    for config in (files["serve"][0], yaml.safe_load(files["rayservice"][0]["spec"]["serveConfigV2"])):
        (application,) = ServeDeploySchema.model_validate(config, extra="forbid").applications
        assert Service.model_validate(application.args).serve == load_cluster(EXAMPLE).serve


def test_kuberays_autoscaler_sees_the_groups_that_jobs_are_told_of(files):
    for spec, names in zip(
        cluster_specs(files), [{"cpu", "gpu", "serve"}, {"cpu", "gpu"}, {"serve"}], strict=True
    ):
        resource = {"metadata": {"name": "any", "namespace": "any"}, "spec": spec}
        types = _derive_autoscaling_config_from_ray_cr(resource)["available_node_types"]
        assert types.pop("headgroup")["resources"]["CPU"] == 0
        assert types.keys() == names
        variables = {
            each["name"]: each.get("value") for each in pods(spec)["head"]["spec"]["containers"][0]["env"]
        }
        for group, (resources, most) in zip(
            types.values(), json.loads(variables[GROUPS_VARIABLE]), strict=True
        ):
            assert (group["min_workers"], group["max_workers"]) == (0, most)
            for name in ("CPU", "GPU", *ROLES):
                assert group["resources"].get(name, 0) == resources.get(name, 0)


def test_a_groups_resources_read_the_same_to_kuberay_and_to_the_shell(files):
    groups = {each["groupName"]: each for each in files["raycluster"][0]["spec"]["workerGroupSpecs"]}
    text = groups["gpu"]["rayStartParams"]["resources"]
    trimmed = text.strip("'\"` ")  # as KubeRay's getResourcesMap does
    assert json.loads(trimmed) == json.loads(*shlex.split(text)) == {"lipray_gpu": 16}


def test_pods_carry_a_teams_settings_and_only_references_to_secrets(files):
    for spec in cluster_specs(files):
        assert spec["authOptions"] == {"mode": "token", "secretName": "lipray"}
        assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
        for pod in pods(spec).values():
            (container,) = pod["spec"]["containers"]
            assert (pod["metadata"]["labels"], pod["spec"]["serviceAccountName"]) == (
                {"team": "speech"},
                "lipray",
            )
            assert container["volumeMounts"][0]["mountPath"] == "/corpora"
            assert {"name": "metrics", "containerPort": 8080} in container["ports"]
            assert {"name": "RAY_USAGE_STATS_ENABLED", "value": "0"} in container["env"]
            assert {"name": "NOTE", "value": "it's $$HOME; `id`"} in container["env"]
    everywhere = pods(files["raycluster"][0]["spec"])
    assert {"nvidia.com/gpu", "team"} < {each["key"] for each in everywhere["gpu"]["spec"]["tolerations"]}
    key = {
        "name": "LIPRAY_API_KEY",
        "valueFrom": {"secretKeyRef": {"name": "lipray-secrets", "key": "LIPRAY_API_KEY"}},
    }
    assert all(key in pod["spec"]["containers"][0]["env"] for pod in pods(cluster_specs(files)[2]).values())


def test_no_choice_of_a_teams_lets_the_head_or_a_replica_onto_spot(files):
    ban = {"key": "karpenter.sh/capacity-type", "operator": "NotIn", "values": ["spot"]}
    for name, pod in pods(files["raycluster"][0]["spec"]).items():
        terms = pod["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
        assert [ban in term["matchExpressions"] for term in terms] == [name in ("head", "serve")] * 2
        assert [term["matchExpressions"][0]["values"] for term in terms] == [["a"], ["b"]]


def test_a_rayjob_brings_the_settings_of_its_stages(files, tmp_path):
    config, job = files["rayjob"]
    (tmp_path / "mounted.yaml").write_text(config["data"]["cluster.yaml"])
    stages = load_cluster(EXAMPLE).model_dump(include={"storage", "sources", "train"})
    assert load_cluster(tmp_path / "mounted.yaml") == Cluster(**stages)
    head = pods(job["spec"]["rayClusterSpec"])["head"]["spec"]
    assert head["volumes"][-1]["configMap"]["name"] == config["metadata"]["name"]
    assert job["spec"]["entrypoint"].endswith(
        head["containers"][0]["volumeMounts"][-1]["mountPath"] + "/cluster.yaml"
    )


def test_rays_version_is_the_one_that_lipray_pins(files):
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (pin,) = [each for each in dependencies if each.startswith("ray[")]
    assert {spec["rayVersion"] for spec in cluster_specs(files)} == {pin.partition("==")[2]} == {RAY_VERSION}
    assert f"== '{RAY_VERSION}'" in files["aws"][0]["setup_commands"][0]


@pytest.mark.parametrize("name", ["runtime-env", "runtime-env-pip"])
def test_a_runtime_environment_has_only_fields_that_ray_knows(name):
    fields = RuntimeEnv(**yaml.safe_load((ROOT / "jobs" / f"{name}.yaml").read_text()))
    assert fields.keys() <= RuntimeEnv.known_fields


def test_the_token_that_prometheus_reads_is_neither_committed_nor_uploaded_with_a_job():
    (scrape,) = yaml.safe_load((ROOT / "dashboards" / "prometheus.yml").read_text())["scrape_configs"]
    token = f"/dashboards/{scrape['authorization']['credentials_file']}"
    assert token in (ROOT / ".gitignore").read_text().splitlines()


def closed(schema):
    """Kubernetes would drop an unknown field without a word."""
    if "properties" in schema:
        properties = {name: closed(each) for name, each in schema["properties"].items()}
        return schema | {"properties": properties, "additionalProperties": False}
    return schema | {"items": closed(schema["items"])} if "items" in schema else schema


@pytest.mark.skipif("KUBERAY_CRDS" not in os.environ, reason="KUBERAY_CRDS does not name KubeRay's crd/bases")
@pytest.mark.parametrize("kind", ["raycluster", "rayjob", "rayservice"])
def test_a_manifest_is_valid_for_kuberays_own_schema(files, kind):
    text = Path(os.environ["KUBERAY_CRDS"], f"ray.io_{kind}s.yaml").read_text()
    (version,) = [
        each for each in yaml.load(text, yaml.CSafeLoader)["spec"]["versions"] if each["name"] == "v1"
    ]
    validator = jsonschema.Draft4Validator(closed(version["schema"]["openAPIV3Schema"]))
    validator.validate(files[kind][-1])
    assert not validator.is_valid(json.loads(json.dumps(files[kind][-1]).replace("readOnly", "readonly")))
