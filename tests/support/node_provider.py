"""What the autoscaler of `support.cluster` starts its nodes with."""

from unittest.mock import patch
from uuid import uuid4

from ray._private import ray_constants
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class Processes(FakeMultiNodeProvider):
    def _create_node_with_resources_and_labels(self, *arguments):
        with self.lock, patch("ray._private.node.Node.start_log_monitor"):
            # As a machine would, each node unpacks a job's upload in a place of its own.
            ray_constants.DEFAULT_RUNTIME_ENV_DIR_NAME = f"runtime-{uuid4().hex[:8]}"
            super()._create_node_with_resources_and_labels(*arguments)
