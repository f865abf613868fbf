"""Real jobs run and end; then a real Prometheus is asked what each panel asks."""

import json
import re
import subprocess
import sys
from types import SimpleNamespace
from urllib.parse import quote

import httpx
import pytest
import ray
import yaml
from ray._raylet import AuthenticationTokenLoader

from lipray.stages.metrics import record_training
from lipray.storage import locate
from support.bundles import untrained_bundle
from support.monitoring import DASHBOARDS, prometheus, shipped_config
from support.serving import eventually, ready_crop
from support.training import TINY

BOARDS = [json.loads(path.read_text()) for path in sorted((DASHBOARDS / "grafana").glob("*.json"))]
QUERIES = {
    f"{board['uid']}: {panel['title']} {target['refId']}": target["expr"]
    for board in BOARDS
    for panel in board["panels"]
    for target in panel["targets"]
}
NAME = "läppar"  # Ray itself takes only ASCII labels
PRIVATE = "confidential"
LIPRAY = [sys.executable, "-m", "lipray"]


@pytest.fixture(scope="module")
def watched(ray_cluster, tmp_path_factory):
    """Prometheus, and the answers that the server gave. Every process that counted has ended."""
    folder, config = tmp_path_factory.mktemp("watched"), shipped_config()
    (job,) = config["scrape_configs"]
    del job["http_sd_configs"]  # an embedded Ray has no dashboard to list its nodes
    job["static_configs"] = [{"targets": [metrics_address()]}]
    token = AuthenticationTokenLoader.instance().get_raw_token(ignore_auth_mode=True)
    with prometheus(folder, config, token) as server:
        with subprocess.Popen([*LIPRAY, "run", write_recipe(folder)]) as training:
            answers = serve_briefly(folder / "bundle")
            eventually(lambda: server.now("up", "job") == {"ray": 1})
            run_short_trial()
        assert training.returncode == 0
        yield SimpleNamespace(prometheus=server, answers=answers)


def metrics_address():
    return f"127.0.0.1:{ray.nodes()[0]['MetricsExportPort']}"


def write_recipe(folder):
    """Of twelve clips, one is missing and one is found to be damaged."""
    splits = ["train"] * 8 + ["val", "test"] + ["train"] * 2
    rows = [f"{PRIVATE}{n}.npy,{PRIVATE} {'ab'[n % 2]},{split}\n" for n, split in enumerate(splits)]
    (folder / "manifest.csv").write_text("path,text,split\n" + "".join(rows))
    for number in range(10):
        (folder / f"{PRIVATE}{number}.npy").write_bytes(ready_crop(seed=number))
    (folder / f"{PRIVATE}10.npy").write_text("no crop")
    recipe = {"name": NAME, "task": "word", "data": {"source": "manifest.csv"}, "model": TINY}
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe | {"train": {"epochs": 2, "batch_size": 4}}))
    return folder / "recipe.yaml"


def run_short_trial():
    """Tune ends a trial by killing its actor."""

    @ray.remote(num_cpus=0)
    class Trial:
        def train(self):
            record_training(SimpleNamespace(step=20, loss=1.5, last_epoch=None), NAME, trial="7")

    trial = Trial.remote()
    ray.get(trial.train.remote())
    ray.kill(trial)


def serve_briefly(bundle):
    untrained_bundle("word", ("a", "b"), name="watched").write(locate(bundle))
    (cluster := bundle.with_name("cluster.yaml")).write_text("serve: {cropping: {cpus: 1}, max_upload_mb: 1}")
    command = [*LIPRAY, "serve", bundle, "--port", "0", "--cluster", cluster]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:

                def post(content):
                    return client.post("/v1/predict", files={"file": (f"{PRIVATE}.mp4", content)})

                assert post(b"no video").status_code == 422
                assert post(bytes(1_000_001)).status_code == 413
                return [post(ready_crop(seed=seed)).raise_for_status().json() for seed in range(3)]
        finally:
            server.terminate()


def comes_to(expected, ask):
    """Figures take a scrape or two to arrive."""
    try:
        eventually(lambda: ask() == expected)
    finally:
        assert ask() == expected


@pytest.mark.parametrize("panel", QUERIES)
def test_a_panel_has_data(watched, panel):
    query = re.sub(r"\$\w+", ".*", QUERIES[panel])  # every variable at All
    eventually(lambda: watched.prometheus.plotted(query))


def test_each_variable_is_defined_and_offers_values(watched):
    for board in BOARDS:
        variables = {each["name"]: each for each in board["templating"]["list"]}
        assert set(re.findall(r"\$\{?(\w+)", json.dumps(board["panels"]))) == variables.keys()
        for series, label in re.findall(r"label_values\((\w+), (\w+)\)", json.dumps(variables)):
            eventually(lambda: watched.prometheus.ask(f"label/{label}/values", **{"match[]": series}))  # noqa: B023


def test_every_clip_of_a_short_job_is_counted(watched):
    query = f'sum by (outcome) (ray_lipray_extract_clips_total{{recipe="{quote(NAME)}"}})'
    comes_to({"decoded": 10, "missing": 1, "unreadable": 1}, lambda: watched.prometheus.now(query, "outcome"))


def test_the_last_step_of_a_run_and_of_a_killed_trial_is_kept(watched):
    query = f'last_over_time(ray_lipray_train_step{{recipe="{quote(NAME)}"}}[1h])'
    comes_to({"": 4, "7": 20}, lambda: watched.prometheus.now(query, "trial"))


def test_answers_and_errors_are_counted_once(watched):
    ask, requests = watched.prometheus.now, "ray_lipray_serve_requests_total"
    ours = f'{requests} and on (WorkerId) {requests}{{model="watched/bundle"}}'  # other tests share this Ray
    comes_to({"200": 3, "413": 1, "422": 1}, lambda: ask(f"sum by (status) ({ours})", "status"))
    assert ask(f"sum by (reason) ({ours})", "reason") == {"": 4, "unreadable": 1}
    uncertain = ask(f"sum by (uncertain) ({ours})", "uncertain").get("true", 0)
    assert uncertain == sum(answer["uncertain"] for answer in watched.answers)


def test_every_step_of_serving_is_timed(watched):
    query = "ray_lipray_serve_step_seconds_count"
    comes_to({"request", "crop", "network", "decode"}, lambda: watched.prometheus.now(query, "step").keys())


def test_no_label_holds_a_file_name_or_text_and_none_is_read_without_the_token(watched):
    series = watched.prometheus.ask("series", **{"match[]": '{__name__=~"ray_.*"}'})
    assert any(each["__name__"].startswith("ray_lipray") for each in series)
    assert PRIVATE not in json.dumps(series)
    assert httpx.get(f"http://{metrics_address()}/metrics", trust_env=False, timeout=60).status_code == 401
