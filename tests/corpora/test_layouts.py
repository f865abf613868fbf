import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest

from lipray.config.data import DataConfig
from lipray.corpora import list_clips
from lipray.errors import LiprayError
from lipray.storage import locate
from support import corpora
from support.corpora import grid_alignment, lrs_note, write
from support.needs import shared_data


def listed(source, layout, **settings):
    clips = list_clips(DataConfig(source=str(source), format=layout, **settings))
    by_id = {clip.id: clip for clip in clips}
    assert len(by_id) == len(clips)
    return by_id


def split_sizes(clips):
    return Counter(clip.split for clip in clips.values())


def test_folders_name_the_labels_and_clutter_is_passed_over(tmp_path):
    for name in (
        "Thank_You/1.MOV",
        "test/anna/1.mp4",
        "loose.mp4",
        "no/._1.mp4",
        "no/x.txt",
        ".venv/a/1.mp4",
    ):
        write(tmp_path / name, "video")
    (tmp_path / "test/circle").symlink_to(tmp_path)
    assert {
        id: (clip.text, clip.speaker, clip.split) for id, clip in listed(tmp_path, "folders").items()
    } == {
        "Thank_You/1.MOV": ("thank you", "", None),
        "test/anna/1.mp4": ("test", "anna", None),
        "loose.mp4": ("", "", None),
    }


@pytest.mark.parametrize("names", [("train/yes", "valid/no"), ("yes/train", "no/valid")])
def test_folders_may_name_splits_above_or_below_the_labels(tmp_path, names):
    for name in names:
        write(tmp_path / name / "1.mp4", "video")
    clips = listed(tmp_path, "folders").values()
    assert {(clip.text, clip.split, clip.speaker) for clip in clips} == {
        ("yes", "train", ""),
        ("no", "val", ""),
    }


@pytest.mark.parametrize("stray", ["eval/yes/1.mp4", "train/1.mp4", "to do/1.mp4"])
def test_a_stray_video_does_not_turn_the_splits_into_labels(tmp_path, stray):
    for name in ("train/yes/1.mp4", "train/no/1.mp4", "test/no/1.mp4", stray):
        write(tmp_path / name, "video")
    with pytest.raises(LiprayError, match=f"{stray} is not filed as SPLIT/LABEL/VIDEO"):
        listed(tmp_path, "folders")


def test_grid_sentences_are_spelt_by_their_names_in_either_layout(tmp_path):
    for name in ("s1/lgwz9n.mpg", "s3/video/mpg_6000/lgwz9n.mpg", "s3/swiczn.mpg", "s3/notes.mpg"):
        write(tmp_path / name, "video")
    assert {id: clip.text for id, clip in listed(tmp_path, "grid").items()} == {
        "s1/lgwz9n": "lay green with z nine now",
        "s3/lgwz9n": "lay green with z nine now",
        "s3/swiczn": "set white in c zero now",
        "s3/notes.mpg": "",
    }
    assert listed(tmp_path / "s1", "grid")["s1/lgwz9n"].speaker == "s1"


def test_grid_words_are_fixed_windows_that_stay_inside_the_video(tmp_path):
    corpora.write_grid(tmp_path, speakers=["s1"], codes=["bbaf3s"], videos=False)
    write(tmp_path / "alignments/s1/bbaf3s.align", grid_alignment("bbaf3s", first_tick=2_000))
    clips = list(listed(tmp_path, "grid", grid={"unit": "word"}).values())
    assert [clip.text for clip in clips] == ["bin", "blue", "at", "f", "three", "soon"]
    assert {round(25 * (clip.end - clip.start)) for clip in clips} == {29}
    assert (clips[0].start, clips[0].boundary) == (0, (0.08, 0.38))
    assert (clips[3].start, clips[3].boundary) == (0.56, (0.42, 0.72))


