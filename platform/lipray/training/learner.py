"""A network with its optimiser and its moving average: one update at a time."""

import copy
import math

import torch
from torch import Tensor, nn

from lipray.models.hardware import uses_bf16
from lipray.training.augment import Batch
from lipray.training.job import Job
from lipray.training.loss import Loss
from lipray.training.team import Team


class Learner:
    def __init__(self, job: Job, team: Team) -> None:
        self.job, self.team = job, team
        self.bf16 = uses_bf16(job.train.precision, team.device)
        self.network = job.new_network().to(team.device)
        self.average = copy.deepcopy(self.network).eval().requires_grad_(False)
        self.loss = Loss(job.task, job.labels, job.train.label_smoothing)
        self.parameters = list(self.network.parameters())
        self.optimiser = torch.optim.AdamW(self.parameters, weight_decay=job.train.weight_decay, fused=True)
        self.multiples = (1, 1)
        self.forward: nn.Module = self.network
        if team.size > 1:
            self.forward = nn.parallel.DistributedDataParallel(
                self.network, broadcast_buffers=False, gradient_as_bucket_view=True
            )
        self._current, self._averaged = (
            [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
            for network in (self.network, self.average)
        )

    def update(self, batch: Batch, step: int, weight: float = 1) -> Tensor:
        """Learn from this worker's part of a batch. Returns its summed loss, without waiting for the device."""
        config = self.job.train
        with torch.autocast(self.team.device.type, torch.bfloat16, enabled=self.bf16):
            logits = self.forward(batch.frames, batch.layout, batch.flags)
        log_probs = logits.float().log_softmax(-1)
        losses = self.loss(log_probs, batch.lengths, batch.texts)
        if batch.mixed_texts:
            losses = self.loss(log_probs, batch.lengths, batch.mixed_texts).lerp(losses, batch.own_share)
        loss = losses.sum() * weight
        # Gradients are averaged over the workers, whose shares of the batch may differ in size.
        (loss * (self.team.size / self.job.batch_size)).backward()
        if config.clip_norm:
            nn.utils.clip_grad_norm_(self.parameters, config.clip_norm, foreach=True)
        self.optimiser.param_groups[0]["lr"] = self.learning_rate(step)
        self.optimiser.step()
        self.optimiser.zero_grad()
        torch._foreach_lerp_(self._averaged, self._current, 1 / (1 + config.averaging * step))
        return loss.detach()

    def learning_rate(self, step: int) -> float:
        config = self.job.train
        warmup = config.warmup * self.job.steps
        if step + 1 < warmup:
            return config.learning_rate * (step + 1) / warmup
        done = max(step - warmup, 0) / (self.job.steps - warmup)
        return config.learning_rate * (1 + math.cos(math.pi * done)) / 2

    def is_finite(self) -> bool:
        return bool(nn.utils.get_total_norm(self._averaged, math.inf).isfinite())

    def state(self) -> dict[str, Tensor]:
        moments = {
            f"optimiser.{number}.{name}": value
            for number, values in self.optimiser.state_dict()["state"].items()
            for name, value in values.items()
        }
        return self.network.state_dict(prefix="network.") | self.average.state_dict(prefix="average.") | moments

    def restore(self, state: dict[str, Tensor]) -> None:
        self.network.load_state_dict(under("network.", state))
        self.average.load_state_dict(under("average.", state))
        moments = {
            # The fused optimiser needs each moment laid out in memory as its parameter is.
            number: {
                name: torch.empty_like(parameter).copy_(value) if name != "step" else value
                for name, value in under(f"optimiser.{number}.", state).items()
            }
            for number, parameter in enumerate(self.parameters)
        }
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})


def under(prefix: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
