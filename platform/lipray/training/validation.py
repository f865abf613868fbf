"""A quick score after each epoch, by best path, on every validation clip once."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
import torch

from lipray.decoding.best_path import best_path
from lipray.evaluation.metrics import count_errors
from lipray.models.network import Network
from lipray.models.scoring import Scorer
from lipray.training.clips import Example
from lipray.training.job import Job
from lipray.training.loss import Loss
from lipray.training.team import Team

CLIPS_AT_ONCE = 512


def validate(network: Network, examples: Iterable[Example], job: Job, team: Team) -> tuple[float, float]:
    """The error rate, and the mean loss of the clips whose text the model is able to give."""
    team.copy_from_leader(network.buffers())  # each worker has BatchNorm statistics of its own
    score, loss = Scorer(network, team.device, job.train.precision), Loss(job.task, job.labels)
    totals = np.zeros(4)
    remaining = iter(examples)
    while chunk := list(islice(remaining, CLIPS_AT_ONCE)):
        scores = score([example.pixels for example in chunk], [example.boundary for example in chunk])
        for example, log_probs in zip(chunk, scores, strict=True):
            text, frames = example.text, len(example.pixels)
            is_word = job.task == "word"
            read = job.labels[log_probs.argmax()] if is_word else best_path(log_probs, job.labels)
            totals[:2] += count_errors(job.metric, text, read)
            if loss.ids.keys() >= set([text] if is_word else text) and job.can_learn(text, frames):
                totals[2:] += loss(torch.from_numpy(log_probs[None]), np.array([frames]), [text]).item(), 1
    errors, length, summed_loss, clips = team.add_up(*totals)
    return errors / length, summed_loss / max(clips, 1)
