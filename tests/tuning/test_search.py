import math
import time
from collections import Counter
from statistics import median

import pytest

from lipray.bundles.parent import plan_job
from lipray.config.loading import load_recipe
from lipray.evaluation.page import learning, render_leaderboard, tradeoff
from lipray.storage import files_under
from lipray.training.clips import Clips
from lipray.tuning.cost import Stopwatch
from lipray.tuning.search import Search
from lipray.tuning.trial import epochs_of
from support.training import CPU, trained
from support.tuning import GROWTH, RATE, contests, finish, open_search, play, write_recipe

SE = "model.backend.se"
RATES = {RATE: {"log_uniform": [1e-6, 1]}}


@pytest.fixture(autouse=True)
def no_timing(monkeypatch, request):
    if "latency" not in request.node.name:
        monkeypatch.setattr(Stopwatch, "ratio", lambda self, network: network.config.backend.growth / 16)


@pytest.mark.parametrize("budget", [{"space": RATES, "trials": 2}, {"space": {SE: {"grid": [True, False]}}}])
def test_progress_counts_ended_trials_and_the_epochs_of_running_ones(tmp_path, flashing, budget):
    (contest,) = contests(open_search(tmp_path, flashing, budget | {"epochs": 4}))
    assert contest.has_work()
    assert contest.share_done() == 0
    finish(contest, contest.take(), 0.5)
    assert contest.has_work()
    contest.record(contest.take(), {"epoch": 1, "loss": 1, "val_loss": 1, "val_error": 0.5})
    assert contest.share_done() == (1 + 1 / 4) / 2


def test_a_stage_starts_from_the_last_winner_and_does_not_train_it_again(tmp_path, flashing):
    stages = [{"space": {GROWTH: {"grid": [8, 12, 20]}}}, {"space": {SE: {"grid": [True, False]}}}]
    search = open_search(tmp_path, flashing, {"stages": stages, "epochs": 2})
    played = play(search, lambda settings: abs(settings[GROWTH] - 12) / 10 + 0.1 * settings.get(SE, True))
    assert sorted(settings[GROWTH] for settings in played[:3]) == [8, 12, 20]
    assert played[3:] == [{GROWTH: 12, SE: False}]

    board, winner = search.conclude()
    assert [trial.error for trial in board.trials] == pytest.approx([0, 0.1, 0.5, 0.9])
    assert (winner.model.backend.growth, winner.model.backend.se, winner.train.epochs) == (12, False, 9)
    assert load_recipe(search.winner_file.path) == winner
    assert winner.tune is None
    assert "by best path" not in board.summary()
    assert "by best path" in board.model_copy(update={"metric": "wer"}).summary()


def test_a_stage_that_finds_nothing_better_changes_nothing(tmp_path, flashing):
    stages = [{"space": {GROWTH: {"grid": [8]}}}, {"space": {RATE: {"grid": [1, 2]}}}]
    search = open_search(tmp_path, flashing, {"stages": stages, "epochs": 1})
    play(search, lambda settings: 0.9 if RATE in settings else 0.1)
    assert search.conclude()[0].winner.settings == {GROWTH: 8}


def test_a_lucky_early_epoch_does_not_win(tmp_path, flashing):
    search = open_search(tmp_path, flashing, {"space": {GROWTH: {"grid": [8, 12]}}})
    play(search, lambda settings: settings[GROWTH] / 100)
    steady, lucky = sorted(search.trials.values(), key=lambda trial: trial.error)
    lucky.history[0]["val_error"] = 0
    assert search.best(before_stage=2) is steady


def test_optuna_closes_in_on_a_planted_rate_while_a_grid_takes_turns(tmp_path, flashing):
    def miss(settings):
        return abs(math.log10(settings[RATE]) + 2) / 4

    space = RATES | {SE: {"grid": [True, False]}, "train.seed": {"integer": [3, 5]}}
    played = play(open_search(tmp_path, flashing, {"space": space, "trials": 24, "epochs": 1}), miss)
    assert Counter(settings[SE] for settings in played) == {True: 12, False: 12}
    assert {settings["train.seed"] for settings in played} == {3, 4, 5}
    assert median(map(miss, played[12:])) < 0.2  # drawn at random, it would be 0.375


def test_a_small_space_is_not_searched_twice_over(tmp_path, flashing):
    played = play(open_search(tmp_path, flashing, {"space": {GROWTH: {"choice": [8, 12, 16]}}, "epochs": 1}))
    assert sorted(settings[GROWTH] for settings in played) == [8, 12, 16]


def test_a_search_goes_on_from_its_files(tmp_path, storage, flashing):
    def reopened(trials):
        return open_search(
            tmp_path, flashing, {"space": RATES, "trials": trials, "epochs": 1}, storage=storage
        )

    (contest,) = contests(reopened(3))
    finished, interrupted = (contest.has_work() and contest.take() for _ in range(2))
    finish(contest, finished, 0.1)

    again = play(reopened(3))
    assert (len(again), again[0]) == (2, interrupted.settings)
    assert finished.settings not in again
    assert play(reopened(3)) == []
    assert len(play(search := reopened(4))) == 1
    assert search.conclude()[0].winner == finished


