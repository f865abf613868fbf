"""One Ray and one S3 server for all tests, each started when first needed."""

import os
import signal
from uuid import uuid4

import pytest

from support.needs import ROOT
from support.s3 import BUCKET, free_ports, s3_environment, seaweedfs

# Set before any test, so that Ray's workers inherit it whichever fixture starts first.
(S3_PORT,) = free_ports(1)
os.environ.update(s3_environment(S3_PORT))
os.environ.pop("RAY_ADDRESS", None)
os.environ["OMP_NUM_THREADS"] = "1"  # tiny networks gain nothing from threads, which crawl on a busy machine
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on ignoring Ctrl-C
# Workers and subprocesses import the code under test and `support`, as the tests do.
os.environ["PYTHONPATH"] = os.pathsep.join(str(ROOT / folder) for folder in ("platform", "tests"))


@pytest.fixture(scope="session")
def ray_cluster():
    """The address of the shared Ray. While it runs, commands in subprocesses join it through RAY_ADDRESS."""
    import ray

    from lipray.stages.runtime import ray_session

    with ray_session(), pytest.MonkeyPatch.context() as patch:
        address = ray.get_runtime_context().gcs_address
        patch.setenv("RAY_ADDRESS", address)
        yield address


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("seaweedfs"), S3_PORT):
        yield


@pytest.fixture
def s3(s3_server):
    """A fresh s3:// prefix."""
    return f"s3://{BUCKET}/{uuid4().hex[:12]}"


@pytest.fixture(params=["directory", "s3"])
def storage(request, tmp_path):
    """An empty location of each kind in turn."""
    return request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path / "storage")
