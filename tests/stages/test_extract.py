import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from lipray.config.cluster import Cluster
from lipray.config.recipe import Recipe
from lipray.corpora.clip import SPLITS, Clip
from lipray.corpora.drawn import draw_clip
from lipray.errors import LiprayError
from lipray.shards.codec import decode_crop, encode_crop
from lipray.shards.dataset import Dataset, dataset_folder
from lipray.shards.files import read_table, stored_shards
from lipray.shards.holds import hold
from lipray.stages import extract as stage
from lipray.stages.clean import clean
from lipray.stages.extract_plan import fault_of_listing
from lipray.stages.extract_worker import Job, hash_files, make_shard
from lipray.storage import locate, publish
from lipray.vision import Cropper, mouth_crop
from support.cropping import Corpus, ScriptedCropper, pixels_of

pytestmark = pytest.mark.usefixtures("ray_cluster")


@pytest.fixture(autouse=True)
def scripted_decoder(monkeypatch):
    monkeypatch.setattr(stage, "Cropper", ScriptedCropper)


@pytest.fixture
def corpus(tmp_path, s3):
    return Corpus(tmp_path / "corpus", s3).fill(20)


@pytest.fixture
def local(tmp_path):
    return Corpus(tmp_path / "corpus", str(tmp_path / "storage")).fill(20)


def extract(recipe):
    return stage.extract(recipe, Cluster())


def rows(dataset):
    """Straight from the shards, so that a doubled row would show."""
    return [row for split in SPLITS for row in dataset.table(split).to_pylist()]


def assert_holds_exactly(dataset, corpus, but=()):
    expected = [
        (f"{name}.mp4", row["text"], row["split"], (corpus.folder / f"{name}.mp4").read_text().split()[0])
        for name, row in corpus.rows.items()
        if name not in but
    ]
    assert sorted((row["id"], row["text"], row["split"], row["crop"]) for row in rows(dataset)) == sorted(
        (*labels, encode_crop(pixels_of(seed))) for *labels, seed in expected
    )
    assert sorted(dataset.rejected()["id"].to_pylist()) == sorted(f"{name}.mp4" for name in but)


def test_real_videos_on_s3_become_their_crops(tmp_path, s3, monkeypatch):
    monkeypatch.setattr(stage, "Cropper", Cropper)
    draw_clip(tmp_path / "face.mp4", "we see cats")
    publish(locate(f"{s3}/videos/a #1?[x].mp4"), (tmp_path / "face.mp4").read_bytes())
    publish(locate(f"{s3}/videos/junk.mp4"), b"not a video" * 99)
    publish(locate(f"{s3}/videos/list.csv"), b"path,text\na #1?[x].mp4,We see cats!\njunk.mp4,no\n")
    data = {"source": f"{s3}/videos/list.csv", "max_rejected_share": 0.5, "split": {"val": 0, "test": 0}}
    done = extract(Recipe(name="drawn", storage=s3, data=data))
    (row,) = rows(done.dataset)
    assert (row["id"], row["text"], row["faces"]) == ("a #1?[x].mp4", "we see cats", 1)
    np.testing.assert_array_equal(decode_crop(row["crop"]), mouth_crop(tmp_path / "face.mp4"))
    assert done.summary().startswith("2 clips: 1 kept, 1 rejected (unreadable 1). Details: s3://")
    assert locate(done.summary().split()[-1]).read_bytes().startswith(b"\x89PNG")


def test_every_listed_clip_is_kept_or_rejected_with_its_reason(corpus):
    corpus.put("c0", "no_face")
    corpus.put("c1", "crash")
    corpus.put("c2", text="")
    corpus.put("c3", text="good balloon")  # twelve letters, three of them doubled, in twelve frames
    (corpus.folder / "c5.mp4").unlink()
    done = extract(corpus.recipe(max_rejected_share=0.25))
    assert (done.kept, done.rejected, done.reused) == (15, 5, 0)
    assert done.dataset.rejected()["reason"].to_pylist() == [
        "no_face", "decoder_crash", "no_text", "too_few_frames", "missing"
    ]  # fmt: skip
    corpus.decoded()
    again = extract(corpus.recipe(max_rejected_share=0.25))
    assert (again.dataset, again.reused, corpus.decoded()) == (done.dataset, 15, [])


