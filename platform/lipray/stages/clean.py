"""Deleting the stored crops that nothing needs any more. This needs no Ray."""

import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from upath import UPath

from lipray.bundles.exposure import remember_training_clips
from lipray.bundles.registry import Registry
from lipray.config.recipe import Recipe
from lipray.corpora import Clip
from lipray.errors import LiprayError
from lipray.shards.dataset import Dataset, dataset_folder
from lipray.shards.files import (
    FAILED_ATTEMPT,
    MANIFEST,
    PARALLEL_REQUESTS,
    SHARDS,
    VERSIONS,
    names_in,
    records_of,
)
from lipray.shards.holds import Hold, hold
from lipray.stages.extract_plan import Shards, crop_keys, storable_clips, survey
from lipray.storage import locate, read_current, storage_errors
from lipray.tuning.leaderboard import LEADERBOARD
from lipray.wording import counted

# Work that can go on after an interruption: its folder, the file that names its dataset, and its last file.
WORK = [("runs", "run.json", "result.json"), ("searches", "search.json", LEADERBOARD)]


@dataclass(frozen=True)
class Cleaning:
    files: int
    megabytes: float
    remarks: list[str]
    """What is still stored although the user may think it gone, and how to be rid of it."""

    def summary(self) -> str:
        deleted = f"Deleted {counted(self.files, 'file')} ({self.megabytes:,.1f} MB)."
        return "\n".join([deleted, *self.remarks])


def clean(recipe: Recipe) -> Cleaning:
    """Spare the current dataset, what unfinished jobs read, and an interrupted extraction's work."""
    folder = dataset_folder(recipe.storage, recipe.name)
    remarks = []
    try:
        listed = [clip for clip in storable_clips(recipe) if clip.stamp]
    except LiprayError as error:  # a corpus that is gone is no reason to keep old crops
        listed = None
        remarks.append(f"The current dataset stays, and could not be compared with its corpus: {error}")
    with storage_errors():
        if not folder.exists():
            raise LiprayError(f"there is no dataset at {folder}; check the recipe's name and storage")
        with hold(folder, "clean") as others:
            if busy := next((other for other in others if other.purpose == "extract"), None):
                raise LiprayError(f"process {busy.pid} on {busy.host} is extracting; clean when it has ended")
            current = Dataset.find(folder)
            spared = list(_still_needed(folder, current, others, _unfinished(recipe), listed or []))
            remarks += [f"Kept the older dataset {dataset.id}: {why}" for dataset, why in spared]
            versions = [dataset for dataset, _ in spared] + ([current] if current else [])
            work = _uncommitted_work(survey(folder, current), current, listed or [], recipe)
            remember_training_clips(Registry.of(recipe.storage, recipe.name))
            sizes = _delete_all_but(folder, versions, work)
            if current and listed is not None and (gone := _withdrawn(current, listed)):
                remarks.append(
                    f"The current dataset still has {counted(len(gone), 'clip')} since removed or changed, "
                    f"such as {min(gone)}. Run `lipray extract`, then clean again."
                )
    return Cleaning(len(sizes), sum(sizes) / 1e6, remarks)


def _unfinished(recipe: Recipe) -> dict[str, UPath]:
    """A run or a search that could go on, for each dataset that has one."""
    found = {}
    for kind, first, last in WORK:
        parent = locate(recipe.storage) / kind / recipe.name
        for work in (parent / name for name in names_in(parent)):
            if (work / first).exists() and not (work / last).exists():
                found[json.loads(read_current(work / first))["dataset"]] = work
    return found


def _still_needed(
    folder: UPath,
    current: Dataset | None,
    holds: Iterable[Hold],
    unfinished: dict[str, UPath],
    listed: list[Clip],
) -> Iterator[tuple[Dataset, str]]:
    """The older versions that must stay, each with the reason."""
    readers = {each.version: each for each in holds}
    for version in names_in(folder / VERSIONS):
        dataset = Dataset.find(folder, version)
        if dataset is None or dataset == current:
            continue
        if reader := readers.get(version):
            yield (
                dataset,
                f"process {reader.pid} on {reader.host} is reading it. Clean again when it has ended.",
            )
            continue
        # A run goes on only if extraction gives its dataset again, which it cannot once a clip is withdrawn.
        run = unfinished.get(dataset.id)
        if run and not (current and current.id == dataset.id) and not _withdrawn(dataset, listed):
            yield dataset, f"unfinished training reads it. To give that up, delete {run} and clean again."


def _uncommitted_work(
    stored: Shards, current: Dataset | None, listed: list[Clip], recipe: Recipe
) -> set[str]:
    """Shards that have crops which the next extraction will want, and none that it will not."""
    wanted = set(crop_keys(listed, recipe.data.crop))
    missing = wanted - {row.facts.crop_key for name in _shards_of(current) for row in stored.get(name, [])}
    keys = {name: {row.facts.crop_key for row in rows} for name, rows in stored.items()}
    return {name for name, held in keys.items() if held <= wanted and held & missing}


def _withdrawn(dataset: Dataset, listed: list[Clip]) -> list[str]:
    """Its clips that the corpus no longer has, or whose files were replaced, as when a face is cut out."""
    keys = set(crop_keys(listed, dataset.crop))
    return [clip for clip, key in records_of(dataset.index(), ["id", "crop_key"]) if key not in keys]


def _shards_of(dataset: Dataset | None) -> list[str]:
    return [name for names in dataset.manifest.shards.values() for name in names] if dataset else []


def _delete_all_but(folder: UPath, versions: list[Dataset], more_shards: set[str]) -> list[int]:
    """Returns the sizes of the deleted files."""
    keep = {
        SHARDS: more_shards.union(*map(_shards_of, versions)),
        VERSIONS: {dataset.manifest.version for dataset in versions},
    }
    doomed = {}
    for path, about in folder.fs.find(folder.path, detail=True).items():
        top, *rest = path.removeprefix(f"{folder.path}/").split("/")
        if top == FAILED_ATTEMPT or (top in keep and rest and rest[0] not in keep[top]):
            doomed[path] = about["size"]

    def delete(path: str) -> None:
        with suppress(FileNotFoundError):  # another cleaning was faster
            folder.fs.rm_file(path)

    # Manifests go first, so that an interruption leaves no version that seems whole and is not.
    manifests = {path for path in doomed if path.endswith(f"/{MANIFEST}")}
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        for paths in (manifests, doomed.keys() - manifests):
            list(pool.map(delete, paths))
    if folder.protocol != "s3":
        for version in set(names_in(folder / VERSIONS)) - keep[VERSIONS]:
            with suppress(FileNotFoundError):
                (folder / VERSIONS / version).rmdir()
    return list(doomed.values())
