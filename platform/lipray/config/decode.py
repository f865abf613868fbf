"""The recipe's `decode` section: how a model's scores become text."""

from typing import Annotated

from pydantic import Field

from lipray.config.section import PathSetting, Section

DEFAULT_BOOST = 3.0
MAX_WEIGHT = 50

Weight = Annotated[float, Field(ge=-MAX_WEIGHT, le=MAX_WEIGHT)]


class DecodeConfig(Section):
    """Guidance may be combined: a result must then satisfy all of it."""

    beam_width: int = Field(default=64, ge=1)
    """How many partial sentences the search keeps. Wider is slower and misses less."""
    n_best: int = Field(default=5, ge=1)
    """How many answers a result holds: its text, and the rest as alternatives."""
    words: Annotated[list[str], Field(min_length=1)] | PathSetting | None = None
    """The only words that a result may use: a list, or a text file of them."""
    phrases: Annotated[list[str], Field(min_length=1)] | PathSetting | None = None
    """The only sentences that a result may be: a list, or a text file with one on each line."""
    grammar: PathSetting | None = None
    """A JSGF file. A result is a whole sentence of one of its public rules."""
    language_model: PathSetting | None = None
    """An n-gram model in ARPA format, plain or gzipped."""
    language_model_weight: float | None = Field(default=None, ge=0, le=MAX_WEIGHT)
    """What the language model's log probability is multiplied by. Left out, it is chosen on validation."""
    word_bonus: Weight | None = None
    """Added to the natural-log score for each word. Left out, it is chosen on validation."""
    boost: dict[str, Weight] | list[str] = Field(default={})
    """Words to favour, each with what it adds to the natural-log score. In a plain list, each adds 3."""
    automatic: bool = True
    """With no words, phrases, grammar or language model given, learn guidance from the training text,
    and keep it if it lowers the word error rate on validation."""
