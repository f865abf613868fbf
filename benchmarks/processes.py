"""Timing whole commands, and the Ray head that jobs are submitted to."""

import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread
from typing import NamedTuple

import psutil
from platformdirs import user_cache_path

from lipray.deploy.node import PRIVATE

ROOT = Path(__file__).parents[1]
RAY = [sys.executable, "-m", "ray.scripts.scripts"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The most that all the benchmark's child processes held together, looked at once a second."""
    result: object


def measure(work, *arguments):
    done, peak = Event(), [0.0]

    def watch():
        pause = 0.25
        while not done.wait(pause):
            peak.append(megabytes(psutil.Process().children(recursive=True)))
            pause = min(2 * pause, 1)

    (watcher := Thread(target=watch)).start()
    started = time.perf_counter()
    try:
        result = work(*arguments)
        return Cost(time.perf_counter() - started, max(peak), result)
    finally:
        done.set()
        watcher.join()


def megabytes(processes):
    """Shared pages count once."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e6


def run(*command, **options):
    """Its output. A command that fails must not pass for a quick one."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{command[:6]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def lipray(*arguments):
    return run(sys.executable, "-m", "lipray", *arguments)


@contextmanager
def ray_head():
    """A cluster of this one machine, on loopback. Yields a function that runs `lipray` there as a job."""
    with TemporaryDirectory(dir="/tmp") as home:  # short, since sockets live in it
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # or Ray probes cloud metadata hosts
        environment = os.environ | PRIVATE
        environment |= {
            "HOME": home,
            "RAY_TMPDIR": home,
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "GLOO_SOCKET_IFNAME": "lo",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        environment.setdefault("LIPRAY_FACE_MODELS", str(user_cache_path("lipray") / "face-models"))
        jobs = _free_port()
        ports = {"port": _free_port(), "dashboard-port": jobs, "ray-client-server-port": _free_port()}
        ports |= dict.fromkeys(["dashboard-agent-listen-port", "min-worker-port", "max-worker-port"], 0)
        start = [*RAY, "start", "--head", "--block", *(f"--{name}={port}" for name, port in ports.items())]
        submit = [*RAY, "job", "submit", "--address", f"http://127.0.0.1:{jobs}", "--working-dir", "."]
        submit += ["--runtime-env", "jobs/runtime-env.yaml", "--", "python", "-m", "lipray"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with psutil.Popen(start, env=environment | {"PYTHONUNBUFFERED": "1"}, **pipes) as head:
            try:
                if not any("will now block" in line for line in head.stdout):
                    raise RuntimeError("the Ray head did not start")
                run(*submit, "--help", env=environment, cwd=ROOT)  # which uploads the code
                yield lambda *arguments: run(*submit, *arguments, env=environment, cwd=ROOT)
            finally:
                for process in [*head.children(recursive=True), head]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
