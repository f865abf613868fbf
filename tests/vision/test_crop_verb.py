import json
import subprocess
import sys

import cv2
import numpy as np
import pytest

import lipray
from lipray.cli.crop import crop
from support.videos import drawn, side_by_side, write_video


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return str(write_video(tmp_path_factory.mktemp("verb") / "talk.mp4", side_by_side(drawn(0), drawn(1))))


def test_each_format_holds_the_crop(video, tmp_path, capsys):
    expected = lipray.mouth_crop(video, face=2)
    for name in ("out.npy", "out.PNG", "out.mp4"):
        crop(video, str(tmp_path / name), face="2")
    assert np.array_equal(np.load(tmp_path / "out.npy"), expected)
    sheet = cv2.imread(str(tmp_path / "out.PNG"), cv2.IMREAD_GRAYSCALE)
    assert np.array_equal(sheet[96:192, 192:288], expected[17])
    assert np.abs(lipray.mouth_crop(tmp_path / "out.mp4", cropped=True) - expected.astype(int)).mean() < 2
    assert "40 frames" in capsys.readouterr().out


def test_json_is_all_that_is_printed(video, tmp_path):
    program = "import typer; from lipray.cli.crop import crop; typer.run(crop)"
    arguments = [video, tmp_path / "out.npy", "--json", "--end", "1"]
    run = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert run.stderr == ""
    assert json.loads(run.stdout).items() >= {"frames": 25, "faces": 2}.items()


def test_an_existing_file_is_replaced_only_on_request(video, tmp_path):
    other = tmp_path / "holiday.mp4"
    other.write_bytes(b"precious")
    with pytest.raises(lipray.LiprayError, match="--force"):
        crop(video, str(other))
    assert other.read_bytes() == b"precious"
    crop(video, str(other), force=True)
    assert len(lipray.mouth_crop(other, cropped=True)) == 40


@pytest.mark.parametrize(
    ("out", "face", "remedy"), [("a.gif", "1", r"\.png, \.mp4"), ("a.png", "0", "from 1")]
)
def test_a_mistake_names_the_remedy(video, tmp_path, out, face, remedy):
    with pytest.raises(lipray.LiprayError, match=remedy):
        crop(video, str(tmp_path / out), face=face)
