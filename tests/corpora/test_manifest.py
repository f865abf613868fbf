import json
import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lipray.config.data import DataConfig
from lipray.corpora import list_clips
from lipray.errors import LiprayError
from support.corpora import write

CLEAN = "path,text,split,speaker,start,end\nclips/é.mp4,null,train,01,0.5,1234.5\nclips/b.mp4,007,val,NA,,\n"
RECORDS = [
    {"path": "clips/é.mp4", "text": "null", "split": "train", "speaker": "01", "start": 0.5, "end": 1234.5},
    {"path": "clips/b.mp4", "text": "007", "split": "val", "speaker": "NA", "start": None, "end": None},
]


@pytest.fixture
def read(tmp_path):
    write(tmp_path / "clips/é.mp4", "one")
    write(tmp_path / "clips/b.mp4", "another")
    return lambda content, name="m.csv": list_clips(DataConfig(source=str(write(tmp_path / name, content))))


def test_cells_stay_text_and_paths_start_from_the_manifest(read, tmp_path):
    first, second = read(CLEAN)
    assert (first.text, first.speaker, first.split, first.start, first.end) == (
        "null",
        "01",
        "train",
        0.5,
        1234.5,
    )
    assert (second.text, second.speaker, second.split, second.start) == ("007", "NA", "val", None)
    assert second.path == str(tmp_path / "clips/b.mp4")
    assert first.stamp.startswith("3-")


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".5", ",5"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("1234.5", "1.234,5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("path,text,split", "Path , TEXT,Split").replace("train", "Training"),
        "Ward recordings,,\n\n" + CLEAN.replace("\n", "\n,,,,,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("NA,,", "NA"),
        CLEAN.replace("clips/", ".\\clips\\"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("0.5,1234.5", '"00:00:00,500",20:34.5'),
        CLEAN.replace("1234.5", '"1,234.5"'),
        CLEAN.replace("clips/b", CLEAN.splitlines()[0] + "\nclips/b"),
        "".join(f"total,duration,{line}\n" for line in CLEAN.splitlines()),
        "".join(f"notes,{line}\n" for line in CLEAN.splitlines()),
    ],
)
def test_a_manifest_as_saved_gives_the_clean_one_s_clips(read, saved):
    assert read(saved) == read(CLEAN)


def test_json_lines_and_parquet_give_the_same_clips(read):
    parquet = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist([{**record, "tags": [1]} for record in RECORDS]), parquet)
    assert read(parquet.getvalue().to_pybytes(), "m.parquet") == read(CLEAN)
    assert read("\n\n".join(map(json.dumps, RECORDS)), "m.jsonl") == read(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file,words\na.mp4,hi", "line 1: expected a header.*file,words"),
        ("path,text,Start (s)\na.mp4,hi,1", r"line 1: is the column 'start \(s\)' meant as start"),
        ("path,text,spilt\na.mp4,hi,test", "meant as split"),
        ("path,text,StartTime,EndTime\na.mp4,hi,1,2", "'starttime' meant as start"),
        ("path,text,start,stop\na.mp4,hi,1,2", "'stop' meant as end"),
        ("path,text,subset\na.mp4,hi,test", "'subset' meant as split"),
        ("path,text,start,duration\na.mp4,hi,1,2", "Add an end column"),
        ("path,text\na.mp4,#NAME?", "line 2: .* a spreadsheet's error"),
        ("path,text\na.mp4,<i>hi</i>", "line 2: the text holds the markup </i>"),
        ("path,text,start\na.mp4,hi,1:75", "line 2: '1:75' is not a time"),
        ("path,text\n~\0,hi", "line 2: .* cannot be a path"),
        pytest.param(f"path,text\n{'a' * 5000},hi", "line 2: 'a{40}' cannot be a path", id="long-path"),
        pytest.param(f"path,text\na.mp4,{'a' * 200_000}", "line 2: a cell is over 131,072", id="long-cell"),
        ("path,text,text\na.mp4,hi,ho", "two columns are named text"),
        ("path,text\n\na.mp4,hi, there", "line 3: there are more cells"),
        ('path,text\na.mp4,"two\nlines"\nb.mp4,"hi\nc.mp4,ho', "line 4: a double quote"),
        ("path,text\na.mp4,hi\n./a.mp4,ho", "line 3: a.mp4 is already on line 2"),
        ("path,text\n,hi", "line 2: the path is empty"),
        ("path,text\na.mp4,hi\nTotal,", "line 3: 'Total' is no file"),
        ("path,text\nC:\\clips\\a.mp4,hi", "line 2: .*relative to the manifest"),
        ("path,text\nhttp://127.0.0.1/a.mp4,hi", "line 2: .*not on this machine or S3"),
        ("path,text,split\na.mp4,hi,eval", "line 2: the split is 'eval'"),
        ("path,text,start,end\na.mp4,hi,2,1", "line 2: the clip ends at 1"),
        ("path,text,start\na.mp4,hi,-1", "line 2: '-1' is not a time"),
        ('path,text,start\na.mp4,hi,"1,234"', "line 2: 1,234 could be 1234 or 1.2340"),
        ("path;text;start;end\na.mp4;hi;0,5;1.234", "line 2: 1.234 could be"),
        ("path,text\na.mp4,hi\nb.mp4,é".encode("cp1252"), "line 3: this is not UTF-8"),
        ("path,text\n", "has no clips"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, content, message):
    with pytest.raises(LiprayError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.jsonl", '{"path": "a", "text": "b"}\n[1]', "line 2: .* not a whole JSON object"),
        ("m.jsonl", '{"path": "a", "text": ["b"]}', "line 1: text is neither"),
        ("m.jsonl", '{"path": "a"}', "line 1: there is no text column"),
        ("m.jsonl", '{"path": "a", "text": "b", "text": "c"}', "line 1: two columns are named text"),
        ("m.jsonl", '{"path": "caf\\udce9.mp4", "text": "b"}', "line 1: .* half a character"),
        ("m.parquet", "path,text", "not a Parquet table"),
        ("m.xlsx", "PK", "CSV UTF-8"),
    ],
)
def test_other_kinds_of_table_name_their_mistakes(read, name, content, message):
    with pytest.raises(LiprayError, match=message):
        read(content, name)


