"""Making a set of stored shards the current version of a dataset."""

from collections.abc import Mapping, Sequence

from upath import UPath

from lipray.config.data import DataConfig
from lipray.corpora.clip import SPLITS
from lipray.errors import LiprayError
from lipray.shards.contact_sheet import contact_sheet
from lipray.shards.dataset import Dataset
from lipray.shards.files import CONTACT_SHEET, INDEX, MANIFEST, REJECTED, parquet_bytes, stored_shards
from lipray.shards.schema import INDEX_SCHEMA, REJECTED_SCHEMA, Manifest, Rejection, Row, fingerprint
from lipray.storage import publish


def commit(
    folder: UPath,
    shards: Mapping[str, Sequence[Row]],
    rejections: Sequence[Rejection],
    data: DataConfig,
) -> Dataset:
    """Describe the shards in a version's own folder, then switch readers to it with one small write."""
    if lost := shards.keys() - stored_shards(folder):
        raise LiprayError(f"the shard {min(lost)} was deleted from {folder} meanwhile; extract again")
    shards, rejections = dict(sorted(shards.items())), sorted(rejections)
    dataset = Dataset(str(folder), _describe(shards, rejections, data))
    version, manifest = dataset.version_folder, dataset.manifest.model_dump_json(indent=2).encode()
    if not (version / MANIFEST).exists():
        index = [(*row.labels, *row.facts, name) for name, rows in shards.items() for row in rows]
        publish(version / INDEX, parquet_bytes(index, INDEX_SCHEMA, compression="zstd"))
        publish(version / REJECTED, parquet_bytes(rejections, REJECTED_SCHEMA))
        publish(version / CONTACT_SHEET, contact_sheet(folder, shards))
        publish(version / MANIFEST, manifest)
    publish(folder / MANIFEST, manifest)
    return dataset


def _describe(
    shards: Mapping[str, Sequence[Row]], rejections: Sequence[Rejection], data: DataConfig
) -> Manifest:
    content = sorted((*row.labels, row.facts.crop_digest) for rows in shards.values() for row in rows)
    identity = fingerprint(content, data.crop.model_dump_json(), data.text.model_dump_json())[:16]
    names = {split: [name for name in shards if shards[name][0].labels.split == split] for split in SPLITS}
    return Manifest(
        id=identity,
        version=fingerprint(identity, names, rejections, data.split.model_dump_json())[:12],
        crop=data.crop,
        text=data.text,
        split=data.split,
        counts={split: sum(len(shards[name]) for name in names[split]) for split in SPLITS},
        shards=names,
    )
