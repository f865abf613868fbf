"""The evaluate stage: from a model and a dataset to a report, doing only what is missing."""

from dataclasses import dataclass

from upath import UPath

from lipray.config.cluster import Cluster
from lipray.config.recipe import Recipe
from lipray.corpora.clip import Split
from lipray.errors import LiprayError
from lipray.evaluation.candidate import Candidate
from lipray.evaluation.faces import face_strips
from lipray.evaluation.outcomes import Outcome, load_outcomes, rejected_outcomes, save_outcomes
from lipray.evaluation.page import render
from lipray.evaluation.report import FIGURE_NAMES, Report, Trial, build_report
from lipray.shards.dataset import Dataset
from lipray.shards.schema import fingerprint
from lipray.storage import locate, publish, read_current, storage_errors
from lipray.tuning.leaderboard import Leaderboard
from lipray.wording import counted

OUTCOMES = "clips.parquet"
COPY_HINT = "For a copy that a browser opens, give lipray evaluate --out report.html"
SPLIT_NAMES: dict[Split, str] = {"train": "Training", "val": "Validation", "test": "Test"}


@dataclass(frozen=True)
class Evaluation:
    report: Report
    page: UPath
    """The HTML report. The JSON lies beside it."""

    @property
    def json(self) -> UPath:
        return self.page.with_suffix(".json")

    @property
    def metrics(self) -> dict[str, float]:
        return {f"{self.report.split}_{name}": rate.value for name, rate in self.report.figures.items()}

    def summary(self, copy: UPath | None = None) -> str:
        """`copy` is one of the page, to be named in its place."""
        report, page = self.report, copy or self.page
        rate, rejected = report.figures[report.main_figure], sum(report.rejected.values())
        figure = (
            f"{SPLIT_NAMES[report.split]} {FIGURE_NAMES[report.main_figure]}: {rate.value:.1%} "
            f"(95% interval {rate.low:.1%} to {rate.high:.1%}) on {counted(report.clips, 'clip')}"
        )
        note = f", of which {rejected:,} rejected and counted as wrong" if rejected else ""
        hints = [COPY_HINT] if page.protocol == "s3" else []
        return "\n".join([figure + note, *report.remarks, f"Report: {page}", *hints])


def evaluate(
    recipe: Recipe,
    cluster: Cluster,
    dataset: Dataset,
    model: UPath,
    *,
    split: Split = "test",
    baseline: UPath | None = None,
    faces: UPath | None = None,
    trust_code: bool = False,
) -> Evaluation:
    """`model` and `baseline` are bundles. Ray is started only if it is needed and not running.

    A copy of the page with faces is written to `faces`, and never beside the others: `lipray clean` must be
    able to promise that it has left no picture of a withdrawn person in the storage.
    """
    with storage_errors(), dataset.in_use():
        if not dataset.count(split) and not rejected_outcomes(dataset, split):
            raise LiprayError(f"the dataset has no {split} clips; add some, or choose another --split")
        bundles = [model, baseline] if baseline else [model]
        candidates = [Candidate.admit(recipe, dataset, split, each, trust_code) for each in bundles]
        stem = f"report-against-{fingerprint(candidates[1].folder.name)[:8]}" if baseline else "report"
        page, json = (candidates[0].folder / f"{stem}.{suffix}" for suffix in ("html", "json"))
        report = Report.model_validate_json(read_current(json)) if page.exists() and json.exists() else None
        search = _search_behind(recipe, candidates[0])
        if report is None or report.search != search:
            outcomes = outcomes_of(candidates, dataset, split, cluster)
            trial, *other = (
                Trial(c.name, c.about, read) for c, read in zip(candidates, outcomes, strict=True)
            )
            report = build_report(trial, dataset, split, *other).model_copy(update={"search": search})
            publish(json, report.model_dump_json(indent=1).encode())
            publish(page, render(report))
        if faces:
            worst = {clip.id for clip in report.worst_clips}
            publish(faces, render(report, face_strips(dataset, split, worst)))
    return Evaluation(report, page)


def outcomes_of(
    candidates: list[Candidate], dataset: Dataset, split: Split, cluster: Cluster
) -> list[list[Outcome]]:
    """A model reads a split once. After that, what it read is loaded."""
    _read_missing(candidates, dataset, split, cluster)
    return [load_outcomes(candidate.folder / OUTCOMES) for candidate in candidates]


def _search_behind(recipe: Recipe, candidate: Candidate) -> Leaderboard | None:
    about = candidate.about
    runs = locate(recipe.storage) / "runs" / about.name
    board = Leaderboard.find(runs / about.lineage.run) if about.lineage else None
    return board.without_locations() if board else None


def _read_missing(candidates: list[Candidate], dataset: Dataset, split: Split, cluster: Cluster) -> None:
    missing = {each.folder: each for each in candidates if not (each.folder / OUTCOMES).exists()}
    if not missing:
        return

    from lipray.stages.evaluate_workers import read_on_workers
    from lipray.stages.runtime import one_session

    with one_session():
        for folder, candidate in missing.items():
            outcomes = read_on_workers(candidate, dataset, split, cluster) + rejected_outcomes(dataset, split)
            save_outcomes(folder / OUTCOMES, sorted(outcomes, key=lambda outcome: outcome.id))
