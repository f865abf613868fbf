"""YAML and `--set` in, a checked config out; or one line on what is wrong with it."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import combinations, product, repeat
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from upath import UPath

from lipray.config.cluster import Cluster
from lipray.config.crop import Limits
from lipray.config.mistakes import explain
from lipray.config.recipe import Recipe
from lipray.config.section import Section
from lipray.config.syntax import parse_yaml
from lipray.config.tune import Dimension, TuneConfig
from lipray.errors import LiprayError
from lipray.storage import Location, locate

S = TypeVar("S", bound=Section)


def load_recipe(path: Location, overrides: Sequence[str] = ()) -> Recipe:
    recipe = _load(Recipe, locate(path) if str(path).startswith("s3://") else Path(str(path)), overrides)
    if recipe.tune:
        _check_search(recipe, recipe.tune)
    return recipe


def load_cluster(path: str | Path) -> Cluster:
    return _load(Cluster, Path(path), ())


class _OnlyLimits(Section):
    limits: Limits = Limits()


def load_limits(overrides: Sequence[str]) -> Limits:
    """For the verbs that take no recipe."""
    settings: dict[str, Any] = {}
    for override in overrides:
        _override(settings, override)
    return _validate(_OnlyLimits, settings, "--set").limits


def vary(recipe: Recipe, settings: Mapping[str, Any]) -> Recipe:
    """The recipe with these dotted names set, and without its search."""
    fields = recipe.model_dump(exclude_unset=True, exclude={"tune"}) | {"storage": recipe.storage}
    for key, value in settings.items():
        _assign(fields, key.split("."), deepcopy(value))
    return _validate(Recipe, fields, "the recipe")


def _load(kind: type[S], path: Path | UPath, overrides: Sequence[str]) -> S:
    try:
        settings = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise LiprayError(f"cannot read {path}: {error.strerror or 'no such file, or no access'}") from error
    if not isinstance(settings, dict):
        raise LiprayError(f"{path} holds no settings; `lipray init` writes a recipe to start from")
    typed = [leaf for override in overrides for leaf in _leaves(*_override(settings, override))]

    def folder_of(name: str | None, location: str) -> Path | UPath:
        # By identity, so that `--set name=grid` does not move the file's own `source: grid`; and by name,
        # since all strings "." are one object.
        is_typed = any(value is location and name in (key, None) for key, value in typed)
        return Path.cwd() if is_typed else path.parent

    return _validate(kind, settings, str(path), {"folder_of": folder_of})


def _validate(kind: type[S], settings: dict[str, Any], origin: str, context: object = None) -> S:
    try:
        return kind.model_validate(settings, context=context)
    except ValidationError as error:
        raise LiprayError(explain(kind, error, origin)) from error


def _check_search(recipe: Recipe, tune: TuneConfig) -> None:
    """Try every value with every value of each other setting: no rule of a recipe ties three together."""
    space: dict[str, Dimension] = {}
    for stage in tune.plan():
        space |= stage.space  # any of an earlier stage's values may have won
        values: list[list[dict[str, Any]]] = [[{}]]
        values += [[{name: value} for value in each.samples()] for name, each in space.items()]
        firsts = {name: each.samples()[0] for name, each in space.items()}
        try:
            for ones, others in combinations(values, 2):
                for one, other in product(ones, others):
                    vary(recipe, firsts | one | other)
        except LiprayError as error:
            raise LiprayError(f"tune: {error}") from error
    for name in space:
        if not name.startswith(("model.", "train.")):
            raise LiprayError(
                f"tune: {name} cannot be searched, since trials share one dataset and are scored without "
                "a decoder; name settings under model or train"
            )
    if tune.epochs and "train.epochs" in space:
        raise LiprayError("tune: train.epochs is searched, but tune.epochs gives every trial one length")


def _override(settings: dict[str, Any], override: str) -> tuple[str, Any]:
    """Apply one `key=value`. Returns the key's last part, and the value."""
    key, equals, text = (part.strip() for part in override.partition("="))
    if not key or not equals:
        raise LiprayError(f"--set {override} needs the form key=value, such as train.epochs=5")
    # Only lists, maps and null are YAML: a path may well contain " #" or ": ".
    is_yaml = text.startswith(("[", "{")) or text == "null"
    value = parse_yaml(text, f"--set {key}") if is_yaml else text
    # The keys of a search space have dots of their own.
    _assign(settings, key.split(".", 2 if key.startswith("tune.space.") else -1), value)
    return key.rpartition(".")[2], value


def _assign(settings: dict[str, Any], path: Sequence[str], value: Any) -> None:
    for depth, section in enumerate(path[:-1], 1):
        inner = settings.get(section) or {}
        if not isinstance(inner, dict):
            raise LiprayError(f"{'.'.join(path[:depth])} has no part {path[depth]}; set it as a whole")
        settings[section] = dict(inner)  # a copy, since a YAML alias may share it
        settings = settings[section]
    settings[path[-1]] = value


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for inner in value.items() if isinstance(value, dict) else zip(repeat(name), value):
            yield from _leaves(*inner)
    else:
        yield name, value
