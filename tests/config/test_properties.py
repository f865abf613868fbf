import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipray.config.loading import load_cluster, load_recipe
from lipray.errors import LiprayError
from support.properties import mangled, seeded

RECIPE = """name: ward
data: {source: a.csv, split: {test_speakers: &some [s1, s2]}}
train:
  epochs: 3
decode:
  words: *some
  boost: {tea: 2}
tune: {space: {train.seed: {grid: [1, 2]}}}
"""
CLUSTER = """nodes:
  cpu: &node {cpus: 4, max: 2, pod: {when: 2024-01-01, containers: [{name: ray}]}}
  gpu: {<<: *node, gpus: 1}
"""
PIECES = [
    "",
    *"[]{}:,-?~&*!|>'\"%@#=.\n\t\0 09é",
    ": ",
    "null",
    "<<: ",
    "!!int ",
    "!!map ",
    "!!set ",
    "1e999",
]
KEYS = [
    "name",
    "storage",
    "train",
    "train.epochs",
    "decode.words",
    "decode.boost.tea",
    "tune.space.train.seed",
]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def saved(text, path=tmp_path_factory.mktemp("config") / "config.yaml"):  # noqa: B008
        path.write_text(text)
        return path

    return saved


@seeded(50)
@given(
    rate=st.floats(1e-9, 1e9),
    speakers=st.lists(st.sampled_from(["no", "007", "1e3", "null", "~", "a: b", "#1", "Zoë", "1:30"])),
    file=st.from_regex(r"[a-z0-9][a-z0-9 #:=,\[\]{}'é]*\.csv", fullmatch=True).filter(
        lambda f: "s3:" not in f
    ),
)
def test_what_is_set_is_what_is_read(saved, rate, speakers, file):
    changes = {
        "train.learning_rate": rate,
        "data.split.test_speakers": json.dumps(speakers),
        "data.source": file,
    }
    recipe = load_recipe(saved(RECIPE), [f"{key}={value}" for key, value in changes.items()])
    assert (recipe.train.learning_rate, list(recipe.data.split.test_speakers)) == (rate, speakers)
    assert recipe.data.source.endswith(f"/{file}")
    assert (recipe.train.epochs, recipe.decode.words) == (3, ["s1", "s2"])


@seeded(150)
@given(key=st.sampled_from(KEYS), data=st.data())
def test_any_set_gives_a_recipe_or_a_message(saved, key, data):
    with suppress(LiprayError):
        load_recipe(saved(RECIPE), [data.draw(mangled(f"{key}=[1, {{a: b}}]", PIECES))])


@pytest.mark.parametrize(("load", "clean"), [(load_recipe, RECIPE), (load_cluster, CLUSTER)])
@seeded(200)
@given(data=st.data())
def test_a_mangled_file_gives_a_config_or_a_message(saved, load, clean, data):
    with suppress(LiprayError):
        load(saved(data.draw(mangled(clean, PIECES))))
