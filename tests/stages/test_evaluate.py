import json
import sys

import pytest
import ray
import typer
from typer.testing import CliRunner

from lipray.bundles.bundle import WEIGHTS, Bundle
from lipray.bundles.registry import Registry
from lipray.cli import evaluate as verb
from lipray.config.cluster import Cluster
from lipray.config.recipe import Recipe
from lipray.errors import LiprayError
from lipray.evaluation.outcomes import load_outcomes
from lipray.evaluation.report import build_report
from lipray.recognizer import Recognizer
from lipray.shards.dataset import dataset_folder
from lipray.stages import evaluate_workers
from lipray.stages.evaluate import OUTCOMES, Evaluation, evaluate
from lipray.storage import locate
from support.bundles import TINY, untrained_bundle
from support.datasets import write_dataset
from support.evaluation import noise, outcome, trial, with_rejections

LABELS = tuple("abcdefg")


def job(storage, rows, bundle, **settings):
    """The arguments of `evaluate`."""
    fields = {"name": "tiny", "storage": str(storage), "task": bundle.manifest.task, "data": {"source": "x"}}
    registry = Registry.of(storage, "tiny")
    dataset = write_dataset(dataset_folder(storage, "tiny"), rows)
    return (
        Recipe.model_validate(fields | settings),
        Cluster(),
        dataset,
        registry.folder / registry.add(bundle),
    )


def word_rows(boundary=None):
    return [(label, "test", noise(seed), boundary) for seed, label in enumerate(LABELS)]


@pytest.fixture
def readings(monkeypatch):
    """The names of the models that were run."""
    names, read = [], evaluate_workers.read_on_workers
    monkeypatch.setattr(
        evaluate_workers,
        "read_on_workers",
        lambda model, *rest: names.append(model.name) or read(model, *rest),
    )
    return names


@pytest.fixture
def lipray_evaluate(tmp_path):
    recipe, app = tmp_path / "recipe.yaml", typer.Typer()
    recipe.write_text("{name: tiny, storage: storage, task: word, data: {source: x}}")
    app.command()(verb.evaluate)
    return lambda *args: (
        CliRunner().invoke(app, [str(recipe), *map(str, args)], catch_exceptions=False).stdout
    )


def test_every_test_clip_counts_once_and_a_rerun_reads_nothing(ray_cluster, storage, readings):
    bundle = untrained_bundle()
    reader, crops = Recognizer(bundle, "v1"), [noise(seed, frames=10 + seed) for seed in range(19)]
    texts = [reader.decoder.read(scores).text for scores in reader.log_probs(crops)]
    assert all(texts)
    assert len(set(texts)) > 1
    # The model is right by construction, but for three added words and the two of a rejected clip.
    said = [f"{text} extra" for text in texts[:3]] + texts[3:]
    rows = [(text, "test", crop) for text, crop in zip(said, crops, strict=True)] + [("no", "val", crops[0])]
    recipe, cluster, dataset, model = job(storage, rows, bundle)
    dataset = with_rejections(dataset, ("two words", "test"), ("not this", "train"))

    done = evaluate(recipe, cluster, dataset, model)

    assert done.metrics.keys() == {"test_wer", "test_cer", "test_best_path_wer"}
    assert done.metrics["test_wer"] == 5 / (len(" ".join(said).split()) + 2)
    assert [each.read for each in load_outcomes(done.page.with_name(OUTCOMES))] == [*texts, ""]
    assert "on 20 clips, of which 1 rejected" in done.summary()
    assert json.loads(done.json.read_bytes())["figures"]["wer"]["count"] == 5
    assert b"/private" not in done.page.read_bytes() + done.json.read_bytes()
    assert evaluate(recipe, cluster, dataset, model) == done
    assert readings == ["tiny/v1"]


def test_another_model_in_the_same_place_or_other_rejections_are_evaluated_anew(ray_cluster, tmp_path):
    recipe, cluster, dataset, model = job(tmp_path, word_rows(), untrained_bundle("word", LABELS))
    first = evaluate(recipe, cluster, dataset, model)
    assert evaluate(recipe, cluster, with_rejections(dataset, ("a", "test")), model).report.clips == 8
    model.fs.rm(model.path, recursive=True)
    untrained_bundle("word", ("x", "y")).write(model)
    second = evaluate(recipe, cluster, dataset, model)
    assert first.metrics["test_top5"] > second.metrics["test_top5"] == 0
    assert {each.read for each in second.report.confusions} <= {"x", "y"}


def test_a_split_that_was_wholly_rejected_scores_nothing(ray_cluster, tmp_path):
    recipe, cluster, dataset, model = job(tmp_path, word_rows(), untrained_bundle("word", LABELS))
    done = evaluate(recipe, cluster, with_rejections(dataset, ("a", "val")), model, split="val")
    assert done.metrics == {"val_top1": 0, "val_top5": 0}


def test_the_verb_takes_the_newest_version_a_baseline_and_a_file_for_faces(
    ray_cluster, tmp_path, lipray_evaluate, readings
):
    storage = tmp_path / "storage"
    job(storage, word_rows((0.1, 0.3)), untrained_bundle("word", LABELS))
    Registry.of(storage, "tiny").add(untrained_bundle("word", LABELS, seed=1, boundaries=True))
    assert "v2 (the newest version)\nTest top-1 accuracy: " in lipray_evaluate()

    result = json.loads(lipray_evaluate("--baseline", "v1", "--faces", tmp_path / "faces.html", "--json"))

    assert result["metrics"].keys() == {"test_top1", "test_top5"}
    assert json.loads(locate(result["json"]).read_bytes())["baseline"]["model"] == "tiny/v1"
    assert "data:image" in (tmp_path / "faces.html").read_text()
    assert not any("data:image" in page.read_text() for page in storage.rglob("*.html"))
    assert "models/tiny/v1\n" in lipray_evaluate("--model", storage / "models/tiny/v1")
    assert f"Report: {tmp_path / 'copy.html'}\n" in lipray_evaluate("--out", tmp_path / "copy.html")
    assert "<title>tiny/v2" in (tmp_path / "copy.html").read_text()
    assert readings == ["tiny/v2", "tiny/v1"]


