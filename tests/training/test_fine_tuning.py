import pytest
import torch

from lipray.bundles.parent import plan_job
from lipray.config.recipe import Recipe
from lipray.errors import LiprayError
from lipray.storage import locate
from support.bundles import LETTERS, untrained_bundle
from support.training import flash_dataset, trained


@pytest.fixture
def fine_tuning(tmp_path):
    def plan(parent, texts, task, **model):
        parent.write(locate(tmp_path / "parent"))
        train = {"init_from": str(tmp_path / "parent"), "epochs": 1}
        recipe = Recipe(name="tuned", task=task, data={"source": ""}, train=train, model=model)
        return plan_job(recipe, flash_dataset(tmp_path / "dataset", texts))

    return plan


def test_new_words_start_from_the_parents_layers_and_shared_labels(fine_tuning):
    parent = untrained_bundle("word", ("NO", "STOP", "YES"))
    job = fine_tuning(parent, ["go", "yes"], "word")
    start, theirs = job.new_network().state_dict(), parent.weights()
    assert job.labels == ("go", "yes")
    assert all(torch.equal(start[name], theirs[name]) for name in start if not name.startswith("head."))
    assert torch.equal(start["head.weight"][1], theirs["head.weight"][2])


def test_a_sentence_model_keeps_its_letters_and_gains_new_ones(fine_tuning):
    assert fine_tuning(untrained_bundle(), ["né", "ab"], "sentence").labels == (*LETTERS, "é")


@pytest.mark.parametrize(("theirs", "ours"), [("sentence", "word"), ("word", "sentence")])
def test_a_model_of_one_task_can_start_the_other(fine_tuning, tmp_path, theirs, ours):
    parent = untrained_bundle(theirs)
    job = fine_tuning(parent, ["ab", "ba"], ours, backend={"dropout": 0.3})
    stem = "frontend.stem.0.weight"
    assert job.model.backend.dropout == 0.3
    torch.testing.assert_close(trained(job, tmp_path)[1][stem], parent.weights()[stem], atol=0.02, rtol=0)


def test_another_architecture_is_an_error_and_not_ignored(fine_tuning):
    with pytest.raises(LiprayError, match=r"model\.backend differs"):
        fine_tuning(untrained_bundle(), ["ab"], "sentence", backend={"blocks": 3})


def test_a_parents_custom_backend_must_be_named_by_the_recipe(fine_tuning):
    with pytest.raises(LiprayError, match="would import and run"):
        fine_tuning(untrained_bundle(backend={"kind": "support.backends:PerFrame"}), ["ab"], "sentence")
