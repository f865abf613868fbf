"""Mending how Serve carries an upload: in memory only, and between the cluster's own addresses only.

Serve has no setting for any of this, which is one reason why Ray's version is pinned.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import ray
from grpc import aio
from ray._common.network_utils import build_address  # type: ignore[attr-defined]
from ray._common.tls_utils import add_port_to_grpc_server
from ray._private import grpc_utils
from ray.serve._private import replica
from ray.serve._private.http_util import MessageQueue
from ray.serve.handle import DeploymentHandle
from starlette.types import Message

MAX_MESSAGE_BYTES = 2**31 - 1
PIECE_BYTES = 96_000  # Ray passes up to 100 KiB in a call's own reply, and more through its object store


def listen_on_node_address() -> None:
    """Call it in a replica's constructor. Serve then opens a gRPC port, by default on every interface."""
    address = build_address(ray.util.get_node_ip_address(), 0)
    vars(replica)["add_port_to_grpc_server"] = lambda server, _: add_port_to_grpc_server(server, address)


def direct(handle: DeploymentHandle[Any]) -> DeploymentHandle[Any]:
    """Calls go by gRPC, and not through Ray's object store, which would spill uploads to disk when full."""
    # Serve runs a pickled copy of the code that opens its channels, so only what that calls can be replaced.
    ours = {name: partial(_channel, getattr(aio, name)) for name in ("insecure_channel", "secure_channel")}
    vars(grpc_utils)["aiogrpc"] = SimpleNamespace(**vars(aio) | ours)
    handle._init(_run_router_in_separate_loop=False)  # saves two changes of thread in each call
    return handle.options(_by_reference=False)


def _channel(opener: Callable[..., object], *where: object, options: Any, **rest: object) -> object:
    """Serve's would take 4 MB at most, and send uploads to whatever host $http_proxy names."""
    ours = {"grpc.max_receive_message_length": MAX_MESSAGE_BYTES, "grpc.enable_http_proxy": 0}
    return opener(*where, options=list((dict(options) | ours).items()), **rest)


def pass_bodies_in_pieces() -> None:
    """Call it in Serve's proxy, which would hand a replica all that has arrived, by the object store."""
    MessageQueue.get_messages_nowait = _next_piece  # type: ignore[method-assign, assignment]


def _next_piece(queue: Any) -> list[Message]:
    waiting: deque[Message] = queue._message_queue
    pieces = [waiting.popleft()] if waiting else []
    if pieces and len(body := pieces[0].get("body", b"")) > PIECE_BYTES:
        waiting.appendleft({**pieces[0], "body": body[PIECE_BYTES:]})
        pieces = [{**pieces[0], "body": body[:PIECE_BYTES], "more_body": True}]
    if not waiting:
        queue._new_message_event.clear()
    return pieces
