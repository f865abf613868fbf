"""A real S3 server for the tests: SeaweedFS, on loopback, with its telemetry off."""

import json
import random
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from itertools import islice

import httpx

from support.needs import program

KEY, SECRET, BUCKET = "lipray-tests", "not-a-secret", "tests"
# Above those of Ray's workers, and below those that the kernel may give away before a server has started.
_PORTS = iter(range(random.SystemRandom().randrange(20_000, 32_000), 32_768))


def free_ports(count):
    return list(islice(filter(_is_free, _PORTS), count))


def _is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True


def s3_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextmanager
def seaweedfs(folder, port):
    """Serve one bucket to clients that have `s3_environment(port)`. Writes may wait for its 15 s warm-up."""
    import s3fs

    identity = {
        "name": "tests",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    ports = {"s3.port": port, "s3.port.iceberg": 0} | dict(
        zip([*names, "s3.port.grpc"], free_ports(7), strict=True)
    )
    command = [
        program("weed"), "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
        "-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=100",
        "-s3", f"-s3.config={folder / 's3.json'}", *(f"-{name}={value}" for name, value in ports.items()),
    ]  # fmt: skip
    log = folder / "weed.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as server,
    ):
        try:
            while not _answers(port):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            s3fs.S3FileSystem(skip_instance_cache=True).mkdir(BUCKET)
            yield
        finally:
            server.kill()


def _answers(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/status", trust_env=False).is_success
    except httpx.TransportError:
        return False
