"""What the command line tells someone who has a second version."""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest
from typer.testing import CliRunner

from lipray.bundles.registry import Registry
from lipray.cli import serve
from lipray.cli.main import app
from lipray.serving import server
from support.bundles import untrained_bundle


@pytest.fixture
def name(tmp_path):
    registry = Registry.of(tmp_path, "ward")
    for labels in ("ab", "abc"):
        registry.promote_if_first(registry.add(untrained_bundle("word", tuple(labels))))
    return registry.folder


def lipray(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_the_list_shows_that_a_version_knows_more_labels(name):
    first, second = lipray("models", "list", name).stdout.splitlines()
    assert "2 labels" in first
    assert "3 labels" in second


def test_a_folder_above_or_below_the_name_has_no_versions(name):
    for folder in (name.parent, name / "v2"):
        for verb in (["list", folder], ["promote", folder, "v2"]):
            assert "give STORAGE/models/NAME" in str(lipray("models", *verb).exception)


def test_serving_mentions_a_newer_version_and_promoting_the_way_back(name, monkeypatch):
    monkeypatch.setattr(server, "serving", lambda *_, **__: nullcontext("URL"))
    monkeypatch.setattr(serve, "threading", Mock())
    monkeypatch.setenv("LIPRAY_API_KEY", "sesame")
    said = lipray("serve", name).stderr
    assert f"lipray models promote {name} v2" in said
    assert "Bearer $LIPRAY_API_KEY" in said
    assert f"lipray models promote {name} v1" in lipray("models", "promote", name, "v2").stderr
    for model in (name, name / "v1"):
        done = lipray("serve", model)
        assert (done.exit_code, "promote" in done.stderr) == (0, False)
