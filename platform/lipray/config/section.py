"""What all sections of a config file have in common."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo


class Section(BaseModel):
    """Frozen and strict about its keys. The docstring under a field is its description in the schema."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


def _anchor(location: str, info: ValidationInfo) -> str:
    if "://" in location or not info.context:
        return location
    folder = info.context["folder_of"](location)
    path = Path(folder, Path(location).expanduser())
    return os.path.normpath(path.parent.resolve() / path.name)  # a linked file keeps its own neighbours


PathSetting = Annotated[str, AfterValidator(_anchor)]
"""A path or URI. A relative one starts from the file that names it or, in `--set`, the working directory."""
