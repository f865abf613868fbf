"""From a sentence model's scores to a reading, with word times and calibrated confidence."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from rapidfuzz.distance import Levenshtein

from lipray.config.decode import DecodeConfig
from lipray.decoding.alignment import force_align
from lipray.decoding.alphabet import Alphabet, Normalise
from lipray.decoding.automatic import choose_guidance
from lipray.decoding.beam import BeamDecoder
from lipray.decoding.calibration import Curve, log_odds
from lipray.decoding.guidance import Guidance
from lipray.decoding.guide import compile_guidance
from lipray.decoding.results import NO_MATCH, Alternative, Hypothesis, Reading, Word
from lipray.decoding.scores import probabilities

CACHED_GUIDANCES = 8


@dataclass(frozen=True)
class Calibration:
    readable: Curve = Curve(3.0, -3.0)
    """From the support for each character to the chance that the model can read the input at all."""
    sentence: Curve = Curve()
    word: Curve = Curve()


class _Evidence(NamedTuple):
    hypotheses: list[Hypothesis]
    words: tuple[Word, ...]
    log_prob: float
    """Of the best hypothesis, by the model alone: guidance can make a sentence win, but not make it fit."""

    @property
    def support(self) -> float:
        return log_odds(self.log_prob / len(self.hypotheses[0].tokens))


class SentenceDecoder:
    """`labels` are characters, with the blank first."""

    def __init__(
        self,
        labels: Sequence[str],
        guidance: Guidance,
        calibration: Calibration,
        *,
        beam_width: int,
        n_best: int,
        normalise: Normalise = str,
    ) -> None:
        self.guidance, self.calibration = guidance, calibration
        self.beam_width, self.n_best = beam_width, n_best
        self._alphabet = Alphabet(labels, normalise=normalise)
        self._own_search = BeamDecoder(labels, 0, beam_width, guidance, normalise=normalise)
        self._search_with = lru_cache(CACHED_GUIDANCES)(
            lambda other: BeamDecoder(
                labels, 0, beam_width, guidance.overridden_by(other), normalise=normalise
            )
        )

    @staticmethod
    def check(labels: Sequence[str], config: DecodeConfig, normalise: Normalise = str) -> None:
        """Raises now whatever LiprayError the settings would cause after training."""
        compile_guidance(Guidance.from_config(config), Alphabet(labels, normalise=normalise))

    @classmethod
    def fit(
        cls,
        labels: Sequence[str],
        config: DecodeConfig,
        *,
        train_texts: Sequence[str],
        val_scores: Sequence[np.ndarray],
        val_texts: Sequence[str],
        unreadable_scores: Sequence[np.ndarray] = (),
        normalise: Normalise = str,
    ) -> Self:
        """Chooses guidance and calibrates. `unreadable_scores` come from validation crops spoiled on purpose."""
        guidance = choose_guidance(
            Alphabet(labels, normalise=normalise), config, train_texts, val_scores, val_texts
        )
        decoder = cls(
            labels,
            guidance,
            Calibration(),
            beam_width=config.beam_width,
            n_best=config.n_best,
            normalise=normalise,
        )
        decoder.calibration = decoder._calibrate(val_scores, val_texts, unreadable_scores)
        return decoder

    def read(
        self,
        log_probs: np.ndarray,
        *,
        beam_width: int | None = None,
        n_best: int | None = None,
        guidance: Guidance | None = None,
    ) -> Reading:
        """Reads (frames, tokens) scores. For how `guidance` meets the stored one, see `Guidance.overridden_by`."""
        search = self._own_search if guidance is None else self._search_with(guidance)
        n_best = self.n_best if n_best is None else n_best
        evidence = self._weigh(log_probs, search, beam_width, n_best)
        if evidence is None:
            return NO_MATCH
        best, *others = evidence.hypotheses
        if not best.text:
            return Reading("", confidence=0.0, uncertain=True)
        readable = self.calibration.readable(evidence.support)
        confidence = readable * self.calibration.sentence(log_odds(evidence.log_prob))
        words = tuple(
            replace(word, confidence=readable * self.calibration.word(_word_odds(word)))
            for word in evidence.words
        )
        odds = [math.exp(other.score - best.score) for other in others]
        scale = min(confidence, (1 - confidence) / max(sum(odds), 1e-300))
        alternatives = tuple(
            Alternative(other.text, scale * odd) for other, odd in zip(others, odds, strict=True)
        )
        return Reading(best.text, confidence, readable < 0.5, words, alternatives)

    def _weigh(
        self, log_probs: np.ndarray, search: BeamDecoder, beam_width: int | None, n_best: int
    ) -> _Evidence | None:
        hypotheses = search.decode(log_probs, beam_width=beam_width, n_best=n_best)
        if not hypotheses:
            return None
        probs = probabilities(log_probs, len(self._alphabet))
        log_prob, _ = force_align(probs, np.array(hypotheses[0].tokens, np.int64), self._alphabet.blank)
        return _Evidence(hypotheses, search.align(log_probs, hypotheses[0]), log_prob)

    def _calibrate(
        self, val_scores: Sequence[np.ndarray], val_texts: Sequence[str], unreadable: Sequence[np.ndarray]
    ) -> Calibration:
        readable, sentences, words = [], [], []
        for scores, text in [*zip(val_scores, val_texts, strict=True), *((s, None) for s in unreadable)]:
            evidence = self._weigh(scores, self._own_search, None, self.n_best)
            if evidence is None or not evidence.words:
                continue
            readable.append((evidence.support, text is not None))
            if text is not None:
                read, said = [word.text for word in evidence.words], self._alphabet.split(text)
                wrong = {edit.src_pos for edit in Levenshtein.editops(read, said) if edit.tag != "insert"}
                sentences.append((log_odds(evidence.log_prob), read == said))
                words += [(_word_odds(word), index not in wrong) for index, word in enumerate(evidence.words)]
        prior = Calibration()
        return Calibration(
            prior.readable.fitted(readable), prior.sentence.fitted(sentences), prior.word.fitted(words)
        )

    def to_files(self) -> dict[str, bytes]:
        settings = {
            "beam_width": self.beam_width,
            "n_best": self.n_best,
            "calibration": asdict(self.calibration),
        }
        return self.guidance.to_files() | {"decoder.json": json.dumps(settings, indent=1).encode()}

    @classmethod
    def from_files(
        cls, labels: Sequence[str], files: Mapping[str, bytes], normalise: Normalise = str
    ) -> Self:
        settings = json.loads(files["decoder.json"])
        calibration = Calibration(
            **{name: Curve(**curve) for name, curve in settings.pop("calibration").items()}
        )
        return cls(labels, Guidance.from_files(files), calibration, **settings, normalise=normalise)


def _word_odds(word: Word) -> float:
    return log_odds(math.log(max(word.confidence, 1e-300)))
