"""The verbs that train."""

import json
import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lipray.cli.options import ClusterOption, JsonOption, RecipeArgument, SetOption, load_job
from lipray.errors import LiprayError

if TYPE_CHECKING:
    from lipray.config.cluster import Cluster
    from lipray.config.recipe import Recipe
    from lipray.shards.dataset import Dataset
    from lipray.stages.compare import Standing
    from lipray.stages.evaluate import Evaluation
    from lipray.stages.train import Training
    from lipray.stages.tune import Tuning

PromoteOption = Annotated[
    bool,
    typer.Option("--promote-if-better", help="Promote the model if it beats the promoted one on validation."),
]


def run(
    recipe: RecipeArgument,
    overrides: SetOption = None,
    cluster: ClusterOption = None,
    promote: PromoteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Extract, search (with a tune section), train, register and evaluate. A rerun redoes what changed."""
    job = load_job(recipe, overrides, cluster)

    from lipray.stages.runtime import one_session

    with one_session():
        run_stages(*job, promote=promote, as_json=as_json)


def train(
    recipe: RecipeArgument,
    overrides: SetOption = None,
    cluster: ClusterOption = None,
    promote: PromoteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Train on a recipe's extracted dataset, and register the model. A killed run goes on where it was."""
    from lipray.progress import console

    settings, resources = load_job(recipe, overrides, cluster)
    if settings.tune:
        console.print("Training the recipe as it stands. `lipray tune` would search first.")
    _from_stored(settings.model_copy(update={"tune": None}), resources, promote, as_json)


def tune(
    recipe: RecipeArgument,
    overrides: SetOption = None,
    cluster: ClusterOption = None,
    promote: PromoteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Search on a recipe's extracted dataset; train and register the winner. Finished trials are kept."""
    settings, resources = load_job(recipe, overrides, cluster)
    if not settings.tune:
        raise LiprayError(f"{recipe} has no tune section; add one, or use `lipray train`")
    _from_stored(settings, resources, promote, as_json)


def run_stages(
    recipe: "Recipe", cluster: "Cluster", *, promote: bool = False, as_json: bool = False
) -> "Training":
    from lipray.progress import console
    from lipray.stages.extract import extract

    extraction = extract(recipe, cluster)
    console.print(extraction.summary())
    dataset = extraction.dataset
    test = dataset.count("test") > 0 or "test" in dataset.rejected()["split"].to_pylist()
    if not test:
        console.print("The dataset has no test clips, so there is nothing to evaluate on.")
    return _make_model(recipe, cluster, dataset, test, promote, as_json)


def _from_stored(recipe: "Recipe", cluster: "Cluster", promote: bool, as_json: bool) -> None:
    from lipray.shards.dataset import Dataset, dataset_folder

    dataset = Dataset.open(dataset_folder(recipe.storage, recipe.name))

    from lipray.stages.runtime import one_session

    with one_session():
        _make_model(recipe, cluster, dataset, False, promote, as_json)


def _make_model(
    recipe: "Recipe", cluster: "Cluster", dataset: "Dataset", test: bool, promote: bool, as_json: bool
) -> "Training":
    from lipray.stages import compare, evaluate, train

    tuning = None
    with dataset.in_use():
        if recipe.tune:
            from lipray.stages.tune import tune

            tuning = tune(recipe, cluster, dataset)
            recipe = tuning.winner
            if not as_json:  # now, since the winner may train for days
                print(tuning.summary(), flush=True)
        training = train.train(recipe, cluster, dataset)
        evaluation = evaluate.evaluate(recipe, cluster, dataset, training.model) if test else None
        standing = compare.challenge(recipe, cluster, dataset, training.model, promote)
    if as_json:
        print(json.dumps(_facts(training, evaluation, standing, tuning)))
    else:
        _announce(training, evaluation, standing)
    return training


def _facts(
    training: "Training", evaluation: "Evaluation | None", standing: "Standing", tuning: "Tuning | None"
) -> dict[str, Any]:
    return {
        "model": str(training.model),
        "metrics": training.metrics | (evaluation.metrics if evaluation else {}),
        "promoted": standing.promoted,
        "too_short": training.too_short,
        "comparison": asdict(standing.comparison) if standing.comparison else None,
        "not_compared": standing.obstacle or None,
        "search": tuning.facts() if tuning else None,
    }


def _announce(training: "Training", evaluation: "Evaluation | None", standing: "Standing") -> None:
    model, name = training.model, shlex.quote(str(training.model.parent))
    scores = [each.summary() for each in (training, evaluation) if each]
    print(*scores, *standing.lines(), f"Model: {model}", sep="\n")
    if not standing.promoted:
        print(f"Make it the one that its name stands for: lipray models promote {name} {model.name}")
    elif standing.comparison:
        print(f"Promoted it. To go back: lipray models promote {name} {standing.comparison.promoted}")
    print(f"Serve it: lipray serve {name if standing.promoted else shlex.quote(str(model))}")
