import pytest

from lipray.config.loading import load_recipe, vary
from lipray.errors import LiprayError
from lipray.storage import locate
from lipray.tuning.search import Search
from support.bundles import untrained_bundle
from support.tuning import GROWTH, RATE, open_search, write_recipe

GRID = {GROWTH: {"grid": [8, 16]}}


@pytest.mark.parametrize(
    ("tune", "message"),
    [
        ({"space": {"model.backend.grwth": {"grid": [8]}}}, "did you mean model.backend.growth"),
        ({"space": {"growth": {"grid": [8]}}}, "did you mean model.backend.growth"),
        ({"space": {"model.backend.kernels": {"choice": [[3], [3, 4]]}}}, "is '4': .* must be odd"),
        ({"space": {"model.frontend.stem_kernel": {"integer": [3, 7]}}}, "is 4: .* must be odd"),
        ({"space": {"model.backend.dropout": {"uniform": [0, 1]}}}, "dropout is 1.0: .* less than 1"),
        ({"space": {GROWTH: {"uniform": [8, 64]}}}, "growth is 25.8.*integer"),
        ({"space": {RATE: {"log_uniform": [0, 1]}}}, "greater than 0"),
        ({"space": {RATE: {"uniform": [2, 1]}}}, "low below high"),
        ({"space": {RATE: {"loguniform": [1, 2]}}}, "one of grid, choice"),
        ({"space": {RATE: [1, 2]}}, "one of grid, choice"),
        ({"space": {"train": {"seed": {"grid": [1]}}}}, "dotted name"),
        ({"space": {"data.crop.size": {"grid": [48]}}}, "share one dataset"),
        ({"space": {"train.epochs": {"grid": [1, 2]}}, "epochs": 3}, "one length"),
        ({"space": GRID, "stages": [{"space": GRID}]}, "either space or stages"),
        ({"space": GRID, "trails": 3}, "did you mean tune.trials"),
        (
            {
                "stages": [
                    {"space": {"model.input.window": {"grid": [16, 22]}}},
                    {"space": {"model.input.resize": {"grid": [24, 20]}}},
                ]
            },
            "a window of 22 does not fit in a crop resized to 20",
        ),
    ],
)
def test_a_mistake_in_the_space_is_found_when_the_recipe_is_read(tmp_path, tune, message):
    with pytest.raises(LiprayError, match=message):
        load_recipe(write_recipe(tmp_path, tune))


def test_a_back_end_that_cannot_be_imported_fails_before_any_trial(tmp_path, flashing):
    later = {"model.backend.kind": {"choice": ["gru", "nowhere:Nothing"]}}
    with pytest.raises(LiprayError, match="cannot import the back-end nowhere:Nothing"):
        open_search(tmp_path, flashing, {"stages": [{"space": GRID}, {"space": later}]})


def test_an_architecture_that_a_fine_tuning_cannot_have_fails_before_any_trial(tmp_path, flashing):
    untrained_bundle("word", ("a", "b")).write(locate(tmp_path / "old"))
    stages = [{"space": {RATE: {"grid": [1]}}}, {"space": GRID}]
    path = write_recipe(tmp_path, {"stages": stages}, init_from="old")
    with pytest.raises(LiprayError, match=r"model\.backend differs"):
        Search(load_recipe(path, ["model={}"]), flashing)


def test_set_reaches_into_the_space_and_can_turn_the_search_off(tmp_path):
    path = write_recipe(tmp_path, {"space": GRID})
    recipe = load_recipe(path, [f"tune.space.{RATE}={{uniform: [1e-3, 1e-2]}}", "tune.trials=3"])
    (stage,) = recipe.tune.plan()
    assert (list(stage.space), stage.space[RATE].uniform, stage.trials) == ([GROWTH, RATE], (1e-3, 1e-2), 3)
    assert load_recipe(path, ["tune=null"]).tune is None


def test_models_to_fine_tune_are_found_from_the_recipe(tmp_path):
    recipe = load_recipe(write_recipe(tmp_path, {"space": {"train.init_from": {"grid": ["old", None]}}}))
    assert recipe.tune.space["train.init_from"].grid == [str(tmp_path / "old"), None]


def test_varying_a_recipe_changes_nothing_else(tmp_path):
    (tmp_path / "recipe.yaml").write_text("name: ward\ndata: {source: manifest.csv}")
    path = tmp_path / "recipe.yaml"
    assert vary(load_recipe(path), {GROWTH: "7"}) == load_recipe(path, [f"{GROWTH}=7"])
