"""The config of Ray's cluster launcher, for EC2."""

import re
from shlex import quote
from typing import Any

from lipray.config.cluster import Cluster
from lipray.config.nodes import Aws, Machine, NodeGroup
from lipray.deploy.node import RAY_VERSION, environment, merge, secrets, start_options
from lipray.errors import LiprayError

HEAD = "ray.head.default"  # no group can have this name
ECR = re.compile(r"\d+\.dkr\.ecr\.([a-z0-9-]+)\.amazonaws\.com(\.cn)?")
READ_SECRET = (
    "import boto3, sys; manager = boto3.client('secretsmanager', sys.argv[1]); "
    "print(manager.get_secret_value(SecretId=sys.argv[2])['SecretString'])"
)
CHECK_RAY = f"import ray; assert ray.__version__ == '{RAY_VERSION}', 'the image needs Ray {RAY_VERSION}'"


def launcher_config(cluster: Cluster, aws: Aws) -> dict[str, Any]:
    head = {"resources": {"CPU": 0, "GPU": 0}, "node_config": _instance(cluster, aws, "head", cluster.head)}
    groups = {name: _node_type(cluster, aws, name, group) for name, group in cluster.nodes.items()}
    # The dashboard is reached through SSH. The launcher's security group opens only that to the outside.
    on_head = "--head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml"
    config = {
        "cluster_name": cluster.name,
        "auth_mode": "token",
        "max_workers": sum(group.max for group in cluster.nodes.values()),
        "upscaling_speed": 1000,  # add all the nodes that are needed at once
        "idle_timeout_minutes": cluster.idle_minutes,
        # A stopped node would keep its disk, and any crops that Ray spilled to it.
        "provider": {"type": "aws", "region": aws.region, "cache_stopped_nodes": False},
        "auth": {"ssh_user": "ubuntu"},
        "docker": {
            "image": cluster.image,
            "container_name": "ray",
            "run_options": ["--ulimit nofile=65536:65536"],
            "disable_automatic_runtime_detection": True,
        },
        "head_node_type": HEAD,
        "available_node_types": {HEAD: head, **groups},
        "initialization_commands": _log_in(cluster.image or ""),
        # Left out, these two would install a nightly Ray and whichever boto3 is newest.
        "setup_commands": [f'python -c "{CHECK_RAY}"'],
        "head_setup_commands": [],
        "head_start_ray_commands": _start(cluster, aws, on_head, cluster.head),
        "worker_start_ray_commands": _start(cluster, aws, "--address=$RAY_HEAD_IP:6379 $LIPRAY_START"),
    }
    return dict(merge(config, aws.launcher))


def _node_type(cluster: Cluster, aws: Aws, name: str, group: NodeGroup) -> dict[str, Any]:
    # All workers share one start command, so a group's own options reach it as a variable.
    docker = [f"--env LIPRAY_START={quote(_flags(group))}", *["--gpus all"] * bool(group.gpus)]
    docker += aws.launcher.get("docker", {}).get("worker_run_options", [])  # which a node type's replace
    return {
        "min_workers": group.min,
        "max_workers": group.max,
        "resources": group.resources,
        "node_config": _instance(cluster, aws, f"nodes.{name}", group),
        "docker": {"worker_run_options": docker},
    }


def _instance(cluster: Cluster, aws: Aws, key: str, machine: Machine) -> dict[str, Any]:
    is_worker = isinstance(machine, NodeGroup)
    disk = {"VolumeSize": aws.disk_gb, "VolumeType": "gp3", "Encrypted": True, "DeleteOnTermination": True}
    ours = {
        "InstanceType": machine.instance,
        "ImageId": aws.ami,
        "IamInstanceProfile": {"Name": f"{cluster.name}-{'worker' if is_worker else 'head'}"},
        "BlockDeviceMappings": [{"DeviceName": "/dev/sda1", "Ebs": disk}],
    }
    spot = isinstance(machine, NodeGroup) and machine.spot
    market = {"InstanceMarketOptions": {"MarketType": "spot"}} if spot else {}
    theirs = merge(aws.ec2, machine.ec2)
    instance: dict[str, Any] = merge(ours, market, theirs)
    # A profile has a name or an ARN, and never both.
    instance["IamInstanceProfile"] = theirs.get("IamInstanceProfile", ours["IamInstanceProfile"])
    if not instance["InstanceType"]:
        raise LiprayError(f"{key}.instance is not set, and AWS needs it; name a type such as c6a.4xlarge")
    if not spot and instance.get("InstanceMarketOptions", {}).get("MarketType") == "spot":
        raise LiprayError(f"`ec2` would make {key} spot; use `spot: true`, on a group that does not serve")
    return instance


def _start(cluster: Cluster, aws: Aws, arguments: str, machine: Machine | None = None) -> list[str]:
    """Secrets are fetched on the node. One that cannot be read keeps Ray from starting."""
    steps = [f"export {name}={quote(value)}" for name, value in environment(cluster).items()]
    steps.insert(0, f"export AWS_DEFAULT_REGION={aws.region}")
    for name in secrets(cluster):
        steps += [f'{name}=$(python -c "{READ_SECRET}" {aws.region} {cluster.name}/{name})', f"export {name}"]
    flags = f" {_flags(machine)}" if machine else ""
    return ["ray stop", " && ".join([*steps, f"ray start --disable-usage-stats {arguments}{flags}"])]


def _flags(machine: Machine) -> str:
    return " ".join(f"--{name}={value}" for name, value in start_options(machine).items())


def _log_in(image: str) -> list[str]:
    if not (registry := ECR.match(image)):
        return []
    password = f"aws ecr get-login-password --region {registry[1]}"
    return [f"{password} | docker login --username AWS --password-stdin {registry[0]}"]
