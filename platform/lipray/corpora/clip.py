"""One utterance, as a corpus lists it: metadata only, no pixels."""

from dataclasses import dataclass
from typing import Literal

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True, slots=True)
class Clip:
    id: str
    """Unique in its corpus, and the same when the corpus moves or grows."""
    path: str
    """An absolute path or URI: a video, an .npz or .npy crop, or a folder of numbered frames."""
    stamp: str
    """Changes when the content does; taken from the listing. Empty if the file is missing."""
    text: str
    """Normalised."""
    split: Split | None = None
    speaker: str = ""
    start: float | None = None
    """Seconds into the video."""
    end: float | None = None
    boundary: tuple[float, float] | None = None
    """When the labelled word is spoken, in seconds from the clip's start."""
    cropped: bool = False
    """The frames show the mouth alone."""
    recording: str = ""
    """What the corpus cut this clip from, if it says. A recording is never divided between made splits."""
