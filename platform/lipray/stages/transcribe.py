"""Many videos → one table with a row for each.

Workers store their rows under `<out>.parts/` as they go, and the table appears whole when all are in.
"""

import io
import json
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import lru_cache, partial
from math import ceil
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from upath import UPath

from lipray.bundles.registry import resolve
from lipray.config.cluster import Cluster
from lipray.config.crop import FaceChoice, Limits
from lipray.config.data import DataConfig
from lipray.corpora import Clip, manifest
from lipray.corpora.files import CROP_SUFFIXES, VIDEO_SUFFIXES, absolute, size_of, walk
from lipray.decoding import Guidance
from lipray.errors import LiprayError, Reason, VideoError
from lipray.progress import progress_bar
from lipray.recognizer import Recognizer
from lipray.shards.schema import fingerprint
from lipray.stages.capacity import most_cores
from lipray.stages.isolated import IsolatedCropper
from lipray.stages.runtime import local_cores, ray_session
from lipray.stages.spreading import is_brief, spread
from lipray.storage import Location, locate, publish, storage_errors
from lipray.units import FPS

Row = dict[str, Any]

MAX_VIDEOS_PER_PART = 200
MAX_BYTES_PER_PART = 100e6  # about a minute's work, which is the most that an interruption should cost
IDLE_SECONDS = 10

_TEXT = [("text", pa.string()), ("confidence", pa.float64())]
_TIMES = [("start", pa.float64()), ("end", pa.float64())]
_READING = [
    *_TEXT,
    ("uncertain", pa.bool_()),
    ("no_match", pa.bool_()),
    ("words", pa.list_(pa.struct([*_TEXT, *_TIMES]))),
    ("alternatives", pa.list_(pa.struct(_TEXT))),
]
_FACE = [("faces", pa.int64()), *((name, pa.float64()) for name in ("face_pixels", "tracked_share", "score"))]
SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("path", pa.string()),
        *_TIMES,
        *_READING,
        ("segments", pa.list_(pa.struct([*_READING, *_TIMES]))),
        ("face", pa.struct(_FACE)),
        ("model", pa.string()),
        ("reason", pa.string()),
        ("error", pa.string()),
        ("stamp", pa.string()),
        ("reader", pa.string()),
    ]
)


@dataclass(frozen=True)
class Job:
    bundle: str
    parts: str
    face: FaceChoice | None
    cropped: bool
    guidance: Guidance | None
    limits: Limits
    trust_code: bool
    reader: str
    """Identifies the bundle's content and the options."""


@dataclass(frozen=True)
class Transcribed:
    out: str
    videos: int
    errors: int
    reused: int

    def summary(self) -> str:
        reused = f", {self.reused} of them from an earlier run" if self.reused else ""
        return f"{self.videos} videos{reused}: {self.errors} could not be read. Rows: {self.out}"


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
        table = _table_at(locate(out))
        parts = table.with_name(f"{table.name}.parts")
        bundle = resolve(model)
        options = face, cropped, guidance and guidance.to_files()
        reader = fingerprint(_check_bundle(bundle, guidance, trust_code), *map(str, options))
        job = Job(str(bundle), str(parts), face, cropped, guidance, limits, trust_code, reader)
        clips = _list(absolute(source))
        rows = _stored_rows(table, parts, reader)
        todo = [clip for clip in clips if not _is_current(rows.get(clip.id), clip)]
        if todo:
            _run(job, todo, cluster.extract.workers)
            rows = _stored_rows(table, parts, reader)
        if any(clip.id not in rows for clip in todo):
            raise LiprayError(
                f"the workers wrote to a {parts} of their own; put --out on s3://… or a shared mount"
            )
        listed = [rows.pop(clip.id) for clip in clips]
        publish(table, _encode([*listed, *rows.values()], table.suffix))
        if parts.exists():
            parts.fs.rm(parts.path, recursive=True)
    errors = sum(row["error"] is not None for row in listed)
    return Transcribed(str(table), len(clips), errors, reused=len(clips) - len(todo))


