"""A folder per label: `[SPLIT/]LABEL/[SPLIT/][SPEAKER/]VIDEO`."""

from collections.abc import Iterator

from lipray.config.data import DataConfig
from lipray.corpora.clip import SPLIT_NAMES, Clip
from lipray.corpora.files import VIDEO_SUFFIXES, absolute, walk
from lipray.errors import LiprayError
from lipray.text import normaliser


def read(config: DataConfig) -> Iterator[Clip]:
    root, normalise = absolute(config.source), normaliser(config.text)
    videos = dict(walk(root, VIDEO_SUFFIXES))
    at = 0 if _splits_come_first(root, [name for name in videos if "/" in name]) else 1
    for name, stamp in videos.items():
        folders = name.split("/")[:-1]
        split = SPLIT_NAMES.get(folders[at].lower()) if len(folders) > at else None
        if split:
            del folders[at]
        label, speaker, *_ = *folders, "", ""  # a loose video has no text, and is rejected for it
        yield Clip(name, f"{root}/{name}", stamp, normalise(label), split, speaker)


def _splits_come_first(root: str, names: list[str]) -> bool:
    """Not certain from one name, since "train" and "test" are also words that someone may want to teach."""
    others = [name for name in names if name.count("/") < 2 or name.split("/")[0].lower() not in SPLIT_NAMES]
    if 0 < len(others) < len(names) / 2:
        raise LiprayError(
            f"{root}/{others[0]} is not filed as SPLIT/LABEL/VIDEO under train, val or test, as most videos "
            "there are. Move it, or list the videos in a manifest."
        )
    return not others
