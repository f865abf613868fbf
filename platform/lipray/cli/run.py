"""The verbs that train."""

import json
import shlex
from typing import TYPE_CHECKING

from lipray.cli.options import ClusterOption, JsonOption, RecipeArgument, SetOption, load_job

if TYPE_CHECKING:
    from lipray.config.cluster import Cluster
    from lipray.config.recipe import Recipe
    from lipray.stages.train import Training


def run(
    recipe: RecipeArgument,
    overrides: SetOption = None,
    cluster: ClusterOption = None,
    as_json: JsonOption = False,
) -> None:
    """Extract, train, register and evaluate. A rerun redoes only what changed."""
    job = load_job(recipe, overrides, cluster)

    from lipray.stages.runtime import ray_session

    with ray_session():
        run_stages(*job, as_json=as_json)


def run_stages(recipe: "Recipe", cluster: "Cluster", as_json: bool = False) -> "Training":
    from lipray.progress import console
    from lipray.stages import evaluate, extract, train

    extraction = extract.extract(recipe, cluster)
    console.print(extraction.summary())
    training = train.train(recipe, cluster, extraction.dataset)
    if (
        not extraction.dataset.count("test")
        and "test" not in extraction.dataset.rejected()["split"].to_pylist()
    ):
        console.print("The dataset has no test clips, so there is nothing to evaluate on.")
        _announce(training, training.metrics, [training.summary()], as_json)
        return training
    evaluation = evaluate.evaluate(recipe, cluster, extraction.dataset, training.model)
    _announce(
        training, training.metrics | evaluation.metrics, [training.summary(), evaluation.summary()], as_json
    )
    return training


def train(
    recipe: RecipeArgument,
    overrides: SetOption = None,
    cluster: ClusterOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train on a recipe's extracted dataset, and register the model. A killed run goes on where it was."""
    settings, resources = load_job(recipe, overrides, cluster)

    from lipray.shards.dataset import Dataset, dataset_folder

    dataset = Dataset.open(dataset_folder(settings.storage, settings.name))

    from lipray.stages import train as stage
    from lipray.stages.runtime import ray_session

    with ray_session():
        training = stage.train(settings, resources, dataset)
    _announce(training, training.metrics, [training.summary()], as_json)


def _announce(training: "Training", metrics: dict[str, float], lines: list[str], as_json: bool) -> None:
    if as_json:
        result = {"model": str(training.model), "metrics": metrics}
        print(json.dumps(result | {"promoted": training.promoted, "too_short": training.too_short}))
        return
    name = shlex.quote(str(training.model.parent))
    print(*lines, f"Model: {training.model}", sep="\n")
    if not training.promoted:
        print(f"Make it the one that its name stands for: lipray models promote {name} {training.model.name}")
    print(f"Serve it: lipray serve {name if training.promoted else shlex.quote(str(training.model))}")
