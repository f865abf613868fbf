"""The application as a Serve config deploys it on a cluster: behind Serve's proxy."""

import io

import httpx
import yaml
from ray import serve
from ray.serve.schema import ServeDeploySchema

from lipray import Recognizer
from lipray.config.cluster import Cluster
from lipray.deploy.files import render
from lipray.deploy.node import merge
from lipray.storage import locate
from support.bundles import untrained_bundle
from support.processes import descendants
from support.s3 import free_ports
from support.serving import eventually, post, video

KEY = {"LIPRAY_API_KEY": "sesame"}  # which a real node has from its start
PATIENCE = {"RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60"}  # for a slow machine


def test_the_rendered_config_deploys_it_and_no_upload_is_hoarded_or_put_where_it_could_spill(
    ray_cluster, tmp_path
):
    untrained_bundle().write(locate(tmp_path))
    (port,) = free_ports(1)
    cluster = Cluster(model=str(tmp_path), serve={"cropping": {"cpus": 1}, "max_upload_mb": 30})
    here = {
        "http_options": {"host": "127.0.0.1", "port": port},
        "controller_options": {"runtime_env": {"env_vars": KEY | PATIENCE}},
    }
    config = merge(yaml.safe_load(render(cluster)["serve.yaml"]), here)
    serve.start(**{name: value for name, value in config.items() if name != "applications"})
    try:
        serve.context._get_global_client().deploy_apps(ServeDeploySchema(**config))
        eventually(
            lambda: serve.status().applications["lipray"].status not in ("NOT_STARTED", "DEPLOYING"), 300
        )
        assert serve.status().applications["lipray"].message == ""
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client:
            eventually(lambda: client.get("/healthz").status_code == 200)
            (proxy,) = descendants("ray::ProxyActor")
            untouched = object_store_bytes(proxy)
            assert post(client, video()).status_code == 401
            client.headers["Authorization"] = "Bearer sesame"
            assert (
                post(client, video()).json()["text"]
                == Recognizer.load(tmp_path).predict(io.BytesIO(video())).text
            )

            assert post(client, video() + bytes(25 * 10**6)).status_code == 200
            assert object_store_bytes(proxy) == untouched
            before = proxy.memory_info().rss
            assert client.post("/v1/predict", content=iter([bytes(10**6)] * 300)).status_code == 413
            assert proxy.memory_info().rss - before < 50e6
    finally:
        serve.shutdown()


def object_store_bytes(process):
    """How much of it the process has ever touched."""
    return sum(each.rss for each in process.memory_maps() if "plasma" in each.path)
