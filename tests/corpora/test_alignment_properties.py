"""GRID's and LRS's lines of word times, generated and mangled."""

from contextlib import suppress
from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipray.config.data import DataConfig
from lipray.corpora import list_clips
from lipray.errors import LiprayError
from support.corpora import write
from support.properties import mangled, seeded

SENTENCE = ["bin", "blue", "at", "f", "three", "soon"]
PIECES = ["", *" \t\r\n09-.{}é٣", "sil", "nan", "e9", "9" * 400]


def grid_lines(ticks, gap=" ", end="\n"):
    rows = zip(pairwise(ticks), ["sil", *SENTENCE, "sil"], strict=True)
    return "".join(f"{start}{gap}{stop}{gap}{word}{end}" for (start, stop), word in rows)


def lrs_lines(times, gap=" ", end="\n"):
    words = [f"W{n}" for n in range(len(times) // 2)]
    rows = [gap.join([word, *map(str, times[2 * n : 2 * n + 2]), "9.1"]) for n, word in enumerate(words)]
    return end.join([f"Text:  {' '.join(words)}", "Conf:  3", "", "WORD START END ASDSCORE", *rows, ""])


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    video = write(tmp_path_factory.mktemp("grid") / "s1/bbaf3s.mpg", "stand-in")
    config = DataConfig(source=str(video.parents[1]), format="grid", grid={"unit": "word"})
    return lambda lines: write(video.with_suffix(".align"), lines) and list_clips(config)


@pytest.fixture(scope="module")
def lrs(tmp_path_factory):
    video = write(tmp_path_factory.mktemp("lrs") / "pretrain/talk/00001.mp4", "stand-in")
    config = DataConfig(source=str(video.parents[2]), format="lrs3", lrs={"max_clip_s": 3})
    return lambda lines: write(video.with_suffix(".txt"), lines) and list_clips(config)


def rising(least, most, **sizes):
    return st.lists(st.integers(least, most), **sizes).map(lambda steps: list(accumulate(steps, initial=0)))


LAYOUTS = {"gap": st.sampled_from([" ", "\t", "  "]), "end": st.sampled_from(["\n", "\r\n", "\n\n"])}


@seeded(50)
@given(ticks=rising(250, 25_000, min_size=8, max_size=8), **LAYOUTS)
def test_each_grid_word_is_cut_where_its_line_says(grid, ticks, gap, end):
    clips = grid(grid_lines(ticks, gap, end))
    assert [clip.text for clip in clips] == SENTENCE
    spoken = [clip.start + edge for clip in clips for edge in clip.boundary]
    assert spoken == pytest.approx([tick / 25_000 for pair in pairwise(ticks[1:-1]) for tick in pair])


@seeded(50)
@given(hundredths=rising(1, 100, min_size=1, max_size=40), **LAYOUTS)
def test_lrs_pieces_hold_each_word_once_and_fit_the_limit(lrs, hundredths, gap, end):
    times = [time / 100 for time in hundredths]
    pieces = lrs(lrs_lines(times, gap, end))
    assert " ".join(piece.text for piece in pieces).split() == [f"w{n}" for n in range(len(times) // 2)]
    for piece in (piece for piece in pieces if piece.end):
        first, *_, last = [int(word[1:]) for word in piece.text.split()] * 2
        assert piece.start <= times[2 * first] < times[2 * last + 1] <= piece.end <= piece.start + 3.001


@seeded(100)
@given(
    alignment=mangled(grid_lines(range(0, 73_000, 9000)), PIECES),
    note=mangled(lrs_lines([n / 2 for n in range(12)]), PIECES),
)
def test_mangled_lines_give_clips_or_a_message(grid, lrs, alignment, note):
    with suppress(LiprayError):
        assert [clip.text for clip in grid(alignment)] == SENTENCE
    with suppress(LiprayError):
        assert lrs(note)
