import csv

import pytest

from lipray.cli.init import init
from lipray.config.loading import load_recipe
from lipray.corpora import list_clips
from lipray.errors import LiprayError
from support.corpora import write, write_folders


@pytest.mark.parametrize(("folder", "name"), [("my ward: #2", "my-ward-2"), ("007", "007"), ("+++", "lips")])
def test_a_new_folder_gets_a_valid_recipe_and_an_empty_manifest(tmp_path, folder, name):
    init(tmp_path / folder)
    recipe = load_recipe(tmp_path / folder / "recipe.yaml")
    assert (recipe.name, recipe.task) == (name, "sentence")
    with pytest.raises(LiprayError, match="expects a row for each clip"):
        list_clips(recipe.data)


def test_a_folder_per_label_gets_a_word_recipe(tmp_path):
    init(write_folders(tmp_path, each=2, videos=False))
    recipe = load_recipe(tmp_path / "recipe.yaml")
    assert recipe.task == "word"
    assert {clip.text for clip in list_clips(recipe.data)} == {"yes", "no", "thank you"}
    assert not (tmp_path / "manifest.csv").exists()


def test_one_loose_video_does_not_hide_the_labels_and_a_stray_folder_shows_first(tmp_path, capsys):
    write_folders(tmp_path, each=4, videos=False)
    write(tmp_path / "try me.mp4", "video")
    write(tmp_path / "Yes copy" / "IMG_0412 (1).MOV", "video")
    init(tmp_path)
    assert load_recipe(tmp_path / "recipe.yaml").task == "word"
    lines = [line.strip() for line in capsys.readouterr().out.splitlines()]
    assert lines[1:5] == ["1  yes copy", "4  no", "4  thank you", "4  yes"]
    assert "1 of the videos" in lines[5]


def test_loose_videos_are_listed_and_none_becomes_a_formula(tmp_path):
    names = {"=1+1.mp4", "-a.mov", "@b.mp4", " c.mp4", 'é, "d";=2.mp4', "~.mp4", "day 2/e.webm"}
    for name in names:
        write(tmp_path / name, "video")
    init(tmp_path)
    with (tmp_path / "manifest.csv").open(encoding="utf-8-sig", newline="") as file:
        assert not [cell for row in csv.reader(file) for cell in row if cell.startswith(tuple("=+-@ "))]
    assert {clip.id for clip in list_clips(load_recipe(tmp_path / "recipe.yaml").data) if clip.stamp} == names


def test_folders_named_train_and_test_are_splits_and_not_labels(tmp_path):
    init(write_folders(tmp_path, labels=("train", "test"), each=1, videos=False))
    clips = list_clips(load_recipe(tmp_path / "recipe.yaml").data)
    assert {(clip.text, clip.split) for clip in clips} == {("", "train"), ("", "test")}


def test_nothing_is_overwritten(tmp_path):
    write(tmp_path / "manifest.csv", "mine")
    write(tmp_path / "recipe.schema.json", "my schema")
    init(tmp_path)
    write(tmp_path / "recipe.yaml", "mine too")
    with pytest.raises(LiprayError, match=r"already exists.*new videos.*lipray run"):
        init(tmp_path)
    assert [path.read_text() for path in sorted(tmp_path.iterdir())] == ["mine", "my schema", "mine too"]
