"""A reader per layout. Each lists clips from names and small text files, and opens no video."""

from collections.abc import Callable, Iterable

from lipray.config.data import DataConfig, Format
from lipray.corpora import folders, grid, lrs, lrw, lrw1000, manifest
from lipray.corpora.clip import SPLITS, Clip, Split
from lipray.corpora.files import reading
from lipray.corpora.splits import hold_out_speakers, unify_speakers
from lipray.errors import LiprayError

__all__ = ["SPLITS", "Clip", "Split", "list_clips"]

_READERS: dict[Format, tuple[Callable[[DataConfig], Iterable[Clip]], str]] = {
    "manifest": (manifest.read, "a row for each clip"),
    "folders": (folders.read, "LABEL/VIDEO"),
    "grid": (grid.read, "s1/bbaf3s.mpg"),
    "lrw": (lrw.read, "WORD/train/WORD_00001.mp4 or .npz"),
    "lrw1000": (lrw1000.read, "rows in info/trn_1000.txt"),
    "lrs2": (lrs.read_lrs2, "rows in train.txt"),
    "lrs3": (lrs.read_lrs3, "trainval/VIDEO/00002.mp4"),
}


def list_clips(config: DataConfig) -> list[Clip]:
    """Every clip of the corpus, even those that extraction will have to reject."""
    read, layout = _READERS[config.format]
    with reading(config.source):
        clips = list(read(config))
    if not clips:
        raise LiprayError(
            f"{config.source} has no clips: the {config.format} format expects {layout}. "
            "Check data.source and data.format."
        )
    return hold_out_speakers(unify_speakers(clips, config.split), config.split.test_speakers)
