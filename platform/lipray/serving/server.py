"""Serving for as long as a block of code runs.

The API listens in this process, and not behind Serve's proxy, which saves two processes and a hop.
"""

import asyncio
import socket
import ssl
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import uvicorn
from ray import serve
from ray.serve.handle import DeploymentHandle

from lipray.config.cluster import Cluster
from lipray.deploy.serve import KEEP_ALIVE_SECONDS
from lipray.errors import LiprayError
from lipray.progress import console
from lipray.serving.api import create_api
from lipray.serving.application import Service, start, workers
from lipray.serving.dispatch import Dispatcher
from lipray.serving.guard import api_key, is_loopback
from lipray.stages.runtime import ray_session
from lipray.storage import Location, locate

DRAIN_SECONDS = 5  # that requests under way are given when the server stops


@contextmanager
def serving(
    model: Location,
    cluster: Cluster = Cluster(),  # noqa: B008 (frozen)
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    tls: tuple[Path, Path] | None = None,
    trust_code: bool = False,
) -> Iterator[str]:
    """Yields the URL once the model is warm. Port 0 picks a free one; `tls` is a certificate and its key."""
    key = api_key(None if is_loopback(host) else f"the address {host!r}")
    if tls:
        check_certificate(*tls)
    service = Service(model=str(locate(model)), serve=cluster.serve, trust_code=trust_code)
    version = service.first_version()
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        console.print(f"Starting Ray and warming up {version}")
        stack.enter_context(ray_session())
        dispatcher = stack.enter_context(_deployed(service, version))
        certificate, private_key = tls or (None, None)
        config = uvicorn.Config(
            create_api(dispatcher, service.serve, key),
            ssl_certfile=certificate,
            ssl_keyfile=private_key,
            log_level="error",
            access_log=False,
            ws="none",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        stack.enter_context(_answering(uvicorn.Server(config), listener, dispatcher))
        yield url_of(host, listener.getsockname()[1], bool(tls))


def url_of(host: str, port: int, tls: bool) -> str:
    name = f"[{host}]" if ":" in host else host
    return f"{'https' if tls else 'http'}://{name}:{port}"


def check_certificate(certificate: Path, key: Path) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise LiprayError(
            f"cannot serve TLS with {certificate} and {key} ({error}); "
            "give a certificate and its unencrypted key, both as PEM"
        ) from None


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise LiprayError(
            f"cannot listen on {host}:{port} ({cause}); give another --host or --port"
        ) from None


@contextmanager
def _deployed(service: Service, version: str) -> Iterator[Dispatcher]:
    """On a shared cluster, whatever else Serve is running is left alone."""
    name = f"lipray-{uuid4().hex[:8]}"
    cropping, _ = workers(service, version)
    if ours := serve.context._get_global_client(raise_if_no_controller_running=False) is None:
        serve.start(proxy_location="Disabled")
    try:
        start(cropping, name, route_prefix=None)
        # Not the handles that Serve gives out: it would close those after their event loop has ended.
        handles = DeploymentHandle[Any]("Cropping", name), DeploymentHandle[Any]("Network", name)
        yield Dispatcher(service.model, version, *handles, service.serve)
    finally:
        if ours and serve.status().applications.keys() <= {name}:
            serve.shutdown()
        else:
            serve.delete(name)


@contextmanager
def _answering(server: uvicorn.Server, listener: socket.socket, dispatcher: Dispatcher) -> Iterator[None]:
    async def answer() -> None:
        starting = asyncio.create_task(dispatcher.start())
        while not (await asyncio.wait([starting], timeout=0.1))[0]:
            if server.should_exit:  # Ctrl-C
                return
        await starting
        await server.serve([listener])

    def run() -> None:
        with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
            try:
                runner.run(answer())
            finally:
                runner.run(dispatcher.stop())

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run)
        try:
            while not server.started:
                if wait([running], timeout=0.02).done:
                    raise running.exception() or RuntimeError("the HTTP server did not start")
            yield
        finally:
            server.should_exit = True
