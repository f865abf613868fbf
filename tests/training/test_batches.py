from collections import Counter
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch

from lipray.models.inputs import centre_window, normalise
from lipray.models.labels import common_words
from lipray.training.augment import make_batch
from lipray.training.clips import Example, read_with_arrow
from lipray.training.feed import Feed
from lipray.training.loss import NO_LABEL, Blend, Loss, WordLoss, stillness
from lipray.training.team import Team
from support.datasets import write_dataset
from support.training import CPU, flash_dataset, plan

OFF = {"shift": 0, "flip": False, "zoom": 0, "rotate_degrees": 0, "speed": 0, "splice": 0, "nonsense": 0}
RAW = {"input": {"resize": 24, "window": 16, "normalise": "fixed", "mean": 0, "std": 1 / 255}}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return flash_dataset(tmp_path_factory.mktemp("dataset"), each=16)


def batches(dataset, pixels, *, text="ab", boundary=None, task="word", steps=30, **augment):
    """One clip twice, unnormalised, under the named augmentations alone."""
    job = plan(dataset, task, RAW, batch_size=2, augment=OFF | augment)
    return [
        make_batch([Example("", text, pixels, boundary)] * 2, job, Team(CPU), step) for step in range(steps)
    ]


def numbered(frames):
    return np.broadcast_to(np.arange(1, frames + 1, dtype=np.uint8)[:, None, None], (frames, 24, 24))


def shown(batch):
    return batch.frames[0, : batch.lengths[0], 8, 8].round().int().tolist()


def noise(frames=5):
    return np.random.default_rng(0).integers(256, size=(frames, 24, 24), dtype=np.uint8)


