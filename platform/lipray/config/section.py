"""What all sections of a config file have in common."""

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo


class Section(BaseModel):
    """Frozen and strict about its keys. The docstring under a field is its description in the schema."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


# Each of these is a valid name for a new folder, which would then get the data meant for another place.
_SLIPS = {
    r"^\s*$": "it is empty; give a path, or null for none",
    r"^\$\w|\$\{": "variables are not expanded here; write the path out, or give it with --set",
    r"^[“‘„].*[”’“]$": "those are curly quotes; remove them",  # noqa: RUF001
    r"^(?!s3://[^/])[sS]3:": "write s3://bucket/prefix",
    r"^([A-Za-z]:|\.{0,2})\\|^[A-Za-z]:/": "that is a Windows path; give one on this machine, with /",
}


def _anchor(location: str, info: ValidationInfo) -> str:
    if not info.context:  # stored, and so anchored long ago
        return location
    for slip, remedy in _SLIPS.items():
        if re.search(slip, location):
            raise ValueError(remedy)
    if "://" in location:
        return location
    expanded = os.path.expanduser(location)  # noqa: PTH111 (Path's raises RuntimeError for an unknown user)
    if expanded.startswith("~"):
        raise ValueError("there is no such user; write ~/ for your home folder")
    folder = str(info.context["folder_of"](info.field_name, location))
    if "://" in folder and not expanded.startswith("/"):
        raise ValueError("a recipe on S3 needs absolute paths, or s3://…")
    path = Path(folder, expanded)
    return os.path.normpath(path.parent.resolve() / path.name)  # a linked file keeps its own neighbours


PathSetting = Annotated[str, AfterValidator(_anchor)]
"""A path or URI. A relative one starts from the file that names it or, in `--set`, the working directory."""
