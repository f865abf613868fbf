"""The `data` section of a recipe: which clips there are, and how they are split and cropped."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, PositiveInt, model_validator

from lipray.config.crop import CropConfig
from lipray.config.section import PathSetting, Section

Format = Literal["manifest", "folders", "grid", "lrw", "lrw1000", "lrs2", "lrs3"]


class TextConfig(Section):
    """How text is normalised. Datasets and bundles keep these settings."""

    lowercase: bool = True
    """Turn capitals into small letters."""
    strip_punctuation: bool = True
    """Remove marks that nobody speaks. Those inside "don't" and "3.5" stay."""


class SplitConfig(Section):
    """How clips are split where the corpus does not say."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    by: Literal["clip", "recording", "speaker"] = "clip"
    """What is never divided between splits. Copies of a file and overlapping clips always stay together."""
    val: float = Field(0.1, ge=0, lt=1)
    """The share held out for validation."""
    test: float = Field(0.1, ge=0, lt=1)
    """The share held out for testing."""
    test_speakers: tuple[str, ...] = ()
    """Test on these speakers and on nobody else, whatever the corpus says."""

    @model_validator(mode="after")
    def _leave_some_to_train_on(self) -> Self:
        if self.val + self.test >= 1:
            raise ValueError("val and test leave nothing to train on; make their sum less than 1")
        return self


class GridConfig(Section):
    """Settings of `format: grid`."""

    unit: Literal["sentence", "word", "phrase"] = "sentence"
    """What a clip is. Words and phrases are cut by the alignments."""
    unseen_speakers: bool = False
    """Use the usual unseen-speaker split, which tests on s1, s2, s20 and s22."""
    window_frames: PositiveInt = 29
    """The length of the window that is centred on a word."""
    phrase_words: tuple[PositiveInt, PositiveInt] = (1, 2)
    """The first and last word of a phrase, counted from 1."""
    margin_s: float = Field(0.12, ge=0)
    """Seconds kept on each side of a phrase."""
    labels: tuple[str, ...] = ()
    """List only the clips that have one of these texts. Empty means all."""
    train_clips_per_label: PositiveInt | None = None
    """List at most this many training clips of each text."""

    @model_validator(mode="after")
    def _keep_the_phrase_in_the_sentence(self) -> Self:
        if not self.phrase_words[0] <= self.phrase_words[1] <= 6:
            raise ValueError("phrase_words is [first, last] of a sentence's six words, such as [1, 2]")
        return self


class LrwConfig(Section):
    """Settings of `format: lrw`."""

    boundaries: bool = False
    """Read each word's duration, as a model with word boundaries needs. It costs a small read per clip."""
    annotations: PathSetting | None = None
    """The original LRW folder, for the durations of .npz crops that have no .txt beside them."""


class Lrw1000Config(Section):
    """Settings of `format: lrw1000`."""

    window_frames: PositiveInt = 29
    """The length of the window that is centred on a word. A longer word is kept whole."""


class LrsConfig(Section):
    """Settings of `format: lrs2` and `format: lrs3`."""

    pretrain: bool = True
    """Train on the pretraining set too, if it is there."""
    max_clip_s: float = Field(15, gt=0)
    """Longer pretraining clips are cut at pauses."""


class DataConfig(Section):
    """Which clips there are, and how they are split and cropped."""

    source: PathSetting
    """The manifest, or the corpus's folder; local or `s3://`."""
    format: Format = "manifest"
    """The layout of the source."""
    text: TextConfig = TextConfig()
    split: SplitConfig = SplitConfig()
    crop: CropConfig = CropConfig()
    face_models: PathSetting | None = None
    """A folder that holds the face models, for machines that reach no package index."""
    max_rejected_share: float = Field(0.2, ge=0, le=1)
    """Extraction fails if a larger share of the clips is rejected."""
    clips_per_shard: PositiveInt = 64
    """The unit of work that is stored at once, and never redone."""
    grid: GridConfig = GridConfig()
    lrw: LrwConfig = LrwConfig()
    lrw1000: Lrw1000Config = Lrw1000Config()
    lrs: LrsConfig = LrsConfig()
