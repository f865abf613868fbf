"""YAML and `--set` in, a checked config out; or one line on what is wrong with it."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from lipray.config.cluster import Cluster
from lipray.config.recipe import Recipe
from lipray.config.section import Section
from lipray.errors import LiprayError

S = TypeVar("S", bound=Section)


def load_recipe(path: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    return _load(Recipe, Path(path), overrides)


def load_cluster(path: str | Path) -> Cluster:
    return _load(Cluster, Path(path), ())


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for pydantic to convert, so that the phrases `no` and `007` stay as typed."""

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
    try:
        return kind.model_validate(settings, context=context)
    except ValidationError as error:
        # A misspelt key also leaves the real one missing: the spelling is the cause.
        first = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        raise LiprayError(_explain(kind, first, path)) from error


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
    *sections, name = key.split(".")
    for section in sections:
        if not isinstance(settings.get(section), dict):
            settings[section] = {}
        settings = settings[section]
    # Only lists, maps and null are YAML: a path may well contain " #" or ": ".
    is_yaml = text.startswith(("[", "{")) or text == "null"
    settings[name] = _parse(text, f"--set {key}") if is_yaml else text
    return settings[name]


def _explain(kind: type[Section], details: ErrorDetails, path: Path) -> str:
    key = ".".join(str(part) for part in details["loc"] if re.fullmatch(r"[^\[\]]+", str(part)))
    if details["type"] == "extra_forbidden":
        names = list(_setting_names(kind))
        misplaced = [name for name in names if name.endswith(f".{details['loc'][-1]}")]
        close = misplaced or get_close_matches(key, names, n=1, cutoff=0.7)
        return f"{key} is not a setting" + (f"; did you mean {close[0]}?" if close else "")
    if details["type"] == "missing":
        return f"{key} is not set; add it to {path} or pass --set {key}=..."
    message = details["msg"].removeprefix("Value error, ")
    value = "" if isinstance(details["input"], dict) else f" is {details['input']!r}"
    return f"{key}{value}: {message[0].lower()}{message[1:]}" if key else message


def _setting_names(kind: type[Section], prefix: str = "") -> Iterator[str]:
    for name, field in kind.model_fields.items():
        yield prefix + name
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from _setting_names(field.annotation, f"{prefix}{name}.")
