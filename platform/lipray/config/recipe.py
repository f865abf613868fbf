"""A recipe: what to extract, train and decode."""

from typing import Self

from pydantic import Field, field_validator, model_validator

from lipray.config.crop import Limits
from lipray.config.data import DataConfig
from lipray.config.decode import DecodeConfig
from lipray.config.model import ModelConfig, Task
from lipray.config.section import PathSetting, Section
from lipray.config.train import TrainConfig
from lipray.config.tune import TuneConfig


class Recipe(Section):
    name: str = Field(pattern=r"^\w[\w.-]*$", max_length=100)
    """Names the dataset, the runs and the model in the storage."""
    storage: PathSetting = Field("runs", validate_default=True)
    """A directory or s3://bucket/prefix."""
    task: Task = "sentence"
    """`sentence` spells text with CTC; `word` picks one label per clip."""
    data: DataConfig
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    decode: DecodeConfig = DecodeConfig()
    tune: TuneConfig | None = None
    """Search for better settings first, and train the winner."""
    limits: Limits = Limits()

    @field_validator("storage")
    @classmethod
    def _directory_or_s3(cls, storage: str) -> str:
        if "://" in storage and not storage.startswith("s3://"):
            raise ValueError("give a directory or s3://bucket/prefix")
        return storage

    @model_validator(mode="after")
    def _boundaries_mark_a_word(self) -> Self:
        if self.model.boundaries and self.task != "word":
            raise ValueError("model.boundaries marks one word in a clip, so it needs task: word")
        return self
