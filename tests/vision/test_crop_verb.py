import json
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest

import lipray
from lipray.cli.crop import crop
from support.s3 import free_ports, s3_environment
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


@pytest.mark.parametrize(("source", "lines"), [("faceless.mp4", 1), ("s3://tests/talk.mp4", 2)])
def test_a_failure_prints_its_error_and_nothing_else(tmp_path, source, lines):
    write_video(tmp_path / "faceless.mp4", drawn()[:2, :, :100])
    nobody_listens = os.environ | s3_environment(*free_ports(1)) | {"AWS_MAX_ATTEMPTS": "1"}
    command = [sys.executable, "-m", "lipray", "crop", source, "out.png"]
    run = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=nobody_listens)
    assert run.stderr.startswith("error: ")
    assert len(run.stderr.splitlines()) == lines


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
