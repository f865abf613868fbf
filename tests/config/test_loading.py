import pytest

from lipray.cli.options import load_job
from lipray.config.loading import load_cluster, load_recipe
from lipray.errors import LiprayError
from lipray.storage import locate, publish

MINIMAL = "name: ward\ndata:\n  source: clips/manifest.csv\n"
BILLION = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))


@pytest.fixture
def load(tmp_path):
    def load(text=MINIMAL, *overrides, encoding="utf-8"):
        (tmp_path / "recipe.yaml").write_bytes(text.encode(encoding))
        return load_recipe(tmp_path / "recipe.yaml", overrides)

    return load


def test_paths_in_the_file_start_from_the_file(load, tmp_path):
    recipe = load()
    assert recipe.data.source == str(tmp_path / "clips/manifest.csv")
    assert recipe.storage == str(tmp_path / "runs")


def test_a_linked_manifest_stays_in_the_folder_of_the_link(load, tmp_path):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips" / "manifest.csv").symlink_to(tmp_path / "cache.csv")
    assert load().data.source == str(tmp_path / "clips/manifest.csv")


def test_paths_in_set_start_from_the_working_directory(load, tmp_path_factory, monkeypatch):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    monkeypatch.chdir(elsewhere)
    assert load(MINIMAL, "data.source=take #2: b.csv").data.source == str(elsewhere / "take #2: b.csv")
    assert load(MINIMAL, "storage=s3://bucket/lips").storage == "s3://bucket/lips"


def test_only_the_paths_that_are_set_start_from_there(load, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(elsewhere := tmp_path_factory.mktemp("elsewhere"))
    recipe = load(MINIMAL + "storage: grid\n", "name=grid", "decode={grammar: g.jsgf}")
    assert (recipe.storage, recipe.decode.grammar) == (str(tmp_path / "grid"), str(elsewhere / "g.jsgf"))


def test_set_leaves_the_other_users_of_an_alias_alone(load):
    text = MINIMAL + "  lrw1000: &window {window_frames: 20}\n  grid: *window\n"
    data = load(text, "data.grid.window_frames=9").data
    assert (data.grid.window_frames, data.lrw1000.window_frames) == (9, 20)


def test_set_takes_numbers_switches_lists_and_null(load):
    changes = ["train.learning_rate=1e-4", "model.backend.se=false", "model.backend.kernels=[3, 7]"]
    recipe = load(MINIMAL, *changes, "train.clip_norm=null")
    assert (recipe.train.learning_rate, recipe.train.clip_norm) == (1e-4, None)
    assert (recipe.model.backend.se, recipe.model.backend.kernels) == (False, (3, 7))


def test_phrases_that_yaml_would_convert_stay_text(load):
    assert load(MINIMAL + "decode:\n  phrases: [yes, no, 007, 1:30]\n").decode.phrases == [
        "yes",
        "no",
        "007",
        "1:30",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_reads_the_same(load, encoding):
    assert load(MINIMAL.replace("\n", "\r\n"), encoding=encoding) == load()


def test_a_section_that_is_all_comments_means_its_defaults(load):
    assert load(MINIMAL + "train:\n  # epochs: 5\nmodel:\n  backend:\n    # se: false\n") == load()


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (MINIMAL, ["train.epoch=5"], "train.epoch is not a setting; did you mean train.epochs?"),
        (MINIMAL + "epochs: 5\n", [], "did you mean train.epochs?"),
        (MINIMAL.replace("source", "sorce"), [], "did you mean data.source?"),
        ("name: ward\n", [], "data is not set"),
        (MINIMAL, ["train.epochs=0"], "train.epochs is '0': input should be greater than 0"),
        (MINIMAL, ["train.epochs"], "needs the form key=value"),
        (MINIMAL, ["model.backend.kernels=[4]"], "must be odd"),
        (MINIMAL, ["model.backend.kind=lstm"], "choose from partially_dense"),
        (MINIMAL, ["model.input.window=500"], "does not fit"),
        (MINIMAL, ["model.boundaries=true"], "needs task: word"),
        (MINIMAL, ["name=../up"], "name is '../up': remove any spaces and special characters"),
        (MINIMAL, ["storage=gs://bucket"], "give a directory or s3://"),
        (MINIMAL + "name: again\n", [], "line 4: name is set twice"),
        ("", [], "holds no settings"),
        (MINIMAL + "train:\n\tepochs: 5\n", [], "replace each tab"),
        (MINIMAL.replace("name: ", "name:\xa0"), [], "replace each no-break space"),
        (MINIMAL + "train: {epochs:5}\n", [], "line 4: in braces, write each entry as `key: value`"),
        (MINIMAL, ["model.backend={dropout: 0,2}"], "decimals with a point"),
        (MINIMAL + "decode: {boost: {tea, water}}\n", [], "line 4: in braces"),
        (MINIMAL + "train:\n  epochs:5\n", [], "train is 'epochs:5': this is a section"),
        (MINIMAL + "decode: {words: [null, eins]}\n", [], "decode.words.0 is None: put quotes around it"),
        (MINIMAL + "decode: {boost: [tea]}\n", ["decode.boost.water=2"], "decode.boost has no part water"),
        (MINIMAL + "train: {epochs: !!int many}\n", [], "line 4: this is no int"),
        (MINIMAL, ["storage="], "storage is '': it is empty"),
        (MINIMAL + "storage: $HOME/runs\n", [], "variables are not expanded"),
        (MINIMAL + "storage: “runs”\n", [], "curly quotes"),
        (MINIMAL + "storage: s3:/bucket/lips\n", [], "write s3://bucket/prefix"),
        (MINIMAL + "storage: D:\\runs\n", [], "a Windows path"),
        (MINIMAL + "storage: ~runs\n", [], "there is no such user"),
        (MINIMAL, ["decode.words=" + "[" * 400 + "]" * 400], "nested too deeply"),
        (MINIMAL + "decode: {words: &all [*all]}\n", [], "aliases repeat over"),
        (MINIMAL + "a0: &a0 [x]\n" + BILLION, [], "aliases repeat over 100,000 values"),
    ],
)
def test_a_mistake_is_named_in_one_line(load, text, overrides, message):
    with pytest.raises(LiprayError) as error:
        load(text, *overrides)
    assert message in str(error.value)
    assert "\n" not in str(error.value)


def test_a_cluster_config_is_as_strict_as_a_recipe(tmp_path):
    (tmp_path / "cluster.yaml").write_text("train: {worker: 2}")
    with pytest.raises(LiprayError, match=r"did you mean train\.workers"):
        load_cluster(tmp_path / "cluster.yaml")


def test_a_recipe_on_s3_runs_as_a_search_wrote_it(s3):
    publish(locate(f"{s3}/winner.yaml"), f"name: a\nstorage: {s3}\ndata: {{source: /mnt/a.csv}}".encode())
    recipe, _ = load_job(f"{s3}/winner.yaml", [], None)
    assert (recipe.storage, recipe.data.source) == (s3, "/mnt/a.csv")
    publish(locate(f"{s3}/relative.yaml"), MINIMAL.encode())
    with pytest.raises(LiprayError, match="absolute paths"):
        load_job(f"{s3}/relative.yaml", [], None)


def test_storage_in_the_working_directory_leaves_the_corpus_beside_the_recipe(load, tmp_path, monkeypatch):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    recipe = load("name: ward\ndata: {source: .}", "storage=.")
    assert (recipe.data.source, recipe.storage) == (str(tmp_path), str(elsewhere))
