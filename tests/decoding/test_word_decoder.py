import numpy as np
import pytest

from lipray import LiprayError
from lipray.config.decode import DecodeConfig
from lipray.decoding import Guidance, WordDecoder
from lipray.decoding.word_decoder import Hearing
from support.scores import log_softmax

CLASSES = ["ABOUT", "BORDER", "ORDER", "THANK YOU", "WATER"]


def clips(seed, count, clarity):
    """Scores that are twice as sure as they should be, and the truth."""
    rng = np.random.default_rng(seed)
    truths = rng.integers(len(CLASSES), size=count)
    evidence = rng.normal(size=(count, len(CLASSES))) + clarity * np.eye(len(CLASSES))[truths]
    return list(log_softmax(2 * clarity * evidence)), [CLASSES[truth] for truth in truths]


def fit(count=0, clarity=2.5, **settings):
    scores, texts = clips(0, count, clarity)
    hearing = Hearing(scores, texts, clips(1, count, 0.3)[0])
    return WordDecoder.fit(CLASSES, DecodeConfig(**settings), hearing, normalise=str.lower)


def test_an_overconfident_model_is_calibrated():
    decoder = fit(count=500)
    assert decoder.calibration.temperature == pytest.approx(2, rel=0.2)
    scores, texts = clips(2, 1000, 2.5)
    readings = [decoder.read(clip) for clip in scores]
    right = np.mean([reading.text == text for reading, text in zip(readings, texts, strict=True)])
    assert np.mean([reading.confidence for reading in readings]) == pytest.approx(right, abs=0.03)
    assert np.mean([reading.uncertain for reading in readings]) < 0.15


@pytest.mark.parametrize(("count", "clarity"), [(0, 0), (1, 9), (50, 9), (50, 2.5)])
def test_flat_scores_are_uncertain_whatever_the_validation_set(count, clarity):
    decoder = fit(count, clarity)
    assert decoder.read(np.log([0.3, 0.25, 0.2, 0.15, 0.1])).uncertain
    assert not decoder.read(log_softmax([20, 0, 0, 0, 0])).uncertain


def test_misread_validation_clips_do_not_lower_the_line():
    right, misread = np.log([0.96, 0.01, 0.01, 0.01, 0.01]), np.log([0.2, 0.3, 0.2, 0.15, 0.15])
    decoder = WordDecoder.fit(
        CLASSES, DecodeConfig(), Hearing([right] * 80 + [misread] * 20, ["ABOUT"] * 100)
    )
    assert not decoder.read(np.log([0.98, 0.005, 0.005, 0.005, 0.005])).uncertain
    assert decoder.read(np.log([0.6, 0.1, 0.1, 0.1, 0.1])).uncertain


def test_top_k_is_ranked():
    reading = fit(n_best=3).read(np.log([0.05, 0.6, 0.25, 0.02, 0.08]))
    assert (reading.text, reading.confidence) == ("BORDER", pytest.approx(0.6))
    assert [(each.text, round(each.confidence, 2)) for each in reading.alternatives] == [
        ("ORDER", 0.25),
        ("WATER", 0.08),
    ]


def test_guidance_chooses_among_classes_but_adds_no_confidence():
    decoder, scores = fit(phrases=["thank you", "water"]), np.log([0.05, 0.6, 0.25, 0.02, 0.08])
    reading = WordDecoder.from_files(CLASSES, decoder.to_files(), str.lower).read(scores)
    assert (reading.text, reading.confidence, reading.uncertain) == ("WATER", pytest.approx(0.08), True)
    assert [each.text for each in reading.alternatives] == ["THANK YOU"]
    assert decoder.read(scores, guidance=Guidance(boost=["thank"])).text == "THANK YOU"
    assert decoder.read(scores, guidance=Guidance(grammar="public <a> = order | about;")).text == "ORDER"


def test_bad_input_is_named():
    with pytest.raises(LiprayError, match="words line 2: 'wine' is not among this model's classes"):
        WordDecoder.check(CLASSES, Guidance(words=["water", "wine"]), str.lower)
    for scores in (np.zeros(4), np.full(5, np.nan)):
        with pytest.raises(LiprayError, match="each of 5 classes"):
            fit().read(scores)


def test_spoiled_clips_that_stay_readable_do_not_condemn_real_ones():
    scores, texts = clips(0, 100, 4)
    decoder = WordDecoder.fit(CLASSES, DecodeConfig(), Hearing(scores, texts, clips(1, 100, 4)[0]))
    readings = [(decoder.read(clip), text) for clip, text in zip(scores, texts, strict=True)]
    assert sum(reading.uncertain for reading, text in readings if reading.text == text) <= 10


def patterned(seed, count, spread):
    """Whichever class is said, the next one comes second. The scores, and the truth."""
    rng = np.random.default_rng(seed)
    truths = np.arange(count) % len(CLASSES)
    patterns = np.array([np.roll([9, 5, 0, 0, 0], truth) for truth in truths])
    return list(log_softmax(patterns + rng.normal(0, spread, patterns.shape))), [CLASSES[i] for i in truths]


def heard(count, spread):
    return Hearing(*patterned(0, count, spread), [], *patterned(1, 20, 0.1))


def test_a_sure_answer_is_uncertain_if_its_scores_are_unlike_those_of_the_class():
    fitted = WordDecoder.fit(CLASSES, DecodeConfig(), heard(50, 0.5))
    decoder = WordDecoder.from_files(CLASSES, fitted.to_files())
    usual, strange = (decoder.read(log_softmax(each)) for each in ([9, 5, 0, 0, 0], [9, 0, 0, 5, 0]))
    assert usual.confidence == pytest.approx(strange.confidence)
    assert (usual.uncertain, strange.uncertain) == (False, True)
    assert not decoder.read(log_softmax([36, 20, 0, 0, 0])).uncertain


def test_folds_draw_the_line_where_validation_has_too_few_clips():
    scores, texts = patterned(2, 400, 4)
    right = [clip for clip, text in zip(scores, texts, strict=True) if CLASSES[clip.argmax()] == text]

    def doubted(folds):
        decoder = WordDecoder.fit(CLASSES, DecodeConfig(), heard(2, 0.1), folds)
        return np.mean([decoder.calibration.readable(decoder.profiles.likeness(x)) < 0.5 for x in right])

    assert doubted([heard(400, 4)]) == pytest.approx(0.1, abs=0.04)
    assert doubted([]) > 0.2
