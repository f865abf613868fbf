"""Pictures of clips, for the reports that ask for them."""

from base64 import b64encode
from collections import Counter
from collections.abc import Collection
from io import BytesIO

import numpy as np
from PIL import Image

from lipray.corpora.clip import Split
from lipray.shards.codec import decode_crop
from lipray.shards.dataset import Dataset
from lipray.shards.files import SHARDS, read_crop, records_of
from lipray.storage import locate

FRAMES = 8
SIDE_PIXELS = 96


def face_strips(dataset: Dataset, split: Split, clips: Collection[str]) -> dict[str, str]:
    """For each clip, a data URI of evenly spaced frames side by side."""
    strips, places = {}, Counter[str]()
    for clip, shard in records_of(dataset.table(split, ["id", "shard"]), ["id", "shard"]):
        if clip in clips:
            crop = read_crop(locate(dataset.location) / SHARDS / shard, places[shard])
            strips[clip] = _data_uri(decode_crop(crop))
        places[shard] += 1
    return strips


def _data_uri(pixels: np.ndarray) -> str:
    chosen = pixels[np.linspace(0, len(pixels) - 1, FRAMES).round().astype(int)]
    jpeg = BytesIO()
    Image.fromarray(np.hstack(list(chosen))).resize((FRAMES * SIDE_PIXELS, SIDE_PIXELS)).save(jpeg, "JPEG")
    return f"data:image/jpeg;base64,{b64encode(jpeg.getvalue()).decode()}"
