"""Where long crops are cut, with a planted reader in the network's place; and how the result is written."""

import numpy as np
import pytest

from lipray.decoding import Alternative, Reading, Word
from lipray.segmenting import MAX_FRAMES, read_segments
from lipray.transcript import Result, Segment, as_srt, as_text, as_vtt
from lipray.vision import Quality

FACE = Quality(1, 100, 1, 1)


def mouth(*lengths):
    """A crop that in turn rests and moves for so many frames."""
    rng = np.random.default_rng(0)
    moving = np.repeat(np.arange(len(lengths)) % 2, lengths)
    brightness = 120 + moving * 30 * np.sin(np.arange(len(moving)) * 1.3)
    crop = rng.integers(118, 123, (len(moving), 48, 48), np.uint8)
    crop[:, 20:30, 14:34] = brightness[:, None, None]
    return crop


def segments_of(crop, certain=lambda frames: True):
    def read(batch):
        passes.extend(batch)
        return [Reading("x" * len(frames), 0.5, uncertain=not certain(frames)) for frames in batch]

    passes = []
    found = read_segments(crop, range(len(crop)), read)
    return [(round(25 * each.start), round(25 * each.end)) for each in found], passes


def test_a_short_clip_is_read_whole_even_with_a_pause():
    assert segments_of(mouth(0, 35, 30, 35), certain=lambda frames: False) == ([(0, 100)], [range(100)])


def test_cuts_fall_in_the_rests_and_each_frame_is_read_once():
    (first, second, third), passes = segments_of(mouth(10, 50, 30, 50, 20, 50, 10))
    assert 60 < first[1] == second[0] < 90
    assert 140 < second[1] == third[0] < 160
    assert sum(map(len, passes)) == 220


def test_neighbouring_sentences_share_a_batch_of_bounded_size():
    crop, batches = mouth(*[30, 50] * 40, 10), []

    def read(batch):
        batches.append(batch)
        return [Reading(str(frames.start), 0.5, uncertain=False) for frames in batch]

    found = read_segments(crop, range(len(crop)), read)
    assert [int(each.text) for each in found] == [round(25 * each.start) for each in found]
    assert (len(found), len(batches)) == (40, 7)
    assert max(sum(map(len, batch)) for batch in batches) < 2 * MAX_FRAMES


def test_of_a_long_rest_only_the_margins_are_read():
    found, _ = segments_of(mouth(500, 50, 500, 50, 500))
    np.testing.assert_allclose(found, [(475, 575), (1025, 1125)], atol=2)


def test_a_mouth_that_never_moves_is_not_read():
    assert segments_of(np.full((200, 48, 48), 100, np.uint8)) == ([], [])


def test_a_brief_pause_is_cut_only_if_that_helps():
    crop = mouth(10, 50, 7, 50, 10)
    assert segments_of(crop)[0] == [(0, 127)]
    assert segments_of(crop, certain=lambda frames: False)[0] == [(0, 127)]
    assert len(segments_of(crop, certain=lambda frames: len(frames) < 100)[0]) == 2


def test_a_rest_within_a_sentence_is_bridged_if_that_helps():
    assert segments_of(mouth(10, 50, 30, 50, 10), certain=lambda frames: len(frames) > 100)[0] == [(0, 150)]


def test_an_edit_in_a_rest_is_where_the_cut_falls():
    crop = mouth(10, 50, 30, 50, 10)
    crop[85:] = np.roll(crop[85:], 3, axis=2) + np.arange(48, dtype=np.uint8)
    assert segments_of(crop)[0] == [(0, 85), (85, 150)]


def test_a_twitch_between_sentences_joins_one_of_them():
    crop = mouth(*[20, 50] * 4, 40, 10, 40, *[50, 20] * 4)
    found, _ = segments_of(crop, certain=lambda frames: 60 < len(frames) < 135)
    assert len(found) == 8


def test_endless_speech_never_goes_through_the_network_in_one_piece():
    found, passes = segments_of(mouth(0, 5000))
    assert max(map(len, passes)) <= MAX_FRAMES
    assert [start for start, _ in found[1:]] == [end for _, end in found[:-1]]
    assert (found[0][0], found[-1][1]) == (0, 5000)


def said(text, first_frame, confidence=0.5, uncertain=False):
    """A word each half second."""
    words = tuple(Word(word, n / 2, n / 2 + 0.4, 1) for n, word in enumerate(text.split()))
    reading = Reading(text, confidence, uncertain, words, (Alternative("other", 0.1),))
    return Segment.of(reading, range(first_frame, first_frame + 500))


def test_segments_join_with_times_into_the_video():
    result = Result.of([said("a b", 0), said("", 500, 0, True), said("c", 1000, 0.4)], FACE, "m/v1")
    assert (result.text, result.confidence, result.uncertain) == ("a b c", pytest.approx(0.2), False)
    assert [word.start for word in result.words] == [0, 0.5, 40]
    assert [len(each.alternatives) for each in (result, *result.segments)] == [0, 1, 1]


def test_subtitles_have_their_clocks_and_mark_a_guess():
    result = Result.of([said("a b", 25), said("c", 25 * 3661, uncertain=True)], FACE, "m/v1")
    assert as_text(result) == "a b\nc (uncertain)\n"
    assert as_srt(result) == (
        "1\n00:00:01,000 --> 00:00:01,900\na b\n\n2\n01:01:01,000 --> 01:01:01,400\nc (uncertain)\n\n"
    )
    assert as_vtt(result).startswith("WEBVTT\n\n00:00:01.000 --> 00:00:01.900\na b\n\n01:01:01.000")


def test_a_long_segment_becomes_cues_of_two_short_lines():
    cues = as_vtt(Result.of([said("word " * 40, 0)], FACE, "m/v1")).split("\n\n")[1:-1]
    assert [cue.count("word") for cue in cues] == [16, 16, 8]
    assert max(len(line) for cue in cues for line in cue.splitlines()) <= 42


def test_labels_stay_text_in_subtitles():
    result = Result.of([said("<b>a&b --> {\\an8}", 0)], FACE, "m/v1")
    assert "&lt;b&gt;a&amp;b --&gt;" in as_vtt(result)
    assert not set("<>{}") & set(as_srt(result).splitlines()[2])
