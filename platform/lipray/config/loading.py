"""YAML and `--set` in, a checked config out; or one line on what is wrong with it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from difflib import get_close_matches
from itertools import combinations, product
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from lipray.config.cluster import Cluster
from lipray.config.recipe import Recipe
from lipray.config.section import Section
from lipray.config.tune import Dimension, TuneConfig
from lipray.errors import LiprayError

S = TypeVar("S", bound=Section)
PASSED_ON = ("pod", "ec2", "launcher")  # sections that go to other programs, and so keep YAML's own types


def load_recipe(path: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    recipe = _load(Recipe, Path(path), overrides)
    if recipe.tune:
        _check_search(recipe, recipe.tune)
    return recipe


def load_cluster(path: str | Path) -> Cluster:
    return _load(Cluster, Path(path), ())


def vary(recipe: Recipe, settings: Mapping[str, Any]) -> Recipe:
    """The recipe with these dotted names set, and without its search."""
    fields = recipe.model_dump(exclude_unset=True, exclude={"tune"}) | {"storage": recipe.storage}
    for key, value in settings.items():
        _assign(fields, key.split("."), deepcopy(value))
    return _validate(Recipe, fields, "the recipe")


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for pydantic to convert, so that the phrases `no` and `007` stay as typed."""

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        resolvers = self.yaml_implicit_resolvers
        if isinstance(index, yaml.ScalarNode) and index.value in PASSED_ON:
            self.yaml_implicit_resolvers = yaml.SafeLoader.yaml_implicit_resolvers
        node = super().compose_node(parent, index)
        self.yaml_implicit_resolvers = resolvers
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        # A key with nothing after it, such as a section that is all comments, is left at its default.
        node.value = [(key, value) for key, value in node.value if value.value != "" or value.style]
        return super().construct_mapping(node, deep)


_TextLoader.yaml_implicit_resolvers = {}
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(~|null)$"), None)
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), None)


def _load(kind: type[S], path: Path, overrides: Sequence[str]) -> S:
    try:
        settings = _parse(path.read_bytes(), str(path))
    except OSError as error:
        raise LiprayError(f"cannot read {path}: {error.strerror}") from error
    if not isinstance(settings, dict):
        raise LiprayError(f"{path} holds no settings; `lipray init` writes a recipe to start from")
    typed = [_override(settings, override) for override in overrides]
    context = {"folder_of": lambda location: Path.cwd() if location in typed else path.parent}
    return _validate(kind, settings, str(path), context)


def _validate(kind: type[S], settings: dict[str, Any], origin: str, context: object = None) -> S:
    try:
        return kind.model_validate(settings, context=context)
    except ValidationError as error:
        # A misspelt key also leaves the real one missing: the spelling is the cause.
        first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise LiprayError(_explain(kind, first, origin)) from error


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


def _parse(text: bytes | str, origin: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise LiprayError(f"{origin}{line}: {error.problem}") from error
    except yaml.YAMLError as error:
        raise LiprayError(f"{origin} is not UTF-8 text; save it as that") from error


def _override(settings: dict[str, Any], override: str) -> Any:
    """Apply one `key=value`, and return the value."""
    key, equals, text = (part.strip() for part in override.partition("="))
    if not key or not equals:
        raise LiprayError(f"--set {override} needs the form key=value, such as train.epochs=5")
    # Only lists, maps and null are YAML: a path may well contain " #" or ": ".
    is_yaml = text.startswith(("[", "{")) or text == "null"
    value = _parse(text, f"--set {key}") if is_yaml else text
    # The keys of a search space have dots of their own.
    _assign(settings, key.split(".", 2 if key.startswith("tune.space.") else -1), value)
    return value


def _assign(settings: dict[str, Any], path: Sequence[str], value: Any) -> None:
    for section in path[:-1]:
        if not isinstance(settings.get(section), dict):
            settings[section] = {}
        settings = settings[section]
    settings[path[-1]] = value


def _explain(kind: type[Section], details: ErrorDetails, origin: str) -> str:
    key = ".".join(str(part) for part in details["loc"] if re.fullmatch(r"[^\[\]]+", str(part)))
    if ".space." in key and details["type"] in ("extra_forbidden", "model_type"):
        return (
            f"{key}: give a setting's dotted name one of grid, choice, uniform, log_uniform and integer, "
            "as in train.learning_rate: {log_uniform: [1e-4, 1e-2]}"
        )
    if details["type"] == "extra_forbidden":
        names = list(_setting_names(kind))
        misplaced = [name for name in names if name.endswith(f".{details['loc'][-1]}")]
        close = misplaced or get_close_matches(key, names, n=1, cutoff=0.7)
        return f"{key} is not a setting" + (f"; did you mean {close[0]}?" if close else "")
    if details["type"] == "missing":
        return f"{key} is not set; add it to {origin} or pass --set {key}=..."
    message = details["msg"].removeprefix("Value error, ")
    value = "" if isinstance(details["input"], dict) else f" is {details['input']!r}"
    return f"{key}{value}: {message[0].lower()}{message[1:]}" if key else message


def _setting_names(kind: type[Section], prefix: str = "") -> Iterator[str]:
    for name, field in kind.model_fields.items():
        yield prefix + name
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, Section) and inner is not Dimension:
                yield from _setting_names(inner, f"{prefix}{name}.")
