"""The report: every figure of an evaluation, as its JSON holds them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from lipray.config.model import Task
from lipray.corpora.clip import Split
from lipray.evaluation.intervals import Rate
from lipray.evaluation.metrics import Metric, main_metric, tokens
from lipray.evaluation.outcomes import MOST_DROPPED, Outcome
from lipray.evaluation.words import Confusion, Group, confusions, difficulty_groups, word_accuracy
from lipray.shards.dataset import Dataset
from lipray.text import normalise
from lipray.tuning.leaderboard import Leaderboard

if TYPE_CHECKING:
    from lipray.bundles.bundle import Manifest

FORMAT_VERSION = 1
WORST_CLIPS = 20

Figure = Literal["top1", "top5", "wer", "cer", "best_path_wer", "best_path_cer"]
FIGURE_NAMES: dict[Figure, str] = {
    "top1": "top-1 accuracy",
    "top5": "top-5 accuracy",
    "wer": "WER",
    "cer": "CER",
    "best_path_wer": "WER by best path",
    "best_path_cer": "CER by best path",
}
# The first of each is the main figure.
FIGURES: dict[Metric, tuple[Figure, ...]] = {
    "top1_error": ("top1", "top5"),
    "wer": ("wer", "cer", "best_path_wer"),
    "cer": ("cer", "best_path_cer"),
}
COUNTERS: dict[Figure, Callable[[Outcome], tuple[int, int]]] = {
    "top1": lambda clip: (1 - clip.errors("top1_error", clip.read)[0], 1),
    "top5": lambda clip: (int(clip.text in clip.top), 1),
    "wer": lambda clip: clip.errors("wer", clip.read),
    "cer": lambda clip: clip.errors("cer", clip.read),
    "best_path_wer": lambda clip: clip.errors("wer", clip.best_path),
    "best_path_cer": lambda clip: clip.errors("cer", clip.best_path),
}


@dataclass(frozen=True)
class Trial:
    """A model, and what it made of every clip of a split."""

    model: str
    """Its name and version. A report is passed around, so it holds no location."""
    about: "Manifest"
    outcomes: Sequence[Outcome]


class Speaker(BaseModel):
    name: str
    clips: int
    rate: Rate
    in_training: bool


class Baseline(BaseModel):
    model: str
    rate: Rate


class Miss(BaseModel):
    id: str
    speaker: str
    text: str
    read: str
    errors: int
    confidence: float


class Report(BaseModel):
    format_version: int = FORMAT_VERSION
    model: str
    task: Task
    metric: Metric
    dataset: str
    split: Split
    clips: int
    """With the rejected ones."""
    rejected: dict[str, int]
    """How many for each reason."""
    remarks: list[str]
    figures: dict[Figure, Rate]
    dropped_frames: list[Rate]
    """The main figure without 0 to 5 random frames of each clip."""
    baseline: Baseline | None
    difficulty: list[Group]
    confusions: list[Confusion]
    worst_clips: list[Miss]
    best_epoch: int | None
    history: list[dict[str, float]]
    speakers: list[Speaker]
    words: dict[str, Rate]
    search: Leaderboard | None = None
    """The search that this model won."""

    @property
    def main_figure(self) -> Figure:
        return FIGURES[self.metric][0]


def build_report(trial: Trial, dataset: Dataset, split: Split, baseline: Trial | None = None) -> Report:
    about, outcomes = trial.about, trial.outcomes
    metric = main_metric(about.task, {outcome.text for outcome in outcomes})
    main = FIGURES[metric][0]
    figures = {figure: measure(figure, outcomes) for figure in FIGURES[metric]}
    dropped = [
        measure(main, (outcome._replace(read=outcome.dropped[place]) for outcome in outcomes))
        for place in range(MOST_DROPPED)
    ]
    words = word_accuracy(metric, outcomes)
    return Report(
        model=trial.model,
        task=about.task,
        metric=metric,
        dataset=dataset.id,
        split=split,
        clips=len(outcomes),
        rejected=dict(Counter(outcome.rejected for outcome in outcomes if outcome.rejected).most_common()),
        remarks=list(_remarks(trial, dataset, split)),
        figures=figures,
        dropped_frames=[figures[main], *dropped],
        baseline=Baseline(model=baseline.model, rate=measure(main, baseline.outcomes)) if baseline else None,
        difficulty=difficulty_groups(words, word_accuracy(metric, baseline.outcomes) if baseline else None),
        confusions=confusions(metric, outcomes),
        worst_clips=_worst(metric, outcomes),
        best_epoch=about.lineage.epoch if about.lineage else None,
        history=about.lineage.history if about.lineage else [],
        speakers=_by_speaker(main, outcomes, set(dataset.column("train", "speaker"))),
        words=words,
    )


def measure(figure: Figure, outcomes: Iterable[Outcome]) -> Rate:
    return Rate.over_clips(map(COUNTERS[figure], outcomes))


def _by_speaker(figure: Figure, outcomes: Sequence[Outcome], trained_on: set[str]) -> list[Speaker]:
    """Worst first, and nobody if the corpus names nobody."""
    clips = defaultdict(list)
    for outcome in outcomes:
        clips[outcome.speaker].append(outcome)
    if not any(clips):
        return []
    speakers = [
        Speaker(name=name, clips=len(own), rate=measure(figure, own), in_training=name in trained_on)
        for name, own in sorted(clips.items())
    ]
    return sorted(speakers, key=lambda speaker: speaker.rate.value, reverse=figure != "top1")


def _worst(metric: Metric, outcomes: Sequence[Outcome]) -> list[Miss]:
    """The most errors first, and then the surest: a confident mistake often means a wrong label."""
    misses = (
        Miss(
            id=clip.id,
            speaker=clip.speaker,
            text=clip.text,
            read=clip.read,
            errors=errors,
            confidence=clip.confidence,
        )
        for clip in outcomes
        if not clip.rejected and (errors := clip.errors(metric, clip.read)[0])
    )
    return nsmallest(WORST_CLIPS, misses, key=lambda miss: (-miss.errors, -miss.confidence, miss.id))


def _remarks(trial: Trial, dataset: Dataset, split: Split) -> Iterable[str]:
    """What a reader must know before trusting the figures."""
    about = trial.about
    if about.lineage is None or about.lineage.dataset != dataset.id:
        yield "The model was trained on another dataset. If that had these clips, the figures flatter it."
    elif split != "test":
        use = "trained" if split == "train" else "chosen and calibrated"
        yield f"The model was {use} on these clips, so the figures flatter it."
    is_word = about.task == "word"
    known = {normalise(label, about.text) for label in about.labels} if is_word else set(about.labels)
    units = (tokens("top1_error" if is_word else "cer", clip.text) for clip in trial.outcomes if clip.text)
    if beyond := sum(not known.issuperset(said) for said in units):
        kind = "a label" if is_word else "a character"
        yield f"{beyond:,} of the clips cannot be read right: each has {kind} that the model lacks."
