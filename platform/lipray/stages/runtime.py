"""Starting or joining Ray.

Ray has no public switch for much of what is turned off here, which is one reason why its version is pinned.
"""

import logging
import os
import signal
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from unittest.mock import patch

import psutil
import ray
from ray._private.parameter import RayParams

from lipray.machine import local_cores

CORES = "lipray_cores"  # a resource that only an embedded node has: its real cores
SPARE_CPUS = 6  # Train, Tune and Data each reserve logical CPUs, and wait for ever if none is left

EMBEDDED_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this means loopback on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if psutil.MACOS else "lo",
}

_keeper: ContextVar[ExitStack | None] = ContextVar("keeper", default=None)


@contextmanager
def one_session() -> Iterator[None]:
    """An embedded Ray starts only if a stage in this block needs it, and then stays for those that follow."""
    with ExitStack() as stack:
        stack.callback(_keeper.reset, _keeper.set(_keeper.get() or stack))
        if has_cluster():  # at once, since even a stage with nothing to do reports to Prometheus
            stack.enter_context(ray_session())
        yield


@contextmanager
def ray_session() -> Iterator[None]:
    """Join the cluster that RAY_ADDRESS names, as it does in a submitted job, or else run an embedded Ray."""
    if ray.is_initialized():
        yield
        return
    verbose = os.environ.get("LIPRAY_RAY_LOGS") == "1"
    with ExitStack() as own:
        stack = _keeper.get() or own
        if not verbose:
            stack.enter_context(_quiet())
        stack.enter_context(_joined(verbose) if has_cluster() else _embedded(verbose))
        with suppress(ValueError):  # only the main thread may handle signals
            signal.signal(signal.SIGTERM, _exit)  # Ray's own handler prints a C++ stack trace first
        yield


def has_cluster() -> bool:
    return os.environ.get("RAY_ADDRESS", "") not in ("", "local")


def is_embedded() -> bool:
    return CORES in ray.cluster_resources()


def is_one_machine() -> bool:
    """No other machine can join a Ray that listens on loopback."""
    return str(ray.util.get_node_ip_address()) == "127.0.0.1"


def leave_working_directory() -> None:
    """A job's upload may vanish: nodes on one machine share it, and each deletes it to unpack it again."""
    if ray.get_runtime_context().runtime_env.working_dir():
        os.chdir("/")


def real_cores() -> int:
    """The cores that the cluster has now. An embedded Ray declares more logical CPUs than that."""
    resources = ray.cluster_resources()
    return int(resources.get(CORES, resources.get("CPU", 0)))


def this_node() -> dict[str, str]:
    """As a label selector."""
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


@contextmanager
def _joined(verbose: bool) -> Iterator[None]:
    try:
        ray.init(log_to_driver=verbose)
        leave_working_directory()
        yield
    finally:
        ray.shutdown()


@contextmanager
def _embedded(verbose: bool) -> Iterator[None]:
    driver, cores = psutil.Process(), local_cores()
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, EMBEDDED_ENVIRONMENT))
        stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        # Under `uv run`, Ray would copy the working directory and build the workers a new environment.
        stack.enter_context(patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        # Even with the dashboard and usage statistics off, the API server asks three clouds' metadata hosts
        # where it is. Nothing on one machine needs it, or the autoscaler's monitor.
        for unneeded in ["api_server", "monitor"] + ([] if verbose else ["log_monitor"]):
            stack.enter_context(patch(f"ray._private.node.Node.start_{unneeded}"))
        # Its agent would take the one port on which a `ray start` on this machine accepts jobs.
        stack.enter_context(
            patch("ray._private.parameter.RayParams", partial(RayParams, dashboard_agent_listen_port=0))
        )
        others = set(driver.children())
        try:
            ray.init(
                address="local",
                num_cpus=2 * cores + SPARE_CPUS,
                resources={CORES: cores},
                include_dashboard=False,
                log_to_driver=verbose,
                # Otherwise Ray starts a Python process for every logical CPU, needed or not.
                _system_config={"enable_worker_prestart": False, "prestart_worker_first_driver": False},
            )
        finally:
            stack.callback(_stop, set(driver.children()) - others)
        yield


def _stop(daemons: set[psutil.Process]) -> None:
    """Shut Ray down, and end what it would leave: busy workers, and daemons of an interrupted start."""
    processes = list(daemons)
    for daemon in daemons:
        with suppress(psutil.NoSuchProcess):
            processes += daemon.children(recursive=True)
    try:
        ray.shutdown()
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def _quiet() -> Iterator[None]:
    """Keep Ray off the terminal. Its log files are still written."""
    with (
        # Data, Train and Tune set their loggers up whenever they are imported, all with this handler.
        patch("ray._private.log.PlainRayHandler.emit", _ignore),
        patch("ray._private.worker.print_to_stdstream", _ignore),
        patch.object(logging.getLogger("ray.serve"), "handle", _ignore),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", module=r"ray\.")
        yield


def _exit(number: int, frame: object) -> None:
    raise SystemExit(128 + number)


def _ignore(*args: object, **kwargs: object) -> None:
    pass
