"""Serving for as long as a block of code runs."""

import io
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from ipaddress import ip_address
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, Form, Request, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from ray import serve
from starlette.formparsers import MultiPartParser

from lipray.bundles.bundle import read_manifest
from lipray.bundles.registry import resolve
from lipray.config.cluster import Cluster
from lipray.errors import LiprayError
from lipray.recognizer import Recognizer


class Reader:
    def __init__(self, model: str, trust_code: bool) -> None:
        self.recognizer = Recognizer.load(model, trust_code=trust_code)

    def read(self, video: bytes, boundary: Any) -> Any:
        try:
            return asdict(self.recognizer.predict(io.BytesIO(video), boundary=boundary))
        except LiprayError as error:
            return str(error)


@contextmanager
def serving(
    model: str,
    cluster: Cluster = Cluster(),  # noqa: B008 (frozen)
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    trust_code: bool = False,
) -> Iterator[str]:
    if not ip_address(socket.gethostbyname(host)).is_loopback:
        raise LiprayError(f"{host} is not a loopback address")
    about = read_manifest(folder := resolve(model))
    MultiPartParser.spool_max_size = 0
    app = FastAPI(docs_url=None, redoc_url=None)

    def problem(request: Request, error: object) -> JSONResponse:
        body = {"title": "Unprocessable Content", "status": 422, "detail": str(error)}
        return JSONResponse(body, 422, media_type="application/problem+json")

    app.add_exception_handler(RequestValidationError, problem)
    app.get("/healthz")(lambda: {"status": "ok"})
    app.get("/v1/model")(lambda: {"name": about.name, "version": folder.name, "task": about.task})

    @app.post("/v1/predict")
    async def predict(
        request: Request, file: UploadFile, boundary: Annotated[str | None, Form()] = None
    ) -> Any:
        span = tuple(map(float, boundary.split(","))) if boundary else None
        answer = await reader.read.remote(await file.read(), span)
        return problem(request, answer) if isinstance(answer, str) else answer

    with socket.create_server((host, port)) as listener:
        serve.start(proxy_location="Disabled")
        try:
            deployment = serve.deployment(Reader).bind(str(folder), trust_code)  # type: ignore[attr-defined]
            reader = serve.run(deployment, name="lipray", route_prefix=None)
            server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            try:
                yield f"http://{host}:{listener.getsockname()[1]}"
            finally:
                server.should_exit = True
                thread.join()
        finally:
            serve.shutdown()