def _table_at(out: UPath) -> UPath:
    if out.suffix in (".parquet", ".jsonl"):
        return out
    if out.suffix and not out.is_dir():
        raise LiprayError(f"cannot write {out.name}; end --out in .parquet or .jsonl, or name a folder")
    return out / "transcripts.parquet"


def _check_bundle(folder: UPath, guidance: Guidance | None, trust_code: bool) -> str:
    """Raises now what every worker would. Returns what identifies its content."""
    recognizer = Recognizer.load(folder, trust_code=trust_code)
    about = recognizer.about
    if about.model.boundaries:
        raise LiprayError(
            f"{folder} needs each word's boundary; read its videos with lipray predict --boundary"
        )
    if guidance:
        blank = np.zeros((FPS, about.crop.size, about.crop.size), np.uint8)
        recognizer.decoder.read(recognizer.log_probs([blank])[0], guidance=guidance)
    return about.model_dump_json(include={"checksums", "labels", "model", "crop", "text"})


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


def _stored_rows(table: UPath, parts: UPath, reader: str) -> dict[str, Row]:
    """By id, the latest of each. Rows of videos that are no longer listed stay."""
    files = [table] * table.exists() + sorted(parts.glob("*.jsonl"), key=str)
    rows = [row for file in files for row in _decode(file)]
    if any(row.get("reader") != reader for row in rows):
        raise LiprayError(f"{table} was not made by this model with these options; name another --out")
    return {row["id"]: row for row in rows}


def _run(job: Job, clips: Sequence[Clip], workers: int | None) -> None:
    if brief := is_brief(len(clips), clips):
        _load(job)  # or every thread would load its own
    with nullcontext() if brief else ray_session(), progress_bar("Transcribing", len(clips)) as show:
        done, batches = 0, _batches(clips, workers or (local_cores() if brief else most_cores()))
        for count in spread(partial(_transcribe_part, job), batches, workers, brief=brief):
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
        size += int(size_of(clip.stamp) or 0)
    return batches


def _transcribe_part(job: Job, clips: Sequence[Clip]) -> int:
    torch.set_num_threads(1)
    content = _encode([_row(job, clip) for clip in clips], ".jsonl")
    publish(locate(job.parts) / f"{time.time_ns()}-{uuid4().hex[:8]}.jsonl", content)  # later ones sort later
    return len(clips)


def _row(job: Job, clip: Clip) -> Row:
    recognizer, cropper = _load(job)
    row = dict.fromkeys(SCHEMA.names) | {name: getattr(clip, name) for name in ("id", "path", "start", "end")}
    row |= {"stamp": clip.stamp, "reader": job.reader}
    try:
        options = {"start": clip.start, "end": clip.end, "face": job.face, "cropped": job.cropped}
        crop = cropper.crop(clip.path, split=True, **options)
        return row | asdict(recognizer.read(crop, guidance=job.guidance))
    except VideoError as error:
        return row | {"reason": str(error.reason), "error": str(error)}


@lru_cache(maxsize=1)
def _load(job: Job) -> tuple[Recognizer, IsolatedCropper]:
    recognizer = Recognizer.load(job.bundle, limits=job.limits, trust_code=job.trust_code)
    cpu_seconds = job.limits.max_video_seconds  # slower than real time, the decoder has hung
    return recognizer, IsolatedCropper(
        recognizer.build_cropper, cpu_seconds=cpu_seconds, idle_seconds=IDLE_SECONDS
    )


def _encode(rows: Sequence[Row], suffix: str) -> bytes:
    if suffix == ".jsonl":
        return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
    pq.write_table(pa.Table.from_pylist(rows, SCHEMA), file := io.BytesIO(), compression="zstd")
    return file.getvalue()


def _decode(file: UPath) -> list[Row]:
    try:
        if file.suffix == ".jsonl":
            return [dict(json.loads(line)) for line in file.read_bytes().splitlines()]
        return list(pq.read_table(pa.BufferReader(file.read_bytes())).to_pylist())
    except (ValueError, TypeError):
        raise LiprayError(f"{file} holds something other than transcripts; name another --out") from None
