"""How training workers on one machine find each other: through a file.

Ray Train's own way opens a port on every interface, and makes torch ask the DNS who 127.0.0.1 is.
"""

from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import ray
from ray.train.torch import TorchConfig
from ray.train.torch.config import _setup_torch_process_group, _TorchBackend


@dataclass
class FileRendezvous(TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type[_TorchBackend]:
        return _Backend


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        address = f"file://{backend_config.folder}/{uuid4().hex}"  # a restarted team needs a new one
        size, backend = len(worker_group), backend_config.backend
        joining = [
            worker_group.execute_single_async(rank, _setup_torch_process_group, backend, rank, size, address)
            for rank in range(size)
        ]
        ray.get(joining)
