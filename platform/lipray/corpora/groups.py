"""Clips that would leak into each other, and so go to one split or fold together."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from lipray.config.data import SplitConfig
from lipray.corpora.clip import Clip, Split
from lipray.errors import LiprayError

Group = list[Clip]


def shuffle_key(name: str) -> bytes:
    """An order that looks random, and is the same on every machine whatever else is in it."""
    return hashlib.blake2b(name.encode(errors="surrogateescape"), digest_size=8).digest()


def check_grouping(clips: Sequence[Clip], config: SplitConfig) -> None:
    if config.by == "clip":
        return
    seen: dict[str, Split] = {}
    for clip in clips:
        if not (unit := _unit(clip, config)):
            raise LiprayError(f"data.split.by is speaker, but {clip.id} has none. Name every clip's speaker.")
        if clip.split and seen.setdefault(unit, clip.split) != clip.split:
            raise LiprayError(
                f"data.split.by is {config.by}, but the corpus puts {unit} in both {seen[unit]} and "
                f"{clip.split}. Remove the corpus's splits or that setting."
            )


def group_clips(clips: Sequence[Clip], config: SplitConfig, digests: Mapping[str, str]) -> list[Group]:
    """Sets of clips that stay together, in a shuffled order that does not depend on the listing's."""
    parent = list(range(len(clips)))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    for one, other in _ties(clips, config, digests):
        parent[root(one)] = root(other)
    groups = defaultdict(list)
    for index, clip in enumerate(clips):
        groups[root(index)].append(clip)
    return sorted(groups.values(), key=lambda group: shuffle_key(min(clip.id for clip in group)))


def _ties(
    clips: Sequence[Clip], config: SplitConfig, digests: Mapping[str, str]
) -> Iterator[tuple[int, int]]:
    """Pairs of clips that share a speaker or recording, or frames of the same content."""
    first_of_unit: dict[str, int] = {}
    by_content = defaultdict(list)
    for index, clip in enumerate(clips):
        if unit := _unit(clip, config):
            yield index, first_of_unit.setdefault(unit, index)
        by_content[digests.get(clip.path, clip.path)].append(index)
    for indices in by_content.values():
        reach, reached_by = -math.inf, -1
        for index in sorted(indices, key=lambda index: clips[index].start or 0):
            if (clips[index].start or 0) < reach or (config.by == "recording" and reached_by >= 0):
                yield index, reached_by
            if (end := clips[index].end or math.inf) > reach:
                reach, reached_by = end, index


def _unit(clip: Clip, config: SplitConfig) -> str:
    """The speaker or recording that the clip must stay with; empty if it is free."""
    if config.by == "speaker":
        return clip.speaker
    return clip.recording or (clip.path if config.by == "recording" else "")
