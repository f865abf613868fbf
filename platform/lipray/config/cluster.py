"""The cluster config: where a recipe runs, and how large."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from lipray.config.section import PathSetting, Section


class ExtractResources(Section):
    workers: PositiveInt | None = None
    """The most videos decoded at once, one core each. By default, every core."""


class TrainResources(Section):
    workers: PositiveInt | None = None
    """By default one per GPU or, with none, one per core for every four clips of a batch."""
    gpu: bool | Literal["auto"] = "auto"
    """Give each worker a GPU. `auto` does so if the cluster has any."""
    cpus_per_worker: PositiveInt | None = None
    """By default, an equal share of an embedded Ray's cores, and one on a cluster."""
    max_failures: int = Field(3, ge=0)
    """How often training restarts from its last checkpoint after losing a worker."""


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
    """Autoscaling adds replicas up to this. By default, as many as the cluster holds when it is deployed."""
    cpus: PositiveInt = 2
    """The cores of one replica."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.max_replicas and self.max_replicas < self.min_replicas:
            raise ValueError(f"max_replicas must be at least min_replicas, which is {self.min_replicas}")
        return self


class NetworkReplicas(Replicas):
    gpu: bool | Literal["auto"] = "auto"
    """Give each replica a GPU. `auto` does so if the cluster has any."""
    max_batch_size: PositiveInt = 16


class ServeResources(Section):
    cropping: Replicas = Replicas()
    network: NetworkReplicas = NetworkReplicas()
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
    extract: ExtractResources = ExtractResources()
    train: TrainResources = TrainResources()
    tune: TuneResources = TuneResources()
    serve: ServeResources = ServeResources()