def test_a_report_on_s3_comes_with_the_way_to_open_it(tmp_path):
    dataset = write_dataset(tmp_path, word_rows())
    report = build_report(trial([outcome("a", "a")], "word", trained_on=dataset), dataset, "test")
    done = Evaluation(report, locate("s3://bucket/report.html"))
    assert done.summary().endswith("--out report.html")
    assert done.summary(locate(tmp_path / "copy.html")).endswith("copy.html")


def test_the_verb_names_what_is_missing(tmp_path, lipray_evaluate):
    with pytest.raises(LiprayError, match="lipray extract"):
        lipray_evaluate()
    write_dataset(dataset_folder(tmp_path / "storage", "tiny"), word_rows())
    with pytest.raises(LiprayError, match="lipray train"):
        lipray_evaluate()
    Registry.of(tmp_path / "storage", "tiny").add(untrained_bundle("word", LABELS))
    with pytest.raises(LiprayError, match="no val clips"):
        lipray_evaluate("--split", "val")
    with pytest.raises(LiprayError, match="never show faces"):
        lipray_evaluate("--faces", tmp_path / "storage/reports/faces.html")
    with pytest.raises(LiprayError, match=r"does not end in \.html"):
        lipray_evaluate("--faces", tmp_path / "recipe.yaml")


def changed(bundle, section, **settings):
    update = {section: getattr(bundle.manifest, section).model_copy(update=settings)}
    return Bundle(bundle.manifest.model_copy(update=update), bundle.files)


@pytest.mark.parametrize(
    ("section", "settings", "message"),
    [
        ("crop", {"size": 122}, "data.crop.size=96, and the model .* with 122"),
        ("text", {"lowercase": False}, "data.text.lowercase=True"),
        ("model", {"boundaries": True}, "needs word boundaries, and 7 of the test clips have none"),
    ],
)
def test_a_dataset_that_does_not_suit_the_model_is_refused(tmp_path, section, settings, message):
    bundle = changed(untrained_bundle("word", LABELS), section, **settings)
    with pytest.raises(LiprayError, match=message):
        evaluate(*job(tmp_path, word_rows(), bundle))


def test_a_workers_complaint_arrives_without_a_traceback_and_leaves_no_report(ray_cluster, tmp_path):
    *arguments, model = job(tmp_path, word_rows(), untrained_bundle("word", LABELS))
    (model / WEIGHTS).write_bytes(b"")
    with pytest.raises(LiprayError, match=r"^the bundle .* fails its checksum$"):
        evaluate(*arguments, model)
    assert not (tmp_path / "reports").exists()


def test_a_machine_without_the_gpu_that_is_asked_for_does_not_wait(ray_cluster, tmp_path, monkeypatch):
    resources = {name: count for name, count in ray.cluster_resources().items() if name != "GPU"}
    monkeypatch.setattr("ray.cluster_resources", lambda: resources)
    recipe, _, dataset, model = job(tmp_path, word_rows(), untrained_bundle("word", LABELS))
    with pytest.raises(LiprayError, match="has no GPU"):
        evaluate(recipe, Cluster.model_validate({"train": {"gpu": True}}), dataset, model)


@pytest.mark.parametrize("consent", ["recipe", "option"])
def test_a_custom_back_end_is_imported_only_with_consent(ray_cluster, tmp_path, consent):
    backend = TINY["backend"] | {"kind": "support.evaluation_backend:Identity"}
    bundle = untrained_bundle("word", LABELS, backend=backend)
    del sys.modules["support.evaluation_backend"]
    with pytest.raises(LiprayError, match="--trust-code"):
        evaluate(*job(tmp_path, word_rows(), bundle))
    assert "support.evaluation_backend" not in sys.modules
    named = {"model": {"backend": backend}} if consent == "recipe" else {}
    done = evaluate(*job(tmp_path, word_rows(), bundle, **named), trust_code=consent == "option")
    assert done.report.clips == 7


def test_gpu_tasks_share_out_every_piece_and_pass_on_complaints(ray_cluster, monkeypatch):
    remote, asked = ray.remote, []
    monkeypatch.setattr(ray, "remote", lambda **options: asked.append(options) or remote)
    shares = list(evaluate_workers._spread_on_gpus(list, list(range(300)), gpus=2))
    assert asked == [{"num_gpus": 1}]
    assert [len(share) for share in shares] == [75] * 4
    assert sorted(piece for share in shares for piece in share) == list(range(300))

    def complain(share):
        raise LiprayError("no")

    with pytest.raises(LiprayError, match=r"^no$"):
        list(evaluate_workers._spread_on_gpus(complain, [0], gpus=1))


def test_faces_can_go_to_this_machine_when_the_storage_is_s3(s3, tmp_path):
    recipe = Recipe.model_validate({"name": "tiny", "storage": s3, "data": {"source": "x"}})
    assert verb._outside_storage(str(tmp_path / "faces.html"), recipe) == tmp_path / "faces.html"
    with pytest.raises(LiprayError, match="never show faces"):
        verb._outside_storage(f"{s3}/reports/faces.html", recipe)
