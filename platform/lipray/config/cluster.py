"""The cluster config: where a recipe runs, and how large."""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, StringConstraints, model_validator

from lipray.config.nodes import (
    GROUPS_VARIABLE,
    Aws,
    Head,
    Kubernetes,
    Name,
    NodeGroup,
    Pool,
    ShellWord,
    demand,
    describe,
    room,
)
from lipray.config.section import PathSetting, Section

Variable = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
SECRET_NAME = re.compile(r"(^|_)(API_?KEY|KEY|KEY_ID|SECRET|TOKEN)$|PASSWORD$", re.IGNORECASE)
PASSWORD_IN_URL = re.compile(r"://[^/\s]*:[^/\s]*@")
ASSIGNMENT = re.compile(r"""\b([A-Z][A-Z0-9_]*)=["']?[^\s"'$`]""")  # of text, and not of $OTHER or $(command)


class ExtractResources(Section):
    workers: PositiveInt | None = None
    """The most videos decoded at once, one core each. By default, every core."""


class TrainResources(Section):
    workers: PositiveInt | None = None
    """The most. By default one per GPU or, with none, one per core for every four clips of a batch."""
    min_workers: PositiveInt = 1
    """On a cluster, training runs with as few as this, and takes on more as nodes join."""
    gpu: bool | Literal["auto"] = "auto"
    """Give each worker a GPU. `auto` does so if the cluster has or can add any."""
    cpus_per_worker: PositiveInt | None = None
    """By default, an equal share of an embedded Ray's cores or of a GPU group's, and otherwise one."""
    max_failures: int = Field(3, ge=0)
    """How often training restarts after losing a worker, without getting as far as a new checkpoint."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.workers and self.workers < self.min_workers:
            raise ValueError(f"workers must be at least min_workers, which is {self.min_workers}")
        return self

    @property
    def device(self) -> str:
        """For work that is done without Ray."""
        return {"auto": "auto", True: "cuda", False: "cpu"}[self.gpu]


class TuneResources(Section):
    workers_per_trial: PositiveInt = 1
    cpus_per_worker: PositiveInt = 1
    gpus_per_worker: NonNegativeFloat | Literal["auto"] = "auto"
    """A fraction lets trials share a GPU. `auto` is one if the cluster has or can add any."""
    max_concurrent_trials: PositiveInt | None = None
    """By default, as many as the cluster holds."""


class Replicas(Section):
    min_replicas: PositiveInt = 1
    max_replicas: PositiveInt | None = None
    """Autoscaling adds replicas up to this. By default, as many as the cluster holds."""
    cpus: PositiveInt = 2
    """The cores of one replica."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.max_replicas and self.max_replicas < self.min_replicas:
            raise ValueError(f"max_replicas must be at least min_replicas, which is {self.min_replicas}")
        return self


class NetworkReplicas(Replicas):
    gpu: bool | Literal["auto"] = "auto"
    """Give each replica a GPU. `auto` does so if the cluster has or can add any for serving."""
    max_batch_size: PositiveInt = 16


class ServeResources(Section):
    cropping: Replicas = Replicas()
    network: NetworkReplicas = NetworkReplicas()
    scale_down_seconds: NonNegativeFloat = 600
    """How long the load must stay low before a replica is removed."""
    max_requests: PositiveInt = 32
    """Uploads in progress at once. One more gets status 429."""
    max_long_requests: PositiveInt = 4
    """How many of those may be long or large videos."""
    deadline_seconds: PositiveFloat = 600
    """From a request's first byte to its answer."""
    max_upload_mb: PositiveFloat = 200
    max_upload_seconds: PositiveFloat = 300
    """The longest video accepted over HTTP."""
    max_frame_side: PositiveInt = 8192
    """The longer side of a frame, in pixels."""
    max_beam_width: PositiveInt = 512
    """The most that a request may ask for, as `beam_width` or `n_best`."""
    max_guidance_characters: PositiveInt = 100_000
    """A request's grammar, phrases, words and boosts together."""


