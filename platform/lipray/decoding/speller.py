"""From a language of words to an automaton over a model's tokens.

Each state of the language grows a tree of the spellings of its words. The arc that completes a word leads to
the language's next state, and names the word for the language model. A word's expected weight is paid along
the way and settled on that arc, so that half-spelled and finished words compete fairly in the beam.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass
from operator import eq

import numpy as np

from lipray.decoding.alphabet import Alphabet
from lipray.decoding.automaton import Automaton, arc_keys, assemble, new_arcs
from lipray.decoding.language import Language
from lipray.decoding.ngrams import END, UNKNOWN
from lipray.errors import LiprayError

MAX_CHARACTERS = 10_000_000


@dataclass(frozen=True)
class WordWeights:
    symbols: dict[str, int]
    """The language model's symbol for each word that it knows."""
    expected: np.ndarray
    """By symbol: what the language model is likely to add."""
    bonus: float
    boosts: dict[str, float]
    unknown_letter: float | None
    """What each letter of a word outside the language adds; None forbids such words."""
    pardon: float
    """What a word of the language adds if the language model does not know it."""


def build_speller(language: Language, alphabet: Alphabet, weights: WordWeights) -> Automaton:
    """Starts in state 0. A sentence ends with the separator, if any, and then the symbol `len(alphabet)`."""
    needed = _frames_needed(language, alphabet)
    builder = _Builder(alphabet, weights, needed)
    builder.spell_words(language)
    builder.add_boundaries(np.array(sorted(language.finals)))
    return builder.finish() if weights.unknown_letter is None else builder.finish_open(weights.unknown_letter)


def _frames_needed(language: Language, alphabet: Alphabet) -> dict[int, int]:
    """For each state from which a sentence can be finished, the fewest frames that this takes."""
    arrivals = defaultdict(list)
    for source, arcs in enumerate(language.arcs):
        if source not in language.finals:
            for word, target in arcs.items():
                arrivals[target].append((source, word))
    needed: dict[int, int] = {}
    queue = [(0, state) for state in sorted(language.finals)]
    while queue:
        frames, state = heapq.heappop(queue)
        if state not in needed:
            needed[state] = frames
            after = frames + len(alphabet.space) if frames else 0
            for source, word in arrivals[state]:
                heapq.heappush(queue, (len(word) + sum(map(eq, word, word[1:])) + after, source))
    if 0 not in needed:
        raise LiprayError("the guidance allows no sentence at all; make its words, phrases and grammar agree")
    return needed