@pytest.mark.parametrize("window", [16, 17])
def test_without_augmentation_training_sees_what_inference_does(dataset, window):
    job = plan(dataset, model={"input": {"resize": 24, "window": window}}, augment=OFF)
    batch = make_batch([Example("", "ab", noise(), None)], job, Team(CPU), 0)
    view = job.model.input
    expected = normalise(centre_window(torch.tensor(noise())[None], view), batch.layout.mask, view)
    torch.testing.assert_close(batch.frames, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("zoom", [0, 1e-9], ids=["cut out", "sampled"])
def test_random_crops_and_flips_move_whole_pixels_and_the_whole_clip(dataset, zoom):
    pixels = noise()
    windows = {
        (top, left, way): pixels[:, top : top + 16, left : left + 16][..., ::way]
        for top in (3, 4, 5)
        for left in (3, 4, 5)
        for way in (1, -1)
    }
    seen = {
        next(key for key, window in windows.items() if np.allclose(batch.frames[0], window, atol=0.01))
        for batch in batches(dataset, pixels, steps=150, shift=1, flip=True, zoom=zoom)
    }
    assert seen == windows.keys()


@pytest.mark.parametrize("warp", [{"zoom": 0.2}, {"rotate_degrees": 20}])
def test_affine_warps_hold_the_centre_and_move_the_edges(dataset, warp):
    ramp = np.broadcast_to(10 * np.arange(24, dtype=np.uint8), (3, 24, 24))
    frames = torch.stack([batch.frames[0, 0] for batch in batches(dataset, ramp, **warp)])
    assert frames[:, 7:9, 7:9].mean((1, 2)).tolist() == pytest.approx([115] * 30, abs=0.01)
    assert frames[:, 0, 0].std() > 5


def test_speed_keeps_the_order_and_room_for_the_text(dataset):
    changed = batches(dataset, numbered(20), text="aabbccaab", task="sentence", speed=0.5)
    assert all(shown(batch) == sorted(shown(batch)) for batch in changed)
    lengths = [batch.lengths.min() for batch in changed]
    assert min(lengths) == 13
    assert max(lengths) > 22


def test_speed_blends_neighbouring_frames_so_that_time_passes_evenly(dataset):
    for batch in batches(dataset, numbered(20), speed=0.3):
        steps = batch.frames[0, 1 : batch.lengths[0] - 1, 8, 8].diff()
        assert steps.tolist() == pytest.approx([20 / batch.lengths[0]] * len(steps), abs=0.01)


def pausing(before, after, first):
    """Ten frames of motion, from the grey `first` on, between two still stretches."""
    return numbered(255)[first + np.arange(-before, 10 + after).clip(0, 9)]


def test_a_splice_joins_the_spoken_halves_and_shares_the_labels(dataset):
    job = plan(dataset, "word", RAW, batch_size=2, augment=OFF | {"splice": 1})
    clips = [Example("", "ab", pausing(30, 0, 0), None), Example("", "ba", pausing(0, 30, 100), None)]
    for step in range(10):
        batch = make_batch(clips, job, Team(CPU), step)
        greys, share = set(shown(batch)), batch.blend.own_share[0]
        own, other = greys & set(range(1, 11)), greys & set(range(101, 111))
        assert (batch.texts[0], batch.blend.other_texts[0]) == ("ab", "ba")
        assert (min(own), max(other), len(own) + len(other)) == (1, 110, 10)
        assert len(own) == pytest.approx(10 * share, abs=1)


def test_nonsense_is_out_of_order_and_best_answered_with_even_scores(dataset):
    made = batches(dataset, numbered(20), nonsense=0.5)
    assert {(batch.texts[0], shown(batch) == list(range(1, 21))) for batch in made} == {
        ("ab", True),
        (NO_LABEL, False),
    }
    scores = torch.tensor([[0.0, 0, 0], [0, 2, 0]]).log_softmax(1)
    even, leaning = Loss("word", "abc")(scores, np.array([4, 4]), [NO_LABEL] * 2)
    assert even == pytest.approx(np.log(3))
    assert leaning > even


def test_the_word_loss_has_a_token_for_each_common_word_and_one_for_the_rest():
    words = common_words(["call home"] * 5 + ["call mum", "call dad"])
    assert words == ("", " ", "call", "home")
    call_other = (20 * torch.eye(4)[None, [2, 0, 1]]).log_softmax(2).expand(3, -1, -1)
    mum, dad, home = WordLoss(words)(call_other, np.array([3] * 3), ["call mum", "call dad", "call home"])
    assert mum == dad < 0.001 < 1 < home
    assert common_words(["今天", "天气"]) == ()


@pytest.mark.parametrize(("task", "shape"), [("word", (3, 1, 3)), ("sentence", (3, 1, 6, 3))])
def test_every_member_is_pulled_to_the_same_targets_by_its_own_errors(task, shape):
    logits, loss = torch.randn(shape, requires_grad=True), Loss(task, ["", "a", "b"])
    (gradient,) = torch.autograd.grad(loss.of_members(logits, np.array([6]), ["a"]), logits)
    targets = logits.softmax(-1) - 3 * gradient
    torch.testing.assert_close(targets, targets[:1].expand(shape))
    assert targets[..., 2].abs().max() < 1e-5 < targets[..., 1].max()


@pytest.mark.parametrize(("task", "shape"), [("word", (3, 2, 3)), ("sentence", (3, 2, 6, 3))])
def test_an_ensembles_loss_for_a_blend_is_that_blend_of_its_losses(task, shape):
    loss = partial(Loss(task, ["", "a", "b"]).of_members, torch.randn(shape), np.array([6, 4]))
    own, other, share = ["a", "b"], ["b", "a" if task == "word" else "ab"], torch.tensor([0.3, 0.8])
    expected = share * loss(own) + (1 - share) * loss(other)
    torch.testing.assert_close(loss(own, blend=Blend(other, share)), expected)


def test_variable_length_cuts_the_context_and_never_the_word(dataset):
    cuts = [
        shown(batch) for batch in batches(dataset, numbered(29), boundary=(0.42, 0.74), variable_length=True)
    ]
    assert all(cut == list(range(cut[0], cut[-1] + 1)) and cut[0] <= 10 and cut[-1] >= 19 for cut in cuts)
    assert len({(cut[0], cut[-1]) for cut in cuts}) > 15


def test_a_time_mask_blanks_one_short_run(dataset):
    masked = batches(dataset, numbered(20), time_masks=1, time_mask_frames=3)
    runs = [np.flatnonzero(np.array(shown(batch)) == 0) for batch in masked]
    assert {len(run) for run in runs} == {0, 1, 2, 3}
    assert all((np.diff(run) == 1).all() for run in runs)


def test_mixup_blends_neighbours_by_the_share_that_weighs_their_labels(dataset):
    clips = [
        Example("", "ab", np.full((4, 24, 24), 100, np.uint8), None),
        Example("", "ba", numbered(6) * 0, None),
    ]
    batch = make_batch(
        clips, plan(dataset, "word", RAW, batch_size=2, augment=OFF | {"mixup": 2}), Team(CPU), 0
    )
    first, second = batch.blend.own_share.tolist()
    assert (batch.blend.other_texts, list(batch.lengths)) == (["ba", "ab"], [6, 6])
    assert batch.frames[:, 0, 0, 0].tolist() == pytest.approx([100 * first, 100 * (1 - second)], abs=0.01)


@pytest.mark.parametrize(("task", "shape"), [("word", (1, 3)), ("sentence", (1, 4, 3))])
def test_label_smoothing_makes_certainty_cost(task, shape):
    certain = (torch.tensor([0.0, 20, 0]).expand(shape)).log_softmax(-1)
    plain, smoothed = (Loss(task, ["", "a", "b"], share)(certain, np.array([4]), ["a"]) for share in (0, 0.1))
    assert plain < 0.001 < 1 < smoothed


@pytest.mark.parametrize("memory_gb", [1, 0], ids=["held", "streamed"])
def test_batches_mix_labels_though_the_shards_are_sorted_by_them(dataset, memory_gb):
    feed = Feed(plan(dataset, memory_gb=memory_gb), read_with_arrow, Team(CPU))
    drawn = list(islice(feed.batches(0), 32))
    assert np.mean([len({example.text for example in batch}) for batch in drawn]) > 3
    assert set(Counter(example.id for batch in drawn for example in batch).values()) == {4}
    assert len({frozenset(example.id for example in batch) for batch in drawn}) == 32


def test_batches_hold_clips_of_similar_length(tmp_path):
    rows = [("ab", "train", noise(frames)) for frames in [5, 20, 60] * 16] + [("ab", "val", noise())]
    feed = Feed(plan(write_dataset(tmp_path, rows)), read_with_arrow, Team(CPU))
    assert all(len({len(clip.pixels) for clip in batch}) == 1 for batch in islice(feed.batches(0), 12))


def test_a_set_that_fits_in_memory_is_read_once(dataset, monkeypatch):
    reads = Counter()

    def read(shards):
        reads.update(shards)
        return read_with_arrow(shards)

    monkeypatch.setattr("lipray.training.clips.read_with_arrow", read)
    feed = Feed(plan(dataset), read, Team(CPU))
    list(islice(feed.batches(0), 40)), list(feed.validation()), list(feed.validation())
    assert reads == Counter(dataset.shards("train") + dataset.shards("val"))


@pytest.mark.parametrize("workers", [1, 2, 3, 5])
def test_workers_share_every_batch_and_every_validation_clip_exactly(dataset, workers):
    teams = [Team(CPU, rank, workers) for rank in range(workers)]
    assert [clip for team in teams for clip in range(7)[team.share(7)]] == list(range(7))
    seen = [clip.id for team in teams for clip in Feed(plan(dataset), read_with_arrow, team).validation()]
    assert sorted(seen) == sorted(dataset.table("val", ["id"])["id"].to_pylist())


def test_a_toll_on_still_frames_moves_a_letter_to_where_the_mouth_moves():
    frames = torch.zeros(1, 30, 4, 4)
    frames[0, 18:24] = torch.randn(6, 4, 4)
    toll = 6 * stillness(frames, torch.ones(1, 30, 1, dtype=torch.bool)).double()
    logits = torch.zeros(1, 30, 2, dtype=torch.double, requires_grad=True)

    def loss(logits):
        return Loss("sentence", ["", "a"])(logits.log_softmax(-1), np.array([30]), ["a"], toll)

    assert torch.autograd.gradcheck(loss, logits)
    letter_share = 0.5 - torch.autograd.grad(loss(logits), logits)[0][0, :, 1]
    assert letter_share[15:28].sum() > 0.99 * letter_share.sum()
