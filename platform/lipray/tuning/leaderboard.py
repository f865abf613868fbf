"""What came of each trial, and their ranking."""

from collections import Counter
from typing import Literal, Self

from pydantic import BaseModel, JsonValue
from upath import UPath

from lipray.evaluation.metrics import METRIC_NAMES, Metric
from lipray.storage import read_current

State = Literal["finished", "stopped", "running", "failed", "too large"]
STATES: tuple[State, ...] = ("finished", "stopped", "running", "failed", "too large")
LEADERBOARD = "leaderboard.json"
ROWS_PRINTED = 30


class Trial(BaseModel):
    id: str
    """Two trials have the same only if they would train the same weights."""
    number: int
    stage: int
    """Both count from 1."""
    parent: str | None
    """The winner from which its stage started."""
    point: dict[str, int | float]
    """Its place in the stage's space: a number in a range, or an index into a list."""
    settings: dict[str, JsonValue]
    """All that the search changed in the recipe, earlier stages included."""
    epochs: int
    """If it is not stopped."""
    first_candidate: int = 1
    """The first epoch that training would keep, so that a trial is ranked by the model that it gives."""
    state: State = "running"
    history: list[dict[str, float]] = []
    megabytes: float | None = None
    latency_ms: float | None = None
    failure: str = ""
    clock_seconds: float = 0
    """How long its stage had run when it was last heard of."""

    @property
    def error(self) -> float | None:
        """On validation, at its best epoch."""
        return min((epoch["val_error"] for epoch in self._candidates), default=None)

    @property
    def best_score(self) -> float:
        return min(map(score, self._candidates), default=0)

    @property
    def rank(self) -> tuple[int, float, int]:
        return STATES.index(self.state), self.best_score, self.number

    @property
    def _candidates(self) -> list[dict[str, float]]:
        return self.history[self.first_candidate - 1 :] or self.history[-1:]

    @property
    def can_win(self) -> bool:
        return self.state in ("finished", "stopped")


def score(epoch: dict[str, float]) -> float:
    """Lower is better. The loss breaks ties, as among sentence models that read nothing yet."""
    return epoch["val_error"] + 1e-9 * epoch["val_loss"]


class Leaderboard(BaseModel):
    name: str
    metric: Metric
    val_clips: int
    epoch_share: float
    searched: dict[str, JsonValue]
    """Each searched setting, with the recipe's own value."""
    trials: list[Trial]
    """Best first. The first is the winner."""

    @classmethod
    def find(cls, folder: UPath) -> Self | None:
        path = folder / LEADERBOARD
        return cls.model_validate_json(read_current(path)) if path.exists() else None

    @property
    def winner(self) -> Trial:
        return self.trials[0]

    @property
    def epochs_used(self) -> int:
        return sum(len(trial.history) for trial in self.trials if trial.can_win)

    @property
    def epochs_in_full(self) -> int:
        """Had no trial been stopped."""
        return sum(trial.epochs for trial in self.trials if trial.can_win)

    def without_locations(self) -> Self:
        """For a report, which is passed around. A failure's message may name any file."""
        board = self.model_copy(deep=True)
        for trial in board.trials:
            trial.failure = ""
        for settings in (board.searched, *(trial.settings for trial in board.trials)):
            if parent := settings.get("train.init_from"):
                settings["train.init_from"] = "/".join(str(parent).split("/")[-2:])
        return board

    def rows(self) -> list[list[str]]:
        """The headings, and then each trial."""
        short = [name.rpartition(".")[2] for name in self.searched]
        names = short if len(set(short)) == len(short) else list(self.searched)
        headings = [
            "trial",
            "stage",
            *names,
            "epochs",
            f"val {METRIC_NAMES[self.metric]}",
            "ms",
            "MB",
            "state",
        ]
        return [headings, *map(self._row, self.trials)]

    def _row(self, trial: Trial) -> list[str]:
        figures = {"{:.1%}": trial.error, "{:.1f}": trial.latency_ms, "{:.2f}": trial.megabytes}
        return [
            str(trial.number),
            str(trial.stage),
            *map(spell, (self.searched | trial.settings).values()),
            str(len(trial.history)),
            *("-" if value is None else form.format(value) for form, value in figures.items()),
            "winner" if trial is self.winner else trial.state,
        ]

    def totals(self) -> str:
        counts = Counter(trial.state for trial in self.trials)
        each = f", each on {self.epoch_share:.0%} of the training clips" if self.epoch_share < 1 else ""
        return (
            f"Trials: {', '.join(f'{count} {state}' for state, count in counts.items())}. "
            f"Epochs: {self.epochs_used:,} of {self.epochs_in_full:,}{each}."
        )

    def summary(self) -> str:
        rows = self.rows()[: ROWS_PRINTED + 1]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        failures = [f"Trial {trial.number} failed: {trial.failure}" for trial in self.trials if trial.failure]
        how = "" if self.metric == "top1_error" else " Errors are by best path, without the decoder."
        return "\n".join([*table, *failures[:ROWS_PRINTED], self.totals() + how])


def spell(value: JsonValue) -> str:
    """Much as a recipe has it."""
    match value:
        case None | bool():
            return {None: "null", True: "true", False: "false"}[value]
        case float():
            return f"{value:.3g}"
        case list():
            return f"[{','.join(map(spell, value))}]"
        case dict():
            return f"{{{', '.join(f'{key}: {spell(inner)}' for key, inner in value.items())}}}"
    return str(value)
