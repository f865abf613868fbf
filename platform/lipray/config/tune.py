"""The recipe's `tune` section: which settings to search, and for how long."""

import math
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from lipray.config.section import PathSetting, Section

Values = Annotated[list[JsonValue], Field(min_length=1)]


class Dimension(Section):
    """The values of one setting. Ranges are [low, high], and include both."""

    grid: Values | None = None
    """Each of these, with each value of every other grid."""
    choice: Values | None = None
    """One of these, as Optuna chooses."""
    uniform: tuple[float, float] | None = None
    log_uniform: tuple[PositiveFloat, PositiveFloat] | None = None
    integer: tuple[int, int] | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(values is not None for _, values in self) != 1:
            raise ValueError("give one of grid, choice, uniform, log_uniform and integer")
        if (bounds := self.uniform or self.log_uniform or self.integer) and bounds[0] >= bounds[1]:
            raise ValueError("a range is [low, high], with low below high")
        return self

    @property
    def listed(self) -> list[JsonValue]:
        return self.grid or self.choice or []

    def samples(self) -> list[JsonValue]:
        """If a setting takes these, it takes every value of this dimension."""
        if self.integer:
            return [*self.integer, self.integer[0] + 1]
        if bounds := self.uniform or self.log_uniform:
            return [*bounds, bounds[0] + (bounds[1] - bounds[0]) / math.pi]
        return self.listed


def _anchor_parents(space: dict[str, Dimension], info: ValidationInfo) -> dict[str, Dimension]:
    """Models to fine-tune are paths, which start from the recipe's folder as its other paths do."""
    if parents := space.get("train.init_from"):
        paths = TypeAdapter(list[PathSetting | None]).validate_python(parents.listed, context=info.context)
        parents.listed[:] = paths
    return space


Space = Annotated[dict[str, Dimension], AfterValidator(_anchor_parents)]


class Stage(Section):
    space: Space = Field(min_length=1)
    """Dotted names of settings, each with its values."""
    trials: PositiveInt | None = None
    """The most to train. With no budget at all: a whole grid, or else 20."""
    minutes: PositiveFloat | None = None
    """After this long no trial starts, and those that run end with their epoch."""


class TuneConfig(Section):
    space: Space = Field(default={})
    """Dotted names of settings, each with its values: a search of one stage."""
    stages: tuple[Stage, ...] = ()
    """In place of `space`. Each stage starts from the winner so far."""
    trials: PositiveInt | None = None
    """For each stage that does not set its own."""
    minutes: PositiveFloat | None = None
    """For each stage that does not set its own."""
    epochs: PositiveInt | None = None
    """The length of a trial. By default, train.epochs."""
    epoch_share: float = Field(1, gt=0, le=1)
    """A trial's epoch sees this share of the training clips, and other ones each time."""
    asha: bool = True
    """Stop the trials that fall behind."""
    first_rung: PositiveInt | None = None
    """The epoch after which ASHA first compares trials. By default, a ninth of their length."""
    reduction: int = Field(3, ge=2)
    """One trial in this many passes a rung, and the next rung is this many times as far."""
    max_latency_ms: PositiveFloat | None = None
    """A network that takes longer for an average clip on one core is not trained."""
    max_megabytes: PositiveFloat | None = None
    """A network whose weights are larger is not trained."""
    seed: NonNegativeInt = 0
    """Of the order and the choice of trials."""

    @model_validator(mode="after")
    def _space_or_stages(self) -> Self:
        if bool(self.space) == bool(self.stages):
            raise ValueError("give either space or stages")
        return self

    def plan(self) -> list[Stage]:
        """The stages, each with its budget."""
        return [
            Stage(
                space=stage.space, trials=stage.trials or self.trials, minutes=stage.minutes or self.minutes
            )
            for stage in self.stages or [Stage(space=self.space)]
        ]
