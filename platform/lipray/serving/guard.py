"""The door: who may upload, how much, how many at once, and for how long."""

import asyncio
import os
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import ip_address
from secrets import compare_digest

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from lipray.config.cluster import ServeResources
from lipray.errors import LiprayError
from lipray.serving.problems import Refusal, problem, problem_of

KEY_VARIABLE = "LIPRAY_API_KEY"
SETTINGS_VARIABLE = "LIPRAY_SERVE"
SHORT_UPLOAD_BYTES = 8_000_000
STALL_SECONDS = 20  # without a byte of the body


def api_key(required_by: str | None = None) -> str | None:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if required_by and not key:
        raise LiprayError(
            f"{required_by} is open to other machines, so it needs an API key; "
            f"set {KEY_VARIABLE} to a long random secret"
        )
    return key or None


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"


class Slots:
    """So many at once, and no queue."""

    def __init__(self, count: int, what: str) -> None:
        self._free = count
        self._full = f"the server is busy with its limit of {count} {what}; try again shortly"

    @contextmanager
    def take(self) -> Iterator[None]:
        if not self._free:
            raise Refusal(429, self._full)
        self._free -= 1
        try:
            yield
        finally:
            self._free += 1


class Guard:
    """ASGI middleware. What lies behind it sees a request only once its body is in, and within limits."""

    def __init__(self, app: ASGIApp, settings: ServeResources, key: str | None) -> None:
        self._app, self._settings, self._key = app, settings, key
        self._uploads = Slots(settings.max_requests, "uploads")
        self._large_uploads = Slots(settings.max_long_requests, "large uploads")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        try:
            async with asyncio.timeout(deadline := self._settings.deadline_seconds):
                await self._admit(scope, receive, send)
        except Refusal as refusal:
            await problem_of(refusal)(scope, receive, send)
        except TimeoutError:
            detail = f"there was no answer within the deadline of {deadline:g} s; send a shorter video"
            await problem(504, detail)(scope, receive, send)
        except ClientDisconnect:
            pass

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        self._check_caller(scope, headers)
        with ExitStack() as slots:
            if upload := scope["method"] == "POST":
                slots.enter_context(self._uploads.take())
            self._check_size(int(headers.get("content-length", 0)), upload)
            body = await self._body(receive, upload, slots)

            async def replay() -> Message:
                await asyncio.sleep(0)  # parsing a large form must not hold up the other requests
                return body.popleft() if body else await receive()

            await self._app(scope, replay, send)

    def _check_caller(self, scope: Scope, headers: Headers) -> None:
        if not self._key:
            # Any web site can make a browser call loopback, by name or by pointing its own name there.
            host = headers.get("host", "")
            name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
            if not is_loopback(name) or headers.get("origin", f"://{host}").partition("://")[2] != host:
                raise Refusal(403, f"without {KEY_VARIABLE}, this server answers only localhost and its page")
        elif scope["method"] not in ("GET", "HEAD") or "/v1/" in scope["path"]:  # under any prefix
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not compare_digest(token.encode("latin-1"), self._key.encode()):
                raise Refusal(401, "the API key is missing or wrong; send it as Authorization: Bearer KEY")

    def _check_size(self, size: int, upload: bool) -> None:
        if size and not upload:
            raise Refusal(405, "only POST takes a body")
        if size > (limit := self._settings.max_upload_mb) * 1e6:
            raise Refusal(413, f"the upload is past the limit of {limit:g} MB; send a smaller video")

    async def _body(self, receive: Receive, upload: bool, slots: ExitStack) -> deque[Message]:
        messages: deque[Message] = deque()
        size = 0
        while not messages or messages[-1].get("more_body"):
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    message = await receive()
            except TimeoutError:
                raise Refusal(408, f"the upload stalled for {STALL_SECONDS} s; send it again") from None
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            before, size = size, size + len(message.get("body", b""))
            self._check_size(size, upload)
            if before <= SHORT_UPLOAD_BYTES < size:
                slots.enter_context(self._large_uploads.take())
            messages.append(message)
        return messages


def proxy_middleware() -> list[Middleware]:
    """For RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH: Serve's proxy would buffer any body, of any size."""
    from lipray.serving.transport import pass_bodies_in_pieces  # the API alone does without Serve

    pass_bodies_in_pieces()
    settings = ServeResources.model_validate_json(os.environ.get(SETTINGS_VARIABLE, "{}"))
    return [Middleware(Guard, settings, api_key("a cluster"))]
