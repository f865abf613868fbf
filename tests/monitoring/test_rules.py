"""promtool checks the config, and plays series through the rules."""

import shutil
import subprocess

import pytest
import yaml

from support.monitoring import DASHBOARDS
from support.needs import program

ALERTS = [
    rule["alert"] for rule in yaml.safe_load((DASHBOARDS / "alerts.yml").read_text())["groups"][0]["rules"]
]
STEPS = 180  # half an hour of scrapes


def counter(name, per_minute, **labels):
    return series(f"ray_lipray_{name}_total", f"0+{per_minute / 6}x{STEPS}", **labels)


def series(name, values, **labels):
    pairs = ",".join(f'{key}="{value}"' for key, value in labels.items())
    return {"series": f"{name}{{{pairs}}}", "values": values}


def requests(per_minute, status=200, **labels):
    return counter("serve_requests", per_minute, status=status, **labels)


def clips(**per_minute):
    return [counter("extract_clips", rate, outcome=outcome) for outcome, rate in per_minute.items()]


def answers(sure, uncertain):
    return [requests(sure, uncertain="false"), requests(uncertain, uncertain="true")]


def waiting(share):
    return [series("ray_lipray_train_waiting_share", f"{share}x{STEPS}")]


UP = series("up", f"1x{STEPS}", job="ray", instance="head")
BLIP = series("ray_lipray_serve_requests_total", "_x150 60x30", status=500)
# What happens for half an hour, and the one alert that fires by then.
CASES = {
    "3 % fail": ([requests(97), requests(3, 503)], "LiprayServerErrors"),
    "all fail": ([requests(3, 500)], "LiprayServerErrors"),
    "1 % fail": ([requests(99), requests(1, 500)], None),
    "a burst of failures passes": ([requests(60), BLIP], None),
    "callers make mistakes": ([requests(10), requests(90, 422), requests(90, 401)], None),
    "10 % are turned away": ([requests(90), requests(10, 429)], "LiprayServerBusy"),
    "2 % are turned away": ([requests(98), requests(2, 429)], None),
    "ten wait": ([counter("serve_queued_seconds", 600, step="crop")], "LiprayLongQueue"),
    "two wait": ([counter("serve_queued_seconds", 120, step="crop")], None),
    "most answers are uncertain": (answers(4, 6), "LiprayUncertainAnswers"),
    "some answers are uncertain": (answers(6, 4), None),
    "a handful of uncertain answers": (answers(0, 0.5), None),
    "15 % of clips are rejected": (clips(decoded=85, no_face=10, unreadable=5), "LiprayClipsRejected"),
    "5 % of clips are rejected": (clips(decoded=5, reused=90, no_face=5), None),
    "training waits": (waiting(0.4), "LiprayTrainingWaitsForData"),
    "training hardly waits": (waiting(0.1), None),
    "a run that waited has ended": ([series("ray_lipray_train_waiting_share", "0.4x120 stale")], None),
    "a node refuses": ([series("up", f"0x{STEPS}", job="ray", instance="worker")], "LiprayNoMetrics"),
    "a node is removed": ([series("up", "1x160 0x5 stale", job="ray", instance="worker")], None),
}


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def play(folder, inputs, query, expected):
    """`expected` has the query's value for each time; None is for no value."""
    checks = [
        {
            "expr": query,
            "eval_time": time,
            "exp_samples": [] if value is None else [{"labels": "{}", "value": value}],
        }
        for time, value in expected.items()
    ]
    test = {
        "rule_files": [str(DASHBOARDS / name) for name in ("rules.yml", "alerts.yml")],
        "evaluation_interval": "10s",
        "group_eval_order": ["lipray-rates", "lipray-alerts"],
        "tests": [{"interval": "10s", "input_series": inputs, "promql_expr_test": checks}],
    }
    (folder / "test.yml").write_text(yaml.safe_dump(test))
    promtool("test", "rules", folder / "test.yml")


def test_the_config_and_its_rules_are_valid(tmp_path):
    shutil.copytree(DASHBOARDS, tmp_path, dirs_exist_ok=True)
    (tmp_path / "ray-token").write_text("token")
    promtool("check", "config", tmp_path / "prometheus.yml")


@pytest.mark.parametrize("case", CASES)
def test_an_alert_fires_only_when_it_should(tmp_path, case):
    inputs, alert = CASES[case]
    firing = 'ALERTS{alertstate="firing"}'
    only_that = f'count(ALERTS{{alertstate="firing", alertname="{alert}"}}) * count({firing})'
    query, at_last = (only_that, 1) if alert else (f"count({firing})", None)
    play(tmp_path, [UP, *inputs], query, {"4m": None, "30m": at_last})


def test_no_alert_is_left_out():
    assert {alert for _, alert in CASES.values() if alert} == set(ALERTS)


def test_finding_no_node_at_all_is_an_alert(tmp_path):
    play(tmp_path, [], 'count(ALERTS{alertstate="firing", alertname="LiprayNoMetrics"})', {"11m": 1})


def test_a_job_that_ends_before_its_first_scrape_has_a_rate(tmp_path):
    job = series("ray_lipray_extract_clips_total", "_x12 120x30", outcome="decoded")
    play(tmp_path, [job], "sum(lipray:extract_clips:rate1m)", {"1m": None, "2m": 2, "2m50s": 2, "3m": 0})


def test_scrapes_that_fail_do_not_make_a_count_new_again(tmp_path):
    job = series("ray_lipray_extract_clips_total", "120x12 stale _x60 120x12", outcome="decoded")
    play(tmp_path, [job], "sum(lipray:extract_clips:rate1m)", {"12m30s": 0})
