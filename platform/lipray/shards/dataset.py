"""Reading a committed dataset."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
from upath import UPath

from lipray.config.crop import CropConfig
from lipray.config.data import TextConfig
from lipray.corpora.clip import Split
from lipray.errors import LiprayError
from lipray.shards.files import INDEX, MANIFEST, REJECTED, SHARDS, VERSIONS, read_table, records_of
from lipray.shards.holds import hold
from lipray.shards.schema import FORMAT_VERSION, SHARD_SCHEMA, Manifest
from lipray.storage import Location, locate, read_current


def dataset_folder(storage: Location, name: str) -> UPath:
    return locate(storage) / "datasets" / name


@dataclass(frozen=True)
class Dataset:
    """One version of a dataset. Later extractions add files beside it, and never change it."""

    location: str
    manifest: Manifest

    @classmethod
    def open(cls, location: Location) -> Self:
        """The current version in `<storage>/datasets/<name>`."""
        dataset = cls.find(location)
        if dataset is None:
            raise LiprayError(f"there is no dataset at {location}; make it with `lipray extract`")
        return dataset

    @classmethod
    def find(cls, location: Location, version: str | None = None) -> Self | None:
        """The current version or a named one, if it is there."""
        folder = locate(location)
        try:
            fields = json.loads(read_current((folder / VERSIONS / version if version else folder) / MANIFEST))
        except FileNotFoundError:
            return None
        if fields["format_version"] > FORMAT_VERSION:
            raise LiprayError(
                f"the dataset at {folder} has format_version {fields['format_version']}, "
                f"and this release reads up to {FORMAT_VERSION}; upgrade lipray"
            )
        return cls(str(folder), Manifest.model_validate(fields))

    @property
    def id(self) -> str:
        return self.manifest.id

    @property
    def crop(self) -> CropConfig:
        return self.manifest.crop

    @property
    def text(self) -> TextConfig:
        return self.manifest.text

    @property
    def version_folder(self) -> UPath:
        return locate(self.location) / VERSIONS / self.manifest.version

    def count(self, split: Split) -> int:
        return self.manifest.counts[split]

    def shards(self, split: Split) -> list[str]:
        """The Parquet files that hold this split's rows and no others."""
        return [f"{self.location}/{SHARDS}/{name}" for name in self.manifest.shards[split]]

    def table(self, split: Split, columns: Sequence[str] = tuple(SHARD_SCHEMA.names)) -> pa.Table:
        """A split's rows, in the order of its shards. Without `crop`, one small file is read."""
        if "crop" not in columns:
            return self.index().filter(pc.field("split") == split).select(columns)
        shards = [read_table(locate(path), columns) for path in self.shards(split)]
        return pa.concat_tables(shards or [SHARD_SCHEMA.empty_table().select(columns)])

    def records(self, split: Split, *columns: str) -> Iterator[tuple[Any, ...]]:
        """A tuple of these columns for each of a split's rows."""
        return records_of(self.table(split, columns), columns)

    def column(self, split: Split, name: str) -> list[Any]:
        return list(self.table(split, [name])[name].to_pylist())

    def index(self) -> pa.Table:
        """The rows of all splits, with the name of the `shard` in place of the crop."""
        return read_table(self.version_folder / INDEX)

    def rejected(self) -> pa.Table:
        return read_table(self.version_folder / REJECTED)

    def splits_by_id(self) -> dict[str, Split]:
        """The split of every listed clip, kept or rejected."""
        tables = [read_table(self.version_folder / name, ["id", "split"]) for name in (INDEX, REJECTED)]
        return {clip: split for table in tables for clip, split in records_of(table, ["id", "split"])}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep `lipray clean` from deleting this version, even when a newer one is committed."""
        with hold(locate(self.location), "read", self.manifest.version):
            if not (self.version_folder / MANIFEST).exists():
                raise LiprayError(f"{self.version_folder} was replaced and cleaned away; run the job again")
            yield
