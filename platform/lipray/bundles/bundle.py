"""A bundle: a trained model with all that is needed to use it, offline."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, Field
from upath import UPath

from lipray import decoding
from lipray.config.crop import CropConfig
from lipray.config.data import TextConfig
from lipray.config.model import ModelConfig, Task
from lipray.errors import LiprayError
from lipray.storage import publish

if TYPE_CHECKING:  # torch takes over a second to import, and listing or promoting bundles needs none of it
    from torch import Tensor

    from lipray.models.network import Network

FORMAT_VERSION = 2  # adds model.members and decoder/profiles.npy; a bundle of version 1 has neither
MANIFEST = "bundle.json"
WEIGHTS = "weights.safetensors"
DECODER = "decoder/"
FACE_MODELS = "face_models/"


class Lineage(BaseModel):
    """Where a trained model came from."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    key: str
    """The same for two bundles only if the same weights got the same decoder settings."""
    dataset: str
    run: str
    recipe: dict[str, Any]
    epoch: int
    """The epoch that was best on validation, whose weights these are."""
    history: list[dict[str, float]]
    """One record an epoch."""


class Manifest(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    format_version: int = FORMAT_VERSION
    name: str
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    task: Task
    labels: tuple[str, ...]
    model: ModelConfig
    crop: CropConfig
    text: TextConfig
    metrics: dict[str, float] = {}
    """On validation. Test figures stay out, so that nothing can choose a model by them."""
    lineage: Lineage | None = None
    """None for imported weights."""
    checksums: dict[str, str] = {}
    """The SHA-256 of every other file."""


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    files: Mapping[str, bytes] = field(repr=False)

    @classmethod
    def pack(
        cls,
        manifest: Manifest,
        weights: "Mapping[str, Tensor]",
        decoder: Mapping[str, bytes],
        face_models: Mapping[str, bytes],
    ) -> Self:
        from lipray.models.weights import dump_tensors

        files = {WEIGHTS: dump_tensors(weights)}
        files |= {DECODER + name: content for name, content in decoder.items()}
        files |= {FACE_MODELS + name: content for name, content in face_models.items()}
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        return cls(manifest.model_copy(update={"checksums": checksums}), files)

    @classmethod
    def read(cls, folder: UPath) -> Self:
        manifest = read_manifest(folder)
        files = {}
        for name, checksum in manifest.checksums.items():
            try:
                files[name] = (folder / name).read_bytes()
            except FileNotFoundError:
                raise LiprayError(f"the bundle {folder} is damaged: {name} is missing") from None
            if hashlib.sha256(files[name]).hexdigest() != checksum:
                raise LiprayError(f"the bundle {folder} is damaged: {name} fails its checksum")
        return cls(manifest, files)

    def write(self, folder: UPath) -> None:
        """The manifest goes last: without it, the folder is not a bundle."""
        if (folder / MANIFEST).exists():
            raise LiprayError(f"{folder} already holds a bundle; name another folder")
        for name, content in self.files.items():
            publish(folder / name, content)
        publish(folder / MANIFEST, self.manifest.model_dump_json(indent=2).encode())

    def part(self, prefix: str) -> dict[str, bytes]:
        """The files of DECODER or FACE_MODELS."""
        return {
            name.removeprefix(prefix): data for name, data in self.files.items() if name.startswith(prefix)
        }

    def weights(self) -> "dict[str, Tensor]":
        from lipray.models.weights import load_tensors

        return load_tensors(self.files[WEIGHTS])

    def network(self, trust_code: bool = False) -> "Network":
        from lipray.models.network import Network

        about = self.manifest
        if about.model.backend.is_custom and not trust_code:
            raise LiprayError(
                f"the model {about.name} would import and run {about.model.backend.kind}; "
                "if you trust that code, pass --trust-code (in Python, trust_code=True)"
            )
        network = Network(about.model, about.task, len(about.labels))
        network.load_state_dict(self.weights())
        return network


def decoder_for(task: Task) -> "type[decoding.WordDecoder | decoding.SentenceDecoder]":
    return decoding.WordDecoder if task == "word" else decoding.SentenceDecoder


def read_manifest(folder: UPath) -> Manifest:
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        if fields["format_version"] > FORMAT_VERSION:
            raise LiprayError(
                f"the bundle {folder} has format_version {fields['format_version']}, "
                f"and this release reads up to {FORMAT_VERSION}; upgrade lipray"
            )
        manifest = Manifest.model_validate(fields)
    except (FileNotFoundError, NotADirectoryError):
        raise LiprayError(
            f"there is no model at {folder}; give a bundle's folder, or STORAGE/models/NAME"
        ) from None
    except (ValueError, KeyError, TypeError) as error:
        raise LiprayError(f"the bundle {folder} is damaged: {MANIFEST} cannot be read") from error
    if any(name.startswith("/") or ".." in name for name in manifest.checksums):
        raise LiprayError(f"the bundle {folder} is damaged: {MANIFEST} names a file outside it")
    return manifest
