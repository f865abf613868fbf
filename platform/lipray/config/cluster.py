"""The cluster config: where a recipe runs, and how large."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from lipray.config.section import PathSetting, Section


class ExtractResources(Section):
    workers: PositiveInt | None = None
    """The most videos decoded at once, one core each. By default, every core."""


class TrainResources(Section):
    workers: PositiveInt | None = None
    """Data-parallel workers. By default one per GPU or, with no GPU, one."""
    gpu: bool | Literal["auto"] = "auto"
    """Give each worker a GPU. `auto` does so if the cluster has any."""
    cpus_per_worker: PositiveInt | None = None
    """By default, an equal share of a node's cores."""
    max_failures: int = Field(3, ge=0)
    """How often training restarts from its last checkpoint after losing a worker."""


class ServeResources(Section):
    replicas: PositiveInt = 1
    max_upload_mb: PositiveFloat = 200
    max_upload_seconds: PositiveFloat = 300
    """The longest video accepted over HTTP."""


class Cluster(Section):
    storage: PathSetting | None = None
    """Replaces the recipe's storage."""
    extract: ExtractResources = ExtractResources()
    train: TrainResources = TrainResources()
    serve: ServeResources = ServeResources()
