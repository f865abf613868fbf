"""What a worker does: read one batch of videos into one stored part of the table."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache

import numpy as np
import torch

from lipray.config.crop import FaceChoice, Limits
from lipray.corpora import Clip
from lipray.decoding import Guidance
from lipray.errors import VideoError
from lipray.models.inputs import Span
from lipray.recognizer import Recognizer
from lipray.stages.cancelling import stop_if_cancelled
from lipray.stages.isolated import IsolatedCropper
from lipray.stages.transcribe_table import SCHEMA, Row, write_part
from lipray.storage import locate

IDLE_SECONDS = 10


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


def transcribe_part(job: Job, clips: Sequence[Clip]) -> int:
    torch.set_num_threads(1)
    write_part(locate(job.parts), [_row(job, clip) for clip in clips])
    return len(clips)


def _row(job: Job, clip: Clip) -> Row:
    recognizer, cropper = load_reader(job)
    row = dict.fromkeys(SCHEMA.names) | {name: getattr(clip, name) for name in ("id", "path", "start", "end")}
    row |= {"stamp": clip.stamp, "reader": job.reader}

    def score(crops: Sequence[np.ndarray], boundaries: Sequence[Span | None]) -> list[np.ndarray]:
        stop_if_cancelled()
        return recognizer.log_probs(crops, boundaries)

    try:
        options = {"start": clip.start, "end": clip.end, "face": job.face, "cropped": job.cropped}
        crop = cropper.crop(clip.path, split=True, **options)
        return row | asdict(recognizer.read(crop, guidance=job.guidance, score=score))
    except VideoError as error:
        return row | {"reason": str(error.reason), "error": str(error)}


@lru_cache(maxsize=1)
def load_reader(job: Job) -> tuple[Recognizer, IsolatedCropper]:
    recognizer = Recognizer.load(job.bundle, limits=job.limits, trust_code=job.trust_code)
    cpu_seconds = job.limits.max_video_seconds  # slower than real time, the decoder has hung
    return recognizer, IsolatedCropper(
        recognizer.build_cropper, cpu_seconds=cpu_seconds, idle_seconds=IDLE_SECONDS
    )