def test_grid_phrases_have_a_margin_and_can_be_rationed(tmp_path):
    corpora.write_grid(tmp_path, videos=False)
    write(tmp_path / "manifest.csv", "path,text,split\ns1/bbaf3s.mp4,,test\ns3/bbaf3s.mp4,,train")
    settings = {
        "unit": "phrase",
        "margin_s": 0.2,
        "labels": ["Bin blue", "lay green"],
        "train_clips_per_label": 2,
    }
    clips = listed(tmp_path / "s1/..", "grid", grid=settings)
    assert Counter(clip.text for clip in clips.values()) == {"bin blue": 3, "lay green": 2}
    tested = clips["s1/bbaf3s#1-2"]
    assert (tested.split, tested.start, tested.end, tested.boundary) == ("test", 0.4, 1.4, (0.2, 0.8))
    with pytest.raises(LiprayError, match="'bin pink', but no phrase"):
        listed(tmp_path, "grid", grid=settings | {"labels": ["bin pink"]})


def test_grid_alignments_under_the_wrong_speaker_find_their_own(tmp_path):
    corpora.write_grid(tmp_path, speakers=["s5"], codes=["bbaf3s", "lgwz9n", "prbt1p"], videos=False)
    corpora.write_grid(tmp_path, speakers=["s6"], codes=["bbaf3s", "swiczn", "bbbq7a"], videos=False)
    write(tmp_path / "alignments/s6/bbaf3s.align", grid_alignment("bbaf3s", first_tick=25_000))
    right = listed(tmp_path, "grid", grid={"unit": "word"})
    for old, new in (("s5", "swap"), ("s6", "s5"), ("swap", "s6")):
        (tmp_path / "alignments" / old).rename(tmp_path / "alignments" / new)
    assert listed(tmp_path, "grid", grid={"unit": "word"}) == right
    assert right["s5/bbaf3s#1-1"].start != right["s6/bbaf3s#1-1"].start
    shutil.rmtree(tmp_path / "alignments/s5")
    clips = listed(tmp_path, "grid", grid={"unit": "word"}).values()
    assert Counter(clip.speaker for clip in clips if not clip.stamp) == {"s6": 18}


def test_grid_s_unseen_speakers_are_the_whole_test_set(tmp_path):
    corpora.write_grid(tmp_path, speakers=["s1", "s3", "s20"], videos=False)
    write(tmp_path / "manifest.csv", "path,text,split\ns1/bbaf3s.mp4,,train\ns3/bbaf3s.mp4,,test")
    clips = listed(tmp_path, "grid", grid={"unseen_speakers": True}).values()
    assert {(clip.speaker, clip.split) for clip in clips} == {
        ("s1", "test"),
        ("s20", "test"),
        ("s3", "train"),
    }


def test_real_grid_agrees_with_its_manifest_and_alignments():
    root = shared_data("grid")
    sentences, rows = listed(root, "grid").values(), listed(root / "manifest.csv", "manifest").values()
    assert {(c.path, c.text, c.split) for c in sentences} == {(c.path, c.text, c.split) for c in rows}
    words = listed(root, "grid", grid={"unit": "word"})
    assert split_sizes(words) == {"train": 6 * 770, "val": 6 * 50, "test": 6 * 80}
    assert len({clip.text for clip in words.values() if clip.stamp}) == 51
    assert all(0 <= clip.boundary[0] < clip.boundary[1] <= 1.16 for clip in words.values())


def test_lrw_reads_boundaries_on_request_and_only_then_misses_a_txt(tmp_path):
    corpora.write_lrw(tmp_path / "lipread_mp4", videos=False)
    (tmp_path / "lipread_mp4/ABOUT/val/ABOUT_00001.txt").unlink()
    clips = listed(tmp_path, "lrw", lrw={"boundaries": True})
    assert split_sizes(clips) == {"train": 12, "val": 3, "test": 3}
    clip = clips["ABOUT/test/ABOUT_00001"]
    assert (clip.text, clip.boundary, clip.cropped) == ("about", (0.32, 0.84), False)
    assert [clip.id for clip in clips.values() if not clip.stamp] == ["ABOUT/val/ABOUT_00001"]
    assert all(clip.stamp for clip in listed(tmp_path, "lrw").values())


