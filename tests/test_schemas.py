import json
import re

import pytest
import yaml
from jsonschema import Draft202012Validator
from typer.testing import CliRunner

from lipray.cli.init import init
from lipray.cli.main import app
from lipray.config.data import DataConfig
from lipray.corpora import list_clips
from lipray.corpora.tables import COLUMNS
from lipray.errors import LiprayError
from lipray.schemas import write_schema
from support.corpora import write_folders
from support.needs import ROOT

SCHEMAS = ROOT / "schemas"
RECIPES = [path for path in sorted((ROOT / "jobs").glob("*.yaml")) if not path.name.startswith("runtime-env")]


class EditorLoader(yaml.SafeLoader):
    """Editors read YAML 1.2, in which 3e-4 is a number."""


EditorLoader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^\d+e-?\d+$"), list("0123456789"))


def faults(document, schema):
    Draft202012Validator.check_schema(rules := json.loads(schema.read_text()))
    return [error.message for error in Draft202012Validator(rules).iter_errors(document)]


def faults_in_editor(path):
    """By the schema that the file's first line names."""
    text = path.read_text(encoding="utf-8")
    named = re.match(r"# yaml-language-server: \$schema=(.+)", text)
    assert named, f"{path} names no schema"
    return faults(yaml.load(text, EditorLoader), path.parent / named[1])


def test_the_schemas_are_those_of_the_code(tmp_path):
    assert CliRunner().invoke(app, ["schemas", "--out", str(tmp_path)]).exit_code == 0
    made, kept = ({path.name: path.read_text() for path in each.iterdir()} for each in (tmp_path, SCHEMAS))
    stale = [name for name in made.keys() | kept.keys() if made.get(name) != kept.get(name)]
    assert not stale, "run `make schemas`"


def test_an_unknown_name_is_told_the_known_ones(tmp_path):
    with pytest.raises(LiprayError, match="choose from recipe, cluster"):
        write_schema("recipes", tmp_path)


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_a_recipe_names_its_schema_and_fits_it(recipe):
    assert faults_in_editor(recipe) == []


def test_the_cluster_config_fits_its_schema():
    config = yaml.load((ROOT / "cluster" / "cluster.yaml").read_text(), EditorLoader)
    assert faults(config, SCHEMAS / "cluster.schema.json") == []


@pytest.mark.parametrize("labelled", [False, True])
def test_a_starter_recipe_brings_its_schema_which_finds_a_typo(tmp_path, labelled):
    folder = tmp_path / "唇语"
    init(write_folders(folder, each=2, videos=False) if labelled else folder)
    recipe = folder / "recipe.yaml"
    assert faults_in_editor(recipe) == []
    recipe.write_text(recipe.read_text("utf-8").replace("  split:", "  spilt:"), "utf-8")
    (fault,) = faults_in_editor(recipe)
    assert "spilt" in fault


def test_a_setting_is_described_by_its_docstring():
    settings = json.loads((SCHEMAS / "recipe.schema.json").read_text())["properties"]
    assert settings["storage"]["description"] == "A directory or s3://bucket/prefix."
    assert "pattern" not in settings["name"]  # an editor would refuse a name that is not ASCII


def test_the_manifest_schema_says_what_the_reader_takes(tmp_path):
    schema = SCHEMAS / "manifest.schema.json"
    row = {"path": "a.mp4", "text": "yes", "split": "val", "speaker": 7, "start": 1.5, "end": "1:02"}
    (tmp_path / "clips.jsonl").write_text(json.dumps(row))
    (clip,) = list_clips(DataConfig(source=str(tmp_path / "clips.jsonl")))
    assert (clip.split, clip.speaker, clip.start, clip.end) == ("val", "7", 1.5, 62)
    assert tuple(json.loads(schema.read_text())["properties"]) == tuple(row) == COLUMNS
    assert faults(row, schema) == []
    assert faults({"path": "a.mp4"}, schema) == ["'text' is a required property"]


@pytest.mark.parametrize("kind", ["dataset", "bundle"])
def test_what_the_first_release_stored_fits_the_schemas(kind):
    stored = list((ROOT / "tests" / "fixtures" / "format-1").rglob(f"{kind}.json"))
    assert stored
    for path in stored:
        assert faults(json.loads(path.read_text()), SCHEMAS / f"{kind}.schema.json") == []
