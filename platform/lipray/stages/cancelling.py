"""How work in a thread learns of Ctrl-C. Ray would kill its process, and a thread has to be asked."""

from concurrent.futures import CancelledError
from contextvars import ContextVar
from threading import Event

cancelled: ContextVar[Event | None] = ContextVar("cancelled", default=None)


def stop_if_cancelled() -> None:
    """Call it often in whatever may take long."""
    if (event := cancelled.get()) and event.is_set():
        raise CancelledError
