import json
import os
import subprocess
import sys

import numpy as np

from support.s3 import free_ports, s3_environment


def lipray(*arguments, **environment):
    command = [sys.executable, "-m", "lipray", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)


def write_recipe(folder):
    for seed, name in enumerate("ab"):
        np.save(folder / name, np.random.default_rng(seed).integers(0, 256, (9, 96, 96), np.uint8))
    (folder / "list.csv").write_text("path,text,split\na.npy,yes,train\nb.npy,no,val\n")
    (folder / "recipe.yaml").write_text("name: tiny\ndata: {source: list.csv}\n")
    return folder / "recipe.yaml"


def test_the_verbs_print_one_json_object_and_nothing_else(ray_cluster, tmp_path):
    recipe = write_recipe(tmp_path)
    extracted = lipray("extract", recipe, "--json")
    assert extracted.stderr == ""
    assert json.loads(extracted.stdout).items() >= {"kept": 2, "rejected": 0, "reused": 0}.items()
    (tmp_path / "runs/datasets/tiny/shards/.left-by-a-killed-worker.draft").write_bytes(b"pixels")
    assert json.loads(lipray("clean", recipe, "--json").stdout)["files"] == 1


def test_an_s3_outage_fails_the_job_in_two_lines(ray_cluster, tmp_path):
    nobody_listens = s3_environment(*free_ports(1)) | {"AWS_MAX_ATTEMPTS": "1"}
    failed = lipray("extract", write_recipe(tmp_path), "--set", "storage=s3://tests/x", **nobody_listens)
    assert failed.returncode
    assert "S3 failed" in failed.stderr
    assert len(failed.stderr.splitlines()) == 2
