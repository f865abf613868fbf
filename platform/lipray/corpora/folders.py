"""A folder per label: `[SPLIT/]LABEL/[SPLIT/][SPEAKER/]VIDEO`."""

from collections.abc import Iterator

from lipray.config.data import DataConfig
from lipray.corpora.clip import Clip
from lipray.corpora.files import VIDEO_SUFFIXES, absolute, walk
from lipray.corpora.splits import SPLIT_NAMES
from lipray.text import normaliser


def read(config: DataConfig) -> Iterator[Clip]:
    root, normalise = absolute(config.source), normaliser(config.text)
    videos = [(name, stamp, name.split("/")[:-1]) for name, stamp in walk(root, VIDEO_SUFFIXES)]
    # "train" and "test" are also words that someone may want to teach.
    splits_first = all(len(path) > 1 and path[0].lower() in SPLIT_NAMES for _, _, path in videos if path)
    at = 0 if splits_first else 1
    for name, stamp, folders in videos:
        split = SPLIT_NAMES.get(folders[at].lower()) if len(folders) > at else None
        if split:
            del folders[at]
        label, speaker, *_ = *folders, "", ""  # a loose video has no text, and is rejected for it
        yield Clip(name, f"{root}/{name}", stamp, normalise(label), split, speaker)
