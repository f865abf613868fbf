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
from lipray.training.muon import Muon, hidden_matrices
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
        self.others = self.weights[end:]
        self.others.grad = gradient[end:]
        self.adamw = torch.optim.AdamW([self.others], weight_decay=job.train.weight_decay, fused=True)

    def update(self, batch: Batch, step: int, weight: float = 1) -> Tensor:
        """Learn from this worker's part of a batch. Returns its part of the batch's mean loss."""
        config = self.job.train
        loss_of = partial(self._loss, batch, step, weight / self.job.batch_size)
        loss = self.gradients(batch.frames, batch.layout, batch.flags, loss_of)
        self.team.add_up_in_place(self.weights.grad)
        if config.clip_norm:
            nn.utils.clip_grad_norm_(self.weights, config.clip_norm)
        rate = self.adamw.param_groups[0]["lr"] = self.learning_rate(step)
        self.adamw.step()
        self.muon.step(rate, config.weight_decay)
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

        def losses_for(texts: list[str]) -> Tensor:
            losses = self.loss.of_members(members[..., :labels], batch.lengths, texts, toll)
            if not self.job.words:
                return losses
            word_losses = self.word_loss.of_members(members[..., labels:], batch.lengths, texts, toll)
            return losses + self.job.train.word_loss * word_losses

        losses = losses_for(batch.texts)
        if batch.blend:
            losses = losses_for(batch.blend.other_texts).lerp(losses, batch.blend.own_share)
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
        moments = {f"adamw.{name}": value for name, value in self.adamw.state[self.others].items()}
        networks = self.network.state_dict(prefix="network.") | self.average.state_dict(prefix="average.")
        return networks | moments | {"muon": self.muon.momentum}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.network.load_state_dict(under("network.", state))
        self.average.load_state_dict(under("average.", state))
        self.adamw.load_state_dict(self.adamw.state_dict() | {"state": {0: under("adamw.", state)}})
        self.muon.momentum.copy_(state["muon"])


def under(prefix: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}
