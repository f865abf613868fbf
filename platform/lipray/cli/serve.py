"""The verb that answers over HTTP."""

import threading
from typing import Annotated

import typer

from lipray.cli.options import ClusterOption, ModelArgument, TrustOption


def serve(
    model: ModelArgument,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    cluster: ClusterOption = None,
    trust_code: TrustOption = False,
) -> None:
    """Serve a model over HTTP until Ctrl-C."""
    from lipray.config.cluster import Cluster
    from lipray.config.loading import load_cluster
    from lipray.serving.server import serving
    from lipray.stages.runtime import ray_session

    resources = load_cluster(cluster) if cluster else Cluster()
    with ray_session(), serving(model, resources, host=host, port=port, trust_code=trust_code) as url:
        print(f"Serving {model} at {url}", flush=True)
        threading.Event().wait()
