"""One picture that shows whether extraction went wrong: the worst tracked crops, worst first."""

from collections.abc import Mapping, Sequence
from heapq import nsmallest
from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw
from upath import UPath

from lipray.shards.codec import decode_crop
from lipray.shards.files import SHARDS, read_crop
from lipray.shards.schema import Row

CLIPS = 24
FRAMES = 10
SIDE_PIXELS = 96
CAPTION_PIXELS = 20
STRIP_PIXELS = CAPTION_PIXELS + SIDE_PIXELS


def contact_sheet(folder: UPath, shards: Mapping[str, Sequence[Row]]) -> bytes:
    """A PNG with a captioned strip of frames for each clip."""
    worst = nsmallest(
        CLIPS,
        ((row, name, place) for name, rows in shards.items() for place, row in enumerate(rows)),
        key=lambda entry: (entry[0].facts.score, entry[0].facts.tracked_share, entry[0].labels.id),
    )
    sheet = Image.new("L", (FRAMES * SIDE_PIXELS, len(worst) * STRIP_PIXELS), "white")
    for rank, (row, name, place) in enumerate(worst):
        top = rank * STRIP_PIXELS
        ImageDraw.Draw(sheet).text((4, top + 3), _caption(row), font_size=12)
        sheet.paste(strip(folder / SHARDS / name, place, FRAMES), (0, top + CAPTION_PIXELS))
    png = BytesIO()
    sheet.save(png, "PNG", compress_level=1)
    return png.getvalue()


def _caption(row: Row) -> str:
    labels, facts = row
    figures = f"tracked {facts.tracked_share:.0%}, score {facts.score:.2f}, faces {facts.faces}"
    return f"{figures}   |   {labels.id}   |   {labels.text}"[:200]


def strip(shard: UPath, place: int, frames: int) -> Image.Image:
    """Evenly spaced frames of the crop in one row of a shard, side by side."""
    pixels = decode_crop(read_crop(shard, place))
    chosen = pixels[np.linspace(0, len(pixels) - 1, frames).round().astype(int)]
    return Image.fromarray(np.hstack(list(chosen))).resize((frames * SIDE_PIXELS, SIDE_PIXELS))
