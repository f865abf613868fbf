"""Guidance learned from the training text, and weights chosen on validation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from rapidfuzz.distance import Levenshtein

from lipray.config.decode import DecodeConfig
from lipray.decoding.alphabet import Alphabet
from lipray.decoding.beam import BeamDecoder
from lipray.decoding.guidance import Guidance
from lipray.decoding.kneser_ney import learn_ngrams

# Of equally good candidates the first wins, so the usual values lead.
ORDERS = (3, 2)
WEIGHTS = (0.5, 1.0, 0.25, 1.5)
BONUSES = (0.0, 1.5, 3.0)


def searcher(alphabet: Alphabet, beam_width: int, guidance: Guidance) -> BeamDecoder:
    """For one of our own models, where only a space separates words."""
    return BeamDecoder(alphabet.labels, 0, beam_width, guidance, separator=" ", normalise=alphabet.normalise)


def choose_guidance(
    alphabet: Alphabet,
    config: DecodeConfig,
    given: Guidance,
    train_texts: Sequence[str],
    val_scores: Sequence[np.ndarray],
    val_texts: Sequence[str],
) -> Guidance:
    """The given guidance, with whatever it leaves open set to make the fewest errors on validation."""

    def word_errors(guidance: Guidance) -> int:
        search, errors = searcher(alphabet, config.beam_width, guidance), 0
        for scores, said in zip(val_scores, val_texts, strict=True):
            text = "".join(best.text for best in search.decode(scores))
            errors += Levenshtein.distance(alphabet.split(text), alphabet.split(said))
        return errors

    if not len(val_scores):
        return given
    if given.language_model:
        return min(_weighted(given, config), key=word_errors)
    if given.describes_language or not config.automatic:
        return given
    # The kind of guidance first and then its weights: trying all pairs would take four times as long.
    kinds = [next(_weighted(kind, config)) for kind in _learned(given, alphabet, train_texts)]
    if not kinds:
        return given
    learned = min(_weighted(min(kinds, key=word_errors), config), key=word_errors)
    return min(given, learned, key=word_errors)


def _learned(given: Guidance, alphabet: Alphabet, train_texts: Sequence[str]) -> Iterator[Guidance]:
    """Each n-gram model with any word allowed, and held to the training text's words."""
    sentences = [alphabet.split(text) for text in train_texts]
    words = sorted(filter(alphabet.can_spell, {word for sentence in sentences for word in sentence}))
    for order in ORDERS if words else ():
        model = learn_ngrams(sentences, order)
        yield replace(given, language_model=model)
        yield replace(given, language_model=model, words=tuple(words))


def _weighted(guidance: Guidance, config: DecodeConfig) -> Iterator[Guidance]:
    weights = WEIGHTS if config.language_model_weight is None else [config.language_model_weight]
    bonuses = BONUSES if config.word_bonus is None else [config.word_bonus]
    for weight, bonus in product(weights, bonuses):
        yield replace(guidance, language_model_weight=weight, word_bonus=bonus)
