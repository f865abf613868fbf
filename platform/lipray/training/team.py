"""The workers that train one model together. Without torch.distributed, a team of one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls, device: torch.device) -> "Team":
        return cls(device, dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else cls(device)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, batch_size: int) -> slice:
        """This worker's part of a batch. It is cut between pairs, because mixup blends neighbours."""
        pairs = -(-batch_size // 2)
        start, stop = (
            min(2 * -(-pairs * rank // self.size), batch_size) for rank in (self.rank, self.rank + 1)
        )
        return slice(start, stop)

    def add_up(self, *values: float) -> list[float]:
        totals = torch.tensor(values, dtype=torch.float64, device=self.device)
        self.add_up_in_place(totals)
        return totals.tolist()

    def add_up_in_place(self, tensor: Tensor | None) -> None:
        if self.size > 1:
            dist.all_reduce(tensor)

    def copy_from_leader(self, tensors: Iterable[Tensor]) -> None:
        if self.size > 1:
            for tensor in tensors:
                dist.broadcast(tensor, src=0)

    def ask_leader(self, answer: T) -> T:
        """The leader's value of `answer`."""
        box = [answer]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0)
        return box[0]
