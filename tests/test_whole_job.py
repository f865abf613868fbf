import json
import re
import subprocess
import sys
from importlib.resources import files

from lipray.corpora.drawn import draw_clip

GRAMMAR = """\
#JSGF V1.0;
grammar drawn;
public <sentence> = <subject> <verb> <object>;
<subject> = cats | dogs | hens | mice | owls;
<verb> = draw | find | love | pick | want;
<object> = figs | milk | rain | snow | soup;
"""


def lipray(*arguments, folder):
    done = subprocess.run(
        [sys.executable, "-m", "lipray", *arguments], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def test_the_demo_goes_from_videos_on_s3_to_a_served_model_by_way_of_two_workers(ray_cluster, s3, tmp_path):
    demo = lipray("demo", "--storage", s3, folder=tmp_path)
    assert "drawn, not filmed" in demo.stderr
    assert "with 2 CPU workers" in demo.stderr
    assert f"Model: {s3}/models/demo/v1\nServe it: lipray serve {s3}/models/demo\n" in demo.stdout
    assert int(re.search(r"36 held-out videos, (\d+)% of the words", demo.stdout)[1]) >= 90
    assert list(tmp_path.iterdir()) == []

    draw_clip(tmp_path / "new.mp4", "owls find milk", speaker=1, seed=99)
    assert lipray("predict", f"{s3}/models/demo", "new.mp4", folder=tmp_path).stdout == "owls find milk\n"

    (tmp_path / "cluster.yaml").write_text(f"storage: {s3}")
    (tmp_path / "drawn.jsgf").write_text(GRAMMAR)
    recipe = str(files("lipray.cli") / "templates" / "demo.yaml")
    run = ["run", recipe, "--cluster", "cluster.yaml", "--set", f"data.source={s3}/drawn/manifest.csv"]
    again = lipray(*run, "--json", folder=tmp_path)
    result = json.loads(again.stdout)
    assert result["model"] == f"{s3}/models/demo/v1"
    assert result["metrics"]["test_wer"] <= 0.1
    with_grammar = lipray(*run, "--set", "decode.grammar=drawn.jsgf", folder=tmp_path)
    assert f"lipray models promote {s3}/models/demo v2" in with_grammar.stdout
    for rerun in (again, with_grammar):
        assert "(240 reused)" in rerun.stderr
        assert "Training on" not in rerun.stderr
