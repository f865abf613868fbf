import numpy as np
import pytest

from lipray import LiprayError
from lipray.config.decode import DecodeConfig
from lipray.decoding import Guidance, SentenceDecoder
from support.scores import LABELS, planted, random_arpa, spoken

SLOTS = [["bin", "lay", "set"], ["red", "blue", "white"], ["at", "by", "with"], ["one", "two", "six"]]


def corpus(seed, count, clarity):
    """Texts, and scores whose clarity varies from clip to clip."""
    rng = np.random.default_rng(seed)
    texts = [" ".join(rng.choice(slot) for slot in SLOTS) for _ in range(count)]
    return texts, [spoken(text, rng, clarity + rng.uniform(-1, 1)) for text in texts]


def fit(clarity, count=40, **settings):
    texts, scores = corpus(0, count, clarity)
    return SentenceDecoder.fit(
        LABELS,
        DecodeConfig(beam_width=16, **settings),
        train_texts=corpus(1, 100, 0)[0],
        val_scores=scores,
        val_texts=texts,
        unreadable_scores=corpus(2, count, 1)[1],
        normalise=str.lower,
    )


def share_right(decoder, texts, scores):
    return np.mean([decoder.read(clip).text == text for text, clip in zip(texts, scores, strict=True)])


@pytest.fixture(scope="module")
def learned():
    return fit(clarity=4.5)


def test_guidance_learned_from_the_training_text_beats_plain_search(learned):
    held_out = corpus(3, 50, 4.5)
    assert share_right(learned, *held_out) > 0.9 > 0.6 > share_right(fit(4.5, automatic=False), *held_out)


@pytest.mark.parametrize("count", [0, 1, 40])
def test_with_nothing_to_gain_on_validation_search_stays_plain_and_confidence_sane(count):
    decoder = fit(clarity=12, count=count)
    assert decoder.guidance == Guidance()
    clear = decoder.read(planted("__a new word__"))
    assert (clear.text, clear.uncertain) == ("a new word", False)
    assert clear.confidence > 0.9
    assert decoder.read(corpus(4, 1, 1)[1][0]).uncertain


def test_only_the_weights_left_open_are_chosen(tmp_path):
    (tmp_path / "model.arpa").write_text(random_arpa(0, [word for slot in SLOTS for word in slot], order=2))
    guidance = fit(clarity=4, language_model=str(tmp_path / "model.arpa"), word_bonus=-0.25).guidance
    assert (guidance.word_bonus, guidance.words) == (-0.25, None)
    assert fit(clarity=4, words=["red"]).guidance == Guidance(words=["red"])


def test_confidence_is_the_chance_of_being_right():
    decoder = fit(clarity=5, count=200, automatic=False)
    texts, scores = corpus(5, 300, 5)
    readings = [decoder.read(clip) for clip in scores]
    right = np.array([reading.text == text for reading, text in zip(readings, texts, strict=True)])
    confidence = np.array([reading.confidence for reading in readings])
    for third in np.split(confidence.argsort(), 3):
        assert confidence[third].mean() == pytest.approx(right[third].mean(), abs=0.12)


def test_a_sentence_that_guidance_forces_is_uncertain(learned):
    for scores in (planted("_" * 40), planted("__something else entirely__"), corpus(6, 1, 0)[1][0]):
        reading = learned.read(scores, guidance=Guidance(phrases=["set red at one"]))
        assert (reading.text, reading.uncertain, reading.no_match) == ("set red at one", True, False)
        assert max(reading.confidence, *(word.confidence for word in reading.words)) < 0.05


def test_silence_is_uncertain_and_no_match_is_explicit(learned):
    silence = learned.read(planted("___"))
    assert (silence.text, silence.uncertain, silence.no_match) == ("", True, False)
    assert learned.read(planted("___"), guidance=Guidance(phrases=["set red"])).no_match


def test_the_doubtful_word_has_the_low_confidence_and_the_alternative():
    scores = planted("the ", {"p": 0.6, "b": 0.4}, "at")
    reading = fit(clarity=12, count=0).read(scores, n_best=2)
    assert [word.text for word in reading.words] == ["the", "pat"]
    assert [word.confidence for word in reading.words] == pytest.approx([1, 0.6], abs=0.05)
    (other,) = reading.alternatives
    assert (other.text, other.confidence) == ("the bat", pytest.approx(0.4, abs=0.05))


def test_a_calls_boost_adds_to_the_stored_guidance_and_other_guidance_replaces_it():
    decoder, scores = (
        fit(clarity=12, count=0, words=["the", "pat"]),
        planted("thx ", {"b": 0.9, "p": 0.1}, "at"),
    )
    assert decoder.read(scores, guidance=Guidance(boost=["Bat"])).text == "the bat"
    assert decoder.read(scores, guidance=Guidance(words=["thy", "pat"])).text == "thy pat"
    assert decoder.read(scores, guidance=Guidance()).text == "thx bat"
    assert decoder.read(scores).text == "the pat"


def test_a_calls_weights_adjust_the_stored_guidance_and_keep_its_constraints(tmp_path):
    arpa = "ngram 1=4\n\\1-grams:\n-99 <s>\n-0.5 </s>\n-0.3 mat\n-2 pat\n"
    (tmp_path / "model.arpa").write_text(arpa)
    decoder = fit(clarity=12, count=0, words=["mat", "pat"], language_model=str(tmp_path / "model.arpa"))
    scores = planted({"b": 0.7, "p": 0.2, "m": 0.1}, "at")
    assert decoder.read(scores).text == decoder.read(scores, guidance=Guidance(word_bonus=1)).text == "mat"
    assert decoder.read(scores, guidance=Guidance(language_model_weight=0)).text == "pat"


def test_stored_files_give_the_same_readings(learned):
    loaded = SentenceDecoder.from_files(LABELS, learned.to_files(), str.lower)
    assert loaded.guidance.language_model
    assert all(loaded.read(clip) == learned.read(clip) for clip in corpus(7, 10, 4)[1])


def test_settings_can_be_checked_before_training():
    SentenceDecoder.check(LABELS, Guidance(words=["Tea"]), str.lower)
    with pytest.raises(LiprayError, match="words line 2: the model cannot spell 'café'"):
        SentenceDecoder.check(LABELS, Guidance(words=["Tea", "Café"]), str.lower)
