"""Guidance, compiled for one model's labels into what the search walks."""

import math
from functools import reduce
from operator import and_
from typing import NamedTuple

import numpy as np

from lipray.decoding.alphabet import Alphabet
from lipray.decoding.automaton import NONE, Automaton
from lipray.decoding.grammar import grammar_language
from lipray.decoding.guidance import Guidance
from lipray.decoding.language import Language
from lipray.decoding.ngrams import INDIFFERENT, MARKERS, UNKNOWN, NgramModel
from lipray.decoding.speller import MAX_CHARACTERS, WordWeights, build_speller
from lipray.errors import LiprayError

DEFAULT_LANGUAGE_MODEL_WEIGHT = 0.5
NEVER = -90 * math.log(10)  # toolkits write a log10 of about -99 for what cannot occur
LARGEST_LOG = 700  # of a float64
LEAST_SPELLED_SHARE = 0.05  # of a language model's running words


class Guide(NamedTuple):
    """The speller and the language model, which the search composes as it goes. Flat, for Numba."""

    spelling_states: np.ndarray
    spelling_arcs: np.ndarray
    ngram_states: np.ndarray
    ngram_arcs: np.ndarray
    headroom: np.ndarray
    """By token, the most that the guide can multiply a prefix's weight by."""
    ngram_start: int
    ngram_weight: float
    blank: int
    separator: int
    """A token, or NONE."""
    end: int
    """The speller's symbol for the end of the input."""


def compile_guidance(guidance: Guidance, alphabet: Alphabet) -> Guide:
    if alphabet.has_word_pieces and guidance.steers:
        raise LiprayError("guidance needs labels that are characters, not word pieces; decode without it")
    model = guidance.language_model or INDIFFERENT
    weight = guidance.language_model_weight if guidance.language_model else 0.0
    weight = DEFAULT_LANGUAGE_MODEL_WEIGHT if weight is None else weight
    symbols, boosts = _symbols(model, alphabet), word_boosts(guidance, alphabet)
    language = allowed_language(guidance, alphabet)
    # An unknown word pays for its letters too, or running words together would be cheaper than reading them.
    unknown_letter = None if language else -weight * math.log(len(alphabet))
    expected, bonus = weight * model.unigrams.astype(float), guidance.word_bonus or 0.0
    weights = WordWeights(symbols, expected, bonus, boosts, unknown_letter, weight * _pardon(model))
    speller = build_speller(language or Language.of_words(symbols | boosts), alphabet, weights)
    separator = NONE if alphabet.separator is None else alphabet.separator
    return Guide(
        *speller,
        *model.automaton,
        _headroom(speller, alphabet),
        model.start,
        weight,
        alphabet.blank,
        separator,
        len(alphabet),
    )


def allowed_language(guidance: Guidance, alphabet: Alphabet) -> Language | None:
    """The sentences that satisfy all constraints, or None if there are no constraints."""
    languages = []
    if guidance.words is not None:
        lines = _lines("words", guidance.words, alphabet)
        lines += [alphabet.words(text, "boost") for text, boost in guidance.boost if boost > 0]
        languages.append(
            Language.of_words(word for line in lines for word in line)
            if alphabet.space
            else Language.of_phrases(lines).repeated()
        )
    if guidance.phrases is not None:
        languages.append(Language.of_phrases(_lines("phrases", guidance.phrases, alphabet)))
    if guidance.grammar is not None:
        languages.append(grammar_language(guidance.grammar, alphabet))
    return reduce(and_, languages) if languages else None


def word_boosts(guidance: Guidance, alphabet: Alphabet) -> dict[str, float]:
    return {word: boost for text, boost in guidance.boost for word in alphabet.words(text, "boost")}


def _pardon(model: NgramModel) -> float:
    """A model with no <unk> would rule out the words that a user lists or boosts and it lacks. This raises
    them to its rarest word."""
    unigrams = model.unigrams
    if unigrams[UNKNOWN] > NEVER:
        return 0.0
    return float(unigrams[unigrams > NEVER].min(initial=0) - unigrams[UNKNOWN])


def _headroom(speller: Automaton, alphabet: Alphabet) -> np.ndarray:
    most = np.zeros(len(alphabet) + 1, np.float32)
    np.maximum.at(most, speller.arcs["symbol"], speller.arcs["weight"])
    most[alphabet.blank] = -np.inf  # it extends nothing
    most = (most + speller.states["fallback_weight"].max()).clip(max=LARGEST_LOG)
    return np.asarray(np.exp(most, dtype=float))


def _lines(name: str, lines: tuple[str, ...], alphabet: Alphabet) -> list[list[str]]:
    if sum(map(len, lines)) > MAX_CHARACTERS:
        raise LiprayError(f"{name} is over the limit of {MAX_CHARACTERS:,} characters; shorten it")
    split = [alphabet.words(line, f"{name} line {number}") for number, line in enumerate(lines, 1)]
    if not any(split):
        raise LiprayError(f"{name} is empty; list some, or leave it out")
    return [words for words in split if words]


def _symbols(model: NgramModel, alphabet: Alphabet) -> dict[str, int]:
    """A general model knows words that these labels cannot spell; those just never come up."""
    symbols = {}
    # Likeliest last, so that it wins when two words, such as "May" and "may", normalise to one.
    for symbol in (np.argsort(model.unigrams[len(MARKERS) :], kind="stable") + len(MARKERS)).tolist():
        words = alphabet.split(model.vocabulary[symbol])
        if len(words) == 1 and alphabet.can_spell(words[0]):
            symbols[words[0]] = symbol
    probs = np.exp(model.unigrams)
    if probs[[*symbols.values()]].sum() < LEAST_SPELLED_SHARE * probs[len(MARKERS) :].sum():
        raise LiprayError(
            f"language_model: the model can spell only {len(symbols):,} of its {len(probs) - len(MARKERS):,} "
            "words; check their script and case"
        )
    return symbols
