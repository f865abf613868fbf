"""The application as a Serve config deploys it on a cluster: behind Serve's proxy."""

import io

import httpx
import psutil
from ray import serve
from ray.serve.schema import ServeDeploySchema

from lipray import Recognizer
from lipray.storage import locate
from support.bundles import untrained_bundle
from support.s3 import free_ports
from support.serving import eventually, post, video

KEY = {"LIPRAY_API_KEY": "sesame"}
PROXY_ENVIRONMENT = KEY | {
    "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "lipray.serving.guard.proxy_middleware",
    "LIPRAY_SERVE": '{"max_upload_mb": 5}',
}


def test_a_serve_config_deploys_it_and_the_proxy_holds_no_oversized_upload(ray_cluster, tmp_path):
    untrained_bundle().write(locate(tmp_path))
    (port,) = free_ports(1)
    application = {
        "import_path": "lipray.serving.application:application",
        "args": {"model": str(tmp_path), "serve": {"cropping": {"cpus": 1}}},
        "runtime_env": {"env_vars": KEY},
    }
    serve.start(
        http_options={"host": "127.0.0.1", "port": port},
        controller_options={"runtime_env": {"env_vars": PROXY_ENVIRONMENT}},
    )
    try:
        serve.context._get_global_client().deploy_apps(ServeDeploySchema(applications=[application]))
        eventually(
            lambda: serve.status().applications["default"].status not in ("NOT_STARTED", "DEPLOYING"), 300
        )
        assert serve.status().applications["default"].message == ""
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client:
            eventually(lambda: client.get("/healthz").status_code == 200)
            assert post(client, video()).status_code == 401
            client.headers["Authorization"] = "Bearer sesame"
            assert (
                post(client, video()).json()["text"]
                == Recognizer.load(tmp_path).predict(io.BytesIO(video())).text
            )

            (proxy,) = [each for each in psutil.Process().children(True) if "ProxyActor" in each.name()]
            before = proxy.memory_info().rss
            assert client.post("/v1/predict", content=iter([bytes(10**6)] * 300)).status_code == 413
            assert proxy.memory_info().rss - before < 50e6
    finally:
        serve.shutdown()