class Cluster(Section):
    storage: PathSetting | None = None
    """Replaces the recipe's storage."""
    sources: dict[str, PathSetting] = Field(default_factory=dict)
    """By a recipe's name, what replaces its `data.source`."""
    model: PathSetting | None = None
    """What the rendered Serve config serves: a bundle, or STORAGE/models/NAME."""
    trust_code: bool = False
    """Let that model import the custom back-end that it names."""
    extract: ExtractResources = ExtractResources()
    train: TrainResources = TrainResources()
    tune: TuneResources = TuneResources()
    serve: ServeResources = ServeResources()

    name: Name = "lipray"
    image: ShellWord | None = None
    """Built from cluster/Dockerfile."""
    head: Head = Head()
    nodes: dict[Name, NodeGroup] = Field(default_factory=dict)
    idle_minutes: PositiveFloat = 5
    """A node that has had no work for this long is given back."""
    env: dict[Variable, str] = Field(default_factory=dict)
    """Environment variables of every node."""
    secrets: tuple[Variable, ...] = ()
    """Variables that come from NAME/VARIABLE in AWS Secrets Manager, or Kubernetes' Secret NAME-secrets."""
    aws: Aws | None = None
    kubernetes: Kubernetes | None = None

    @property
    def pools(self) -> list[Pool]:
        return [Pool(group.resources, group.max) for group in self.nodes.values()]

    @property
    def groups_environment(self) -> dict[str, str]:
        """From which a stage learns how large the cluster can grow."""
        return {GROUPS_VARIABLE: json.dumps(self.pools)} if self.nodes else {}

    @model_validator(mode="before")  # any other complaint about the value would repeat it
    @classmethod
    def _holds_no_secret(cls, settings: Any) -> Any:
        if culprit := next(_secrets(settings), None):
            raise ValueError(
                f"{culprit} looks like a secret, which would be written into the rendered files; "
                "remove it, and name its variable under `secrets`"
            )
        return settings

    @model_validator(mode="after")
    def _every_stage_fits(self) -> Self:
        if self.nodes:
            self._fit_jobs()
        if any(group.serve for group in self.nodes.values()):
            self._fit_replicas()
        elif self.nodes and self.model:
            raise ValueError("no node group can serve the model; add one with `serve: true`")
        return self

    def _fit_jobs(self) -> None:
        train, tune, has_gpus = self.train, self.tune, room(self.pools, demand(0, 1)) > 0
        if not room(self.pools, demand(1)):
            raise ValueError("no node group can extract; add one without `gpus` or `serve`")
        gpus = has_gpus if train.gpu == "auto" else train.gpu
        self._fit("train", train.workers or train.min_workers, demand(train.cpus_per_worker or 1, gpus))
        share = has_gpus if tune.gpus_per_worker == "auto" else tune.gpus_per_worker
        self._fit("tune", tune.workers_per_trial, demand(tune.cpus_per_worker, share))

    def _fit_replicas(self) -> None:
        network, cropping = self.serve.network, self.serve.cropping
        gpus = room(self.pools, demand(0, 1, serving=True)) > 0 if network.gpu == "auto" else network.gpu
        reader, cropper = demand(network.cpus, gpus, serving=True), demand(cropping.cpus, serving=True)
        self._fit("serve.network", network.max_replicas or network.min_replicas, reader)
        self._fit("serve.cropping", cropping.max_replicas or cropping.min_replicas, cropper)
        unplaced, croppers = network.min_replicas, 0
        for resources, nodes in self.pools:
            for _ in range(nodes):
                readers = min(room([Pool(resources, 1)], reader), unplaced)
                unplaced -= readers
                spare = {**resources, "CPU": resources["CPU"] - readers * network.cpus}
                croppers += room([Pool(spare, 1)], cropper)
                if not unplaced and croppers >= cropping.min_replicas:
                    return
        raise ValueError(
            "the groups that serve cannot hold the min_replicas of serve.network and serve.cropping "
            "together; raise a group's `max` or `cpus`"
        )

    def _fit(self, stage: str, count: int, each: dict[str, float]) -> None:
        if (most := room(self.pools, each)) < count:
            raise ValueError(
                f"{stage} needs room for {count} × {describe(each)}, and its node groups hold {most} "
                "at their largest; ask for less, or enlarge `nodes`"
            )


def _secrets(setting: Any, key: str = "") -> Iterator[str]:
    """The keys of values that should not have been written down."""
    if isinstance(setting, dict):
        if setting.get("value") and SECRET_NAME.search(str(setting.get("name"))):  # in a container's env
            yield setting["name"]
        for name, value in setting.items():
            yield from _secrets(value, str(name).upper() if key == "env" else str(name))
    elif isinstance(setting, list):
        for value in setting:
            yield from _secrets(value)
    elif isinstance(setting, str):
        if (key.isupper() or key.startswith("aws_")) and SECRET_NAME.search(key):
            yield key
        elif PASSWORD_IN_URL.search(setting):
            yield f"the password in {key or 'a URL'}"
        yield from filter(SECRET_NAME.search, ASSIGNMENT.findall(setting))
