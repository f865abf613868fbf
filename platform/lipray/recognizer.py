"""Video → text: the one path that predict, evaluate and serve share."""

from collections.abc import Callable, Sequence
from functools import partial
from threading import local
from typing import Self

import numpy as np
import torch

from lipray.bundles.bundle import DECODER, FACE_MODELS, Bundle, decoder_for
from lipray.bundles.registry import resolve
from lipray.config.crop import FaceChoice, Limits
from lipray.config.decode import DEFAULT_BOOST
from lipray.config.train import Precision
from lipray.decoding import Guidance, Reading
from lipray.errors import LiprayError
from lipray.models.hardware import find_device
from lipray.models.inputs import Span
from lipray.models.scoring import Scorer
from lipray.segmenting import MAX_FRAMES, read_segments
from lipray.storage import Location
from lipray.text import normalise
from lipray.transcript import Result, Segment
from lipray.units import FPS
from lipray.vision import Crop, Cropper, FaceModels, Source

Score = Callable[[Sequence[np.ndarray], Sequence[Span | None]], list[np.ndarray]]
"""What stands in for `Recognizer.log_probs`."""


class Recognizer:
    """Threads can share one, and then read videos side by side."""

    def __init__(
        self,
        bundle: Bundle,
        version: str,
        device: str = "cpu",
        precision: Precision = "auto",
        *,
        limits: Limits | None = None,
        trust_code: bool = False,
    ) -> None:
        self.about = about = bundle.manifest
        self.version = version
        self.scorer = Scorer(bundle.network(trust_code), find_device(device), precision)
        self.decoder = decoder_for(about.task).from_files(
            about.labels, bundle.part(DECODER), partial(normalise, config=about.text)
        )
        face_models = FaceModels.from_files(files) if (files := bundle.part(FACE_MODELS)) else None
        self.build_cropper = partial(Cropper, about.crop, face_models, limits or Limits())
        """Can be pickled, to crop in another process what `read` then reads."""
        self._thread = local()

    @classmethod
    def load(
        cls,
        model: Location,
        device: str = "cpu",
        precision: Precision = "auto",
        *,
        limits: Limits | None = None,
        trust_code: bool = False,
    ) -> Self:
        """`model` is a bundle, or `<storage>/models/<name>`. `trust_code` allows a custom back-end."""
        folder = resolve(model)
        return cls(Bundle.read(folder), folder.name, device, precision, limits=limits, trust_code=trust_code)

    @property
    def labels(self) -> tuple[str, ...]:
        """What each column of `log_probs` stands for. A sentence model's first is the CTC blank."""
        return self.about.labels

    @property
    def cropper(self) -> Cropper:
        """This thread's own."""
        if not hasattr(self._thread, "cropper"):
            self._thread.cropper = self.build_cropper()
        own: Cropper = self._thread.cropper
        return own

    def predict(
        self,
        video: Source,
        *,
        boundary: Span | None = None,
        face: FaceChoice | None = None,
        cropped: bool = False,
        beam_width: int | None = None,
        n_best: int | None = None,
        guidance: Guidance | None = None,
    ) -> Result:
        """Read a video: a path, an s3:// URI or a binary file. Raises VideoError if it shows no mouth."""
        crop = self.cropper.crop(
            video, face=face, cropped=cropped, split=True, ahead=torch.get_num_threads() > 1
        )
        return self.read(crop, boundary=boundary, beam_width=beam_width, n_best=n_best, guidance=guidance)

    def read(
        self,
        crop: Crop,
        *,
        boundary: Span | None = None,
        beam_width: int | None = None,
        n_best: int | None = None,
        guidance: Guidance | None = None,
        score: Score | None = None,
    ) -> Result:
        """All of `predict` that follows cropping. With `score`, a server can batch the network's passes."""

        def read(parts: Sequence[range]) -> list[Reading]:
            crops = [crop.pixels[frames.start : frames.stop] for frames in parts]
            return [
                self.decoder.read(scores, beam_width=beam_width, n_best=n_best, guidance=guidance)
                for scores in (score or self.log_probs)(crops, [boundary] * len(crops))
            ]

        if self.about.model.boundaries:
            (reading,) = read([frames := _one_word(crop)])
            segments = [Segment.of(reading, frames)]
        else:
            segments = [each for part in crop.stretches for each in read_segments(crop.pixels, part, read)]
        return Result.of(segments, crop.quality, f"{self.about.name}/{self.version}")

    def log_probs(
        self, crops: Sequence[np.ndarray], boundaries: Sequence[Span | None] | None = None
    ) -> list[np.ndarray]:
        """For each crop: (frames, tokens) scores, or (classes,) from a word model.

        A model that was trained with word boundaries needs each crop's, as (start, end) in seconds.
        """
        side = self.about.crop.size
        for crop in crops:
            if crop.dtype != np.uint8 or crop.shape[1:] != (side, side) or not len(crop):
                raise LiprayError(
                    f"a crop must be uint8 (frames, {side}, {side}), not {crop.dtype} {crop.shape}; "
                    "lipray.mouth_crop makes one"
                )
        return self.scorer(crops, boundaries)


def parse_boost(entry: str) -> tuple[str, float]:
    """`word` or `word:weight`, as it is typed on the command line or in a request."""
    word, colon, weight = entry.partition(":")
    try:
        return word, float(weight) if colon else DEFAULT_BOOST
    except ValueError:
        raise LiprayError(f"boost: {entry[:40]!r} has no number after its colon; write word:2.5") from None


def _one_word(crop: Crop) -> range:
    """A boundary marks a single word, so there is nothing to segment."""
    frames = range(len(crop.pixels))
    if crop.stretches != (frames,) or len(frames) > MAX_FRAMES:
        raise LiprayError(
            f"this model reads one word, from at most {MAX_FRAMES / FPS:g} s with the face in view "
            "throughout; cut the video down to the word"
        )
    return frames
