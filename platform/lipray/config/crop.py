"""How a video becomes a crop, and how much video is accepted."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from lipray.config.section import Section

FaceChoice = Literal["speaking", "largest"] | PositiveInt


class CropConfig(Section):
    """Every setting that affects the pixels. Datasets and bundles store it."""

    size: int = Field(96, ge=16, le=512)
    """The side of a crop in pixels. Every size shows the same part of the face."""
    mode: Literal["face", "mouth"] = "face"
    """`face` finds the mouth; `mouth` is for videos that show the mouth alone, and only resizes them."""
    face: FaceChoice = "speaking"
    """Whom to follow: the one `speaking` (else the largest), the `largest`, or a number, 1 being leftmost."""
    max_gap_seconds: float = Field(1.0, ge=0, le=10)
    """A face may be hidden for this long; after a longer gap the video is refused."""


class Limits(Section):
    """Past these, a video is refused quickly and by name."""

    max_frame_side: int = Field(8192, ge=16, le=32768)
    """The longer side of a frame, in pixels."""
    max_clip_seconds: PositiveFloat = 60
    """One training clip."""
    max_video_seconds: PositiveFloat = 4 * 3600
    """One video given to predict or transcribe."""
