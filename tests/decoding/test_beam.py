import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from lipray import BeamDecoder, LiprayError
from lipray.decoding import Guidance
from lipray.decoding.best_path import best_path
from support.scores import LABELS, log_softmax, planted, random_scores, real_speech, spoken, torch_log_prob


def decode(scores, **options):
    return BeamDecoder(LABELS, **options).decode(scores)[0].text


def test_blank_keeps_a_doubled_letter():
    assert decode(planted("ggre_enn")) == best_path(planted("ggre_enn"), LABELS) == "green"


def test_stray_spaces_are_dropped_and_words_stay_apart():
    scores = planted(" a _ b ")
    assert decode(scores) == best_path(scores, LABELS) == "a b"
    assert decode(scores, guidance=Guidance(phrases=["a b", "a b c", "ab"])) == "a b"


def test_search_sums_the_alignments_that_best_path_ignores():
    scores = planted({"_": 0.6, "a": 0.4}, {"_": 0.6, "a": 0.4})
    assert (best_path(scores, LABELS), decode(scores)) == ("", "a")


def test_best_path_does_not_import_numba():
    code = "import sys, lipray.decoding.best_path; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.longdouble, torch.bfloat16, torch.float32])
def test_real_speech_decodes_to_its_text_in_any_float_type(dtype):
    labels, logits, text = real_speech()
    scores = np.asfortranarray(log_softmax(logits))
    is_torch = isinstance(dtype, torch.dtype)
    scores = torch.tensor(scores, dtype=dtype, requires_grad=True) if is_torch else scores.astype(dtype)
    assert BeamDecoder(labels, blank=28).decode(scores)[0].text == text


def test_exact_search_proves_the_text_of_real_speech():
    labels, logits, text = real_speech()
    (best,) = BeamDecoder(labels, blank=-1).decode_exact(log_softmax(logits))
    assert best.text == text
    assert best.score == pytest.approx(torch_log_prob(log_softmax(logits), best.tokens, 28))


def test_raw_logits_are_refused():
    labels, logits, _ = real_speech()
    with pytest.raises(LiprayError, match=r"not normalised.*log_softmax"):
        BeamDecoder(labels, blank=28).decode(logits)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda scores: np.where(np.arange(3)[:, None] == 2, np.nan, scores), "NaN in frame 2"),
        (lambda scores: scores[:, 1:], r"shape \(3, 27\), but 28 labels"),
        (lambda scores: scores[None], "one utterance"),
        (np.exp, "not normalised"),
        (lambda scores: scores + 1e4, "not normalised"),
    ],
)
def test_bad_scores_are_named(spoil, message):
    with pytest.raises(LiprayError, match=message):
        decode(spoil(planted("abc")))


@pytest.mark.parametrize(("option", "value"), [("blank", 28), ("beam_width", 0), ("margin", 0)])
def test_bad_settings_are_named(option, value):
    with pytest.raises(LiprayError, match=f"{option} is {value}"):
        BeamDecoder(LABELS, **{option: value})


def test_impossible_tokens_and_empty_input_are_ordinary():
    scores = np.where(planted("a_a") > -1, 0.0, -np.inf)
    assert [(each.text, each.score) for each in BeamDecoder(LABELS).decode(scores)] == [("aa", 0)]
    assert decode(scores[:0]) == ""


def test_padding_in_a_batch_is_never_read():
    batch = np.stack([planted("no_zzz"), planted("yes_no")])
    batch[0, 4:] = np.nan
    decoder = BeamDecoder(LABELS)
    assert [found[0].text for found in decoder.decode_batch(batch, torch.tensor([3, 6]))] == ["no", "yesno"]
    with pytest.raises(LiprayError, match=r"lengths\[1\] is 7"):
        decoder.decode_batch(batch, [3, 7])
    with pytest.raises(LiprayError, match=r"lengths\[0\] is 1.0; give an integer"):
        decoder.decode_batch(batch, torch.ones(2))
    with pytest.raises(LiprayError, match=r"row 0 of the batch: .* NaN in frame 4"):
        decoder.decode_batch(batch, np.array([6, 6]))
    with pytest.raises(LiprayError, match="1 lengths for a batch of 2"):
        decoder.decode_batch(batch, [3])


