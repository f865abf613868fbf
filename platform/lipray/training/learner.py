"""A network with its optimiser and its moving average: one update at a time."""

import copy
import math
from functools import partial

import torch
from torch import Tensor, nn

from lipray.models.hardware import uses_bf16
from lipray.models.network import part_of
from lipray.training.augment import Batch
from lipray.training.gradients import Gradients, flat_size, flatten_parameters
from lipray.training.job import Job
from lipray.training.loss import Loss, WordLoss
from lipray.training.optimisers import AdamW, Muon, hidden_matrices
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
        self.average.drop_word_heads()
        hidden = hidden_matrices(self.network) if job.train.optimiser == "muon" else []

        def rank(name: str) -> int:  # Muon's weights first, and last those that are not averaged
            return 0 if name in hidden else 2 if part_of(name) == "word_head" else 1

        self.weights, self.averaged_weights = (
            flatten_parameters(network, rank) for network in (self.network, self.average)
        )
        self.statistics, self.averaged_statistics = (
            [buffer for buffer in network.buffers() if buffer.is_floating_point()]
            for network in (self.network, self.average)
        )
        if team.device.type == "cuda" and job.train.compile:
            self.network.fuse()
        self.gradients = Gradients(self.network, self.weights, uses_bf16(job.train.precision, team.device))
        self.loss = Loss(job.task, job.labels, job.train.label_smoothing)
        self.word_loss = WordLoss(job.words)
        matrices, gradient = list(map(self.network.get_parameter, hidden)), self.gradients.flat
        end = sum(map(flat_size, matrices))
        self.muon = Muon(matrices, self.weights[:end], gradient[:end])
        self.adamw = AdamW(self.weights[end:], gradient[end:])

    def update(self, batch: Batch, step: int, weight: float = 1) -> Tensor:
        """Learn from this worker's part of a batch. Returns its part of the batch's mean loss."""
        config = self.job.train
        loss_of = partial(self._loss, batch, step, weight / self.job.batch_size)
        loss = self.gradients(batch.frames, batch.layout, batch.flags, loss_of)
        self.team.add_up_in_place(self.weights.grad)
        if config.clip_norm:
            nn.utils.clip_grad_norm_(self.weights, config.clip_norm)
        for optimiser in (self.adamw, self.muon):
            optimiser.step(self.learning_rate(step), config.weight_decay)
        torch._foreach_lerp_(
            [self.averaged_weights, *self.averaged_statistics],
            [self.weights[: len(self.averaged_weights)], *self.statistics],
            1 / (1 + config.averaging * step),
        )
        return loss

    def _loss(self, batch: Batch, step: int, scale: float, logits: Tensor) -> Tensor:
        toll, labels = None, len(self.job.labels)
        if batch.stillness is not None and (left := 1 - step / (TOLL_SHARE * self.job.steps)) > 0:
            toll = TOLL * left * batch.stillness
        members = logits.unflatten(0, (-1, len(batch.texts)))
        targets = batch.lengths, batch.texts, toll, batch.blend
        losses = self.loss.of_members(members[..., :labels], *targets)
        if self.job.words:
            losses = losses + self.job.train.word_loss * self.word_loss.of_members(
                members[..., labels:], *targets
            )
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
        """The tensors themselves, not copies."""
        networks = self.network.state_dict(prefix="network.") | self.average.state_dict(prefix="average.")
        return networks | self.adamw.state | self.muon.state

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])
