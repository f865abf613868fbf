"""How far to trust a sentence. Guidance can make a sentence win, but only the scores can make it fit,
so everything here rests on the probability that the model alone gives it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple, Self

from rapidfuzz.distance import Levenshtein

from lipray.decoding.calibration import Curve, fit_readable, log_odds, trust
from lipray.decoding.results import Alternative, Hypothesis, Reading, Word

READABLE_PRIOR = Curve(3.0, -3.0)  # in doubt when the average character has a chance under 73 %
SURELY_READABLE = log_odds(math.log(0.88))
MOST_DOUBTED = 0.05  # of the real validation clips


class Evidence(NamedTuple):
    hypotheses: list[Hypothesis]
    log_prob: float
    """Of the first hypothesis, over all alignments and without guidance."""
    words: tuple[Word, ...]
    """Its words, with their raw probabilities."""

    @property
    def support(self) -> float:
        """The log odds of the average character, which unlike the sentence's do not fall with length."""
        return log_odds(self.log_prob / len(self.hypotheses[0].tokens))


@dataclass(frozen=True)
class Calibration:
    readable: Curve
    sentence: Curve
    word: Curve

    @classmethod
    def fit(cls, real: Sequence[tuple[Evidence, list[str]]] = (), spoiled: Sequence[Evidence] = ()) -> Self:
        """From validation clips, each with the words really said, and from spoiled ones."""
        real = [(evidence, said) for evidence, said in real if evidence.words]
        sentences, words = [], []
        for evidence, said in real:
            read = [word.text for word in evidence.words]
            wrong = {edit.src_pos for edit in Levenshtein.editops(read, said) if edit.tag != "insert"}
            sentences.append((log_odds(evidence.log_prob), read == said))
            words += [(_word_odds(word), index not in wrong) for index, word in enumerate(evidence.words)]
        readable = fit_readable(
            READABLE_PRIOR,
            [evidence.support for evidence, _ in real],
            [evidence.support for evidence in spoiled if evidence.words],
            SURELY_READABLE,
            MOST_DOUBTED,
        )
        return cls(readable, Curve().fitted(sentences), Curve().fitted(words))

    def reading(self, evidence: Evidence) -> Reading:
        best, *others = evidence.hypotheses
        if not evidence.words:
            return Reading("", confidence=0.0, uncertain=True)
        trusted = trust(self.readable, evidence.support)
        words = tuple(
            replace(word, confidence=trusted * self.word(_word_odds(word))) for word in evidence.words
        )
        confidence = trusted * self.sentence(log_odds(evidence.log_prob))
        uncertain = trusted < 1 or fmean(word.confidence for word in words) < 0.5
        # The runners-up keep their odds against the best, unless that would take the total past 1.
        odds = [math.exp(other.score - best.score) for other in others]
        scale = confidence if confidence * (1 + sum(odds)) <= 1 else (1 - confidence) / sum(odds)
        alternatives = tuple(
            Alternative(other.text, scale * odd) for other, odd in zip(others, odds, strict=True)
        )
        return Reading(best.text, confidence, uncertain, words, alternatives)


def _word_odds(word: Word) -> float:
    return log_odds(math.log(word.confidence) if word.confidence else -math.inf)