@pytest.mark.parametrize(("space", "told"), [("|", None), ("<space>", None), ("▁", None), ("#", "#")])
def test_other_models_separators_keep_words_apart(space, told):
    labels = ["<pad>", "<unk>", space, "H", "I"]
    decoder = BeamDecoder(labels, separator=told, guidance=Guidance(words=["hi"]), normalise=str.upper)
    assert decoder.decode(planted("HI", {space: 1}, "HI", {space: 1}, labels=labels))[0].text == "HI HI"


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([" ", "a", ""], "that label is ' '; give blank=2"),
        (["a", "|", "[UNK]", "[PAD]"], "that label is 'a'; give blank=3"),
        ({"a": 1, "<pad>": 0}, "labels is a mapping"),
    ],
)
def test_labels_that_would_be_misread_are_refused(labels, message):
    with pytest.raises(LiprayError, match=message):
        BeamDecoder(labels)


def test_word_pieces_decode_and_align():
    pieces = ["", "▁lip", "s", "▁move"]
    scores = planted(*({piece: 1} for piece in pieces), labels=pieces)
    decoder = BeamDecoder(pieces)
    assert [word.text for word in decoder.align(scores, decoder.decode(scores)[0])] == ["lips", "move"]
    with pytest.raises(LiprayError, match="word pieces"):
        BeamDecoder(pieces, guidance=Guidance(words=["lips"]))
    with pytest.raises(LiprayError, match="align a Hypothesis"):
        decoder.align(scores, "lips move")


@pytest.mark.parametrize("width", [1, 2, 7, 64])
def test_a_full_beam_keeps_the_best_even_among_ties(width):
    decoder = BeamDecoder(list("-abcdefgh"), beam_width=width, margin=math.inf)
    scores = random_scores(width, 1, 9)
    kept = [each.score for each in decoder.decode(scores, n_best=100)]
    assert kept == pytest.approx(sorted(scores[0], reverse=True)[:width])
    assert len(decoder.decode(log_softmax(np.zeros((40, 9))), n_best=100)) == width


def test_old_doubts_do_not_crowd_out_new_ones_on_long_input():
    doubts = [{"p": 0.51, "b": 0.49}, "it is a long way "] * 200
    scores = planted(*doubts, {"_": 0.6, "a": 0.4}, {"_": 0.6, "a": 0.4})
    assert decode(scores, beam_width=16) == "pit is a long way " * 200 + "a"


def test_one_decoder_serves_many_threads():
    rng, decoder = np.random.default_rng(0), BeamDecoder(LABELS)
    clips = [spoken("lay red at g nine soon " * 5, rng, clarity=5) for _ in range(16)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(decoder.decode, clips)) == [decoder.decode(clip) for clip in clips]


def test_words_are_aligned_to_their_frames():
    scores = planted("_" * 25, "bin", "_" * 12, " ", "_" * 12, {"p": 0.7, "b": 0.3}, "lue", "_" * 20)
    first, second = BeamDecoder(LABELS).align(scores, "bin blue")
    assert (first.text, second.text) == ("bin", "blue")
    assert [first.start, first.end, second.start, second.end] == pytest.approx(
        [1, 1.12, 2.12, 2.28], abs=0.13
    )
    assert [first.confidence, second.confidence] == pytest.approx([1, 0.3], abs=0.01)


def test_alignment_stays_on_track_through_long_input():
    words = BeamDecoder(LABELS).align(planted("gre_en ___" * 1000), "green " * 1000)
    assert np.diff([word.start for word in words[1:]]) == pytest.approx(0.4)


def test_a_text_too_long_for_its_frames_cannot_be_aligned():
    with pytest.raises(LiprayError, match="these 5 frames"):
        BeamDecoder(LABELS).align(planted("green"), "green")
