"""Pictures of clips, for the reports that ask for them."""

from base64 import b64encode
from collections import Counter
from collections.abc import Collection
from io import BytesIO

from lipray.corpora.clip import Split
from lipray.shards.contact_sheet import strip
from lipray.shards.dataset import Dataset
from lipray.shards.files import SHARDS
from lipray.storage import locate

FRAMES = 8


def face_strips(dataset: Dataset, split: Split, clips: Collection[str]) -> dict[str, str]:
    """For each clip, a data URI of evenly spaced frames side by side."""
    strips, places = {}, Counter[str]()
    for clip, shard in dataset.records(split, "id", "shard"):
        if clip in clips:
            jpeg = BytesIO()
            strip(locate(dataset.location) / SHARDS / shard, places[shard], FRAMES).save(jpeg, "JPEG")
            strips[clip] = f"data:image/jpeg;base64,{b64encode(jpeg.getvalue()).decode()}"
        places[shard] += 1
    return strips
