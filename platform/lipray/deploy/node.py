"""How Ray starts on a node, whoever provides the node."""

from importlib.metadata import version
from typing import Any

from lipray.config.cluster import Cluster
from lipray.config.nodes import Machine, NodeGroup
from lipray.deploy.serve import GUARD
from lipray.serving.guard import KEY_VARIABLE

RAY_VERSION = version("ray")  # which lipray pins
METRICS_PORT = 8080
PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # even when they are off, a head would report that they are
}


def environment(cluster: Cluster) -> dict[str, str]:
    return cluster.env | PRIVATE | GUARD | cluster.groups_environment


def secrets(cluster: Cluster) -> list[str]:
    serves = any(group.serve for group in cluster.nodes.values())
    return list(dict.fromkeys([*[KEY_VARIABLE] * serves, *cluster.secrets]))


def start_options(machine: Machine) -> dict[str, str]:
    """Of `ray start`."""
    options = {"metrics-export-port": str(METRICS_PORT)}
    if not isinstance(machine, NodeGroup):
        return options | {"num-cpus": "0", "num-gpus": "0"}
    # An answer can hold a picture of the mouth, and passes through the object store.
    return options | ({"object-spilling-directory": "/dev/shm"} if machine.serve else {})


def merge(ours: Any, *theirs: Any) -> Any:
    """Lay a team's settings over ours. Lists grow, but an item joins the one of the same name."""
    for new in theirs:
        if isinstance(ours, dict) and isinstance(new, dict):
            ours = ours | {key: merge(ours.get(key), value) for key, value in new.items()}
        elif isinstance(ours, list) and isinstance(new, list):
            items = {_identity(item): item for item in ours}
            for item in new:
                items[_identity(item)] = merge(items.get(_identity(item)), item)
            ours = list(items.values())
        else:
            ours = new
    return ours


def _identity(item: Any) -> str:
    """One volume may be mounted in two places, so a mount goes by its path."""
    names = [
        item[key] for key in ("mountPath", "name", "DeviceName") if isinstance(item, dict) and key in item
    ]
    return repr(names[0] if names else item)
