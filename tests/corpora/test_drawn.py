from collections import Counter

import av
import numpy as np
import pytest

from lipray.config.crop import CropConfig
from lipray.config.data import DataConfig
from lipray.corpora import faces, list_clips
from lipray.corpora.drawn import draw_clip, draw_corpus
from lipray.vision import Cropper
from support import corpora


def test_the_corpus_teaches_every_word_and_tests_on_new_sentences(tmp_path):
    clips = list_clips(DataConfig(source=str(draw_corpus(tmp_path, clips=20))))
    assert Counter(clip.split for clip in clips) == {"train": 15, "val": 2, "test": 3}
    taught = {clip.text for clip in clips if clip.split == "train"}
    assert len({word for text in taught for word in text.split()}) == 3 * 5  # subjects, verbs and objects
    assert not taught & {clip.text for clip in clips if clip.split != "train"}
    with av.open(clips[0].path) as video:
        assert video.streams.video[0].codec_context.name == "h264"
        assert 2 * len(clips[0].text) < len(list(video.decode())) < 55


def test_only_the_mouth_depends_on_the_text():
    one, other = (
        np.stack(list(faces.talking_face(text, 0, np.random.default_rng(1))))
        for text in ("cats love milk", "owls draw soup")
    )
    rows, columns = np.nonzero((one != other).any(axis=(0, 3)))
    assert np.abs(rows - faces.MOUTH_Y).max() < 25
    assert np.abs(columns - faces.MOUTH_X).max() < 35


def test_a_seed_gives_the_same_file(tmp_path):
    for name, seed in {"a": 1, "b": 1, "c": 2}.items():
        draw_clip(tmp_path / f"{name}.mp4", "你好", seed=seed)
    first, again, other = (path.read_bytes() for path in sorted(tmp_path.iterdir()))
    assert first == again != other


@pytest.fixture(scope="module")
def cropper():
    return Cropper(CropConfig())


@pytest.mark.parametrize("speaker", range(len(faces.SPEAKERS)))
def test_every_speaker_is_tracked_throughout(tmp_path, cropper, speaker):
    draw_clip(tmp_path / "clip.mp4", "abcdefghijklm nopqrstuvwxyz", speaker=speaker)
    quality = cropper.crop(tmp_path / "clip.mp4").quality
    assert (quality.faces, quality.tracked_share) == (1, 1)


@pytest.mark.parametrize(
    ("layout", "factory", "settings"),
    [
        ("grid", corpora.write_grid, {"grid": {"unit": "word"}}),
        ("lrw", corpora.write_lrw, {}),
        ("lrw", corpora.write_lrw_npz, {}),
        ("lrw1000", corpora.write_lrw1000, {}),
    ],
)
def test_a_listed_word_is_cropped_to_its_window(tmp_path, cropper, layout, factory, settings):
    for clip in list_clips(DataConfig(source=str(factory(tmp_path)), format=layout, **settings))[:6]:
        crop = cropper.crop(clip.path, start=clip.start, end=clip.end, cropped=clip.cropped)
        assert crop.pixels.shape == (29, 96, 96)
