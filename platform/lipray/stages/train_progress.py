"""What the driver shows of a training run."""

from collections.abc import Iterator
from contextlib import contextmanager

from lipray.evaluation.metrics import METRIC_NAMES
from lipray.progress import console, progress_bar
from lipray.training.job import Job
from lipray.training.loop import Report, Status
from lipray.training.runs import Run
from lipray.wording import counted


@contextmanager
def training_progress(job: Job, run: Run, fold_steps: int, where: str) -> Iterator[Report]:
    console.print(
        f"Training on {counted(job.clips, 'clip')} for {counted(job.train.epochs, 'epoch')}, {where}. "
        f"TensorBoard log: {run.own_folder}"
    )
    steps = {0: job.steps}  # by fold; if the model itself reports nothing, it was trained before
    with progress_bar("Training", job.steps + fold_steps) as show:

        def report(status: Status) -> None:
            steps[status.fold] = status.step
            show(sum(steps.values()), _describe(job, status))

        yield report


def _describe(job: Job, status: Status) -> str:
    text = f"loss {status.loss:.3f}, {status.clips_per_second:.0f} clips/s"
    if last := status.last_epoch:
        text += f", epoch {last.epoch} val {METRIC_NAMES[job.metric]} {last.val_error:.1%}"
    return f"fold {status.fold}: {text}" if status.fold else text
