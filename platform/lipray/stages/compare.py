"""The end of a run: is its model better than the promoted one?"""

from dataclasses import dataclass

from upath import UPath

from lipray.bundles.bundle import read_manifest
from lipray.bundles.exposure import remember_training_clips, unseen_clips
from lipray.bundles.registry import Registry
from lipray.config.cluster import Cluster
from lipray.config.recipe import Recipe
from lipray.errors import LiprayError
from lipray.evaluation.candidate import Candidate
from lipray.evaluation.comparison import Comparison
from lipray.evaluation.metrics import main_metric
from lipray.shards.dataset import Dataset
from lipray.stages.evaluate import outcomes_of


@dataclass(frozen=True)
class Standing:
    promoted: bool
    comparison: Comparison | None = None
    obstacle: str = ""
    """Why there is no comparison, although another version is promoted."""
    new_labels: tuple[str, ...] = ()
    """Those that the promoted word model lacks, which few validation clips may not show."""

    def lines(self) -> list[str]:
        lines = [self.comparison.summary()] if self.comparison else [self.obstacle] if self.obstacle else []
        if new := self.new_labels:
            more = f" and {len(new) - 1:,} more" if new[1:] else ""
            lines.append(f"It knows '{new[0]}'{more}, which the promoted version cannot read.")
        return lines


def challenge(recipe: Recipe, cluster: Cluster, dataset: Dataset, model: UPath, promote: bool) -> Standing:
    """Compare a version with the promoted one. With `promote`, it takes that one's place if it is better."""
    registry = Registry(model.parent)
    with dataset.in_use():
        remember_training_clips(registry)
        while (holder := registry.promotion()) and holder.version != model.name:
            try:
                comparison = _compare(recipe, cluster, dataset, [model, registry.folder / holder.version])
            except LiprayError as error:
                obstacle = f"{model.name} cannot be compared with the promoted {holder.version}: {error}"
                return Standing(False, obstacle=obstacle)
            if not (promote and comparison.is_better):
                return Standing(
                    False, comparison, new_labels=_new_labels(model, registry.folder / holder.version)
                )
            if registry.succeed(holder, model.name):  # else another run was promoted meanwhile
                return Standing(True, comparison)
    return Standing(holder is not None)


def _new_labels(model: UPath, promoted: UPath) -> tuple[str, ...]:
    ours, theirs = read_manifest(model), read_manifest(promoted)
    return tuple(sorted(set(ours.labels) - set(theirs.labels))) if ours.task == "word" else ()


def _compare(recipe: Recipe, cluster: Cluster, dataset: Dataset, models: list[UPath]) -> Comparison:
    candidates = [Candidate.admit(recipe, dataset, "val", model, trust_code=False) for model in models]
    if not (clips := unseen_clips(dataset, "val", models)):
        raise LiprayError("one of them was trained on every validation clip; add new ones")
    ours, theirs = outcomes_of(candidates, dataset, "val", cluster)
    metric = main_metric(recipe.task, {outcome.text for outcome in ours})
    return Comparison.of(metric, clips, {models[0].name: ours, models[1].name: theirs})
