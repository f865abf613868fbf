"""What training minimises."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lipray.config.model import Task
from lipray.models.inputs import send
from lipray.models.labels import OTHER_WORD
from lipray.models.layers import masked_mean

NO_LABEL = ""
"""The text of a clip that says nothing. A word model is to find all labels equally likely."""


@dataclass(frozen=True)
class Blend:
    """What mixup or splicing put into each clip of a batch."""

    other_texts: list[str]
    own_share: Tensor


class Loss:
    def __init__(self, task: Task, labels: Sequence[str], smoothing: float = 0) -> None:
        self.task = task
        self.ids = {label: number for number, label in enumerate(labels)}
        self.smoothing = smoothing

    def __call__(
        self, log_probs: Tensor, lengths: np.ndarray, texts: Sequence[str], toll: Tensor | None = None
    ) -> Tensor:
        """(batch,) cross-entropy of a word model's (batch, labels), or CTC loss per character.

        `toll` is (batch, frames, 1): what an alignment pays, in nats, for anything but a blank on each frame.
        """
        device = log_probs.device
        if self.task == "word":
            targets = send(np.array([0 if text == NO_LABEL else self.ids[text] for text in texts]), device)
            evenness = np.array([1 if text == NO_LABEL else self.smoothing for text in texts], np.float32)
            return F.nll_loss(log_probs, targets, reduction="none").lerp(
                -log_probs.mean(1), send(evenness, device).to(log_probs.dtype)
            )
        real = send(np.arange(log_probs.shape[1]) < lengths[:, None], device)
        if toll is None:
            loss = self._ctc(log_probs, lengths, texts)
        else:  # torch's CTC gradient holds for normalised scores only, so their total is taken out first
            tolled = torch.cat([log_probs[..., :1], log_probs[..., 1:] - toll], dim=2)
            loss = self._ctc(tolled.log_softmax(2), lengths, texts) - (tolled.logsumexp(2) * real).sum(1)
        if self.smoothing:
            loss = loss.lerp(-(log_probs.mean(2) * real).sum(1), self.smoothing)
        return loss / send(np.array([len(text) for text in texts]), device)

    def of_members(
        self,
        logits: Tensor,
        lengths: np.ndarray,
        texts: Sequence[str],
        toll: Tensor | None = None,
        blend: Blend | None = None,
    ) -> Tensor:
        """The loss of an ensemble's (members, batch, ...) logits, with which each member learns by itself.

        Trained apart, CTC networks put a letter on different frames, and their average loses it. So the
        alignment is the ensemble's. Adding each member's divergence from the ensemble turns the gradient into
        the one that it would get alone, for that alignment.
        """

        def blended(measure: Callable[[Sequence[str]], Tensor]) -> Tensor:
            own = measure(texts)
            return measure(blend.other_texts).lerp(own, blend.own_share) if blend else own

        loss = blended(lambda said: self(logits.mean(0).log_softmax(-1), lengths, said, toll))
        if len(logits) == 1:
            return loss
        target = logits.detach().mean(0).log_softmax(-1)
        divergence = (target.exp() * (target - logits.log_softmax(-1))).sum(-1).mean(0)
        if self.task == "word":
            return loss + divergence
        real = send(np.arange(logits.shape[2]) < lengths[:, None], logits.device)
        weights = blended(lambda said: send(np.array([1 / len(x) for x in said], np.float32), logits.device))
        return loss + (divergence * real).sum(1) * weights

    def _ctc(self, log_probs: Tensor, lengths: np.ndarray, texts: Sequence[str]) -> Tensor:
        tokens = list(map(self._tokens, texts))
        targets = send(np.concatenate(tokens), log_probs.device)
        sizes = torch.tensor(list(map(len, tokens)))
        return F.ctc_loss(
            log_probs.transpose(0, 1), targets, torch.from_numpy(lengths), sizes, reduction="none"
        )

    def _tokens(self, text: str) -> list[int]:
        return [self.ids[character] for character in text]


class WordLoss(Loss):
    """CTC over whole words. It spends nothing on spelling, so it teaches what tells words apart."""

    def __init__(self, words: Sequence[str]) -> None:
        super().__init__("sentence", words)

    def _tokens(self, text: str) -> list[int]:
        return [self.ids.get(word, self.ids[OTHER_WORD]) for word in text.split()]


def stillness(frames: Tensor, mask: Tensor) -> Tensor:
    """(batch, frames, 1): 1 where the mouth does not move, falling to 0 at half the clip's mean motion."""
    motion = frames.diff(dim=1).square().mean((2, 3)) * mask[:, 1:, 0]
    motion = F.avg_pool1d(F.pad(motion, (3, 3)), 6, stride=1).unsqueeze(2)
    return (1 - 2 * motion / (masked_mean(motion, mask).unsqueeze(1) + 1e-6)).clamp(min=0)
