from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from lipray.config.data import DataConfig
from lipray.corpora.clip import SPLITS, Clip
from lipray.corpora.splits import assign_splits, hold_out_speakers, possible_copies, repeated_in_test
from lipray.errors import LiprayError


def make(count, prefix="c", *, labels=1, speakers=10, **fields):
    return [
        replace(
            Clip(f"{prefix}{n}", f"/{prefix}{n}", f"{n}-1", f"w{n % labels}", speaker=f"s{n % speakers}"),
            **fields,
        )
        for n in range(count)
    ]


def split(clips, *, earlier=None, digests=None, task="sentence", **settings):
    config = DataConfig(source="m.csv", split=settings)
    assigned = assign_splits(clips, config, earlier=earlier or {}, digests=digests or {}, task=task)
    assert [clip.id for clip in assigned] == [clip.id for clip in clips]
    return {clip.id: clip.split for clip in assigned}


def splits_by(clips, splits, field):
    found = defaultdict(set)
    for clip in clips:
        found[getattr(clip, field)].add(splits[clip.id])
    return list(found.values())


def test_shares_are_met_whatever_the_listing_s_order():
    clips = make(200)
    splits = split(clips, val=0.05, test=0.2)
    assert Counter(splits.values()) == {"train": 150, "val": 10, "test": 40}
    assert split(clips[::-1], val=0.05, test=0.2) == splits


def test_every_label_is_in_every_split_and_a_rare_one_is_at_least_taught():
    clips, rare = make(48, labels=12), make(1, "rare", text="rare")
    splits = split(clips + rare + make(3, "gone", text="rare", stamp=""), task="word")
    assert splits_by(clips, splits, "text") == [set(SPLITS)] * 12
    assert splits["rare0"] == "train"


def test_rare_labels_do_not_drag_many_recordings_out_of_train():
    words = [replace(c, text=f"rare{n // 6}" if n % 2 else "common") for n, c in enumerate(make(120))]
    clips = [replace(clip, recording=f"r{n // 2}") for n, clip in enumerate(words)]
    sizes = Counter(split(clips, task="word").values())
    assert 12 <= sizes["val"] <= 26
    assert 12 <= sizes["test"] <= 26


def test_old_clips_stay_put_while_the_corpus_grows_a_clip_at_a_time():
    clips, splits = make(100), {}
    for count in range(1, 101):
        earlier, splits = splits, split(clips[:count], earlier=splits)
        assert earlier.items() <= splits.items()
    assert Counter(splits.values()) == {"train": 80, "val": 10, "test": 10}
    assert splits.items() <= split(clips + make(2, "named", split="test"), earlier=splits).items()


def test_copies_stay_together_and_follow_a_named_split():
    originals, copies = make(50), make(50, "copy")
    originals[0] = replace(originals[0], split="val")
    clips = [*originals, *copies, *make(1, "unlike", stamp="999-1")]
    assert set(possible_copies(clips)) == {clip.path for clip in originals + copies}
    splits = split(clips, digests={clip.path: clip.stamp for clip in originals + copies})
    assert [splits[clip.id] for clip in copies] == [splits[clip.id] for clip in originals]
    assert (splits["copy0"], set(splits.values())) == ("val", set(SPLITS))


def test_a_corpus_that_names_its_splits_is_neither_hashed_nor_changed():
    clips = [clip for name in SPLITS for clip in make(5, name, split=name)]
    assert possible_copies(clips) == []
    assert split(clips, earlier={"train0": "test"}) == {clip.id: clip.split for clip in clips}


def test_validation_comes_out_of_train_when_the_corpus_has_none():
    splits = split(make(90, split="train") + make(10, "t", split="test"), earlier={"c0": "test"})
    assert Counter(splits.values()) == {"train": 80, "val": 10, "test": 10}
    assert {id for id, name in splits.items() if name == "test"} == {f"t{n}" for n in range(10)}


def test_overlapping_clips_stay_together_and_others_of_one_video_need_not():
    starts = [10 * (n // 2) + n % 2 for n in range(60)]
    clips = [replace(c, path="/talk", start=s, end=s + 2) for c, s in zip(make(60), starts, strict=True)]
    splits = split(clips)
    assert all(splits[f"c{n}"] == splits[f"c{n + 1}"] for n in range(0, 60, 2))
    assert set(splits.values()) == set(SPLITS)


@pytest.mark.parametrize(
    ("by", "field"), [("speaker", "speaker"), ("recording", "path"), ("clip", "recording")]
)
def test_speakers_and_recordings_are_never_divided_even_if_they_were_before(by, field):
    earlier = split(make(200))
    clips = [replace(c, start=n, end=n + 1, **{field: c.speaker}) for n, c in enumerate(make(200))]
    splits = split(clips, by=by, earlier=earlier)
    assert {len(found) for found in splits_by(clips, splits, field)} == {1}
    assert set(splits.values()) == set(SPLITS)


@pytest.mark.parametrize(
    ("clips", "message"),
    [
        (make(9, speaker=""), "c0 has none"),
        (make(9, speakers=2), "too few speakers to hold one out for test"),
        (make(9, split="train") + make(1, "t", split="test"), "puts s0 in both train and test"),
    ],
)
def test_an_impossible_split_by_speaker_is_refused(clips, message):
    with pytest.raises(LiprayError, match=message):
        split(clips, by="speaker")


def test_test_speakers_replace_the_earlier_test_set():
    clips = make(100)
    splits = split(hold_out_speakers(clips, ["s3"]), earlier=split(clips))
    assert {id for id, name in splits.items() if name == "test"} == {c.id for c in clips if c.speaker == "s3"}
    with pytest.raises(LiprayError, match="test speaker s77"):
        hold_out_speakers(clips, ["s77"])


@pytest.mark.parametrize(
    ("start", "end", "leaks"), [(10.1, 12.1, True), (None, None, True), (11.8, 14, False), (20, None, False)]
)
def test_an_utterance_timed_twice_is_a_leak_and_a_repetition_is_not(start, end, leaks):
    clips = make(1, path="/talk", split="train", start=10, end=12)
    clips += make(1, "t", path="/talk", split="test", start=start, end=end)
    assert list(repeated_in_test(clips)) == [("t0", "c0")] * leaks
