"""Everything that a training run depends on, settled once before any worker starts."""

import hashlib
import inspect
import math
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from lipray.config.model import ModelConfig, Task
from lipray.config.train import TrainConfig
from lipray.errors import LiprayError
from lipray.evaluation.metrics import Metric, main_metric
from lipray.models.backends import backend_class
from lipray.models.labels import common_words, frames_needed, make_labels
from lipray.models.network import Network, part_of
from lipray.shards.dataset import Dataset

FEW_VALIDATION_CLIPS = 100
LATE = 0.8


@dataclass(frozen=True)
class Parent:
    """The trained model that a fine-tuning starts from."""

    id: str
    task: Task
    labels: tuple[str, ...]
    weights: dict[str, Tensor] = field(repr=False)


@dataclass(frozen=True)
class Job:
    task: Task
    model: ModelConfig
    train: TrainConfig
    dataset: Dataset
    parent: Parent | None
    labels: tuple[str, ...]
    metric: Metric
    clips: int
    """Training clips that are long enough for their text."""
    too_short: int
    frames: int
    words: tuple[str, ...] = ()
    """The tokens of `train.word_loss`."""

    @classmethod
    def plan(
        cls,
        task: Task,
        model: ModelConfig,
        train: TrainConfig,
        dataset: Dataset,
        parent: Parent | None = None,
    ) -> "Job":
        for split in ("train", "val"):
            if not dataset.count(split):
                raise LiprayError(
                    f"the dataset has no {split} clips; add clips, or mark some as {split} in the manifest"
                )
            if model.boundaries and None in dataset.column(split, "boundary_start"):
                raise LiprayError(f"model.boundaries is on, but some {split} clips have no word boundary")
        rows = list(dataset.records("train", "text", "frames"))
        texts = [text for text, frames in rows if frames >= frames_needed(task, text)]
        if not texts:
            raise LiprayError("every training clip has fewer frames than its text has characters")
        # A fine-tuned sentence model keeps the letters that the new clips happen to lack.
        inherited = parent.labels if parent and task == parent.task == "sentence" else ()
        labels = make_labels(task, [*texts, *inherited])
        if len(labels) < 2:
            raise LiprayError(f"every training clip has the label {labels[0]!r}; a model needs two or more")
        too_short, frames = len(rows) - len(texts), sum(frames for _, frames in rows)
        metric = main_metric(task, set(texts))
        words = common_words(texts) if task == "sentence" and train.word_loss else ()
        return cls(task, model, train, dataset, parent, labels, metric, len(texts), too_short, frames, words)

    @property
    def batch_size(self) -> int:
        return min(self.train.batch_size, self.clips)

    @property
    def steps_per_epoch(self) -> int:
        return self.clips // self.batch_size

    @property
    def steps(self) -> int:
        return self.steps_per_epoch * self.train.epochs

    @property
    def first_candidate(self) -> int:
        """On a few validation clips, an early epoch would often be the best by luck alone."""
        is_noisy = self.dataset.count("val") < FEW_VALIDATION_CLIPS
        return math.ceil(LATE * self.train.epochs) if is_noisy else 1

    def can_learn(self, text: str, frames: int) -> bool:
        return frames >= frames_needed(self.task, text)

    def fits_in_memory(self, clips: float) -> bool:
        return clips * self.frames / self.clips * self.model.input.resize**2 <= self.train.memory_gb * 1e9

    def fingerprint(self) -> str:
        """Changes with the settings, the data and the code: whatever could change the trained weights."""
        package = Path(__file__).parents[1]
        sources = sorted([*package.glob("models/*.py"), *package.glob("training/*.py")])
        if self.model.backend.is_custom:
            sources.append(Path(inspect.getfile(backend_class(self.model.backend))))
        train = self.train.model_dump_json(exclude={"checkpoint_minutes", "memory_gb", "init_from", "folds"})
        parts = [
            self.task,
            self.model.model_dump_json(),
            train,
            self.fits_in_memory(self.clips),
            self.dataset.id,
            self.parent and self.parent.id,
        ]
        content = repr(parts).encode() + b"".join(source.read_bytes() for source in sources)
        return hashlib.sha256(content).hexdigest()[:16]

    def new_network(self) -> Network:
        torch.manual_seed(self.train.seed)
        network = Network(self.model, self.task, len(self.labels), len(self.words))
        if self.parent:
            network.load_state_dict(self._inherit(network.state_dict(), self.parent))
        return network

    def _inherit(self, fresh: dict[str, Tensor], parent: Parent) -> dict[str, Tensor]:
        """The parent's weights. In the head, only the rows of labels that it shares with this job."""
        theirs = {label: row for row, label in enumerate(parent.labels) if parent.task == self.task}
        theirs = {
            label.lower(): row for label, row in theirs.items()
        } | theirs  # imported labels are capitals
        shared = [(row, theirs[label]) for row, label in enumerate(self.labels) if label in theirs]
        for name in fresh:
            part = part_of(name)
            if part == "head":
                for row, old_row in shared:
                    fresh[name][row] = parent.weights[name][old_row]
            elif part != "word_head":
                fresh[name] = parent.weights[name]
        return fresh
