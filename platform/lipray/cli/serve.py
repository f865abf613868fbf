"""The verb that answers over HTTP."""

import shlex
import threading
from pathlib import Path
from typing import Annotated

import typer

from lipray.cli.options import ClusterOption, ModelArgument, TrustOption, load_resources
from lipray.errors import LiprayError


def serve(
    model: ModelArgument,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs LIPRAY_API_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    tls_cert: Annotated[Path | None, typer.Option(help="Serve HTTPS with this PEM certificate.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its private key, if in a file of its own.")] = None,
    cluster: ClusterOption = None,
    trust_code: TrustOption = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="On a cluster: leave it serving from the head, and exit.")
    ] = False,
) -> None:
    """Serve a model over HTTP, with a web page, until Ctrl-C. A name follows its promoted version."""
    resources = load_resources(cluster)
    if tls_key and not tls_cert:
        raise LiprayError("--tls-key needs its certificate; add --tls-cert")
    tls = (tls_cert, tls_key or tls_cert) if tls_cert else None
    if detach:
        from lipray.serving.detached import deploy

        url = deploy(model, resources, host=host, port=port, tls=tls, trust_code=trust_code)
        print(f"Serving {model} at {url} on the head, until `serve shutdown`")
        _mention_newer(model)
        return

    from lipray.serving.guard import api_key
    from lipray.serving.server import serving

    with serving(model, resources, host=host, port=port, tls=tls, trust_code=trust_code) as url:
        print(f"Serving {model} at {url}", flush=True)
        key = ' -H "Authorization: Bearer $LIPRAY_API_KEY"' if api_key() else ""
        typer.echo(f"Open that in a browser, or run: curl{key} -F file=@VIDEO {url}/v1/predict", err=True)
        _mention_newer(model)
        threading.Event().wait()


def _mention_newer(model: str) -> None:
    """Whoever has just trained again expects the new version, but a name stands for the promoted one."""
    from lipray.bundles.registry import Registry
    from lipray.storage import locate

    registry = Registry(locate(model))
    if (promoted := registry.promoted()) and (newest := registry.names()[-1]) != promoted:
        command = shlex.join(["lipray", "models", "promote", model, newest])
        typer.echo(f"That is {promoted}. To switch to the newer {newest} while it runs: {command}", err=True)
