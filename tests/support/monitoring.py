"""A real Prometheus on loopback, with the config and rules that dashboards/ ships."""

import math
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx
import yaml

from support.needs import ROOT, program
from support.s3 import free_ports

DASHBOARDS = ROOT / "dashboards"


class Prometheus:
    def __init__(self, client):
        self.client, self.started = client, time.time()

    def ask(self, path, **parameters):
        answer = self.client.get(f"/api/v1/{path}", params=parameters)
        assert answer.is_success, answer.text
        return answer.json()["data"]

    def now(self, query, by):
        """The present value of each series, by one of its labels."""
        found = self.ask("query", query=query)["result"]
        return {each["metric"].get(by, ""): float(each["value"][1]) for each in found}

    def plotted(self, query):
        """All the numbers that a panel would draw since the start."""
        found = self.ask("query_range", query=query, start=self.started, end=time.time(), step=1)["result"]
        return list(filter(math.isfinite, (float(value) for each in found for _, value in each["values"])))

    def is_ready(self):
        with suppress(httpx.TransportError):
            return self.client.get("/-/ready").is_success


def shipped_config():
    return yaml.safe_load((DASHBOARDS / "prometheus.yml").read_text())


@contextmanager
def prometheus(folder, config, token):
    (port,) = free_ports(1)
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    (folder / "ray-token").write_text(token)
    shutil.copy(DASHBOARDS / "alerts.yml", folder)
    rules = (DASHBOARDS / "rules.yml").read_text()
    (folder / "rules.yml").write_text(rules.replace("interval: 10s", "interval: 1s"))  # to wait less
    command = [program("prometheus"), f"--config.file={folder / 'prometheus.yml'}"]
    command += [f"--storage.tsdb.path={folder / 'series'}", f"--web.listen-address=127.0.0.1:{port}"]
    log = folder / "prometheus.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, stderr=output) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        try:
            server = Prometheus(client)
            while not server.is_ready():
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            yield server
        finally:
            process.kill()
