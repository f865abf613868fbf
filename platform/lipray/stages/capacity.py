"""What the cluster holds once it has grown, and where on it work belongs."""

import json
import os
from typing import NamedTuple

import ray

from lipray.config.nodes import GROUPS_VARIABLE, ROLES, Pool, demand, describe, room
from lipray.errors import LiprayError
from lipray.progress import console
from lipray.stages.runtime import real_cores
from lipray.storage import Location, locate


class Placement(NamedTuple):
    role: dict[str, float]
    """The custom resources to ask for, beside CPUs and GPUs."""
    room: int
    """How many such workers the cluster can hold."""


def node_groups() -> list[Pool]:
    """Those of the cluster config, unless the nodes that are here show that it describes another cluster."""
    present = ray.cluster_resources()
    if present.get("CPU") and present.keys().isdisjoint(ROLES):
        return []
    return [Pool(*group) for group in json.loads(os.environ.get(GROUPS_VARIABLE, "[]"))]


def most_cores() -> int:
    """For work that needs no GPU. At least one, which a cluster of unknown groups may yet add."""
    return room(node_groups(), demand(1)) or max(real_cores(), 1)


def most_gpus(*, serving: bool = False) -> int:
    if groups := node_groups():
        return room(groups, demand(0, 1, serving=serving))
    return int(ray.cluster_resources().get("GPU", 0))


def cores_per_gpu() -> int:
    """An equal share, in the group where that is least."""
    groups = [group.resources for group in node_groups() if room([group], demand(0, 1))]
    return max(min((int(each["CPU"] // each["GPU"]) for each in groups), default=1), 1)


def place(stage: str, cpus: float, gpus: float = 0, *, serving: bool = False, least: int = 1) -> Placement:
    """Refuses what the node groups can never hold. Where they are unknown, it says what is awaited."""
    each = demand(cpus, gpus, serving=serving)
    role = {name: each[name] for name in ROLES if name in each}
    if groups := node_groups():
        if (most := room(groups, each)) < least:
            kind = "groups with `serve: true`" if serving else "node groups"
            raise LiprayError(
                f"{stage} needs room for {least} × {describe(each)}, and this cluster's {kind} hold {most} "
                "at their largest; ask for less, or enlarge `nodes` and render the cluster again"
            )
        return Placement(role, most)
    nodes = [Pool(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]
    if (most := room(nodes, {"CPU": cpus, "GPU": gpus})) < least:
        console.print(f"Waiting for the cluster to add room for {least} × {describe(each)}.")
    return Placement({}, most)


def require_shared(*locations: Location) -> None:
    """Call it on a worker, with paths that the driver has seen."""
    for path in map(locate, locations):
        if path.protocol != "s3" and not path.exists():
            raise LiprayError(f"a worker node cannot see {path}; set storage to s3://… or a shared mount")
