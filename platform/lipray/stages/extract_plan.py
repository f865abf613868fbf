"""What an extraction has to do, given the clips that are listed and the shards that are stored."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from upath import UPath

from lipray.config.crop import CropConfig
from lipray.config.recipe import Recipe
from lipray.corpora import SPLITS, Clip, list_clips
from lipray.errors import Reason, VideoError
from lipray.models.labels import frames_needed
from lipray.shards.dataset import Dataset
from lipray.shards.files import PARALLEL_REQUESTS, SHARDS, read_rows, rows_of, stored_shards
from lipray.shards.schema import CropFacts, Labels, Rejection, Row, fingerprint
from lipray.units import FPS
from lipray.vision import CROP_VERSION

Shards = dict[str, list[Row]]
END_SLACK_SECONDS = 1  # people round an end up


class Order(NamedTuple):
    """A clip that is in no usable shard yet."""

    clip: Clip
    crop_key: str
    stored_in: str = ""
    """A shard from which its crop can be copied. Without one, the video is decoded."""


@dataclass
class Plan:
    shards: Shards = field(default_factory=dict)
    rejections: list[Rejection] = field(default_factory=list)
    orders: list[Order] = field(default_factory=list)


def storable_clips(recipe: Recipe) -> list[Clip]:
    """The corpus's clips. A file's name need not be valid UTF-8, but what Parquet stores must."""
    return [
        clip
        if clip.path.isascii()
        else replace(clip, id=_utf8(clip.id), text=_utf8(clip.text), speaker=_utf8(clip.speaker))
        for clip in list_clips(recipe.data)
    ]


def _utf8(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def survey(folder: UPath, current: Dataset | None) -> Shards:
    """The rows of every stored shard: the current version's, then those of older or interrupted runs."""
    stored = set(stored_shards(folder))
    shards: Shards = {}
    if current:
        index = current.index()
        for name, row in zip(index["shard"].to_pylist(), rows_of(index), strict=True):
            if name in stored:
                shards.setdefault(name, []).append(row)
    others = sorted(stored - shards.keys())
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        rows = pool.map(lambda name: read_rows(folder / SHARDS / name), others)
        return shards | dict(zip(others, rows, strict=True))


def crop_keys(clips: Iterable[Clip], crop: CropConfig) -> list[str]:
    """For each clip, a hash of all that its pixels depend on."""
    settings = fingerprint(crop.model_dump_json(), CROP_VERSION)
    return [fingerprint(c.id, c.stamp, c.start, c.end, c.cropped, settings) for c in clips]


def make_plan(clips: Sequence[Clip], recipe: Recipe, stored: Shards, rejected: Iterable[Rejection]) -> Plan:
    """Reject what is known to be bad, keep the shards that are still right, and order the rest."""
    plan = Plan()
    crops = {row.facts.crop_key: (name, row.facts) for name in reversed(stored) for row in stored[name]}
    verdicts = {rejection.key: rejection for rejection in rejected}
    wanted: dict[tuple[Labels, str], Order] = {}
    for clip, key in zip(clips, crop_keys(clips, recipe.data.crop), strict=True):
        name, facts = crops.get(key, ("", None))
        if fault := fault_of_listing(clip) or (facts and fault_of_crop(clip, facts, recipe)):
            plan.rejections.append(reject(clip, fault))
        elif not facts and verdicts and (verdict := verdicts.get(verdict_key(clip, key, recipe))):
            fault = VideoError(Reason(verdict.reason), verdict.message)
            plan.rejections.append(reject(clip, fault, verdict.key))
        else:
            wanted[labels_of(clip), key] = Order(clip, key, name)
    for name, rows in stored.items():
        held = [(row.labels, row.facts.crop_key) for row in rows]
        if all(entry in wanted for entry in held):
            plan.shards[name] = rows
            for entry in held:  # so that a second shard with the same row is not kept too
                del wanted[entry]
    plan.orders = list(wanted.values())
    return plan


def batches(plan: Plan, size: int) -> list[list[Order]]:
    """The orders for each new shard, the slowest first so that all cores finish together."""
    # Corpora come sorted by label, and training mixes only a few shards at a time: hence the hash.
    mixed = sorted(plan.orders, key=lambda o: (o.stored_in, fingerprint(o.clip.path), o.clip.start or 0))
    splits = [[order for order in mixed if order.clip.split == split] for split in SPLITS]
    cut = [split[first : first + size] for split in splits for first in range(0, len(split), size)]
    return sorted(cut, key=lambda batch: -sum(not order.stored_in for order in batch))


def labels_of(clip: Clip) -> Labels:
    assert clip.split is not None
    return Labels(clip.id, clip.text, clip.split, clip.speaker, *(clip.boundary or (None, None)))


def reject(clip: Clip, fault: VideoError, key: str = "") -> Rejection:
    path, split, message = _utf8(clip.path), clip.split or "", _utf8(fault.message)
    return Rejection(clip.id, path, clip.text, split, clip.speaker, fault.reason.value, message, key)


def verdict_key(clip: Clip, crop_key: str, recipe: Recipe) -> str:
    """While this stays the same, a rejected video is not tried again."""
    return fingerprint(crop_key, clip.text, recipe.task, recipe.limits.model_dump_json())


def fault_of_listing(clip: Clip) -> VideoError | None:
    if not clip.stamp:
        return VideoError(Reason.MISSING, f"{clip.path} does not exist")
    if not clip.text:
        return VideoError(Reason.NO_TEXT, f"{clip.path} has no text")
    start = clip.start or 0
    if start < 0 or (clip.end is not None and clip.end <= start):
        return VideoError(Reason.BAD_TIMES, f"{clip.path} has no part from {start} s to {clip.end} s")
    return None


def fault_of_crop(clip: Clip, facts: CropFacts, recipe: Recipe) -> VideoError | None:
    """What the text or the limits, which can change after a crop is stored, have against it."""
    if facts.frames > recipe.limits.max_clip_seconds * FPS + 1:
        return VideoError(Reason.TOO_LONG, f"{clip.path} is longer than limits.max_clip_seconds; raise that")
    # A window around a word may overhang. Any other clip that does so has lost some of what its text says.
    ends = (clip.start or 0) + facts.frames / FPS
    if clip.end is not None and not clip.boundary and clip.end > ends + END_SLACK_SECONDS:
        message = f"{clip.path} ends at {ends:g} s, before the clip's end at {clip.end:g} s; check its times"
        return VideoError(Reason.BAD_TIMES, message)
    if facts.frames < frames_needed(recipe.task, clip.text):
        message = (
            f"{clip.path} has {facts.frames} frames, too few to spell its text; check the text and times"
        )
        return VideoError(Reason.TOO_FEW_FRAMES, message)
    return None
