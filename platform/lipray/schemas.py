"""Descriptions of what lipray reads, stores and serves, for editors and other programs."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, cast

from pydantic import BaseModel, ConfigDict, NonNegativeFloat
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import StringSchema, WithDefaultSchema

from lipray.config.cluster import Cluster, ServeResources
from lipray.config.recipe import Recipe
from lipray.errors import LiprayError


class ManifestRow(BaseModel):
    """One clip: a line of JSON Lines, or a row of CSV or Parquet. Other columns are ignored."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    path: str
    """A video or a ready crop: relative to the manifest, absolute, or on s3://."""
    text: str
    """What is said."""
    split: Literal["train", "val", "test"] | None = None
    """Left out, the recipe's `data.split` decides."""
    speaker: str | int | None = None
    """Who says it."""
    start: NonNegativeFloat | str | None = None
    """Where in a longer video the clip starts: in seconds, or as a clock time such as 1:23.5."""
    end: NonNegativeFloat | str | None = None
    """Where it ends."""


class _ForEditors(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def default_schema(self, schema: WithDefaultSchema) -> JsonSchemaValue:
        """Completing a section's name should not paste in all of its defaults."""
        if isinstance(schema.get("default"), BaseModel):
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def str_schema(self, schema: StringSchema) -> JsonSchemaValue:
        described = super().str_schema(schema)
        if r"\w" in described.get("pattern", ""):  # to an editor that means ASCII, and to us any letter
            del described["pattern"]
        return described


def _json_schema(model: type[BaseModel]) -> JsonSchemaValue:
    return {"$schema": _ForEditors.schema_dialect} | model.model_json_schema(schema_generator=_ForEditors)


def _bundle() -> JsonSchemaValue:
    from lipray.bundles.bundle import Manifest  # `lipray init` should not wait for PyTorch, Arrow or Ray

    return _json_schema(Manifest)


def _dataset() -> JsonSchemaValue:
    from lipray.shards.schema import Manifest

    return _json_schema(Manifest)


def _shard() -> dict[str, Any]:
    from lipray.shards.schema import FORMAT_VERSION, SHARD_SCHEMA

    columns = [
        {
            "name": column.name,
            "type": str(column.type),
            "nullable": column.nullable,
            "description": column.metadata[b"description"].decode(),
        }
        for column in SHARD_SCHEMA
    ]
    return {"format_version": FORMAT_VERSION, "columns": columns}


def _openapi() -> dict[str, Any]:
    from lipray.serving.api import Backend, create_api

    return create_api(cast(Backend, None), ServeResources(), key=None).openapi()


SCHEMAS: dict[str, tuple[str, Callable[[], dict[str, Any]]]] = {
    "recipe": ("recipe.schema.json", lambda: _json_schema(Recipe)),
    "cluster": ("cluster.schema.json", lambda: _json_schema(Cluster)),
    "manifest": ("manifest.schema.json", lambda: _json_schema(ManifestRow)),
    "dataset": ("dataset.schema.json", _dataset),
    "bundle": ("bundle.schema.json", _bundle),
    "shard": ("shard.json", _shard),
    "openapi": ("openapi.json", _openapi),
}


def write_schema(name: str, folder: Path) -> Path:
    if name not in SCHEMAS:
        raise LiprayError(f"there is no schema named {name}; choose from {', '.join(SCHEMAS)}")
    file, describe = SCHEMAS[name]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / file).write_text(json.dumps(describe(), indent=2) + "\n", encoding="utf-8")
    return folder / file
