import pytest

from lipray.evaluation.outcomes import Outcome
from lipray.evaluation.report import build_report
from support.evaluation import outcome, trial


@pytest.fixture
def report_of(dataset):
    return lambda outcomes, task="sentence", baseline=None: build_report(
        trial(outcomes, task, trained_on=dataset), dataset, "test", baseline
    )


def fractions(rates):
    return {name: (rate.count, rate.total) for name, rate in rates.items()}


def test_sentences_are_scored_by_word_character_and_best_path(report_of):
    report = report_of([outcome("set red", "set bed", best_path="st bed"), outcome("go", "go")])
    assert fractions(report.figures) == {"wer": (1, 3), "cer": (1, 9), "best_path_wer": (2, 3)}
    assert not report.remarks


def test_words_are_scored_by_top_1_and_top_5(report_of):
    clips = [outcome("a", "a"), outcome("b", "a", top=["a", "b"]), outcome("thank you", "thank")]
    assert fractions(report_of(clips, "word").figures) == {"top1": (1, 3), "top5": (2, 3)}


def test_a_script_without_spaces_is_judged_by_character(report_of):
    report = report_of([outcome("今天很好", "今天不好")])
    assert report.main_figure == "cer"
    assert fractions(report.figures) == {"cer": (1, 4), "best_path_cer": (1, 4)}
    assert [(each.said, each.read) for each in report.confusions] == [("很", "不")]


@pytest.mark.parametrize(("task", "expected"), [("sentence", (3, 5)), ("word", (1, 3))])
def test_rejected_clips_are_wrong_everywhere_but_are_not_the_models_mistakes(report_of, task, expected):
    lost = [Outcome("x", "", "go on", rejected="no_face"), Outcome("y", "", "", rejected="no_text")]
    report = report_of([outcome("go on", "go on"), *lost], task)
    assert (report.clips, report.rejected) == (3, {"no_face": 1, "no_text": 1})
    assert {(rate.count, rate.total) for rate in report.dropped_frames} == {expected}
    assert {rate.value for rate in report.words.values()} == {0.5}
    assert report.confusions == report.worst_clips == []


def test_each_number_of_dropped_frames_has_its_own_figure(report_of):
    report = report_of([outcome("a b", "a b", dropped=["a b", "a", "a", "", "c c c"])])
    assert [rate.value for rate in report.dropped_frames] == [0, 0, 0.5, 0.5, 1, 1.5]


def test_words_and_confusions_follow_the_alignment(report_of):
    pairs = [("a b c", "b c"), ("a b c", "a p c"), ("a b c", "a p c"), ("a b c", "a b c d")]
    report = report_of([outcome(*pair) for pair in pairs])
    assert list(fractions(report.words).items()) == [("b", (2, 4)), ("a", (3, 4)), ("c", (4, 4))]
    assert [tuple(dict(each).values()) for each in report.confusions] == [
        ("b", "p", 2),
        ("", "d", 1),
        ("a", "", 1),
    ]


@pytest.mark.parametrize("task", ["sentence", "word"])
def test_speakers_come_worst_first(report_of, task):
    clips = [
        outcome("a", "a", speaker="ann"),
        outcome("a", "b", speaker="bo"),
        outcome("a", "a", speaker="bo"),
    ]
    speakers = report_of(clips, task).speakers
    assert [(each.name, each.clips, each.in_training) for each in speakers] == [
        ("bo", 2, False),
        ("ann", 1, False),
    ]
    assert report_of([outcome("a", "a")], task).speakers == []


def test_the_baseline_decides_the_difficulty_groups(report_of):
    def reads(right):
        return [
            outcome(str(word), str(word) if turn < right(word) else "?")
            for word in range(10)
            for turn in range(10)
        ]

    ours, baseline = reads(lambda word: word), trial(reads(lambda word: 10 - word), "word")
    groups = report_of(ours, "word", baseline).difficulty
    assert [group.words for group in groups] == [["0", "1"], ["2", "3"], ["4", "5"], ["6", "7"], ["8", "9"]]
    assert (groups[0].name, groups[0].accuracy.value, groups[0].baseline.value) == ("very easy", 0.05, 0.95)
    assert report_of(ours, "word").difficulty[0].words == ["9", "8"]


def test_the_worst_clips_have_most_errors_and_then_most_confidence(report_of):
    clips = [
        outcome("a b", "a b", id="right"),
        outcome("a b", "a", id="unsure", confidence=0.1),
        outcome("a b", "a", id="sure", confidence=0.9),
        outcome("a b", "", id="blank"),
    ]
    assert [clip.id for clip in report_of(clips).worst_clips] == ["blank", "sure", "unsure"]


def test_flattering_figures_and_unknown_labels_are_pointed_out(dataset):
    def remarks(split="test", **options):
        return " ".join(build_report(trial([outcome("a", "a")], "word", **options), dataset, split).remarks)

    assert "chosen and calibrated on these clips" in remarks("val", trained_on=dataset)
    assert "another dataset" in remarks()
    assert "1 of the clips cannot be read right" in remarks(labels=["b"])
    assert not remarks(labels=["A"], trained_on=dataset)
