"""What training minimises."""

from collections.abc import Sequence

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from lipray.config.model import Task
from lipray.models.inputs import send


class Loss:
    def __init__(self, task: Task, labels: Sequence[str], smoothing: float = 0) -> None:
        self.task = task
        self.ids = {label: number for number, label in enumerate(labels)}
        self.smoothing = smoothing

    def __call__(self, log_probs: Tensor, lengths: np.ndarray, texts: Sequence[str]) -> Tensor:
        """(batch,) cross-entropy of a word model's (batch, labels), or CTC loss per character."""
        device = log_probs.device
        if self.task == "word":
            targets = send(np.array([self.ids[text] for text in texts]), device)
            return F.cross_entropy(log_probs, targets, reduction="none", label_smoothing=self.smoothing)
        targets = send(np.array([self.ids[character] for text in texts for character in text]), device)
        sizes = [len(text) for text in texts]
        loss = F.ctc_loss(log_probs.transpose(0, 1), targets, lengths.tolist(), sizes, reduction="none")  # type: ignore[arg-type]
        if self.smoothing:
            real = send(np.arange(log_probs.shape[1]) < lengths[:, None], device)
            loss = loss.lerp(-(log_probs.mean(2) * real).sum(1), self.smoothing)
        return loss / send(np.array(sizes), device)
