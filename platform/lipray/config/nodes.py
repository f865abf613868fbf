"""The machines of a cluster, and how much work they hold."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, StringConstraints, model_validator

from lipray.config.section import Section
from lipray.wording import counted

Name = Annotated[str, StringConstraints(pattern=r"^[a-z]([a-z0-9-]*[a-z0-9])?$", max_length=40)]
"""What AWS and Kubernetes both accept, with room for the endings that KubeRay adds."""
ShellWord = Annotated[str, StringConstraints(pattern=r"^[\w./][\w./:@+-]*$")]
"""For what Ray's launcher or KubeRay pastes into a shell command, where no quoting of ours would last."""

# Each node has one of these Ray resources, and work asks for a sliver of the one where it belongs. Labels
# would not do: Ray Data and elastic training overlook them when they count nodes or ask for more.
CPU_WORK, GPU_WORK, SERVING = ROLES = ("lipray_cpu", "lipray_gpu", "lipray_serve")
SLIVER = 0.001
GROUPS_VARIABLE = "LIPRAY_NODE_GROUPS"  # Ray's autoscaler does not tell jobs what it could add


class Pool(NamedTuple):
    """Nodes that are alike."""

    resources: Mapping[str, float]
    nodes: int


def demand(cpus: float, gpus: float = 0, *, serving: bool = False) -> dict[str, float]:
    """The Ray resources of one worker or replica."""
    return {"CPU": cpus, "GPU": gpus, _role(gpus, serving): SLIVER}


def room(pools: Iterable[Pool], each: Mapping[str, float]) -> int:
    """How many workers fit, when none can span two nodes."""
    needs = {name: amount for name, amount in each.items() if amount}
    return sum(
        nodes * min(int(resources.get(name, 0) / amount) for name, amount in needs.items())
        for resources, nodes in pools
    )


def describe(each: Mapping[str, float]) -> str:
    return " and ".join(counted(each[name], name) for name in ("CPU", "GPU") if each[name])


def _role(gpus: float, serving: bool) -> str:
    return SERVING if serving else GPU_WORK if gpus else CPU_WORK


def _check_pod(pod: dict[str, Any]) -> dict[str, Any]:
    if "spec" in pod:
        raise ValueError("it is the pod's spec already; move what is under `spec` up one level")
    for container in pod.get("containers") or []:
        if not isinstance(container, dict) or not (container.get("name") == "ray" or "image" in container):
            raise ValueError("name a container `ray` to change Ray's, or give it an image of its own")
    return pod


Pod = Annotated[dict[str, Any], AfterValidator(_check_pod)]


class Machine(Section):
    instance: str | None = None
    """The EC2 instance type, which must have the cores and GPUs given here. Kubernetes ignores it."""
    cpus: PositiveInt
    memory_gb: PositiveInt | None = None
    """Of a Kubernetes pod. By default, 3 for each core."""
    ec2: dict[str, Any] = Field(default_factory=dict)
    """Merged into the arguments of EC2's RunInstances."""
    pod: Pod = Field(default_factory=dict)
    """Merged into the pod's spec, and `metadata` into its metadata. Ray's container is named `ray`."""


class Head(Machine):
    """It runs Ray itself and each job's driver, and no worker."""

    instance: str | None = "m6i.xlarge"
    cpus: PositiveInt = 4


class NodeGroup(Machine):
    gpus: NonNegativeInt = 0
    spot: bool = False
    serve: bool = False
    """These nodes hold serving replicas and nothing else, and no other nodes hold any."""
    min: NonNegativeInt = 0
    max: PositiveInt

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.max < self.min:
            raise ValueError(f"max must be at least min, which is {self.min}")
        if self.serve and self.spot:
            raise ValueError("a group that serves cannot be spot; remove one of `serve` and `spot`")
        return self

    @property
    def resources(self) -> dict[str, int]:
        return {"CPU": self.cpus, "GPU": self.gpus, _role(self.gpus, self.serve): self.cpus}


class Aws(Section):
    region: str = Field(pattern=r"^[a-z0-9-]+$")
    ami: str
    """A machine image with Docker and, for GPUs, NVIDIA's driver and container toolkit."""
    disk_gb: PositiveInt = 150
    ec2: dict[str, Any] = Field(default_factory=dict)
    """As a node group's, for every node."""
    launcher: dict[str, Any] = Field(default_factory=dict)
    """Merged into the whole of the launcher's config."""


class Kubernetes(Section):
    namespace: str | None = None
    recipe: ShellWord | None = None
    """What the RayJob runs: a path in the image, whose working directory has jobs/."""
    pod: Pod = Field(default_factory=dict)
    """As a node group's, for every pod."""
