"""Notes that say who is using a dataset's folder, so that cleaning never pulls files from under a job.

Each party writes its own note and only then reads the others'. So of two that start at once, at least one
sees the other, and the storage needs no locks.
"""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from typing import Literal
from uuid import uuid4

import psutil
from pydantic import BaseModel
from upath import UPath

from lipray.shards.files import names_in
from lipray.storage import publish, read_current

HOLDS = "holds"
RENEW_SECONDS = 30
LAPSE_SECONDS = 10 * RENEW_SECONDS

Purpose = Literal["read", "extract", "clean"]


class Hold(BaseModel):
    purpose: Purpose
    version: str | None
    """The version that is being read."""
    host: str
    pid_namespace: str
    """Containers may share a host name without seeing each other's processes."""
    pid: int

    def is_orphaned(self) -> bool:
        return (self.host, self.pid_namespace) == _here() and not psutil.pid_exists(self.pid)


def _here() -> tuple[str, str]:
    return socket.gethostname(), Path("/proc/self/ns/pid").resolve().name


@contextmanager
def hold(folder: UPath, purpose: Purpose, version: str | None = None) -> Iterator[list[Hold]]:
    """Announce a use of the folder, and give the other live ones. Waits for any cleaning to end."""
    host, pid_namespace = _here()
    mine = Hold(purpose=purpose, version=version, host=host, pid_namespace=pid_namespace, pid=os.getpid())
    note, content = folder / HOLDS / f"{uuid4().hex}.json", mine.model_dump_json().encode()
    ended = Event()

    def renew() -> None:
        while not ended.wait(RENEW_SECONDS):
            with suppress(Exception):  # the job itself reports an outage; the next renewal may get through
                publish(note, content)

    publish(note, content)
    renewer = Thread(target=renew, daemon=True)
    renewer.start()
    try:
        others = _live_holds(note)
        while purpose != "clean" and any(other.purpose == "clean" for other in others):
            time.sleep(1)
            others = _live_holds(note)
        yield others
    finally:
        ended.set()
        renewer.join()
        with suppress(Exception):  # a note that an outage leaves behind lapses by itself
            note.unlink()


def _live_holds(mine: UPath) -> list[Hold]:
    """The other notes whose writers are alive. Those of the dead are deleted."""
    now = mine.stat().st_mtime  # the storage's own clock, since machines disagree
    live = []
    for name in names_in(mine.parent):
        if name == mine.name:
            continue
        note = mine.with_name(name)
        with suppress(FileNotFoundError):  # its writer has just finished
            other = Hold.model_validate_json(read_current(note))
            if other.is_orphaned() or now - note.stat().st_mtime > LAPSE_SECONDS:
                note.unlink()
            else:
                live.append(other)
    return live
