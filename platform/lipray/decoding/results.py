"""What decoders answer."""

from dataclasses import dataclass
from typing import NamedTuple


class Hypothesis(NamedTuple):
    text: str
    score: float
    """Natural log of the probability of `tokens`, summed over alignments, plus what the guidance adds."""
    tokens: tuple[int, ...]
    """The labels as the model emitted them: with any leading, doubled or trailing space that `text` drops."""


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    start: float
    """Seconds from the first frame, as is `end`."""
    end: float
    confidence: float


@dataclass(frozen=True, slots=True)
class Alternative:
    text: str
    confidence: float


@dataclass(frozen=True, slots=True)
class Reading:
    text: str
    confidence: float
    """The chance that `text` is exactly right."""
    uncertain: bool
    """The model could not read this input, and `text` is a guess."""
    words: tuple[Word, ...] = ()
    alternatives: tuple[Alternative, ...] = ()
    """The next best answers, without `text` itself."""
    no_match: bool = False
    """Nothing that the guidance allows fits this input, and `text` is empty."""


NO_MATCH = Reading("", confidence=0.0, uncertain=True, no_match=True)
