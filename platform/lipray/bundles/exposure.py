"""Which clips a model was trained on, so that two models can be compared on clips that neither has seen.

A dataset's old versions get cleaned away. So `models/<name>/trained-on/<dataset id>` keeps a hash of each
training clip's id and one of its pixels, as little-endian uint64: a clip may be renamed, or encoded again.
"""

import hashlib
from collections.abc import Iterator

import numpy as np
from upath import UPath

from lipray.bundles.bundle import MANIFEST, Manifest, read_manifest
from lipray.bundles.registry import Registry
from lipray.corpora.clip import Split
from lipray.errors import LiprayError
from lipray.shards.dataset import Dataset, dataset_folder
from lipray.shards.files import VERSIONS, names_in
from lipray.storage import locate, publish, read_current

TRAINED_ON = "trained-on"
MARK = np.dtype("<u8")


def remember_training_clips(registry: Registry) -> None:
    """For each version whose dataset is still stored."""
    wanted = {about.lineage.dataset for about in registry.versions().values() if about.lineage}
    for identity in wanted - set(names_in(registry.folder / TRAINED_ON)):
        if dataset := _stored_dataset(registry.folder, identity):
            publish(registry.folder / TRAINED_ON / identity, _marks(dataset, "train").tobytes())


def unseen_clips(dataset: Dataset, split: Split, models: list[UPath]) -> set[str]:
    """The ids of those that none of the models was trained on, nor any that they were fine-tuned from."""
    seen = [marks for model in models for marks in _exposure(model, read_manifest(model))]
    is_seen = np.isin(_marks(dataset, split), np.concatenate([np.empty(0, MARK), *seen]))
    ids = dataset.column(split, "id")
    return {clip for clip, marks in zip(ids, is_seen.tolist(), strict=True) if not any(marks)}


def _exposure(model: UPath, about: Manifest) -> Iterator[np.ndarray]:
    """Imported weights come with no list of clips, and count as having seen none."""
    pending, visited = [(model, about)], {model}
    while pending:
        model, about = pending.pop()
        if about.lineage:
            yield _training_marks(model, about.lineage.dataset)
            if source := about.lineage.recipe["train"]["init_from"]:
                parents = set(_possible_parents(locate(source), about)) - visited
                pending += [(parent, read_manifest(parent)) for parent in parents]
                visited |= parents


def _possible_parents(source: UPath, child: Manifest) -> list[UPath]:
    """A name may have stood for any version that it had at the time."""
    if (source / MANIFEST).exists():
        return [source]
    versions = Registry(source).versions().items()
    if parents := [source / version for version, about in versions if about.created < child.created]:
        return parents
    raise LiprayError(f"{child.name} was fine-tuned from {source}, which is gone")


def _training_marks(model: UPath, identity: str) -> np.ndarray:
    record = model.parent / TRAINED_ON / identity
    if record.exists():
        return np.frombuffer(read_current(record), MARK)
    if dataset := _stored_dataset(model.parent, identity):
        return _marks(dataset, "train").ravel()
    raise LiprayError(f"the dataset that {model} was trained on is gone")


def _stored_dataset(registry: UPath, identity: str) -> Dataset | None:
    folder = dataset_folder(registry.parent.parent, registry.name)
    stored = (Dataset.find(folder, version) for version in names_in(folder / VERSIONS))
    return next((dataset for dataset in stored if dataset and dataset.id == identity), None)


def _marks(dataset: Dataset, split: Split) -> np.ndarray:
    """(clips, 2): the hashes of each clip's id and pixels."""
    rows = dataset.records(split, "id", "crop_digest")
    hashes = b"".join(hashlib.sha256(text.encode()).digest()[: MARK.itemsize] for row in rows for text in row)
    return np.frombuffer(hashes, MARK).reshape(-1, 2)
