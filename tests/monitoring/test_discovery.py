"""Finding what to scrape, on each kind of cluster that lipray renders."""

import yaml

from lipray.config.cluster import Cluster
from lipray.config.loading import load_cluster
from lipray.deploy.kubernetes import ray_cluster
from support.cluster import autoscaled
from support.monitoring import DASHBOARDS, prometheus, shipped_config
from support.needs import ROOT
from support.serving import eventually


def test_a_real_head_lists_its_targets_and_each_takes_the_token(tmp_path):
    nodes = {"cpu": {"instance": "none", "cpus": 1, "max": 1}}
    with autoscaled(Cluster(nodes=nodes, storage="s3://none")) as local:
        config = shipped_config()
        config["global"]["scrape_interval"] = "3s"
        (discovery,) = config["scrape_configs"][0]["http_sd_configs"]
        discovery["url"] = discovery["url"].replace("http://127.0.0.1:8265", local.url)
        discovery["refresh_interval"] = "1s"
        token = (local.folder / ".ray" / "auth_token").read_text()
        with prometheus(tmp_path, config, token + "\n") as server:  # as a shell would write it
            # The node, the autoscaler and the dashboard.
            eventually(lambda: list(server.now('up{job="ray"}', "instance").values()) == [1, 1, 1], 120)


def test_the_pod_monitor_names_a_port_that_every_rendered_pod_has():
    cluster = load_cluster(ROOT / "cluster" / "cluster.yaml")
    rendered = ray_cluster(cluster, cluster.kubernetes)
    (endpoint,) = yaml.safe_load((DASHBOARDS / "podmonitor.yaml").read_text())["spec"]["podMetricsEndpoints"]
    for group in (rendered["spec"]["headGroupSpec"], *rendered["spec"]["workerGroupSpecs"]):
        ports = {
            each["name"]: each["containerPort"]
            for each in group["template"]["spec"]["containers"][0]["ports"]
        }
        assert str(ports[endpoint["port"]]) == group["rayStartParams"]["metrics-export-port"]
    # Unless it is given one, KubeRay keeps the token in a Secret that is named after the cluster.
    secret = rendered["spec"]["authOptions"].get("secretName", rendered["metadata"]["name"])
    assert endpoint["authorization"]["credentials"]["name"] == secret
