import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from uuid import uuid4

import numpy as np
import psutil
import pytest

from lipray.errors import LiprayError
from lipray.stages.runtime import is_embedded, ray_session, real_cores
from lipray.stages.spreading import spread
from lipray.stages.streaming import read_shards
from support.datasets import write_dataset
from support.processes import is_alive


def test_a_session_inside_a_session_leaves_ray_running(ray_cluster):
    import ray

    with ray_session():
        assert is_embedded()
    assert real_cores() <= os.cpu_count()
    assert ray.cluster_resources()["CPU"] > 2 * real_cores()


def test_shards_stream_from_any_storage(ray_cluster, storage):
    rows = [(str(number), "train", np.zeros((2, 16, 16), np.uint8)) for number in range(20)]
    shards = write_dataset(storage, rows).shards("train")
    streamed = read_shards(shards, ["text", "frames"]).take_all()
    assert sorted(streamed, key=lambda row: int(row["text"])) == [{"text": t, "frames": 2} for t, *_ in rows]


@pytest.mark.parametrize("brief", [False, True])
def test_spread_work_gives_every_result_or_the_plain_error(ray_cluster, brief):
    def refuse(number):
        raise LiprayError(f"no {number}")

    assert sorted(spread(lambda number: -number, range(5), None, brief=brief)) == [-4, -3, -2, -1, 0]
    with pytest.raises(LiprayError, match=r"^no 7$"):
        list(spread(refuse, [7], None, brief=brief))


DRIVER = """
import logging, os, sys, time
from lipray.stages.runtime import ray_session
import ray

def busy():
    print("a worker's noise", flush=True)
    yield os.environ["HOME"]
    time.sleep(600)

try:
    with ray_session():
        import ray.serve, ray.train
        for name in ("ray", "ray.data", "ray.train", "ray.serve"):
            logging.getLogger(name).warning("noise")
        task = ray.remote(busy).remote()
        print(ray.get(next(task)), flush=True)
        if input() == "error":
            raise ValueError
except (KeyboardInterrupt, ValueError):
    sys.exit(1)
"""


def processes_marked(mark):
    marked = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("LIPRAY_TEST_MARK") == mark:
                marked.append(process)
    return marked


@pytest.mark.parametrize("ending", ["success", "error", "SIGINT", "SIGTERM"])
def test_an_embedded_ray_is_quiet_on_loopback_and_leaves_no_process(ending):
    mark = uuid4().hex
    environment = os.environ | {"RAY_ADDRESS": "", "LIPRAY_TEST_MARK": mark}
    environment.pop("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", None)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with psutil.Popen(
        [sys.executable, "-c", DRIVER], env=environment, text=True, process_group=0, **pipes
    ) as driver:
        assert driver.stdout.readline().strip() == os.environ["HOME"]
        family = [driver, *driver.children(recursive=True)]
        hosts = {link.laddr.ip for process in family for link in process.net_connections()}
        ports = {
            link.laddr.port for process in family for link in process.net_connections("tcp") if not link.raddr
        }
        commands = " ".join(word for process in family for word in process.cmdline()[:3])
        if ending == "SIGINT":
            os.killpg(driver.pid, signal.SIGINT)  # as a terminal does
        elif ending == "SIGTERM":
            driver.terminate()
        else:
            print(ending, file=driver.stdin, flush=True)
        assert (driver.wait() == 0) == (ending == "success")
        time.sleep(0.2)  # for the kernel to finish what was killed last
        assert [process for process in family + processes_marked(mark) if is_alive(process)] == []
        assert driver.stdout.read() + driver.stderr.read() == ""
    assert hosts
    assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert 52365 not in ports  # which a `ray start` beside it needs
    assert "raylet" in commands
    assert "dashboard.py" not in commands  # the process that probes cloud metadata hosts
