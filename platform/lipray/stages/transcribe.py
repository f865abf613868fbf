"""Many videos → one table with a row for each.

Workers store their rows under `<out>.parts/` as they go, and the table appears whole when all are in.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np

from lipray.bundles.bundle import read_manifest
from lipray.bundles.registry import resolve
from lipray.config.cluster import Cluster
from lipray.config.crop import FaceChoice, Limits
from lipray.config.data import DataConfig
from lipray.corpora import Clip, manifest
from lipray.corpora.files import CROP_SUFFIXES, VIDEO_SUFFIXES, absolute, size_of, walk
from lipray.decoding import Guidance
from lipray.errors import LiprayError, Reason
from lipray.machine import local_cores
from lipray.progress import progress_bar
from lipray.shards.schema import fingerprint
from lipray.stages.capacity import most_cores
from lipray.stages.runtime import ray_session
from lipray.stages.spreading import is_brief, spread
from lipray.stages.transcribe_table import Row, stored_rows, table_at, write_rows
from lipray.stages.transcribe_worker import Job, load_reader, transcribe_part
from lipray.storage import Location, locate, storage_errors
from lipray.units import FPS
from lipray.wording import counted

MAX_VIDEOS_PER_PART = 200
MAX_BYTES_PER_PART = 100e6  # about a minute's work, which is the most that an interruption should cost


@dataclass(frozen=True)
class Transcribed:
    out: str
    videos: int
    errors: int
    reused: int

    def summary(self) -> str:
        reused = f", {self.reused} of them from an earlier run" if self.reused else ""
        return f"{counted(self.videos, 'video')}{reused}: {self.errors} could not be read. Rows: {self.out}"


def transcribe(
    model: Location,
    source: Location,
    out: Location,
    cluster: Cluster = Cluster(),  # noqa: B008 (frozen)
    *,
    face: FaceChoice | None = None,
    cropped: bool = False,
    guidance: Guidance | None = None,
    limits: Limits = Limits(),  # noqa: B008 (frozen)
    trust_code: bool = False,
) -> Transcribed:
    with storage_errors():
        table = table_at(locate(out))
        parts = table.with_name(f"{table.name}.parts")
        bundle = resolve(model)
        options = face, cropped, guidance and guidance.to_files()
        content = read_manifest(bundle).model_dump_json(
            include={"checksums", "labels", "model", "crop", "text"}
        )
        reader = fingerprint(content, *map(str, options))
        job = Job(str(bundle), str(parts), face, cropped, guidance, limits, trust_code, reader)
        _check(job)
        clips = _list(absolute(source))
        rows = stored_rows(table, parts, reader)
        todo = [clip for clip in clips if not _is_current(rows.get(clip.id), clip)]
        if todo:
            _run(job, todo, cluster.extract.workers)
            rows = stored_rows(table, parts, reader)
        if any(clip.id not in rows for clip in todo):
            raise LiprayError(
                f"the workers wrote to a {parts} of their own; put --out on s3://… or a shared mount"
            )
        listed = [rows.pop(clip.id) for clip in clips]
        write_rows(table, [*listed, *rows.values()])
        if parts.exists():
            parts.fs.rm(parts.path, recursive=True)
    errors = sum(row["error"] is not None for row in listed)
    return Transcribed(str(table), len(clips), errors, reused=len(clips) - len(todo))


def _check(job: Job) -> None:
    """Raises now what every worker would. Threads then share what this has loaded."""
    recognizer, _ = load_reader(job)
    if recognizer.about.model.boundaries:
        raise LiprayError(
            f"{job.bundle} needs each word's boundary; read its videos with lipray predict --boundary"
        )
    if job.guidance:
        side = recognizer.about.crop.size
        (scores,) = recognizer.log_probs([np.zeros((FPS, side, side), np.uint8)])
        recognizer.decoder.read(scores, guidance=job.guidance)


def _list(source: str) -> list[Clip]:
    if not locate(source).exists():
        raise LiprayError(f"{source} does not exist; name a folder of videos, or a manifest")
    if locate(source).is_dir():
        found = walk(source, VIDEO_SUFFIXES + CROP_SUFFIXES)
        clips = [Clip(name, f"{source}/{name}", stamp, text="") for name, stamp in found]
    elif source.lower().endswith(VIDEO_SUFFIXES + CROP_SUFFIXES):
        raise LiprayError(f"{source} is one video; name its folder, or read it with lipray predict")
    else:
        clips = list(manifest.read(DataConfig(source=source), required=["path"]))
    if not clips:
        raise LiprayError(f"there are no videos in {source}; name another folder, or a manifest")
    return clips


def _is_current(row: Row | None, clip: Clip) -> bool:
    """A missing file or a crash may be the moment's fault, and a limit may have been raised since."""
    retried = (Reason.MISSING, Reason.DECODER_CRASH, Reason.TOO_LARGE, Reason.TOO_LONG)
    return row is not None and row["stamp"] == clip.stamp and row["reason"] not in retried


def _run(job: Job, clips: Sequence[Clip], workers: int | None) -> None:
    brief = is_brief(len(clips), clips)
    with nullcontext() if brief else ray_session(), progress_bar("Transcribing", len(clips)) as show:
        done, batches = 0, _batches(clips, workers or (local_cores() if brief else most_cores()))
        for count in spread(partial(transcribe_part, job), batches, workers, brief=brief):
            show(done := done + count, "")


def _batches(clips: Sequence[Clip], workers: int) -> list[list[Clip]]:
    most = min(ceil(len(clips) / (4 * workers)), MAX_VIDEOS_PER_PART)
    batches: list[list[Clip]] = [[]]
    size = 0
    for clip in clips:
        if len(batches[-1]) == most or size > MAX_BYTES_PER_PART:
            batches.append([])
            size = 0
        batches[-1].append(clip)
        size += size_of(clip.stamp)
    return batches
