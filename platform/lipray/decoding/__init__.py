"""From a model's scores to text: CTC search, guidance, word times and confidence."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lipray.decoding.results import Alternative, Hypothesis, Reading, Word

if TYPE_CHECKING:
    from lipray.decoding.beam import BeamDecoder
    from lipray.decoding.guidance import Guidance
    from lipray.decoding.ngrams import NgramModel
    from lipray.decoding.sentence_decoder import SentenceDecoder
    from lipray.decoding.word_decoder import WordDecoder

__all__ = [
    "Alternative",
    "BeamDecoder",
    "Guidance",
    "Hypothesis",
    "NgramModel",
    "Reading",
    "SentenceDecoder",
    "Word",
    "WordDecoder",
]

# Imported on first use, so that training, which needs only `best_path`, does not wait for Numba.
_HOMES = {
    "BeamDecoder": "beam",
    "Guidance": "guidance",
    "NgramModel": "ngrams",
    "SentenceDecoder": "sentence_decoder",
    "WordDecoder": "word_decoder",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