def test_impossible_times_are_rejected_without_decoding():
    clip = Clip("a", "/a.mp4", "1-1", "yes", start=2.0, end=1.0)
    assert fault_of_listing(clip).reason == "bad_times"
    assert fault_of_listing(replace(clip, end=None)) is None


def test_a_clip_that_ends_long_after_its_video_is_rejected(local):
    local.rows["c0"]["end"], local.rows["c1"]["end"] = "1", "5"  # of 0.48 s
    (rejection,) = extract(local.recipe()).dataset.rejected().to_pylist()
    assert (rejection["id"], rejection["reason"]) == ("c1.mp4#0.0-5.0", "bad_times")


def test_too_many_rejections_fail_the_job_with_the_reasons(local):
    for number in range(5):
        local.put(f"c{number}", "no_face")
    with pytest.raises(LiprayError, match=r"5 of 20 clips \(no_face 5\)") as failure:
        extract(local.recipe())
    assert read_table(locate(str(failure.value).split()[-1])).num_rows == 5
    assert Dataset.find(dataset_folder(local.storage, "corpus")) is None


def test_of_a_thousand_clips_only_what_changed_is_decoded_again(corpus):
    corpus.fill(1000)
    before = extract(corpus.recipe(clips_per_shard=50)).dataset
    corpus.decoded()
    for number in range(10):
        corpus.put(f"new{number}")
        corpus.put(f"c10{number}", seed=f"changed{number}")
        corpus.rows[f"c20{number}"]["text"] = "no"
        del corpus.rows[f"c30{number}"]
    corpus.rows["c400"]["split"] = "test"
    done = extract(corpus.recipe(clips_per_shard=50))
    assert corpus.decoded() == [f"{kind}{number}" for kind in ("c10", "new") for number in range(10)]
    assert (done.kept, done.reused) == (1000, 980)
    assert_holds_exactly(done.dataset, corpus)
    assert len(rows(before)) == 1000


def test_shards_that_a_change_does_not_touch_stay_as_they_are(local):
    before = extract(local.recipe()).dataset.shards("train")
    local.rows["c0"]["text"] = "no"
    after = extract(local.recipe()).dataset.shards("train")
    assert (len(before), len(after), len(set(before) & set(after))) == (4, 4, 3)


def test_changed_crop_settings_reuse_nothing(local, monkeypatch):
    extract(local.recipe())
    larger = extract(local.recipe(crop={"mode": "mouth", "size": 24}))
    assert larger.reused == 0
    assert {decode_crop(row["crop"]).shape for row in rows(larger.dataset)} == {(12, 24, 24)}
    monkeypatch.setattr("lipray.stages.extract_plan.CROP_VERSION", -1)
    assert extract(local.recipe()).reused == 0


def test_changed_limits_reach_stored_crops_and_old_verdicts(local):
    local.put("c0", "no_face once")
    assert extract(local.recipe()).rejected == 1
    local.decoded()
    with pytest.raises(LiprayError, match="too_long 19"):
        extract(local.recipe(limits={"max_clip_seconds": 0.2}))
    assert extract(local.recipe(limits={"max_clip_seconds": 99})).rejected == 0
    assert local.decoded() == ["c0"]


