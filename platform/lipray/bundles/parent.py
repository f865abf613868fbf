"""Planning a recipe's training, from scratch or from a bundle."""

from lipray.bundles.bundle import WEIGHTS, Bundle
from lipray.bundles.registry import resolve
from lipray.config.model import ModelConfig
from lipray.config.recipe import Recipe
from lipray.errors import LiprayError
from lipray.shards.dataset import Dataset
from lipray.training.job import Job, Parent


def plan_job(recipe: Recipe, dataset: Dataset) -> Job:
    if not recipe.train.init_from:
        return Job.plan(recipe.task, recipe.model, recipe.train, dataset)
    bundle = Bundle.read(resolve(recipe.train.init_from))
    about = bundle.manifest
    parent = Parent(about.checksums[WEIGHTS], about.task, about.labels, bundle.weights())
    return Job.plan(recipe.task, _inherited(recipe, about.model), recipe.train, dataset, parent)


def _inherited(recipe: Recipe, theirs: ModelConfig) -> ModelConfig:
    """The parent's architecture. Of what the recipe itself sets, only dropout may differ from it."""
    backend = recipe.model.backend
    if theirs.backend.is_custom and backend.kind != theirs.backend.kind:
        raise LiprayError(
            f"train.init_from would import and run {theirs.backend.kind}; "
            "if you trust that code, name it as model.backend.kind"
        )
    if "dropout" in backend.model_fields_set:
        theirs = theirs.model_copy(
            update={"backend": theirs.backend.model_copy(update={"dropout": backend.dropout})}
        )
    for section, ours in recipe.model.model_dump(exclude_unset=True).items():
        inherited = theirs.model_dump()[section]
        if ours != inherited and not (isinstance(ours, dict) and ours.items() <= inherited.items()):
            raise LiprayError(
                f"model.{section} differs from that of {recipe.train.init_from}; "
                "leave it out, since train.init_from supplies it"
            )
    if theirs.boundaries and recipe.task != "word":
        raise LiprayError(f"{recipe.train.init_from} takes word boundaries, so it needs task: word")
    return theirs