def test_lrw_crops_take_boundaries_from_the_original(tmp_path):
    crops, original = (
        corpora.write_lrw_npz(tmp_path / "crops"),
        corpora.write_lrw(tmp_path / "lrw", videos=False),
    )
    clips = listed(crops, "lrw", lrw={"boundaries": True, "annotations": str(original)})
    assert clips.keys() == listed(original, "lrw").keys()
    assert {(clip.cropped, clip.boundary) for clip in clips.values()} == {(True, (0.32, 0.84))}
    with pytest.raises(LiprayError, match=r"data\.lrw\.annotations"):
        listed(crops, "lrw", lrw={"boundaries": True})
    with pytest.raises(LiprayError, match="holds LRW twice"):
        listed(tmp_path, "lrw")


def test_lrw1000_labels_by_pinyin_and_keeps_its_bad_rows(tmp_path):
    write(tmp_path / "images/aa/20.jpg", "frame")
    write(tmp_path / "info/trn_1000.txt", "aa,今天,jin tian,0.74,1.02\r\naa,金田,jin tian,0.74,1.02\r\n\r\n")
    write(tmp_path / "info/val_1000.txt", "aa,我们,wo men,2.5,2.1\nbb,我们,wo men,0,0.2\n")
    write(tmp_path / "info/tst_1000.txt", "aa,中国,zhong guo,3,5\n")
    word, twin, backwards, gone, long = listed(tmp_path, "lrw1000").values()
    assert (word.text, word.start, word.end, word.boundary) == ("jin tian", 0.32, 1.48, (0.42, 0.7))
    assert (twin.text, word.path, word.cropped) == ("jin tian", str(tmp_path / "images/aa"), True)
    assert (backwards.start, backwards.end, gone.stamp) == (2.5, 2.1, "")
    assert long.start <= 3 < 5 <= long.end
    write(tmp_path / "images/aa/21.jpg", "")
    assert listed(tmp_path, "lrw1000")[word.id].stamp != word.stamp
    write(tmp_path / "info/tst_1000.txt", "\naa,zhong guo,3\n")
    with pytest.raises(LiprayError, match=r"tst_1000\.txt, line 2"):
        listed(tmp_path, "lrw1000")


def test_lrs2_follows_its_lists(tmp_path):
    corpora.write_lrs2(tmp_path / "mvlrs_v1", videos=False)
    (tmp_path / "mvlrs_v1/main/551/00001.mp4").unlink()
    (tmp_path / "mvlrs_v1/main/551/00002.txt").unlink()
    write(tmp_path / "mvlrs_v1/main/633/00001.txt", lrs_note("IT'S {LG} 20 PAST"))
    clips = listed(tmp_path, "lrs2")
    assert split_sizes(clips) == {"train": 8, "val": 2, "test": 2}
    assert (clips["main/551/00001"].stamp, clips["main/551/00002"].text) == ("", "")
    assert (clips["main/633/00001"].text, clips["main/552/00002"].text) == (
        "it's 20 past",
        "mice want 2 figs",
    )
    assert split_sizes(listed(tmp_path, "lrs2", lrs={"pretrain": False}))["train"] == 6
    (tmp_path / "mvlrs_v1/val.txt").unlink()
    with pytest.raises(LiprayError, match=r"has no val\.txt"):
        listed(tmp_path, "lrs2")


