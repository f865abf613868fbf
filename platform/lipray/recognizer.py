"""Video → text: the one path that predict, evaluate and serve share."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from threading import Lock
from typing import Self

import numpy as np

from lipray.bundles.bundle import DECODER, FACE_MODELS, Bundle, decoder_for
from lipray.bundles.registry import resolve
from lipray.config.crop import FaceChoice, Limits
from lipray.config.train import Precision
from lipray.decoding import Guidance, Reading
from lipray.errors import LiprayError
from lipray.models.hardware import find_device
from lipray.models.inputs import Span
from lipray.models.scoring import Scorer
from lipray.storage import Location
from lipray.text import normalise
from lipray.vision import Cropper, FaceModels, Quality, Source


@dataclass(frozen=True, slots=True, kw_only=True)
class Result(Reading):
    face: Quality
    model: str
    """The name and version of the model that answered."""


class Recognizer:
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
        self.cropper = Cropper(about.crop, face_models, limits or Limits())
        self._cropping = Lock()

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
        """`model` is a bundle, or `<storage>/models/<name>`. `trust_code` lets it import a custom back-end."""
        folder = resolve(model)
        return cls(Bundle.read(folder), folder.name, device, precision, limits=limits, trust_code=trust_code)

    @property
    def labels(self) -> tuple[str, ...]:
        """What each column of `log_probs` stands for. A sentence model's first is the CTC blank."""
        return self.about.labels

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
        with self._cropping:
            crop = self.cropper.crop(video, face=face, cropped=cropped)
        (scores,) = self.log_probs([crop.pixels], [boundary])
        reading = self.decoder.read(scores, beam_width=beam_width, n_best=n_best, guidance=guidance)
        read = {field.name: getattr(reading, field.name) for field in fields(reading)}
        return Result(**read, face=crop.quality, model=f"{self.about.name}/{self.version}")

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
