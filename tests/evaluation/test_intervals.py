import numpy as np
import pytest

from lipray.evaluation.intervals import Rate


@pytest.mark.parametrize(
    ("count", "total", "low", "high"),
    [(81, 263, 0.2553, 0.3662), (0, 20, 0, 0.1611), (1, 29, 0.0061, 0.1718), (20, 20, 0.8389, 1)],
)
def test_one_trial_a_clip_gives_wilsons_interval(count, total, low, high):
    clips = [(1, 1)] * count + [(0, 1)] * (total - count)
    for rate in (Rate.of_trials(count, total), Rate.over_clips(clips)):
        assert (rate.value, rate.low, rate.high) == pytest.approx((count / total, low, high), abs=1e-4)


def test_the_rate_pools_words_and_does_not_average_clips():
    assert Rate.over_clips([(1, 1), (0, 9)]).value == 0.1


def test_errors_in_bursts_widen_the_interval():
    scattered = Rate.over_clips([(1, 6)] * 24 + [(0, 6)] * 56)
    bunched = Rate.over_clips([(6, 6)] * 4 + [(0, 6)] * 76)
    assert scattered.value == bunched.value
    assert bunched.high - bunched.low > 2 * (scattered.high - scattered.low)


def test_no_errors_do_not_prove_perfection():
    assert Rate.over_clips([(0, 6)] * 80).high > 3 / 80


@pytest.mark.parametrize("clips", [[(9, 2)], [(9, 2), (0, 2)], [(3, 2)] * 5, [(2, 2), (3, 2), (1, 2)]])
def test_insertions_take_the_interval_past_one(clips):
    rate = Rate.over_clips(clips)
    assert 0 <= rate.low < rate.value <= rate.high
    assert rate.high > 1


@pytest.mark.parametrize("truth", [0.03, 0.2, 0.6])
@pytest.mark.parametrize("evenness", [1, 100])
def test_the_interval_holds_the_truth_about_95_times_in_100(truth, evenness):
    rng = np.random.default_rng(0)
    words = rng.integers(3, 15, (1000, 80))
    errors = rng.binomial(words, rng.beta(truth * evenness, (1 - truth) * evenness, words.shape))
    rates = map(Rate.over_clips, np.stack([errors, words], axis=-1))
    assert 0.93 <= np.mean([rate.low <= truth <= rate.high for rate in rates]) < 0.995
