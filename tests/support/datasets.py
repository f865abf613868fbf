"""Datasets made straight from pixels, without video or Ray."""

from lipray.config.crop import CropConfig
from lipray.config.data import DataConfig
from lipray.shards.codec import encode_crop
from lipray.shards.commit import commit
from lipray.shards.files import write_shard
from lipray.shards.schema import CropFacts, Labels, Row, digest
from lipray.storage import locate


def write_dataset(folder, rows, *, clips_per_shard=8):
    """Commit (text, split, pixels) or (text, split, pixels, (start, end)) rows, with ids from clip0000 on."""
    folder, by_split, shards = locate(folder), {}, {}
    for number, (text, split, pixels, *boundary) in enumerate(rows):
        start, end = boundary[0] if boundary and boundary[0] else (None, None)
        labels = Labels(f"clip{number:04}", text, split, "", start, end)
        content = digest(pixels.tobytes())
        facts = CropFacts(len(pixels), 1, 200.0, 1.0, 1.0, content, content)
        by_split.setdefault(split, []).append((Row(labels, facts), encode_crop(pixels)))
    for entries in by_split.values():
        for first in range(0, len(entries), clips_per_shard):
            batch, crops = zip(*entries[first : first + clips_per_shard], strict=True)
            shards[write_shard(folder, batch, crops)] = batch
    return commit(folder, shards, [], DataConfig(source="", crop=CropConfig(size=pixels.shape[-1])))