def test_a_source_of_the_wrong_kind_is_named(tmp_path):
    with pytest.raises(LiprayError, match=r"nowhere\.csv does not exist"):
        list_clips(DataConfig(source=str(tmp_path / "nowhere.csv")))
    with pytest.raises(LiprayError, match="is a folder"):
        list_clips(DataConfig(source=str(tmp_path)))
    with pytest.raises(LiprayError, match="is a file"):
        list_clips(DataConfig(source=str(write(tmp_path / "m.csv", CLEAN)), format="lrw"))


def test_clips_that_will_be_rejected_are_still_listed(read):
    gone, folder, silent, crop = read("path,text\ngone.mp4,hi\nclips,hi\nclips/b.mp4,...\nready.NPZ,hi")
    assert (gone.stamp, folder.stamp, silent.text) == ("", "", "")
    assert (crop.cropped, silent.cropped) == (True, False)


def test_ids_survive_a_move_a_new_row_and_a_new_text(read, tmp_path, tmp_path_factory):
    before = [clip.id for clip in read(CLEAN)]
    moved = shutil.copytree(tmp_path, tmp_path_factory.mktemp("elsewhere") / "corpus")
    write(moved / "m.csv", CLEAN.replace("end\n", "end\nclips/é.mp4,new,,,0.5,1\n").replace("007", "008"))
    new, *after = (clip.id for clip in list_clips(DataConfig(source=str(moved / "m.csv"))))
    assert after == before
    assert new not in before


def test_the_stamp_follows_the_file(read, tmp_path):
    before = read(CLEAN)
    os.utime(write(tmp_path / "clips/b.mp4", "ANOTHER"), ns=(1, 1))
    assert [old.stamp == new.stamp for old, new in zip(before, read(CLEAN), strict=True)] == [True, False]


def by_speakers(tmp_path, names, **split):
    rows = "".join(f"{number}.mp4,yes,{name}\n" for number, name in enumerate(names))
    write(tmp_path / "0.mp4", "a video")
    return list_clips(
        DataConfig(source=str(write(tmp_path / "m.csv", f"path,text,speaker\n{rows}")), split=split)
    )


@pytest.mark.parametrize("typed", ["Jos\xe9", "Jose\u0301"])
def test_a_speaker_is_one_person_however_an_accent_is_stored(tmp_path, typed):
    clips = by_speakers(tmp_path, ["Jos\xe9", "Jose\u0301", "Ann"], test_speakers=[typed])
    assert [clip.split for clip in clips] == ["test", "test", "train"]


@pytest.mark.parametrize("split", [{"by": "speaker"}, {"test_speakers": ["Ann"]}])
def test_speakers_that_differ_only_in_case_cannot_decide_a_split(tmp_path, split):
    with pytest.raises(LiprayError, match="Ann and ann differ only in case"):
        by_speakers(tmp_path, ["Ann", "Bo", "ann"], **split)
    assert len(by_speakers(tmp_path, ["Ann", "Bo", "ann"])) == 3
