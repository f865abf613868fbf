"""Cropping in a child process, so that a video that crashes or hangs the decoder costs only itself."""

import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from io import BytesIO
from multiprocessing.connection import Connection, Pipe
from typing import TYPE_CHECKING, Any, NamedTuple

from lipray.errors import Reason, VideoError
from lipray.stages.cancelling import stop_if_cancelled

if TYPE_CHECKING:
    from lipray.vision import Crop, Cropper

WALL_PER_CPU_SECOND = 4


class _Child(NamedTuple):
    process: subprocess.Popen[bytes]
    pipe: Connection

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        self.pipe.close()


class IsolatedCropper:
    """A `Cropper` behind a pipe. A child starts whenever all others are busy, and they end with us.

    `build` is pickled, as `partial(Cropper, config, models, limits)` can be. A video may take `cpu_seconds`.
    After `idle_seconds` without work a child ends, which frees its memory.
    """

    def __init__(
        self, build: "Callable[[], Cropper]", *, cpu_seconds: float, idle_seconds: float | None = None
    ) -> None:
        self._settings = pickle.dumps((build, cpu_seconds, idle_seconds))
        self._idle: list[_Child] = []

    def crop(self, video: str | BytesIO, **options: Any) -> "Crop":
        """As `Cropper.crop`. One death may be someone else's doing; a second is blamed on the video."""
        deaths, name = 0, video if isinstance(video, str) else "The video"
        while isinstance(answer := self._ask((video, options)), int):
            if answer > 0:
                raise RuntimeError(f"the decoder process failed on {name}; its traceback is on stderr")
            if answer == -signal.SIGALRM:  # waiting without computing is not the video's fault
                raise TimeoutError(f"reading {name} stalled")
            if answer == -signal.SIGPROF:
                raise VideoError(Reason.DECODER_CRASH, f"{name} hangs the decoder; re-encode it")
            deaths += answer < 0  # with 0, it ended for idleness just as we asked
            if deaths == 2:
                cause = signal.Signals(-answer).name
                raise VideoError(Reason.DECODER_CRASH, f"{name} crashes the decoder ({cause}); re-encode it")
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        while self._idle:
            self._idle.pop().end()

    def _ask(self, request: object) -> "Crop | Exception | int":
        """A child's answer, or its exit code if it gave none."""
        try:
            child = self._idle.pop()
        except IndexError:
            child = self._start()
        with ExitStack() as stack:
            stack.callback(child.end)  # even at Ctrl-C, or the next video would get this one's crop
            try:
                _send(child.pipe, request)
                while not child.pipe.poll(0.1):
                    stop_if_cancelled()
                answer: Crop | Exception = _receive(child.pipe)
            except (EOFError, OSError, pickle.UnpicklingError):
                return child.process.wait()
            stack.pop_all()
        self._idle.append(child)
        return answer

    def _start(self) -> _Child:
        # Not multiprocessing: its children import the parent's main module, which in a worker is all of Ray.
        pipe, theirs = Pipe()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
        try:
            pipe.send_bytes(self._settings)
            pipe.recv_bytes()
        except (EOFError, OSError):  # before it has seen a video, none is to blame
            raise RuntimeError(f"the decoder process did not start (exit code {process.wait()})") from None
        return _Child(process, pipe)


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    build, cpu_seconds, idle_seconds = pickle.loads(pipe.recv_bytes())
    cropper = build()
    pipe.send_bytes(b"ready")
    while pipe.poll(idle_seconds):
        _send(pipe, _answer(cropper, cpu_seconds, *_receive(pipe)))


def _answer(cropper: "Cropper", cpu_seconds: float, video: str | BytesIO, options: Any) -> "Crop | Exception":
    _set_deadline(cpu_seconds)
    try:
        return cropper.crop(video, **options)
    except Exception as error:
        error.add_note(f"While cropping {video}:\n{traceback.format_exc()}")
        return error
    finally:
        _set_deadline(0)


def _send(pipe: Connection, message: object) -> None:
    """Straight from the pixels' own memory. `pipe.send` and `pipe.recv` would each copy gigabytes."""
    with open(pipe.fileno(), "wb", closefd=False) as file:
        pickle.dump(message, file, protocol=5)


def _receive(pipe: Connection) -> Any:
    with open(pipe.fileno(), "rb", closefd=False) as file:
        return pickle.load(file)


def _set_deadline(cpu_seconds: float) -> None:
    """With no handler, these signals end the process even in the middle of C code. Zero cancels them."""
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    signal.setitimer(signal.ITIMER_REAL, cpu_seconds * WALL_PER_CPU_SECOND)


if __name__ == "__main__":
    try:
        _serve(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError, pickle.UnpicklingError):
        sys.exit()  # the parent is gone
