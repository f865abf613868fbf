"""What a request may say, and what the server says of its model."""

from typing import Annotated, Literal, Self

from fastapi import UploadFile
from pydantic import BaseModel, BeforeValidator, ConfigDict, PositiveInt
from starlette.datastructures import UploadFile as Part

from lipray.config.cluster import ServeResources
from lipray.config.crop import FaceChoice
from lipray.config.model import Task
from lipray.corpora.files import decode
from lipray.decoding import Guidance
from lipray.errors import LiprayError
from lipray.recognizer import Recognizer, parse_boost


def _text(field: object) -> object:
    """curl sends `-F grammar=@FILE` as a file, and `-F "grammar=<FILE"` as text."""
    if isinstance(field, Part):
        return decode(field.file.read(), "The uploaded list or grammar")
    return field.removeprefix("\ufeff") if isinstance(field, str) else field


Text = Annotated[str, BeforeValidator(_text)]


class Upload(BaseModel):
    """The form of `POST /v1/predict`. No field is ever taken as a path or a URL."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    file: UploadFile
    """A video, or a ready crop as .npy: uint8, (frames, height, width), at 25 fps."""
    format: Literal["json", "text", "srt", "vtt"] = "json"
    """The form of the answer."""
    face: FaceChoice | None = None
    """Whom to read: `speaking`, `largest`, or a number, 1 being leftmost."""
    cropped: bool = False
    """The video shows the mouth alone."""
    boundary: str | None = None
    """When the word is spoken, in seconds, as `0.4,0.8`. Only for a model that needs it."""
    beam_width: PositiveInt | None = None
    """How many partial sentences the search keeps."""
    n_best: PositiveInt | None = None
    """How many answers to give, the text included. For a word model, the top k labels."""
    phrases: list[Text] = []
    """The only sentences allowed: one a line, or one a field."""
    words: list[Text] = []
    """The only words allowed: one a line, or one a field."""
    grammar: Text | None = None
    """The text of a JSGF grammar."""
    boost: list[Text] = []
    """Words to favour, as `word` or `word:weight`: one a line, or one a field."""
    mouth: bool = False
    """Add `mouth` to the JSON: the crop that the model saw, as an MP4 in base64."""

    def span(self) -> tuple[float, float] | None:
        if not self.boundary:
            return None
        try:
            start, end = map(float, self.boundary.strip("[] ").replace(",", " ").split())
        except ValueError:
            raise LiprayError("boundary: give the word's start and end in seconds, as in 0.4,0.8") from None
        return start, end

    def check(self, settings: ServeResources) -> None:
        for name in ("beam_width", "n_best"):
            if (getattr(self, name) or 0) > settings.max_beam_width:
                raise LiprayError(f"{name} is past the limit of {settings.max_beam_width}; ask for less")
        size = sum(map(len, [*self.phrases, *self.words, *self.boost, self.grammar or ""]))
        if size > settings.max_guidance_characters:
            raise LiprayError(
                f"grammar, phrases, words and boost have {size:,} characters, "
                f"past the limit of {settings.max_guidance_characters:,}; shorten them"
            )

    def guidance(self) -> Guidance | None:
        phrases, words, boost = map(_lines, (self.phrases, self.words, self.boost))
        if not (phrases or words or boost or self.grammar):
            return None
        boosts = map(parse_boost, filter(None, boost or ()))
        return Guidance(phrases=phrases, words=words, grammar=self.grammar, boost=boosts)


def _lines(fields: list[str]) -> list[str] | None:
    """Blank ones stay, so that an error names the line that the user sees."""
    lines = [line.strip() for field in fields for line in field.splitlines()]
    return lines if any(lines) else None


class ModelCard(BaseModel):
    """The model that is being served, and what it can read."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    name: str
    version: str
    task: Task
    labels: tuple[str, ...]
    """A word model's classes, or the characters that a sentence model writes."""
    words: tuple[str, ...] | None
    """The only words that it answers with, unless a request says otherwise. Likewise the next two."""
    phrases: tuple[str, ...] | None
    grammar: str | None
    needs_boundary: bool
    metrics: dict[str, float]
    """On its validation clips."""
    max_upload_mb: float
    max_upload_seconds: float

    @classmethod
    def of(cls, recognizer: Recognizer, settings: ServeResources) -> Self:
        about, guidance = recognizer.about, recognizer.decoder.guidance
        return cls(
            **about.model_dump(include={"name", "task", "labels", "metrics"}),
            **settings.model_dump(include={"max_upload_mb", "max_upload_seconds"}),
            version=recognizer.version,
            words=guidance.words,
            phrases=guidance.phrases,
            grammar=guidance.grammar,
            needs_boundary=about.model.boundaries,
        )
