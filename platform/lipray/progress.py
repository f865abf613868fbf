"""Progress on stderr: a bar in a terminal, and an occasional plain line in a job's log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

Show = Callable[[int, str], None]

SECONDS_BETWEEN_LINES = 30

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Show]:
    """Yields `show(done, note)`."""
    bar = Progress(
        TextColumn(title, markup=False),
        BarColumn(bar_width=16),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        refresh_per_second=2,
        redirect_stdout=False,
    )
    task = bar.add_task(title, total=total, note="")
    last_line = time.monotonic()

    def show(done: int, note: str) -> None:
        nonlocal last_line
        bar.update(task, completed=done, note=note)
        if not console.is_terminal and time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            seconds = bar.tasks[0].time_remaining
            left = "" if seconds is None else f", {timedelta(seconds=seconds)} left"
            console.print(f"{title} {done}/{total}{left}  {note}".rstrip())

    with bar:
        yield show
