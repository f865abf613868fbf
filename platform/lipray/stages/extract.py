"""The extract stage: from a corpus's videos to a committed dataset, doing only what is missing.

Workers store shards as they go, and nothing stored is ever changed. So a run that is killed, or two at once,
can only leave spare shards, which the next run uses and `lipray clean` deletes.
"""

import json
import math
import pickle
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from upath import UPath

from lipray.config.cluster import Cluster
from lipray.config.data import DataConfig
from lipray.config.recipe import Recipe
from lipray.corpora import Clip
from lipray.corpora.grid import UNSEEN_SPEAKERS
from lipray.corpora.splits import assign_splits, possible_copies, repeated_in_test
from lipray.errors import LiprayError
from lipray.machine import local_cores
from lipray.progress import console, progress_bar
from lipray.shards.commit import commit
from lipray.shards.dataset import Dataset, dataset_folder
from lipray.shards.files import (
    CONTACT_SHEET,
    FAILED_ATTEMPT,
    FILE_HASHES,
    REJECTED,
    parquet_bytes,
    records_of,
)
from lipray.shards.holds import hold
from lipray.shards.schema import REJECTED_SCHEMA, Rejection, fingerprint
from lipray.stages.extract_plan import Plan, Shards, batches, make_plan, storable_clips, survey
from lipray.stages.extract_worker import Job, hash_files, make_shard
from lipray.stages.metrics import record_extraction
from lipray.stages.spreading import is_brief, spread
from lipray.storage import publish, read_current, storage_errors
from lipray.vision import Cropper, FaceModels
from lipray.wording import counted

FILES_PER_HASH_TASK = 256
FEWEST_PER_SHARD = 8  # clips; a decoder process takes as long to start


@dataclass(frozen=True)
class Extraction:
    dataset: Dataset
    kept: int
    reused: int
    """How many of the kept clips were not decoded again."""
    reasons: Counter[str]
    """The rejected clips, counted by reason."""

    @property
    def rejected(self) -> int:
        return self.reasons.total()

    def summary(self) -> str:
        folder = self.dataset.version_folder
        reused = f" ({self.reused:,} reused)" if self.reused else ""
        details = f" ({_tally(self.reasons)}). Details: {folder / REJECTED}" if self.rejected else "."
        splits = ", ".join(f"{count:,} {split}" for split, count in self.dataset.manifest.counts.items())
        listed = self.kept + self.rejected
        return (
            f"{counted(listed, 'clip')}: {self.kept:,} kept{reused}, {self.rejected:,} rejected{details}\n"
            f"Dataset {self.dataset.id}: {splits}. Worst tracked crops: {folder / CONTACT_SHEET}"
        )


def extract(recipe: Recipe, cluster: Cluster) -> Extraction:
    """Bring the recipe's dataset up to date with its corpus."""
    folder = dataset_folder(recipe.storage, recipe.name)
    workers, data = cluster.extract.workers, _as_split(recipe.data)
    with console.status("Listing the clips"):
        clips = storable_clips(recipe)
    with storage_errors(), hold(folder, "extract"):
        current = Dataset.find(folder)
        clips = assign_splits(
            clips,
            data,
            earlier=current.splits_by_id() if current and current.manifest.split == data.split else {},
            digests=_hash_possible_copies(clips, folder, workers),
            task=recipe.task,
        )
        _refuse_leaks(list(repeated_in_test(clips)))
        plan = make_plan(clips, recipe, survey(folder, current), _rejections(current))
        decoded = _carry_out(plan, recipe, folder, workers, listed=len(clips))
        _refuse_leaks(_same_pixels(plan.shards))
        dataset = commit(folder, plan.shards, plan.rejections, data)
        (folder / FAILED_ATTEMPT).unlink(missing_ok=True)
    kept = sum(dataset.manifest.counts.values())
    return Extraction(dataset, kept, kept - decoded, _reasons(plan.rejections))


def _as_split(data: DataConfig) -> DataConfig:
    """With all that decides the split in `split`, so that a dataset made by another rule hands none down."""
    if data.format != "grid" or not data.grid.unseen_speakers or data.split.test_speakers:
        return data
    return data.model_copy(update={"split": data.split.model_copy(update={"test_speakers": UNSEEN_SPEAKERS})})


def _hash_possible_copies(clips: Sequence[Clip], folder: UPath, workers: int | None) -> dict[str, str]:
    """Content hashes by path. They are stored, so that a rerun reads only the files that changed."""
    paths = set(possible_copies(clips))
    files = {clip.path: clip for clip in clips if clip.path in paths}
    keys = {path: fingerprint(path, clip.stamp) for path, clip in files.items()}
    known = json.loads(read_current(folder / FILE_HASHES)) if (folder / FILE_HASHES).exists() else {}
    digests = {path: known[key] for path, key in keys.items() if key in known}
    if new := sorted(paths - digests.keys()):
        groups = [new[at : at + FILES_PER_HASH_TASK] for at in range(0, len(new), FILES_PER_HASH_TASK)]
        with progress_bar("Looking for copies", len(paths)) as show:
            for found in spread(
                hash_files, groups, workers, brief=is_brief(len(new), [files[path] for path in new])
            ):
                digests |= found
                show(len(digests), "")
    if (by_key := {keys[path]: digest for path, digest in digests.items()}) != known:
        publish(folder / FILE_HASHES, json.dumps(by_key).encode())
    return digests


