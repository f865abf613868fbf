import numpy as np
import pytest

from lipray.evaluation.reading import divide, drop_frames, read_rows
from lipray.recognizer import Recognizer
from lipray.shards.codec import encode_crop
from lipray.shards.files import open_parquet
from lipray.storage import locate
from lipray.units import FPS
from support.bundles import untrained_bundle
from support.evaluation import noise


@pytest.mark.parametrize("workers", [1, 3, 100])
def test_pieces_hold_every_clip_once(dataset, workers):
    clips = []
    for piece in divide(dataset, "test", workers):
        with open_parquet(locate(piece.shard)) as file:
            clips += file.read_row_groups(piece.groups)["id"].to_pylist()
    assert sorted(clips) == [f"clip{number:04}" for number in range(21)]


def test_dropping_removes_frames_that_depend_on_the_clip_alone():
    def kept(count, clip):
        return drop_frames(np.arange(29), None, count, clip)[0].tolist()

    assert [len(kept(count, "a")) for count in range(6)] == [29, 28, 27, 26, 25, 24]
    assert kept(5, "a") == sorted(kept(5, "a")) != kept(5, "b")
    assert len(drop_frames(np.arange(3), None, 5, "a")[0]) == 1


def test_the_boundary_moves_with_its_frames():
    for clip in "abcdefgh":
        frames, (start, end) = drop_frames(np.arange(29), (10 / FPS, 18 / FPS), 5, clip)
        assert frames[round(start * FPS) : round(end * FPS)].tolist() == [n for n in frames if 10 <= n < 18]


@pytest.mark.parametrize("word", [(0, 1), (2, 3), (5, 9)])
def test_a_word_that_loses_all_its_frames_still_has_a_boundary_inside_the_clip(word):
    for clip in "abcdefgh":
        _, (start, end) = drop_frames(np.arange(6), tuple(np.divide(word, FPS)), 5, clip)
        assert start == 0 < end


def test_a_word_model_gets_boundaries_and_shorter_clips_and_answers_in_the_datasets_spelling(monkeypatch):
    reader = Recognizer(untrained_bundle("word", tuple("ABCDEFG"), boundaries=True), "v1")
    score, given = reader.log_probs, []

    def spy(crops, boundaries):
        given.append((len(crops[0]), boundaries[0]))
        return score(crops, boundaries)

    monkeypatch.setattr(reader, "log_probs", spy)
    row = {"id": "x", "speaker": "", "text": "a", "boundary_start": 0.1, "boundary_end": 0.3}
    (outcome,) = read_rows(reader, [row | {"crop": encode_crop(noise(0))}])
    assert [frames for frames, _ in given] == [12, 11, 10, 9, 8, 7]
    assert given[0][1] == (0.1, 0.3)
    (scores,) = score([noise(0)], [(0.1, 0.3)])
    assert outcome.top == ["abcdefg"[label] for label in np.argsort(-scores)[:5]]
    assert outcome.read == outcome.top[0]
