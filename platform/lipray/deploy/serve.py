"""The Serve config."""

from typing import Any

from lipray.config.cluster import Cluster, ServeResources
from lipray.serving.guard import SETTINGS_VARIABLE

PORT = 8000
KEEP_ALIVE_SECONDS = 90  # longer than load balancers keep an idle connection, so that they close it first
GUARD = {"RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "lipray.serving.guard.proxy_middleware"}
GUARD_SETTINGS = {"max_requests", "max_long_requests", "max_upload_mb", "deadline_seconds"}


def serve_config(cluster: Cluster) -> dict[str, Any]:
    """The API key is not in it: without one in the nodes' environment, neither proxy nor API starts."""
    application = {
        "name": cluster.name,
        "route_prefix": "/",
        "import_path": "lipray.serving.application:application",
        "args": cluster.model_dump(include={"model", "trust_code", "serve"}, exclude_none=True),
    }
    return proxy_options(cluster.serve, "0.0.0.0", PORT) | {"applications": [application]}


def proxy_options(settings: ServeResources, host: str, port: int) -> dict[str, Any]:
    """The top of a Serve config, and also the arguments of `serve.start`."""
    return {
        "proxy_location": "HeadOnly",  # the one node whose address stays
        "http_options": {"host": host, "port": port, "keep_alive_timeout_s": KEEP_ALIVE_SECONDS},
        "controller_options": {"runtime_env": {"env_vars": proxy_environment(settings)}},
    }


def proxy_environment(settings: ServeResources) -> dict[str, str]:
    return GUARD | {SETTINGS_VARIABLE: settings.model_dump_json(include=GUARD_SETTINGS)}
