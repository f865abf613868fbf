"""Train, validation and test sets where the corpus gives none.

Clips that would leak into each other form a group, and groups are what is split. The corpus's word comes
first, then the previous dataset's; the groups that are left fill each split up to its share.
"""

import math
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from lipray.config.data import DataConfig, SplitConfig
from lipray.corpora.clip import SPLITS, Clip, Split
from lipray.corpora.files import size_of
from lipray.corpora.groups import Group, check_grouping, group_clips
from lipray.errors import LiprayError


def unify_speakers(clips: list[Clip], config: SplitConfig) -> list[Clip]:
    """Spelt in two ways, one person could land in two splits. macOS stores accents apart from letters."""
    names = {name: unicodedata.normalize("NFC", name) for name in {clip.speaker for clip in clips}}
    if config.by == "speaker" or config.test_speakers:
        spellings: dict[str, str] = {}
        for name in sorted(names.values()):
            if (other := spellings.setdefault(name.casefold(), name)) != name:
                raise LiprayError(
                    f"The speakers {other} and {name} differ only in case. Spell one person alike "
                    "throughout, or give two people names that differ by more."
                )
    return [c if names[c.speaker] == c.speaker else replace(c, speaker=names[c.speaker]) for c in clips]


def hold_out_speakers(clips: list[Clip], speakers: Collection[str]) -> list[Clip]:
    """Make these speakers the test set. All other clips are for training, unless they are for validation."""
    if not speakers:
        return clips
    present, held = {clip.speaker for clip in clips}, {unicodedata.normalize("NFC", s) for s in speakers}
    if absent := held - present:
        known = ", ".join(sorted(present - {""})[:10]) or "none"
        raise LiprayError(f"No clip is by the test speaker {min(absent)}. The corpus's speakers: {known}.")
    if held == present:
        raise LiprayError("Every speaker is a test speaker, which leaves nobody to train on. Add another.")
    return [
        replace(clip, split="test" if clip.speaker in held else "val" if clip.split == "val" else "train")
        for clip in clips
    ]


def possible_copies(clips: Sequence[Clip]) -> list[str]:
    """The files whose content decides how clips are split: those as large as another, if any clip is open."""
    if _is_complete({clip.split for clip in clips}):
        return []
    sizes = {clip.path: size_of(clip.stamp) for clip in clips if clip.stamp}
    counts = Counter(sizes.values())
    return sorted(path for path, size in sizes.items() if counts[size] > 1)


def assign_splits(
    clips: Sequence[Clip],
    config: DataConfig,
    *,
    earlier: Mapping[str, Split],
    digests: Mapping[str, str],
    task: Literal["sentence", "word"],
) -> list[Clip]:
    """The clips in their order, each with a split.

    `earlier` has the previous dataset's splits by clip id, and `digests` the hashes of `possible_copies`.
    """
    check_grouping(clips, config.split)
    given = {clip.split for clip in clips}
    if _is_complete(given):
        return list(clips)
    shares: dict[Split, float] = {"val": config.split.val, "test": config.split.test}
    shares = {split: share for split, share in shares.items() if share and split not in given}
    groups = group_clips(clips, config.split, digests)
    settled = [_settled(group, shares, earlier) for group in groups]
    placed = _fill(groups, settled, shares, config.split, by_label=task == "word")
    chosen = {clip.id: split for group, split in zip(groups, placed, strict=True) for clip in group}
    return [_in_split(clip, chosen[clip.id], shares) for clip in clips]


def _is_complete(given: Collection[Split | None]) -> bool:
    """Whether the corpus's own splits leave nothing to decide."""
    return None not in given and "val" in given


def repeated_in_test(clips: Sequence[Clip]) -> Iterator[tuple[str, str]]:
    """Ids of a test clip and a training clip that are the same utterance, timed a little differently."""
    tested = defaultdict(list)
    for clip in clips:
        if clip.split == "test" and clip.stamp and clip.text:
            tested[clip.path, clip.text].append(clip)
    for clip in clips:
        for other in tested.get((clip.path, clip.text), ()) if clip.split == "train" else ():
            # Neighbours may share their margins, and so only a shared middle counts.
            if not (clip.boundary or other.boundary) and _has_middle_of(clip, other):
                yield other.id, clip.id


def _has_middle_of(clip: Clip, other: Clip) -> bool:
    if clip.end is None or other.end is None:
        return max(clip.start or 0, other.start or 0) < min(clip.end or math.inf, other.end or math.inf)
    return (clip.start or 0) < ((other.start or 0) + other.end) / 2 < clip.end


def _in_split(clip: Clip, chosen: Split, made: Collection[Split]) -> Clip:
    """The corpus's own split stands, except that a validation set may be made out of its training set."""
    lent = clip.split == "train" and chosen == "val" and "val" in made
    return replace(clip, split=chosen) if clip.split is None or lent else clip


def _settled(group: Group, made: Collection[Split], earlier: Mapping[str, Split]) -> Split | None:
    """The group's split, if the corpus or the previous dataset has decided it."""
    given = {clip.split for clip in group}
    if "train" in given and "val" not in made:
        return "train"
    if held_out := [split for split in SPLITS[1:] if split in given]:
        return held_out[0]
    # Earlier splits that disagree were made by another rule, and must give way to this one.
    before = {earlier[clip.id] for clip in group if clip.id in earlier}
    if len(before) != 1 or ("train" in given and "test" in before):
        return None
    return before.pop()


def _fill(
    groups: Sequence[Group],
    settled: Sequence[Split | None],
    shares: Mapping[Split, float],
    config: SplitConfig,
    *,
    by_label: bool,
) -> list[Split]:
    """Open groups start in train, and move out while a split lacks its share of their labels."""
    # A clip that is sure to be rejected covers no label.
    labels = [[c.text if by_label else "" for c in group if c.stamp and c.text] for group in groups]
    placed: list[Split] = [split or "train" for split in settled]
    counts: dict[Split, Counter[str]] = {split: Counter() for split in SPLITS}
    for (split, label), count in Counter(
        (placed[i], x) for i, some in enumerate(labels) for x in some
    ).items():
        counts[split][label] = count
    total = sum(counts.values(), Counter[str]())
    for split, share in shares.items():
        train, held = counts["train"], counts[split]
        candidates = [i for i in range(len(groups)) if not settled[i] and placed[i] == "train" and labels[i]]
        if split == "test":
            # From the other end, so that a growing validation set does not shift the test set along.
            candidates = [i for i in reversed(candidates) if all(clip.split is None for clip in groups[i])]
        for i in candidates:
            distinct = set(labels[i])
            have, due = (
                sum(held[label] for label in distinct),
                share * sum(total[label] for label in distinct),
            )
            # A group with many labels may bring a split a missing one, but not swell it past twice its share.
            adds_label = not all(held[label] for label in distinct)
            if not have or have + len(labels[i]) / 2 <= due * (2 if adds_label else 1):
                moved = Counter(labels[i])
                if all(train[label] > count for label, count in moved.items()):
                    placed[i] = split
                    train.subtract(moved)
                    held.update(moved)
        if candidates and not held and config.by != "clip":
            raise LiprayError(
                f"There are too few {config.by}s to hold one out for {split} and still train on every label. "
                f"Add some, set data.split.{split} to 0, or set data.split.by to clip."
            )
    return placed