class _Builder:
    def __init__(self, alphabet: Alphabet, weights: WordWeights, needed: dict[int, int]) -> None:
        self._alphabet, self._weights, self._needed = alphabet, weights, needed
        self._unknown_word = weights.bonus + float(weights.expected[UNKNOWN])
        self._sources: list[np.ndarray] = []
        self._arcs: list[np.ndarray] = []
        # By depth in the trees, and then by state. The roots are the states of the language.
        self._frames = [np.array([needed.get(state, 0) for state in range(max(needed) + 1)])]
        self._paid = [np.zeros(len(self._frames[0]))]
        self._num_states = len(self._frames[0])

    def spell_words(self, language: Language) -> None:
        """Grows all trees together, one letter deeper at a time."""
        live = [
            (source, word, target)
            for source, arcs in enumerate(language.arcs)
            for word, target in arcs.items()
            if target in self._needed
        ]
        words = [word for _, word, _ in live]
        states, targets = (np.array([arc[column] for arc in live], np.int64) for column in (0, 2))
        symbols = np.array([self._weights.symbols.get(word, UNKNOWN) for word in words], np.int64)
        boosts = np.array([self._weights.boosts.get(word, 0.0) for word in words])
        pardons = self._weights.pardon * (symbols == UNKNOWN)
        expected = self._weights.expected[symbols] + pardons
        tokens, lengths, frames = self._spellings(words, self._frames[0][targets])
        starts, paid, rows = lengths.cumsum() - lengths, np.zeros(len(words)), np.arange(len(words))
        for depth in range(1, lengths.max(initial=0) + 1):
            done, rows = rows[lengths[rows] == depth], rows[lengths[rows] > depth]
            owed = self._weights.bonus + boosts[done] + pardons[done] - paid[done]
            self._add(
                states[done], new_arcs(tokens[starts[done] + depth - 1], targets[done], owed, symbols[done])
            )

            at = starts[rows] + depth - 1
            # A boost is paid bit by bit, or every word that shares its first letter would crowd the beam.
            hopes = expected[rows] + boosts[rows] * depth / lengths[rows]
            states[rows], paid[rows] = self._branch(states[rows], paid[rows], tokens[at], hopes, frames[at])

    def _spellings(self, words: list[str], frames_after: np.ndarray) -> tuple[np.ndarray, ...]:
        """All words' tokens in a row; each word's length; and by token, the frames that must follow it."""
        space = self._alphabet.space
        lengths = np.array([len(word) for word in words], np.int64) + len(space)
        if lengths.sum() > MAX_CHARACTERS:
            raise LiprayError(f"the guidance spells out to over {MAX_CHARACTERS:,} characters; shorten it")
        tokens = self._alphabet.tokens("".join([word + space for word in words]))
        # CTC needs a blank between doubled letters. That after the present token may have passed already.
        doubled = np.diff(tokens, append=-1) == 0
        elapsed = np.arange(len(tokens)) + doubled.cumsum()
        finished = elapsed[lengths.cumsum() - 1] + np.where(frames_after, frames_after, -len(space))
        return tokens, lengths, np.repeat(finished, lengths) - elapsed

    def _branch(
        self, sources: np.ndarray, paid: np.ndarray, tokens: np.ndarray, hopes: np.ndarray, frames: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Moves each word on by a token. Gives its new state, and what has been paid on the way there."""
        _, firsts, branch = np.unique(arc_keys(sources, tokens), return_index=True, return_inverse=True)
        best, fewest = hopes[firsts], frames[firsts]
        np.maximum.at(best, branch, hopes)
        np.minimum.at(fewest, branch, frames)
        best += self._weights.bonus
        if self._weights.unknown_letter is not None:
            best = best.clip(min=self._unknown_word + len(self._paid) * self._weights.unknown_letter)
        states = self._num_states + np.arange(len(firsts))
        self._add(sources[firsts], new_arcs(tokens[firsts], states, best - paid[firsts]))
        self._paid.append(best)
        self._frames.append(fewest)
        self._num_states += len(states)
        return states[branch], best[branch]

    def add_boundaries(self, finals: np.ndarray) -> None:
        self._add(finals, new_arcs(np.full(len(finals), len(self._alphabet)), finals, word=END))
        if self._alphabet.separator is not None:  # many models emit spaces before, after and doubled
            roots = np.array(list(self._needed))
            self._add(roots, new_arcs(np.full(len(roots), self._alphabet.separator), roots))

    def finish(self) -> Automaton:
        speller = self._assemble(self._num_states)
        speller.states["frames_needed"][:-1] = np.concatenate(self._frames)
        bits, symbols = np.zeros(len(speller.states), np.int64), np.concatenate(self._arcs)["symbol"]
        np.bitwise_or.at(bits, np.concatenate(self._sources), np.int64(1) << symbols % 64)
        speller.states["symbol_bits"] = bits
        return speller

    def finish_open(self, letter_weight: float) -> Automaton:
        """With one more state, inside an unknown word, to which all others fall back."""
        inside, tokens = self._num_states, np.arange(len(self._alphabet))
        arcs = new_arcs(tokens, inside, letter_weight)
        ends = tokens if self._alphabet.separator is None else self._alphabet.separator
        arcs["target"][ends], arcs["word"][ends] = 0, UNKNOWN
        arcs["weight"][ends] = self._weights.bonus - self._unknown_word
        self._add(np.full(len(tokens), inside), arcs)
        speller = self._assemble(inside + 1)
        speller.states["fallback"][:inside] = inside
        speller.states["fallback_weight"][:inside] = np.concatenate(
            [self._unknown_word + depth * letter_weight - paid for depth, paid in enumerate(self._paid)]
        )
        return speller

    def _add(self, sources: np.ndarray, arcs: np.ndarray) -> None:
        self._sources.append(sources)
        self._arcs.append(arcs)

    def _assemble(self, num_states: int) -> Automaton:
        return assemble(num_states, np.concatenate(self._sources), np.concatenate(self._arcs))