def test_lrs3_cuts_long_pretraining_clips_at_pauses(tmp_path):
    corpora.write_lrs3(tmp_path, videos=False)
    words = [f"W{n}" for n in range(60)]
    starts = [n * 0.4 + (1 if n >= 23 else 0) for n in range(60)]
    note = lrs_note(" ".join(words), [(start, start + 0.4) for start in starts])
    write(tmp_path / "pretrain/talkA/00001.txt", note)
    clips = listed(tmp_path, "lrs3", lrs={"max_clip_s": 10})
    pieces = [clip for id, clip in clips.items() if id.startswith("pretrain/talkA/00001")]
    assert " ".join(piece.text for piece in pieces) == " ".join(words).lower()
    assert (pieces[0].start, pieces[0].end, pieces[1].start) == (0, 9.4, 10)
    assert all(piece.end - piece.start <= 10 for piece in pieces)
    assert all(one.end <= following.start for one, following in pairwise(pieces))
    assert clips["pretrain/talkA/00002"].end is None
    assert split_sizes(clips) == {"train": 9 + len(pieces), "test": 2}


def write_manifest_of_many_folders(root, videos):
    names = [f"clips/{n}/é {n}.mp4" for n in range(70)]
    for name in names[1:]:
        write(root / name, name)
    write(root / "lists/few.csv", "path,text\n" + "".join(f"../{name},hi\n" for name in names[:3]))
    write(root / "many.csv", "path,text\n" + "".join(f"{name},hi\n" for name in names))


@pytest.mark.parametrize(
    ("layout", "factory", "name", "settings"),
    [
        ("manifest", write_manifest_of_many_folders, "/many.csv", {}),
        ("manifest", write_manifest_of_many_folders, "/lists/few.csv", {}),
        ("folders", corpora.write_folders, "/", {}),
        ("grid", corpora.write_grid, "", {"grid": {"unit": "word"}}),
        ("lrw", corpora.write_lrw, "", {"lrw": {"boundaries": True}}),
        ("lrw1000", corpora.write_lrw1000, "", {}),
        ("lrs2", corpora.write_lrs2, "", {}),
        ("lrs3", corpora.write_lrs3, "", {}),
    ],
)
def test_s3_lists_what_a_directory_does(tmp_path, s3, layout, factory, name, settings):
    def portable(root):
        clips = listed(f"{root}{name}", layout, **settings).values()
        return {replace(c, path=c.path.removeprefix(str(root)), stamp=c.stamp.split("-")[0]) for c in clips}

    factory(tmp_path, videos=False)
    files = {f"{s3}/{p.relative_to(tmp_path)}": p.read_bytes() for p in tmp_path.rglob("*") if p.is_file()}
    locate(s3).fs.pipe(files | {f"{s3}-beside/yes/1.mp4": b"not ours"}, batch_size=1)
    assert portable(s3) == portable(tmp_path)


def test_the_stamp_on_s3_follows_the_content(s3):
    def stamp_of(content):
        locate(f"{s3}/yes/1.mp4").write_bytes(content)
        return listed(s3, "folders")["yes/1.mp4"].stamp

    assert stamp_of(b"one") == stamp_of(b"one") != stamp_of(b"two")


def test_refused_access_fails_the_listing_by_name(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    script = (
        "from lipray.config.data import DataConfig; from lipray.corpora import list_clips;"
        f"list_clips(DataConfig(source='{s3}', format='lrw'))"
    )
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert f"LiprayError: Cannot read {s3}" in error
    assert "\nCheck data.source and the AWS credentials." in error


def test_listing_opens_no_video_and_loads_no_decoder(tmp_path):
    corpora.write_lrs3(tmp_path, videos=False)
    script = f"""
import sys
sys.addaudithook(lambda event, args: event == "open" and print(args[0]))
from lipray.config.data import DataConfig
from lipray.corpora import list_clips
list_clips(DataConfig(source={str(tmp_path)!r}, format="lrs3"))
assert not {{"av", "cv2"}} & sys.modules.keys()
"""
    opened = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "00001.txt" in opened
    assert ".mp4" not in opened
