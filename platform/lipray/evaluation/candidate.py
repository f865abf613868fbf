"""A model that is fit to be evaluated on a split, and the name under which its results are stored."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Self

from upath import UPath

from lipray.bundles.bundle import Bundle, Manifest, read_manifest
from lipray.config.recipe import Recipe
from lipray.corpora.clip import Split
from lipray.errors import LiprayError
from lipray.shards.dataset import Dataset
from lipray.shards.schema import fingerprint
from lipray.storage import locate

# What a report is computed by. After a change to any of it, none is reused.
CODE = (
    "evaluation/*.py",
    "evaluation/templates/*",
    "decoding/*.py",
    "models/*.py",
    "recognizer.py",
    "text.py",
)


@dataclass(frozen=True)
class Candidate:
    model: UPath
    about: Manifest
    trusted: bool
    """Whether its back-end may be imported, if that is a custom one."""
    folder: UPath
    """Of its results. The name changes with the model, the dataset, the split and the code."""

    @classmethod
    def admit(cls, recipe: Recipe, dataset: Dataset, split: Split, model: UPath, trust_code: bool) -> Self:
        about = read_manifest(model)
        _check_settings(recipe, dataset, model, about)
        if about.model.boundaries:
            _check_boundaries(dataset, split, model)
        backend, package = about.model.backend, Path(__file__).parents[1]
        trusted = trust_code or backend.kind == recipe.model.backend.kind
        sources = sorted(path for pattern in CODE for path in package.glob(pattern))
        if backend.is_custom:
            Bundle.read(model).network(trusted)  # refuses unless it is trusted and can be imported
            sources.append(Path(inspect.getfile(resolve_name(backend.kind))))
        key = fingerprint(about.model_dump_json(), dataset.manifest.version, *map(Path.read_bytes, sources))
        folder = locate(recipe.storage) / "reports" / recipe.name / f"{model.name}-{split}-{key[:12]}"
        return cls(model, about, trusted, folder)

    @property
    def name(self) -> str:
        return f"{self.about.name}/{self.model.name}"


def _check_settings(recipe: Recipe, dataset: Dataset, model: UPath, about: Manifest) -> None:
    if about.task != recipe.task:
        raise LiprayError(
            f"{model} is a {about.task} model, and the recipe has task: {recipe.task}; name another model"
        )
    for section, ours, theirs in (("crop", dataset.crop, about.crop), ("text", dataset.text, about.text)):
        for name, value in ours:
            if value != (wanted := getattr(theirs, name)):
                raise LiprayError(
                    f"the dataset was made with data.{section}.{name}={value}, "
                    f"and the model {model} with {wanted}; extract again with the model's setting"
                )


def _check_boundaries(dataset: Dataset, split: Split, model: UPath) -> None:
    if bare := [clip for clip, start in dataset.records(split, "id", "boundary_start") if start is None]:
        raise LiprayError(
            f"{model} needs word boundaries, and {len(bare):,} of the {split} clips have none, "
            f"such as {bare[0]}; extract again with boundaries"
        )