def test_no_trial_is_left_running_when_a_larger_budget_changes_the_first_winner(tmp_path, flashing):
    def reopened(trials):
        stages = [{"space": RATES, "trials": trials}, {"space": {GROWTH: {"grid": [8]}}}]
        return open_search(tmp_path, flashing, {"stages": stages, "epochs": 1})

    for contest in contests(reopened(1)):
        trial = contest.has_work() and contest.take()
        if contest.number == 1:
            finish(contest, trial, 0.9)
    play(search := reopened(2))
    assert [trial.state for trial in search.trials.values()] == ["finished"] * 4


def test_minutes_are_counted_across_reruns(tmp_path, flashing, monkeypatch):
    now = [time.monotonic()]
    monkeypatch.setattr("lipray.tuning.contest.time", type("Clock", (), {"monotonic": lambda: now[0]}))

    def slow(settings):
        now[0] += 40
        return 0.5

    budgets = [{"space": RATES, "minutes": minutes, "epochs": 1} for minutes in (1, 1, 3)]
    assert [len(play(open_search(tmp_path, flashing, tune), slow)) for tune in budgets] == [2, 0, 3]


def test_what_is_too_large_is_not_trained_and_uses_no_budget(tmp_path, flashing):
    tune = {"space": {GROWTH: {"grid": [512, 8, 256, 12]}}, "max_megabytes": 0.2, "trials": 2, "epochs": 1}
    assert {each[GROWTH] for each in play(open_search(tmp_path, flashing, tune))} == {8, 12}

    search = open_search(tmp_path, flashing, tune | {"max_megabytes": 0.001})
    assert play(search) == []
    assert "every trial is too large" in str(search.give_up())
    assert not files_under(search.folder)


def test_a_latency_ceiling_rules_out_a_deep_network(tmp_path, flashing):
    tune = {"space": {"model.backend.blocks": {"grid": [1, 30]}}, "epochs": 1}
    play(search := open_search(tmp_path, flashing, tune))
    shallow, deep = sorted(search.trials.values(), key=lambda trial: trial.megabytes)
    assert deep.latency_ms > 4 * shallow.latency_ms
    capped = open_search(tmp_path, flashing, tune | {"max_latency_ms": 3 * shallow.latency_ms})
    assert play(capped) == [shallow.settings]


def test_a_short_epoch_has_its_share_of_the_steps_and_a_trial_goes_on_where_it_was(tmp_path, flashing):
    tune = {"space": RATES, "epochs": 4, "epoch_share": 0.5}
    search = open_search(tmp_path, flashing, tune, checkpoint_minutes=1e-9)
    job, steps = search.base, []
    assert job.fingerprint() != plan_job(search.recipe, flashing).fingerprint()

    def attempt():
        steps.clear()
        return epochs_of(job, search.bench.run(job), CPU, lambda status: steps.append(status.step))

    first = attempt()
    begun = [next(first) for _ in range(3)]
    assert sorted(set(steps)) == [2, 4, 6]  # of 32 clips, in batches of 8
    whole = list(attempt())
    assert (whole[:2], len(whole), min(steps)) == (begun[:2], 4, 6)
    assert (list(attempt()), steps) == (whole, [])


def test_a_trial_of_full_length_is_the_training_of_its_recipe(tmp_path, flashing):
    recipe = load_recipe(write_recipe(tmp_path, {"space": RATES}, epochs=2), ["model.input.resize=20"])
    search = Search(recipe, flashing)
    other = Clips.of(search.bench.job({"model.input.resize": 24}))
    clips = Clips.of(search.base, other)
    assert Clips.of(search.base, clips) is clips
    tried = epochs_of(search.base, search.bench.run(search.base), CPU, lambda status: None, clips)
    result, _ = trained(plan_job(recipe, flashing), tmp_path)
    assert [epoch.val_loss for epoch in tried] == [epoch.val_loss for epoch in result.history]


def test_the_page_plots_each_trial_and_keeps_text_as_text(tmp_path, flashing):
    search = open_search(tmp_path, flashing, {"space": {GROWTH: {"grid": [8, 16]}}, "epochs": 2})
    play(search, lambda settings: settings[GROWTH] / 40)
    board, _ = search.conclude()
    assert [places for _, places in learning(board).trials] == [[(0.5, 1), (1, 1)], [(0.5, 0.5), (1, 0.5)]]
    assert [places for _, places in tradeoff(board).trials] == [[(1, 1)], [(0.5, 0.5)]]

    board.searched["train.init_from"] = "/private/models/<script>"
    board.trials[1].failure = "cannot read /private/file"
    board = board.without_locations()
    page = render_leaderboard(board).decode()
    assert "models/&lt;script&gt;" in page
    assert "/private" not in page + board.model_dump_json()
