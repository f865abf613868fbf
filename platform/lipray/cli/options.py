"""Arguments that several verbs share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lipray.errors import LiprayError

if TYPE_CHECKING:
    from lipray.config.cluster import Cluster
    from lipray.config.recipe import Recipe

RecipeArgument = Annotated[str, typer.Argument(metavar="RECIPE", help="A recipe's YAML file, here or on S3.")]
ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A bundle, or STORAGE/models/NAME for its promoted version.")
]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting of the recipe.")
]
ClusterOption = Annotated[Path | None, typer.Option("--cluster", help="A cluster config's YAML file.")]
JsonOption = Annotated[
    bool, typer.Option("--json", help="Print one JSON object per result, and nothing else.")
]
TrustOption = Annotated[
    bool, typer.Option("--trust-code", help="Let the bundle import the custom back-end that it names.")
]


def load_resources(cluster: Path | None) -> "Cluster":
    from lipray.config.cluster import Cluster
    from lipray.config.loading import load_cluster

    resources = load_cluster(cluster) if cluster else Cluster()
    for name, value in resources.groups_environment.items():
        os.environ.setdefault(name, value)  # a rendered cluster's own account of itself comes first
    return resources


def load_job(recipe: str, overrides: list[str] | None, cluster: Path | None) -> "tuple[Recipe, Cluster]":
    from lipray.config.loading import load_recipe

    resources = load_resources(cluster)
    storage = [f"storage={resources.storage}"] if resources.storage else []
    settings = load_recipe(recipe, [*storage, *(overrides or [])])
    if source := resources.sources.get(settings.name):
        settings = load_recipe(recipe, [*storage, f"data.source={source}", *(overrides or [])])
    require_lasting(settings.storage, "storage")
    return settings, resources


def require_lasting(location: str, setting: str) -> None:
    if "://" not in location and "working_dir_files" in Path(location).absolute().parts:
        raise LiprayError(
            f"{setting} is in the job's working directory, of which each node has a copy that Ray deletes "
            f"afterwards; set {setting} to s3://… or a mount that all nodes share"
        )