def test_shards_mix_the_labels_of_a_sorted_corpus(tmp_path):
    corpus = Corpus(tmp_path / "corpus", str(tmp_path / "storage"))
    for number in range(100):
        corpus.put(f"c{number:03}", text="ab"[number // 50])
    dataset = extract(corpus.recipe("word", clips_per_shard=45)).dataset
    assert set(read_table(locate(dataset.shards("train")[0]))["text"].to_pylist()) == {"a", "b"}


def test_made_splits_keep_copies_together_and_old_clips_in_place(local):
    def splits(**settings):
        return extract(local.recipe(**settings)).dataset.splits_by_id()

    for number in range(20):
        local.put(f"c{number}", seed=f"pair{number // 2}", split="")
    first = splits()
    assert set(first.values()) == set(SPLITS)
    assert all(first[f"c{number}.mp4"] == first[f"c{number + 1}.mp4"] for number in range(0, 20, 2))
    for number in range(20):
        local.put(f"new{number}", split="")
    assert splits().items() > first.items()
    assert list(splits(split={"test": 0.025}).values()).count("test") <= 2


def test_grid_s_unseen_speakers_are_trained_on_again_once_that_setting_is_off(tmp_path):
    for speaker, letter in product(("s1", "s3"), "abcdefghij"):
        publish(locate(tmp_path / speaker / f"bba{letter}3s.mpg"), f"{speaker}{letter}".encode())

    def splits_of_s1(unseen):
        data = {"source": str(tmp_path), "format": "grid", "grid": {"unseen_speakers": unseen}}
        data["crop"] = {"mode": "mouth", "size": 16}
        dataset = extract(Recipe(name="grid", storage=str(tmp_path), task="word", data=data)).dataset
        return {split for clip, split in dataset.splits_by_id().items() if clip.startswith("s1")}

    assert splits_of_s1(unseen=True) == {"test"}
    assert splits_of_s1(unseen=False) != {"test"}


def test_the_same_content_in_train_and_test_is_an_error(local):
    local.put("c9", seed="c0", split="test")
    with pytest.raises(LiprayError, match=r"c9.mp4 \(test\) has the same content as c0.mp4 \(train\)"):
        extract(local.recipe())


def test_a_file_name_that_is_not_utf8_is_extracted_and_found_again(tmp_path):
    (tmp_path / "corpus/yes").mkdir(parents=True)
    (tmp_path / "corpus/yes" / os.fsdecode(b"caf\xe9.mp4")).write_text("good")
    (tmp_path / "corpus/yes" / os.fsdecode(b"th\xe9.mp4")).write_text("bad no_face")
    data = {"source": str(tmp_path / "corpus"), "format": "folders", "max_rejected_share": 0.5}
    recipe = Recipe(name="odd", storage=str(tmp_path), data=data | {"crop": {"mode": "mouth"}})
    assert extract(recipe).kept == 1
    assert extract(recipe).reused == 1
    assert clean(recipe).remarks == []


def test_a_killed_worker_or_decoder_costs_no_clip(corpus):
    corpus.put("c0", "kill the worker once")
    corpus.put("c1", "kill the decoder once")
    assert_holds_exactly(extract(corpus.recipe()).dataset, corpus)
    assert {"c0.acted", "c1.acted"} <= {path.name for path in corpus.folder.iterdir()}


def test_after_a_killed_driver_finished_shards_are_not_redone(corpus, tmp_path):
    corpus.put("c9", "block once", split="test")  # in the smallest batch, and so among the last
    recipe, folder = corpus.recipe(clips_per_shard=4), dataset_folder(corpus.storage, "corpus")
    with subprocess.Popen([sys.executable, "-m", "support.cropping", recipe.model_dump_json()]) as driver:
        while len(stored_shards(folder)) < 5 or not (corpus.folder / "c9.acted").exists():
            assert driver.poll() is None
            time.sleep(0.1)
        driver.kill()
    assert Dataset.find(folder) is None
    assert clean(recipe).files == 0
    corpus.decoded()
    done = extract(recipe)
    assert corpus.decoded() == ["c19", "c9"]
    assert_holds_exactly(done.dataset, corpus)
    undisturbed = corpus.recipe(clips_per_shard=9).model_copy(update={"storage": str(tmp_path)})
    assert done.dataset.id == extract(undisturbed).dataset.id


@pytest.mark.parametrize(("act", "words"), [("outage", "storage is down"), ("missing", "cannot find")])
def test_a_storage_failure_fails_the_job_and_blames_no_clip(corpus, act, words):
    corpus.put("c0", f"{act} once")
    with pytest.raises(LiprayError, match=words):
        extract(corpus.recipe())
    assert_holds_exactly(extract(corpus.recipe()).dataset, corpus)


def test_a_directory_that_a_worker_cannot_see_is_refused(local):
    with pytest.raises(LiprayError, match="s3://… or a shared mount"):
        make_shard(Job(local.recipe(), locate(local.storage), b""), [])


def test_a_video_that_a_worker_cannot_see_to_hash_names_the_remedy(tmp_path):
    with pytest.raises(LiprayError, match=r"talk\.mp4 was listed, .* s3://… or a shared mount"):
        hash_files([str(tmp_path / "talk.mp4")])


@pytest.mark.filterwarnings("error:The maximum number of concurrent tasks")
def test_more_workers_than_work_is_no_cause_for_a_warning():
    assert list(stage.spread(abs, [-1], workers=8)) == [1]


def test_a_bucket_that_is_not_there_fails_the_job_plainly(corpus):
    with pytest.raises(LiprayError, match="storage failed"):
        extract(corpus.recipe().model_copy(update={"storage": "s3://no_such_bucket/x"}))


def test_two_drivers_at_once_leave_one_whole_dataset(corpus):
    recipes = [corpus.recipe(clips_per_shard=size) for size in (3, 5)]
    with ThreadPoolExecutor() as pool:
        one, other = pool.map(extract, recipes)
    assert one.dataset.id == other.dataset.id
    corpus.decoded()
    for dataset in (one.dataset, other.dataset, extract(recipes[0]).dataset):
        assert_holds_exactly(dataset, corpus)
    assert corpus.decoded() == []


def test_a_deleted_shard_is_made_again(local):
    locate(extract(local.recipe()).dataset.shards("test")[0]).unlink()
    local.decoded()
    assert_holds_exactly(extract(local.recipe()).dataset, local)
    assert local.decoded() == ["c19", "c9"]


def test_a_withdrawn_clip_is_really_gone_after_cleaning(tmp_path, storage):
    corpus = Corpus(tmp_path / "corpus", storage).fill(20)
    old = extract(corpus.recipe()).dataset
    traces = [
        encode_crop(pixels_of("c3")),
        b"c3.mp4",
        (old.version_folder / "contact-sheet.png").read_bytes(),
    ]
    publish(locate(storage) / "runs/corpus/abandoned/run.json", json.dumps({"dataset": old.id}).encode())
    del corpus.rows["c3"]
    assert "such as c3.mp4. Run `lipray extract`" in clean(corpus.recipe()).summary()
    new = extract(corpus.recipe()).dataset
    assert [trace in corpus.stored_bytes() for trace in traces] == [True] * 3
    publish(old.version_folder.parent / ".DS_Store", b"left by a file browser")
    assert clean(corpus.recipe()).remarks == []
    assert [trace in corpus.stored_bytes() for trace in traces] == [False] * 3
    assert_holds_exactly(new, corpus)
    with pytest.raises(LiprayError, match="cleaned away"), old.in_use():
        pass


def test_cleaning_spares_a_reader_and_an_unfinished_run(corpus):
    old = extract(corpus.recipe()).dataset
    corpus.rows["c3"]["text"] = "no"
    extract(recipe := corpus.recipe())
    with old.in_use():
        assert f"process {os.getpid()}" in clean(recipe).summary()
    run = locate(corpus.storage) / "runs/corpus/0123"
    publish(run / "run.json", json.dumps({"dataset": old.id}).encode())
    assert f"delete {run}" in clean(recipe).summary()
    assert len(rows(old)) == 20
    publish(run / "result.json", b"{}")
    assert clean(recipe).files == 5  # a shard, and the version's four files


def test_cleaning_says_that_a_replaced_video_s_crop_is_still_there(local):
    extract(local.recipe())
    local.put("c3", seed="with-the-face-blurred")
    assert "such as c3.mp4. Run `lipray extract`" in clean(local.recipe()).summary()
    for video in local.folder.glob("*.mp4"):
        video.unlink()
    assert "still has 20 clips" in clean(local.recipe()).summary()


def test_cleaning_refuses_while_an_extraction_runs(local):
    with (
        hold(dataset_folder(local.storage, "corpus"), "extract"),
        pytest.raises(LiprayError, match="extracting"),
    ):
        clean(local.recipe())
