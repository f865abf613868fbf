"""From pydantic's complaints to one line on what to change."""

import reprlib
from collections.abc import Iterator
from difflib import get_close_matches
from typing import get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from lipray.config.section import Section
from lipray.config.tune import Dimension

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = 100


def explain(kind: type[Section], error: ValidationError, origin: str) -> str:
    # A misspelt key also leaves the real one missing: the spelling is the cause. Of the forms that a
    # setting can take, the one that was meant is that whose type fits.
    details = min(
        error.errors(), key=lambda each: (each["type"] != "extra_forbidden", _is_another_form(each))
    )
    key, problem = _key(details), details["type"]
    if ".space." in key and problem in ("extra_forbidden", "model_type"):
        return (
            f"{key}: give a setting's dotted name one of grid, choice, uniform, log_uniform and integer, "
            "as in train.learning_rate: {log_uniform: [1e-4, 1e-2]}"
        )
    if problem == "extra_forbidden":
        names = list(_setting_names(kind))
        misplaced = [name for name in names if name.endswith(f".{details['loc'][-1]}")]
        close = misplaced or get_close_matches(key, names, n=1, cutoff=0.7)
        return f"{key} is not a setting" + (f"; did you mean {close[0]}?" if close else "")
    if problem == "missing":
        return f"{key} is not set; add it to {origin} or pass --set {key}=..."
    message = details["msg"].removeprefix("Value error, ")
    if problem == "model_type":
        message = "this is a section; put its settings under it, each as `key: value`"
    elif problem == "string_pattern_mismatch":
        message = f"remove any spaces and special characters; it must match {details['ctx']['pattern']}"
    elif problem == "string_type" and isinstance(details["loc"][-1], int):  # `null`, or `Note: this`
        message = "put quotes around it, if it is meant as text"
    value = "" if isinstance(details["input"], dict) else f" is {_BRIEF.repr(details['input'])}"
    return f"{key}{value}: {message[0].lower()}{message[1:]}" if key else message


def _key(details: ErrorDetails) -> str:
    return ".".join(str(part) for part in details["loc"] if not _names_a_form(part))


def _names_a_form(part: str | int) -> bool:
    """Pydantic puts the members of a union, such as `list[str]`, among the keys."""
    return str(part).startswith("constrained-") or "[" in str(part) or part in ("bool", "int")


def _is_another_form(details: ErrorDetails) -> bool:
    return details["type"].endswith("_type") and any(map(_names_a_form, details["loc"][-1:]))


def _setting_names(kind: type[Section], prefix: str = "") -> Iterator[str]:
    for name, field in kind.model_fields.items():
        yield prefix + name
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, Section) and inner is not Dimension:
                yield from _setting_names(inner, f"{prefix}{name}.")
