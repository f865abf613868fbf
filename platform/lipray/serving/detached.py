"""Serving that outlives the job which starts it. Ray keeps that job's code for as long as Serve uses it."""

import os
from pathlib import Path
from typing import Any

import ray
from ray import serve

from lipray.bundles.bundle import read_manifest
from lipray.bundles.registry import resolve
from lipray.config.cluster import Cluster
from lipray.deploy.serve import proxy_environment, proxy_options
from lipray.errors import LiprayError
from lipray.serving.application import Service, application, start
from lipray.serving.guard import api_key
from lipray.serving.server import check_certificate, url_of
from lipray.stages.runtime import has_cluster, ray_session
from lipray.storage import Location, locate


def deploy(
    model: Location,
    cluster: Cluster,
    *,
    host: str,
    port: int,
    tls: tuple[Path, Path] | None = None,
    trust_code: bool = False,
) -> str:
    """Returns the URL once the model is warm. It replaces what was deployed under the cluster's name."""
    if not has_cluster():
        raise LiprayError("--detach needs a cluster to stay on; submit it as a job, or set RAY_ADDRESS")
    if not port:
        raise LiprayError("--detach cannot pick a port; name one with --port")
    api_key("a cluster")
    options = proxy_options(cluster.serve, host, port)
    if tls:
        check_certificate(*tls)
        options["http_options"] |= {
            "ssl_certfile": str(tls[0].resolve()),
            "ssl_keyfile": str(tls[1].resolve()),
        }
    service = Service(model=str(locate(model)), serve=cluster.serve, trust_code=trust_code)
    read_manifest(resolve(model))  # so that a mistyped model is not taken for one that is not shared
    with ray_session():
        whole = application(service)
        serve.start(**options)
        _check_proxy(options["http_options"], proxy_environment(cluster.serve))
        start(whole, cluster.name, "/")
    return url_of(host, port, bool(tls))


def _check_proxy(http: dict[str, Any], environment: dict[str, str]) -> None:
    """A Serve that was running already ignores new options, and might take uploads unguarded."""
    client: Any = serve.context._get_global_client()
    names = list(environment)
    found = ray.get(client._controller.__ray_call__.remote(lambda _: {n: os.environ.get(n) for n in names}))
    if found != environment or not http.items() <= dict(client.http_config).items():
        raise LiprayError(
            "Serve is running on this cluster with another address or other upload limits; "
            "give the same ones, or end all its applications with `serve shutdown`"
        )
