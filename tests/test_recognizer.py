import io
import json

import numpy as np
import pytest
import typer

from lipray import LiprayError, Recognizer, VideoError, mouth_crop
from lipray.cli.predict import predict
from lipray.config.crop import Limits
from lipray.config.decode import DecodeConfig
from lipray.storage import locate
from support.bundles import untrained_bundle
from support.serving import nobody, ready_crop, talking, video
from support.videos import correlation, filmed, write_video


@pytest.fixture(scope="module")
def bundle():
    return untrained_bundle(decode=DecodeConfig(phrases=["cats love milk", "dogs want soup"]))


@pytest.fixture(scope="module")
def reader(bundle):
    return Recognizer(bundle, "v1")


def test_a_clip_is_read_just_as_evaluation_reads_its_crop(reader):
    result = reader.predict(io.BytesIO(video()))
    expected = reader.decoder.read(reader.log_probs([mouth_crop(io.BytesIO(video()))])[0])
    assert (result.text, result.confidence) == (expected.text, expected.confidence)
    assert result.alternatives == expected.alternatives
    assert [(segment.start, segment.end) for segment in result.segments] == [(0, len(talking()) / 25)]
    assert (result.model, result.face.faces) == ("tiny/v1", 1)


def test_a_video_is_cut_where_the_face_leaves(reader):
    footages = [nobody(70), talking(), nobody(40), talking(speaker=3), nobody(60)]
    starts = np.cumsum([0, *map(len, footages)])
    crop = reader.cropper.crop(io.BytesIO(video(*footages)), split=True)

    assert len(crop.stretches) == 2
    for stretch, shot in zip(crop.stretches, (1, 3), strict=True):
        assert (stretch.start, stretch.stop) == pytest.approx(starts[shot : shot + 2], abs=3)
        alone = mouth_crop(io.BytesIO(video(footages[shot])))
        assert correlation(crop.pixels[starts[shot] + 3 : stretch.stop], alone[3:]) > 0.9
    result = reader.read(crop)
    assert [round(25 * segment.start) for segment in result.segments] == [s.start for s in crop.stretches]
    assert result.words[0].start >= starts[1] / 25
    assert result.face.tracked_share == pytest.approx(1 - 170 / starts[-1], abs=0.03)


def test_a_video_is_cut_where_the_face_becomes_another(reader, tmp_path):
    path = write_video(tmp_path / "three.mp4", np.concatenate([filmed(person) for person in range(3)]))
    assert [(each.start, each.end) for each in reader.predict(path).segments] == [
        (0, 1.6),
        (1.6, 3.2),
        (3.2, 4.8),
    ]


def test_a_video_with_no_face_anywhere_is_refused(reader):
    with pytest.raises(VideoError, match="no face found"):
        reader.predict(io.BytesIO(video(nobody(80))))


def test_a_face_that_is_not_there_is_refused(reader):
    with pytest.raises(VideoError, match="no face 2"):
        reader.predict(io.BytesIO(video()), face=2)


def test_the_length_limit_counts_the_gaps_too(bundle):
    reader = Recognizer(bundle, "v1", limits=Limits(max_video_seconds=4))
    with pytest.raises(VideoError, match="limit of 4 s"):
        reader.predict(io.BytesIO(video(talking(), nobody(40), talking())))


def test_a_model_that_needs_a_boundary_takes_no_long_video():
    reader = Recognizer(untrained_bundle("word", ("a", "b"), boundaries=True), "v1")
    with pytest.raises(LiprayError, match="one word"):
        reader.predict(io.BytesIO(ready_crop(501)), boundary=(1, 2))


def test_the_verb_prints_each_format_and_goes_on_after_a_bad_video(bundle, tmp_path, capsys, monkeypatch):
    def run(*videos, **options):
        with pytest.raises(typer.Exit) as stop:
            predict("model", list(videos), phrases="phrases.txt", **options)
        return stop.value.exit_code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    bundle.write(locate("model"))
    (tmp_path / "a.npy").write_bytes(ready_crop())
    (tmp_path / "phrases.txt").write_text("set it\n")

    assert json.loads(run("a.npy", as_json=True)[1])["text"] == "set it"
    assert run("a.npy", form="vtt")[1].startswith("WEBVTT\n\n00:00:00.")
    code, out, err = run("gone.mp4", "a.npy")
    assert (code, out) == (1, "a.npy: set it (uncertain)\n")
    assert "gone.mp4: no such file" in err


@pytest.mark.parametrize("word", ["set", "bin"])
def test_the_verb_takes_a_boost_with_its_weight(bundle, tmp_path, capsys, monkeypatch, word):
    monkeypatch.chdir(tmp_path)
    bundle.write(locate("model"))
    (tmp_path / "a.npy").write_bytes(ready_crop())
    (tmp_path / "phrases.txt").write_text("set\nbin\n")
    with pytest.raises(typer.Exit):
        predict("model", ["a.npy"], phrases="phrases.txt", boost=[f"{word}:50"], as_json=True)
    assert json.loads(capsys.readouterr().out)["text"] == word


def test_the_verb_prints_videos_in_order_though_it_reads_them_side_by_side(
    bundle, reader, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("torch.get_num_threads", lambda: 3)
    bundle.write(locate(tmp_path / "model"))
    contents = [video(talking(), talking()), ready_crop(), video(), ready_crop(10, 1)] * 2
    paths = [str(tmp_path / str(number)) for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        locate(path).write_bytes(content)
    with pytest.raises(typer.Exit):
        predict(str(tmp_path / "model"), paths, as_json=True)
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(row["video"], row["text"]) for row in rows] == [
        (path, reader.predict(path).text) for path in paths
    ]


def test_the_verb_can_change_the_limit_that_its_refusal_names(bundle, tmp_path, capsys):
    bundle.write(locate(model := str(tmp_path / "model")))
    (tmp_path / "a.mp4").write_bytes(video())
    with pytest.raises(typer.Exit):
        predict(model, [str(tmp_path / "a.mp4")], limits=["limits.max_video_seconds=0.5"])
    assert "limits.max_video_seconds" in capsys.readouterr().err
    with pytest.raises(LiprayError, match=r"did you mean limits\.max_frame_side"):
        predict(model, [str(tmp_path / "a.mp4")], limits=["limits.max_frame_size=9000"])
