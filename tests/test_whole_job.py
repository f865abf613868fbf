import json
import subprocess
import sys
from importlib.resources import files

import httpx

from lipray.corpora.drawn import GRAMMAR, draw_clip, draw_corpus
from lipray.serving.server import serving
from lipray.storage import files_under, locate, publish


def lipray(*arguments, folder):
    done = subprocess.run(
        [sys.executable, "-m", "lipray", *arguments], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def test_videos_on_s3_become_a_served_model_by_way_of_two_workers(ray_cluster, s3, tmp_path):
    corpus, here = tmp_path / "corpus", tmp_path / "here"
    draw_corpus(corpus, clips=160)
    for path in files_under(locate(corpus)):
        publish(locate(s3) / "corpus" / path.relative_to(corpus).as_posix(), path.read_bytes())
    here.mkdir()
    (here / "cluster.yaml").write_text(f"storage: {s3}\ntrain: {{workers: 2}}")
    (here / "drawn.jsgf").write_text(GRAMMAR)
    draw_clip(here / "new.mp4", "owls find milk", speaker=1, seed=99)
    recipe = str(files("lipray.cli") / "templates" / "demo.yaml")
    run = ["run", recipe, "--cluster", "cluster.yaml", "--set", f"data.source={s3}/corpus/manifest.csv"]

    first = lipray(*run, "--json", folder=here)
    result = json.loads(first.stdout)
    assert "with 2 CPU workers" in first.stderr
    assert result["model"] == f"{s3}/models/demo/v1"
    assert result["metrics"]["test_wer"] <= 0.1

    with serving(f"{s3}/models/demo", port=0) as url:
        upload = {"file": (here / "new.mp4").read_bytes()}
        served = httpx.post(f"{url}/v1/predict", files=upload, timeout=60, trust_env=False).json()
    assert served["text"] == "owls find milk"
    assert lipray("predict", f"{s3}/models/demo", "new.mp4", folder=here).stdout == "owls find milk\n"

    again = lipray(*run, folder=here)
    assert again.stdout.endswith(f"Model: {s3}/models/demo/v1\nServe it: lipray serve {s3}/models/demo\n")
    with_grammar = lipray(*run, "--set", "decode.grammar=drawn.jsgf", folder=here)
    assert f"lipray models promote {s3}/models/demo v2" in with_grammar.stdout
    for rerun in (again, with_grammar):
        assert "(160 reused)" in rerun.stderr
        assert "Training on" not in rerun.stderr
    assert sorted(path.name for path in here.iterdir()) == ["cluster.yaml", "drawn.jsgf", "new.mp4"]
