"""The recipe's `train` section."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from lipray.config.section import PathSetting, Section

Precision = Literal["auto", "fp32", "bf16"]


class AugmentConfig(Section):
    """Random changes to each training clip. Zero or false turns one off."""

    shift: NonNegativeInt = 1
    """The window moves by up to this many pixels: a random crop."""
    flip: bool = False
    """Mirror half of the clips. It helps with many speakers, and costs accuracy with one."""
    zoom: float = Field(0.04, ge=0, lt=1)
    """Width and height each change by up to this share."""
    rotate_degrees: float = Field(2, ge=0, le=180)
    speed: float = Field(0.1, ge=0, lt=1)
    """The clip plays faster or slower by up to this share."""
    variable_length: bool = False
    """Cut frames from both ends, never from inside a word whose boundaries are known."""
    time_masks: NonNegativeInt = 0
    time_mask_frames: NonNegativeInt = 20
    """The longest run of frames that one mask blanks, up to half of its clip."""
    mixup: NonNegativeFloat = 0
    """Pairs of clips are blended by a share drawn from Beta(mixup, mixup)."""
    splice: float = Field(0.6, ge=0, le=1)
    """Word models without boundaries: this share of the clips ends as another does, and has both labels."""
    nonsense: float = Field(0.1, ge=0, lt=1)
    """Word models: this share of the clips is frozen or out of order, and has no label."""


class TrainConfig(Section):
    epochs: PositiveInt = 30
    batch_size: PositiveInt = 16
    """Clips in one update, over all workers together."""
    optimiser: Literal["muon", "adamw"] = "muon"
    """`muon` updates the hidden layers by Muon, which needs fewer epochs, and the rest by AdamW."""
    learning_rate: PositiveFloat = 4e-3
    """AdamW's peak rate, from which it falls to zero along a cosine. Muon's is five times this."""
    warmup: float = Field(0.05, ge=0, lt=1)
    """Share of the run over which the rate first rises."""
    weight_decay: NonNegativeFloat = 0.05
    clip_norm: PositiveFloat | None = 5
    label_smoothing: float = Field(0, ge=0, lt=1)
    word_loss: NonNegativeFloat = 2
    """Sentence models: the weight of a second CTC loss, over common whole words. Only training uses it."""
    folds: NonNegativeInt | Literal["auto"] = "auto"
    """Word models: calibrate by cross-validation. `auto` is 4 folds if there are few clips, and else none."""
    averaging: float = Field(0.08, ge=0, lt=1)
    """The model is a moving average of the weights over about this share of the updates so far."""
    augment: AugmentConfig = AugmentConfig()
    seed: NonNegativeInt = 0
    precision: Precision = "auto"
    """`auto` is bf16 mixed precision where the hardware has it."""
    compile: bool = False
    """On a GPU, spend about two minutes in torch.compile to make each step quicker."""
    init_from: PathSetting | None = None
    """A model to fine-tune. It supplies the `model` section; the labels may be new."""
    checkpoint_minutes: PositiveFloat = 2
    """The most work that a crash can lose."""
    memory_gb: NonNegativeFloat = 4
    """Clips that fit in this much of a worker's memory are read once; more than that stream every epoch."""