def _carry_out(plan: Plan, recipe: Recipe, folder: UPath, workers: int | None, *, listed: int) -> int:
    """Turn the plan's orders into its shards and rejections. Returns the number of new crops."""
    _record(recipe, plan.shards, plan.rejections, decoded=0)
    _refuse_too_many(plan.rejections, listed, recipe, folder)
    to_decode = [order.clip for order in plan.orders if not order.stored_in]
    needs_faces = recipe.data.crop.mode == "face" and not all(clip.cropped for clip in to_decode)
    models = FaceModels.load(recipe.data.face_models) if needs_faces else None
    job = Job(recipe, folder, pickle.dumps(partial(Cropper, recipe.data.crop, models, recipe.limits)))
    size, brief = recipe.data.clips_per_shard, is_brief(len(plan.orders), to_decode)
    if brief:  # in smaller shards, so that every core has one
        size = min(size, max(math.ceil(len(plan.orders) / (2 * local_cores())), FEWEST_PER_SHARD))
    done, decoded, started = 0, 0, time.monotonic()
    with progress_bar("Extracting", len(plan.orders)) as show:
        for finished in spread(partial(make_shard, job), batches(plan, size), workers, brief=brief):
            _record(recipe, finished.shards, finished.rejections, finished.decoded)
            plan.shards |= finished.shards
            plan.rejections += finished.rejections
            _refuse_too_many(plan.rejections, listed, recipe, folder)
            decoded += finished.decoded
            done += sum(map(len, finished.shards.values())) + len(finished.rejections)
            show(done, f"{done / (time.monotonic() - started):.0f} clips/s, {len(plan.rejections)} rejected")
    kept = sum(map(len, plan.shards.values()))
    assert kept + len(plan.rejections) == listed, "a clip was lost or doubled"
    return decoded


def _record(recipe: Recipe, shards: Shards, rejections: Sequence[Rejection], decoded: int) -> None:
    kept = sum(map(len, shards.values()))
    record_extraction({"decoded": decoded, "reused": kept - decoded, **_reasons(rejections)}, recipe.name)


def _refuse_too_many(rejections: Sequence[Rejection], listed: int, recipe: Recipe, folder: UPath) -> None:
    """Fail as soon as it is certain, rather than after the whole corpus."""
    if len(rejections) / listed <= recipe.data.max_rejected_share and len(rejections) < listed:
        return
    publish(folder / FAILED_ATTEMPT, parquet_bytes(sorted(rejections), REJECTED_SCHEMA))
    reasons = _reasons(rejections)
    example = min(each for each in rejections if each.reason == reasons.most_common(1)[0][0])
    raise LiprayError(
        f"stopped after rejecting {len(rejections):,} of {counted(listed, 'clip')} ({_tally(reasons)}), "
        f"such as {example.message}\n"
        f"Mend them, or raise data.max_rejected_share from {recipe.data.max_rejected_share:g}. "
        f"Details: {folder / FAILED_ATTEMPT}"
    )


def _same_pixels(shards: Shards) -> list[tuple[str, str]]:
    rows = [row for rows in shards.values() for row in rows]
    trained = {row.facts.crop_digest: row.labels.id for row in rows if row.labels.split == "train"}
    tested = [(row.labels.id, row.facts.crop_digest) for row in rows if row.labels.split == "test"]
    return [(clip, trained[digest]) for clip, digest in tested if digest in trained]


def _refuse_leaks(leaks: Sequence[tuple[str, str]]) -> None:
    """Each is the id of a test clip, and of its twin in train."""
    if leaks:
        leak, twin = min(leaks)
        others = f", and {len(leaks):,} test clips in all have copies in train" if len(leaks) > 1 else ""
        raise LiprayError(
            f"{leak} (test) has the same content as {twin} (train){others}. "
            "Remove one of each pair, or put both in one split."
        )


def _rejections(dataset: Dataset | None) -> list[Rejection]:
    return list(map(Rejection._make, records_of(dataset.rejected(), Rejection._fields))) if dataset else []


def _reasons(rejections: Iterable[Rejection]) -> Counter[str]:
    return Counter(sorted(rejection.reason for rejection in rejections))


def _tally(reasons: Counter[str]) -> str:
    return ", ".join(f"{reason} {count:,}" for reason, count in reasons.most_common())
