"""A network with its optimiser and its moving average: one update at a time."""

import copy
import math
from functools import partial

import torch
from torch import Tensor, nn

from lipray.models.hardware import uses_bf16
from lipray.training.augment import Batch
from lipray.training.gradients import Gradients, flatten_parameters
from lipray.training.job import Job
from lipray.training.loss import Loss
from lipray.training.team import Team

# Left to itself, CTC learns to recite likely letters by their distance from the clip's ends, and keeps that
# timing for good. So at first a letter on a frame where the mouth is still costs this many nats more,
# which fade to none over this share of the run.
TOLL, TOLL_SHARE = 6, 0.5


class Learner:
    def __init__(self, job: Job, team: Team) -> None:
        self.job, self.team = job, team
        self.network = job.new_network().to(team.device)
        self.average = copy.deepcopy(self.network).eval().requires_grad_(False)
        self.weights, self.averaged_weights = (
            flatten_parameters(self.network),
            flatten_parameters(self.average),
        )
        self.statistics, self.averaged_statistics = (
            [buffer for buffer in network.buffers() if buffer.is_floating_point()]
            for network in (self.network, self.average)
        )
        if team.device.type == "cuda" and job.train.compile:
            self.network.fuse()
        self.gradients = Gradients(self.network, self.weights, uses_bf16(job.train.precision, team.device))
        self.loss = Loss(job.task, job.labels, job.train.label_smoothing)
        self.optimiser = torch.optim.AdamW([self.weights], weight_decay=job.train.weight_decay, fused=True)

    def update(self, batch: Batch, step: int, weight: float = 1) -> Tensor:
        """Learn from this worker's part of a batch. Returns its part of the batch's mean loss."""
        config = self.job.train
        loss_of = partial(self._loss, batch, step, weight / self.job.batch_size)
        loss = self.gradients(batch.frames, batch.layout, batch.flags, loss_of)
        self.team.add_up_in_place(self.weights.grad)
        if config.clip_norm:
            nn.utils.clip_grad_norm_(self.weights, config.clip_norm)
        self.optimiser.param_groups[0]["lr"] = self.learning_rate(step)
        self.optimiser.step()
        torch._foreach_lerp_(
            [self.averaged_weights, *self.averaged_statistics],
            [self.weights, *self.statistics],
            1 / (1 + config.averaging * step),
        )
        return loss

    def _loss(self, batch: Batch, step: int, scale: float, logits: Tensor) -> Tensor:
        log_probs, toll = logits.log_softmax(-1), None
        if batch.stillness is not None and (left := 1 - step / (TOLL_SHARE * self.job.steps)) > 0:
            toll = TOLL * left * batch.stillness
        losses = self.loss(log_probs, batch.lengths, batch.texts, toll)
        if batch.blend:
            others = self.loss(log_probs, batch.lengths, batch.blend.other_texts, toll)
            losses = others.lerp(losses, batch.blend.own_share)
        return losses.sum() * scale

    def learning_rate(self, step: int) -> float:
        config = self.job.train
        warmup = config.warmup * self.job.steps
        if step + 1 < warmup:
            return config.learning_rate * (step + 1) / warmup
        done = max(step - warmup, 0) / (self.job.steps - warmup)
        return config.learning_rate * (1 + math.cos(math.pi * done)) / 2

    def is_finite(self) -> bool:
        return bool(self.weights.isfinite().all())

    def state(self) -> dict[str, Tensor]:
        moments = {f"optimiser.{name}": value for name, value in self.optimiser.state[self.weights].items()}
        return (
            self.network.state_dict(prefix="network.") | self.average.state_dict(prefix="average.") | moments
        )

    def restore(self, state: dict[str, Tensor]) -> None:
        self.network.load_state_dict(under("network.", state))
        self.average.load_state_dict(under("average.", state))
        self.optimiser.load_state_dict(
            self.optimiser.state_dict() | {"state": {0: under("optimiser.", state)}}
        )


def under(prefix: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
