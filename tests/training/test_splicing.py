import numpy as np
import pytest

from lipray.models.network import Network
from lipray.training.feed import Example, Feed, read_with_arrow
from lipray.training.runs import Run
from lipray.training.splicing import find_cuts, splice
from lipray.training.team import Team
from support.training import CALM, CPU, NO_DROPOUT, Killed, die_after, flash_dataset, plan, trained

SENTENCES = ("b c", "c b", "bc b", "c bc c")


def clip(text, greys, cuts):
    return Example("", text, np.array(greys, np.uint8).reshape(-1, 1, 1), None, cuts)


def test_a_splice_joins_words_and_their_frames_in_the_first_clips_light():
    first = clip("one two three", [8, 9, 10, 11, 12], (2, 4))
    second = clip("four five six", [100, 106, 97, 99, 98], (1, 3))
    early, late = splice(first, second, 0.1), splice(first, second, 0.9)
    assert (early.text, early.pixels.ravel().tolist()) == ("one five six", [8, 9, 16, 7, 9, 8])
    assert (late.text, late.pixels.ravel().tolist()) == ("one two six", [8, 9, 10, 11, 9, 8])


@pytest.mark.parametrize("cuts", [(), (0,)])
def test_a_clip_whose_words_were_not_found_is_not_spliced(cuts):
    first = clip("one two", [1, 2], (1,))
    assert splice(first, clip("three four", [3, 4], cuts), 0.5) is first


def test_a_network_finds_the_spaces_and_a_resumed_run_cuts_at_the_same_ones(tmp_path):
    settings = {"epochs": 80, "learning_rate": 1e-2, "augment": CALM, "checkpoint_minutes": 1e-9}
    job = plan(flash_dataset(tmp_path / "dataset", SENTENCES), model=NO_DROPOUT, **settings)
    whole, weights = trained(job, tmp_path / "undisturbed")
    with pytest.raises(Killed):
        trained(job, tmp_path, report=die_after(100))
    assert Run.open(tmp_path, "tiny", job).furthest_checkpoint()[1]["cuts"].any()
    resumed, _ = trained(job, tmp_path)
    assert [epoch.val_loss for epoch in resumed.history] == [epoch.val_loss for epoch in whole.history]

    network, examples = (
        Network(job.model, job.task, len(job.labels)),
        Feed(job, read_with_arrow, Team(CPU)).held,
    )
    network.load_state_dict(weights)
    for example, cuts in zip(examples, find_cuts(network, examples, job, Team(CPU)).tolist(), strict=True):
        shown = [3.5 + 4 * place for place, character in enumerate(example.text) if character == " "]
        assert cuts[: len(shown)] == pytest.approx(shown, abs=2.5)
