"""Arguments that several verbs share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from lipray.config.cluster import Cluster
    from lipray.config.recipe import Recipe

RecipeArgument = Annotated[Path, typer.Argument(metavar="RECIPE", help="A recipe's YAML file.")]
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


def load_job(recipe: Path, overrides: list[str] | None, cluster: Path | None) -> "tuple[Recipe, Cluster]":
    from lipray.config.cluster import Cluster
    from lipray.config.loading import load_cluster, load_recipe

    resources = load_cluster(cluster) if cluster else Cluster()
    storage = [f"storage={resources.storage}"] if resources.storage else []
    return load_recipe(recipe, [*storage, *(overrides or [])]), resources
