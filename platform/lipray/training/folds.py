"""Cross-validation: with few clips, each is also read by a model that was trained on the others."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from lipray.config.data import SplitConfig
from lipray.corpora.clip import Clip
from lipray.corpora.groups import group_clips
from lipray.errors import LiprayError
from lipray.shards.dataset import Dataset
from lipray.training.clips import Clips
from lipray.training.feed import Feed, ReadShards
from lipray.training.job import Job
from lipray.training.loop import Report, Trainer
from lipray.training.runs import Run
from lipray.training.team import Team

AUTO_FOLDS = 4
FEW_CLIPS = 500
_NUMBER = r"\d+(?:\.\d+)?(?:e-\d+)?"
_PART_OF_VIDEO = re.compile(rf"(.*?)#({_NUMBER})-({_NUMBER})?(?:#\d+)?")


@dataclass(frozen=True)
class Fold:
    number: int
    """Counted from 1."""
    job: Job
    run: Run
    held_out: frozenset[str]
    """The ids of the training clips that this model does not see."""

    def train(self, clips: Clips, device: torch.device, read: ReadShards, report: Report) -> None:
        others = replace(clips, train=[clip for clip in clips.train if clip.id not in self.held_out])
        feed = Feed(self.job, read, Team(device), others)
        Trainer(feed, self.run, lambda status: report(replace(status, fold=self.number))).fit()


def train_with_folds(
    folds: Sequence[Fold], job: Job, run: Run, device: torch.device, read: ReadShards, report: Report
) -> None:
    """The model together, and then the folds apart, each on one worker."""
    team, clips = Team.current(device), Clips.of(job) if folds else None
    if not team.ask_leader(run.result()):
        Trainer(Feed(job, read, team, clips), run, report).fit()
    for fold in folds[team.rank :: team.size]:
        if not fold.run.result():
            assert clips  # folds are planned only for clips that fit in memory
            fold.train(clips, device, read, report)


def plan_folds(job: Job, run: Run) -> list[Fold]:
    """Every label is spread evenly over the folds, and clips that share frames stay together."""
    wanted = job.train.folds
    if wanted == 0 or (wanted == "auto" and job.clips > FEW_CLIPS):
        return []
    count = AUTO_FOLDS if wanted == "auto" else wanted
    groups = _groups(job.dataset)
    parts = _deal(groups, min(count, len(groups)))
    if obstacle := _obstacle(job, count, groups, parts):
        if wanted == "auto":
            return []
        raise LiprayError(f"train.folds is {count}, but {obstacle}; set it to 0")
    folds = []
    for number, part in enumerate(parts, 1):
        left, folder = job.clips - len(part), run.folder / "folds" / f"{number}-of-{count}"
        rest = replace(job, clips=left, frames=job.frames * left // job.clips)
        folds.append(Fold(number, rest, Run(folder, run.attempt), frozenset(clip.id for clip in part)))
    return folds


def _groups(dataset: Dataset) -> list[list[Clip]]:
    """Training clips that overlap or have the same pixels: by label, and then in the order of a hash."""
    clips = []
    for id, text, digest, boundary in dataset.records("train", "id", "text", "crop_digest", "boundary_start"):
        # A dataset keeps a clip's video and times only in its id: `video#start-end`. Of a word that a corpus
        # reader cut out, the id does not give the window, which is then taken to reach all of its video.
        part = _PART_OF_VIDEO.fullmatch(id)
        start, end = (float(part[2]), float(part[3] or "inf")) if part and boundary is None else (None, None)
        clips.append(Clip(id, part[1] if part else id, "", text, start=start, end=end, recording=digest))
    groups = group_clips(clips, SplitConfig(), digests={})
    return sorted(groups, key=lambda group: min((clip.text, clip.recording) for clip in group))


def _deal(groups: list[list[Clip]], count: int) -> list[list[Clip]]:
    """Each group goes to the fold that has its labels least often; between equals, they take turns."""
    parts: list[list[Clip]] = [[] for _ in range(count)]
    dealt = Counter[tuple[int, str]]()
    for turn, group in enumerate(groups):
        labels = {clip.text for clip in group}
        in_turn = [(turn + offset) % count for offset in range(count)]
        _, _, fold = min((sum(dealt[n, x] for x in labels), place, n) for place, n in enumerate(in_turn))
        parts[fold] += group
        dealt.update((fold, label) for label in labels)
    return parts


def _obstacle(job: Job, count: int, groups: list[list[Clip]], parts: list[list[Clip]]) -> str | None:
    if count == 1:
        return "one fold would leave nothing to train on"
    if job.task != "word":
        return "only word models are cross-validated"
    if job.parent:
        return "the model of train.init_from may have seen the clips that they hold out"
    if (unit := job.dataset.manifest.split.by) != "clip":
        return f"folds would divide a {unit}, which data.split.by forbids"
    if not job.fits_in_memory(job.clips):
        return "the training clips do not fit in train.memory_gb"
    label, fewest = _rarest(groups)
    if fewest < count:
        return f"{label!r} has only {fewest} training clips that share no frames"
    label, fewest = _rarest(parts)
    return f"overlaps put every clip of {label!r} in one fold" if fewest == 1 else None


def _rarest(sets: list[list[Clip]]) -> tuple[str, int]:
    """The label that the fewest of these sets have, and in how many it is."""
    return Counter(label for clips in sets for label in sorted({x.text for x in clips})).most_common()[-1]
