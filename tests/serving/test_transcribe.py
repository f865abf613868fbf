import io
import json

import pyarrow.parquet as pq
import pytest

from lipray import LiprayError, Recognizer
from lipray.cli.transcribe import transcribe as verb
from lipray.config.crop import Limits
from lipray.decoding import Guidance
from lipray.stages import transcribe as stage
from lipray.stages.transcribe import transcribe
from lipray.storage import locate, publish
from support.bundles import untrained_bundle
from support.serving import nobody, ready_crop, talking, video


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    untrained_bundle().write(folder := locate(tmp_path_factory.mktemp("bundle")))
    return folder


@pytest.fixture
def no_ray(monkeypatch):
    """Does the work in this process, and stops after `parts` of it as a killed job would."""

    def spread(function, works, workers, brief):
        for number, work in enumerate(works):
            if number == spread.parts:
                raise KeyboardInterrupt
            yield function(work)

    spread.parts = None
    monkeypatch.setattr(stage, "spread", spread)
    monkeypatch.setattr(stage, "ray_session", io.BytesIO)
    monkeypatch.setattr(stage, "most_cores", lambda: 1)
    monkeypatch.setattr("torch.set_num_threads", lambda threads: None)
    return spread


def test_a_folder_on_s3_gives_a_row_for_each_video_with_errors_included(ray_cluster, model, s3):
    contents = {"a.mp4": video(), "deep/b.npy": ready_crop(), "c.mp4": b"scraps", "d.mp4": video(nobody(5))}
    for name, content in (contents | {"notes.txt": b"not listed"}).items():
        publish(locate(f"{s3}/in/{name}"), content)

    guidance = Guidance(phrases=["set it", "bin it"])
    done = transcribe(model, f"{s3}/in", f"{s3}/out", guidance=guidance)

    assert (done.videos, done.errors, done.reused) == (4, 2, 0)
    assert locate(s3).fs.find(f"{s3}/out") == [locate(f"{s3}/out/transcripts.parquet").path]
    rows = {row["id"]: row for row in pq.read_table(io.BytesIO(locate(done.out).read_bytes())).to_pylist()}
    assert [rows[name]["reason"] for name in contents] == [None, None, "unreadable", "no_face"]
    for name in ("a.mp4", "deep/b.npy"):
        expected = Recognizer.load(model).predict(io.BytesIO(contents[name]), guidance=guidance)
        assert rows[name]["text"] == rows[name]["segments"][0]["text"] == expected.text
    assert transcribe(model, f"{s3}/in", f"{s3}/out", guidance=guidance).reused == 4


def test_a_rerun_reads_only_what_is_missing_or_changed(no_ray, model, tmp_path):
    for number in range(4):
        publish(locate(tmp_path / "in" / f"{number}.npy"), ready_crop(10, number))
    out = tmp_path / "out.jsonl"
    no_ray.parts = 3
    with pytest.raises(KeyboardInterrupt):
        transcribe(model, tmp_path / "in", out)
    assert not out.exists()

    (tmp_path / "in" / "0.npy").write_bytes(ready_crop(20))
    assert transcribe(model, tmp_path / "in", out).reused == 2
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    assert [(row["id"], row["segments"][0]["end"]) for row in rows] == [
        ("0.npy", 0.8),
        *((f"{number}.npy", 0.4) for number in (1, 2, 3)),
    ]


def test_a_manifest_may_give_times(no_ray, model, tmp_path):
    (tmp_path / "a.mp4").write_bytes(video(nobody(50), talking()))
    (tmp_path / "list.csv").write_text("path,text,start,end\na.mp4,,2,3\ngone.mp4,,,\n")
    transcribe(model, tmp_path / "list.csv", tmp_path / "out.parquet")
    cut, gone = pq.read_table(tmp_path / "out.parquet").to_pylist()
    assert (cut["start"], cut["segments"][0]["end"], gone["reason"]) == (2, 1, "missing")


@pytest.mark.parametrize(
    ("name", "content"),
    [("list.csv", "\ufeffPath\r\na.npy\r\nPath\r\n"), ("list.jsonl", '{"path": "a.npy"}')],
)
def test_a_manifest_needs_only_paths(no_ray, model, tmp_path, name, content):
    (tmp_path / "a.npy").write_bytes(ready_crop())
    (tmp_path / name).write_text(content)
    done = transcribe(model, tmp_path / name, tmp_path / "out")
    assert (done.videos, done.errors) == (1, 0)


def test_one_video_is_not_taken_for_a_manifest(model, tmp_path):
    (tmp_path / "a.npy").write_bytes(ready_crop())
    with pytest.raises(LiprayError, match="lipray predict"):
        transcribe(model, tmp_path / "a.npy", tmp_path / "out")


def test_guidance_is_checked_first_obeyed_and_never_mixed_in_one_table(no_ray, model, tmp_path):
    def run(phrase):
        (tmp_path / "phrases.txt").write_text(phrase)
        verb(str(model), str(tmp_path / "in"), str(out), phrases=str(tmp_path / "phrases.txt"))

    publish(locate(tmp_path / "in" / "a.npy"), ready_crop())
    out, no_ray.parts = tmp_path / "out.jsonl", 0
    with pytest.raises(LiprayError, match="phrases line 1"):
        run("naïve")
    no_ray.parts = None
    run("set it")
    assert json.loads(out.read_text())["text"] == "set it"
    with pytest.raises(LiprayError, match="name another --out"):
        run("bin it")


def test_what_something_else_wrote_is_not_replaced(no_ray, model, tmp_path):
    publish(locate(tmp_path / "in" / "a.npy"), ready_crop())
    untrained_bundle(seed=1).write(locate(tmp_path / "other"))
    transcribe(model, tmp_path / "in", tmp_path / "ours.jsonl")
    (tmp_path / "theirs.jsonl").write_text('{"path": "a.npy"}\n')
    for out in ("ours.jsonl", "theirs.jsonl"):
        with pytest.raises(LiprayError, match="name another --out"):
            transcribe(tmp_path / "other", tmp_path / "in", tmp_path / out)


def test_a_video_past_a_limit_is_read_once_that_is_raised(no_ray, model, tmp_path):
    publish(locate(tmp_path / "in" / "a.mp4"), video())
    job = model, tmp_path / "in", tmp_path / "out.jsonl"
    assert transcribe(*job, limits=Limits(max_video_seconds=0.5)).errors == 1
    assert transcribe(*job).errors == 0
