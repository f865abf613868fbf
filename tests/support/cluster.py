"""A cluster under Ray's real autoscaler, whose nodes are processes on this machine's loopback."""

import os
import secrets
import shutil
import sys
import sysconfig
import time
import venv
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil
import yaml
from platformdirs import user_cache_path

from lipray.config.nodes import Aws
from lipray.deploy import node
from lipray.deploy.aws import launcher_config
from lipray.vision import FaceModels
from support.needs import ROOT
from support.processes import command_of, descendants
from support.s3 import free_ports

API_KEY = "sesame-" + secrets.token_hex(8)
HEAD_ID = "f" * 51 + "00000"
PROVIDER = {
    "type": "external",
    "module": "node_provider.Processes",
    "head_node_id": HEAD_ID,
    "use_node_id_as_ip": True,
    "disable_node_updaters": True,
    "disable_launch_config_check": True,
    "launch_multiple": True,
}
UNUSED = {"docker": {}, "file_mounts": {}, "cluster_synced_files": []} | {
    f"{kind}_commands": []
    for kind in (
        "initialization",
        "setup",
        "head_setup",
        "worker_setup",
        "head_start_ray",
        "worker_start_ray",
    )
}
OBJECT_STORE_BYTES = 100_000_000
LOCAL = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback
    "GLOO_SOCKET_IFNAME": "lo",
    "RAY_AUTH_MODE": "token",
    "RAY_FAKE_CLUSTER": "1",
    "RAY_enable_autoscaler_v2": "1",
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",  # for a slow machine
    "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
    "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
}
HURRIED = {
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    "RAY_health_check_initial_delay_ms": "1000",
    "RAY_health_check_period_ms": "500",  # a dead node refuses at once, and a slow one still has its 10 s
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_SERVE_HANDLE_AUTOSCALING_METRIC_PUSH_INTERVAL_S": "1",
    "RAY_SERVE_REPLICA_AUTOSCALING_METRIC_PUSH_INTERVAL_S": "1",
}


def wait_for(condition, seconds=480, pause=0.5):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return found


class LocalCluster:
    """Its Python has this one's libraries but not lipray, like an image of the dependencies alone."""

    def __init__(self, folder, cluster):
        self.folder, self.mark = folder, secrets.token_hex(8)
        self.ports = dict(zip(["gcs", "jobs", "client", "metrics", "other"], free_ports(5), strict=True))
        self.url = f"http://127.0.0.1:{self.ports['jobs']}"
        self.python = _python_without_lipray(folder / "python")
        # With this file in its home, Ray asks no cloud's metadata host where it is.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        (folder / ".ray").mkdir()
        (folder / ".ray" / "auth_token").write_text(token := secrets.token_hex(32))
        self.api = httpx.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60
        )
        FaceModels.load()
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        self.environment = inherited | LOCAL | HURRIED | node.environment(cluster)
        self.environment |= {
            "HOME": str(folder),
            "RAY_TMPDIR": str(folder),
            "PATH": f"{self.python.parent}:{os.environ['PATH']}",
            "AUTOSCALER_METRIC_PORT": str(self.ports["metrics"]),
            "DASHBOARD_METRIC_PORT": str(self.ports["other"]),
            "LIPRAY_API_KEY": API_KEY,
            "LIPRAY_FACE_MODELS": os.environ.get("LIPRAY_FACE_MODELS")
            or str(user_cache_path("lipray") / "face-models"),
            "LIPRAY_TEST_CLUSTER": self.mark,
        }
        del self.environment["PYTHONPATH"]
        (folder / "autoscaler.yaml").write_text(yaml.safe_dump(self._autoscaler_config(cluster)))

    def _autoscaler_config(self, cluster):
        """The launcher's node types, with processes in place of EC2."""
        rendered = launcher_config(cluster, Aws(region="none", ami="none"))
        kept = ["cluster_name", "max_workers", "upscaling_speed", "idle_timeout_minutes", "head_node_type"]
        types = rendered["available_node_types"]
        for each in types.values():
            each["resources"]["object_store_memory"] = OBJECT_STORE_BYTES
        provider = PROVIDER | {"gcs_address": f"127.0.0.1:{self.ports['gcs']}"}
        return (
            UNUSED
            | {key: rendered[key] for key in kept}
            | {"available_node_types": types, "provider": provider}
        )

    def ray(self, *arguments, log):
        """Start Ray's command line in the repository's root."""
        with log.open("w") as output:
            command = [self.python, "-u", "-m", "ray.scripts.scripts", *map(str, arguments)]
            return psutil.Popen(command, cwd=ROOT, env=self.environment, stdout=output, stderr=output)

    def submit(self, *arguments, log):
        """As the manual says to."""
        job = ["job", "submit", "--address", self.url, "--working-dir", "."]
        job += ["--runtime-env", "jobs/runtime-env.yaml", "--", "python", "-m", "lipray"]
        return self.ray(*job, *arguments, log=log)

    def processes(self, title):
        return descendants(title, self.head)

    def survivors(self):
        """All of its processes, orphans too."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("LIPRAY_TEST_CLUSTER") == self.mark:
                    found += [process, *process.children(recursive=True)]  # titles overwrite environments
        return [each for each in set(found) if command_of(each)]

    def groups_ever_started(self):
        """The role of each worker node, living or not."""
        nodes = self.api.get("/api/v0/nodes").json()["data"]["result"]["result"]
        return sorted(name for each in nodes for name in each["resources_total"] if "lipray" in name)

    def nodes(self, role):
        """The raylets of the nodes that are up."""
        return [each for each in self.processes("raylet/raylet") if f"{role}," in command_of(each)]

    def is_up(self):
        with suppress(httpx.TransportError):
            return self.api.get("/api/version").is_success


def node_of(worker):
    return next(parent for parent in worker.parents() if "raylet/raylet" in command_of(parent))


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def kill_node(raylet):
    kill([raylet, *raylet.children(recursive=True)])


def _python_without_lipray(folder):
    """A path named in a .pth file is not searched for more of them, such as an editable install's."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    shutil.copy(Path(__file__).with_name("node_provider.py"), packages)
    return folder / "bin" / Path(sys.executable).name


@contextmanager
def autoscaled(cluster):
    with TemporaryDirectory(dir="/tmp") as folder:  # short, since sockets live in it
        local = LocalCluster(Path(folder), cluster)
        options = {
            "port": local.ports["gcs"],
            "dashboard-port": local.ports["jobs"],
            "ray-client-server-port": local.ports["client"],
            "dashboard-agent-listen-port": 0,
            "min-worker-port": 0,
            "max-worker-port": 0,
            "num-cpus": 0,
            "num-gpus": 0,
            "include-log-monitor": "false",
            "object-store-memory": OBJECT_STORE_BYTES,
            "autoscaling-config": local.folder / "autoscaler.yaml",
        }
        flags, log = [f"--{name}={value}" for name, value in options.items()], local.folder / "head.log"
        with local.ray("start", "--head", "--block", "--disable-usage-stats", *flags, log=log) as head:
            local.head = head
            try:
                wait_for(lambda: head.poll() is not None or "will now block" in log.read_text())
                assert local.is_up(), log.read_text()
                yield local
            finally:
                while left := local.survivors():  # the autoscaler may just have started one more
                    kill(left)
                    head.wait()
                    time.sleep(0.2)
                local.api.close()
