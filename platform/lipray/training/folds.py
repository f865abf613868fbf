"""Cross-validation: with few clips, each is also read by a model that was trained on the others."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from lipray.errors import LiprayError
from lipray.shards.files import records_of
from lipray.training import loop
from lipray.training.feed import ReadShards, Row
from lipray.training.job import Job
from lipray.training.runs import Run
from lipray.training.team import Team

AUTO_FOLDS = 4
FEW_CLIPS = 500


@dataclass(frozen=True)
class Fold:
    job: Job
    run: Run
    held_out: frozenset[str]
    """The ids of the training clips that this model does not see."""

    def train(self, device: torch.device, read: ReadShards) -> None:
        def others(shards: Sequence[str]) -> Iterator[Row]:
            return (row for row in read(shards) if row["id"] not in self.held_out)

        loop.Trainer(self.job, self.run, Team(device), others, lambda status: None).fit()


def plan_folds(job: Job, run: Run) -> list[Fold]:
    """Every label is spread evenly over the folds, and copies of a clip stay together."""
    wanted = job.train.folds
    if wanted == 0 or (wanted == "auto" and job.clips > FEW_CLIPS):
        return []
    count, columns = AUTO_FOLDS if wanted == "auto" else wanted, ["text", "crop_digest", "id"]
    rows = sorted(records_of(job.dataset.table("train", columns), columns))
    labels = {digest: text for text, digest, _ in rows}
    if obstacle := _obstacle(job, count, Counter(labels.values())):
        if wanted == "auto":
            return []
        raise LiprayError(f"train.folds is {count}, but {obstacle}; set it to 0")
    places = {digest: number % count for number, digest in enumerate(labels)}
    folds = []
    for number in range(count):
        ids = frozenset(clip for _, digest, clip in rows if places[digest] == number)
        rest = replace(
            job, clips=job.clips - len(ids), frames=job.frames * (job.clips - len(ids)) // job.clips
        )
        folds.append(Fold(rest, Run(run.folder / "folds" / f"{number + 1}-of-{count}", run.attempt), ids))
    return folds


def _obstacle(job: Job, folds: int, clips: Counter[str]) -> str | None:
    if folds == 1:
        return "one fold would leave nothing to train on"
    if job.task != "word":
        return "only word models are cross-validated"
    if job.parent:
        return "the model of train.init_from may have seen the clips that they hold out"
    if (unit := job.dataset.manifest.split.by) != "clip":
        return f"folds would divide a {unit}, which data.split.by forbids"
    if not job.fits_in_memory(job.clips):
        return "the training clips do not fit in train.memory_gb"
    label, fewest = clips.most_common()[-1]
    return f"{label!r} has only {fewest} training clips" if fewest < folds else None


def train_with_folds(
    job: Job, run: Run, device: torch.device, read: ReadShards, report: Callable[[loop.Status], object]
) -> None:
    """The model together, and then the folds apart, each on one worker."""
    team = Team.current(device)
    if not team.ask_leader(run.result()):
        loop.train(job, run, device, read, report)
    for fold in plan_folds(job, run)[team.rank :: team.size]:
        if not fold.run.result():
            fold.train(device, read)
