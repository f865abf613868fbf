"""What a worker does: turn one batch of clips into one stored shard."""

import hashlib
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from upath import UPath

from lipray.config.recipe import Recipe
from lipray.corpora.clip import Clip
from lipray.errors import LiprayError, Reason, VideoError
from lipray.shards.codec import encode_crop
from lipray.shards.files import SHARDS, read_table, rows_of, write_shard
from lipray.shards.holds import HOLDS
from lipray.shards.schema import CropFacts, Rejection, Row, digest, fingerprint
from lipray.stages.extract_plan import Order, Shards, fault_of_crop, labels_of, reject, verdict_key
from lipray.stages.isolated import IsolatedCropper
from lipray.storage import locate

CPU_SECONDS_PER_SECOND = 20  # of video. Enough for the largest frames; past it the decoder has hung.
IDLE_SECONDS = 10  # Ray keeps its workers after the job, but they need not keep their decoders


@dataclass(frozen=True)
class Job:
    """What all batches of one extraction have in common."""

    recipe: Recipe
    folder: UPath
    build_cropper: bytes
    """Pickled, so that a worker can tell whether it has this cropper already."""


@dataclass(frozen=True)
class Finished:
    shards: Shards
    """The new shard, unless every clip was rejected."""
    rejections: list[Rejection]
    decoded: int
    """How many of its crops are new."""


def make_shard(job: Job, orders: Sequence[Order]) -> Finished:
    if job.folder.protocol != "s3" and not (job.folder / HOLDS).exists():
        raise LiprayError(f"a worker node cannot see {job.folder}; set storage to s3://… or a shared mount")
    copies = _stored_crops(job.folder, orders)
    rows, crops, rejections = [], [], []
    for clip, key, stored_in in orders:
        try:
            facts, crop = copies[key] if stored_in else _decode(job, clip, key)
        except VideoError as fault:
            rejections.append(reject(clip, fault, verdict_key(clip, key, job.recipe)))
        else:
            rows.append(Row(labels_of(clip), facts))
            crops.append(crop)
    shards = {write_shard(job.folder, rows, crops): rows} if rows else {}
    return Finished(shards, rejections, decoded=len(rows) - len(copies))


def hash_files(paths: Sequence[str]) -> dict[str, str]:
    try:
        return {path: _hash(locate(path)) for path in paths}
    except FileNotFoundError as error:
        raise _vanished(error.filename or str(error)) from error


def _vanished(path: str) -> LiprayError:
    """The driver saw it, so this is no fault of the clip's."""
    return LiprayError(
        f"{path} was listed, but a worker cannot find it. If it was removed, extract again; "
        "on a cluster, put the videos on s3://… or a shared mount"
    )


def _hash(path: UPath) -> str:
    if path.protocol != "s3" and path.is_dir():  # a clip stored as numbered frames
        return fingerprint(*map(_hash, sorted(path.iterdir(), key=str)))
    with path.fs.open(path.path) as file:
        return fingerprint(hashlib.file_digest(file, "sha256").hexdigest())


def _stored_crops(folder: UPath, orders: Sequence[Order]) -> dict[str, tuple[CropFacts, bytes]]:
    """The crops that these orders copy, by key."""
    keys = {order.crop_key for order in orders if order.stored_in}
    crops = {}
    for name in {order.stored_in for order in orders if order.stored_in}:
        table = read_table(folder / SHARDS / name)
        for row, crop in zip(rows_of(table), table["crop"], strict=True):
            if row.facts.crop_key in keys:
                crops[row.facts.crop_key] = row.facts, crop.as_py()
    return crops


def _decode(job: Job, clip: Clip, key: str) -> tuple[CropFacts, bytes]:
    max_seconds = job.recipe.limits.max_clip_seconds
    try:
        crop = _cropper(job.build_cropper, max_seconds).crop(
            clip.path, start=clip.start, end=clip.end, cropped=clip.cropped, max_seconds=max_seconds
        )
    except VideoError as error:
        if error.reason is Reason.MISSING:
            raise _vanished(clip.path) from error
        raise
    pixels, quality = crop.pixels, crop.quality
    figures = quality.faces, quality.face_pixels, quality.tracked_share, quality.score
    facts = CropFacts(len(pixels), *figures, crop_key=key, crop_digest=digest(pixels.tobytes()))
    if fault := fault_of_crop(clip, facts, job.recipe):
        raise fault
    return facts, encode_crop(pixels)


@lru_cache(maxsize=1)
def _cropper(build: bytes, max_seconds: float) -> IsolatedCropper:
    """One for all the batches that a worker is given, since starting it costs as much as twenty clips."""
    cpu_seconds = CPU_SECONDS_PER_SECOND * max_seconds
    return IsolatedCropper(pickle.loads(build), cpu_seconds=cpu_seconds, idle_seconds=IDLE_SECONDS)
