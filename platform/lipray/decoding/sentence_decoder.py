"""From a sentence model's scores to a reading, with word times and calibrated confidence."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache
from typing import Self

import numpy as np

from lipray.config.decode import DecodeConfig
from lipray.decoding.alignment import align_words
from lipray.decoding.alphabet import Alphabet, Normalise
from lipray.decoding.automatic import choose_guidance, searcher
from lipray.decoding.beam import BeamDecoder
from lipray.decoding.calibration import Curve
from lipray.decoding.confidence import Calibration, Evidence
from lipray.decoding.guidance import CACHED_GUIDANCES, Guidance
from lipray.decoding.guide import compile_guidance
from lipray.decoding.results import NO_MATCH, Reading
from lipray.decoding.scores import probabilities
from lipray.units import SECONDS_PER_FRAME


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
        self._own_search = searcher(self._alphabet, beam_width, guidance)
        self._search_with = lru_cache(CACHED_GUIDANCES)(
            lambda other: searcher(self._alphabet, beam_width, guidance.overridden_by(other))
        )

    @staticmethod
    def check(labels: Sequence[str], guidance: Guidance, normalise: Normalise = str) -> None:
        """Raises now whatever LiprayError the guidance would cause after training."""
        compile_guidance(guidance, Alphabet(labels, normalise=normalise))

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
        guidance: Guidance | None = None,
    ) -> Self:
        """Chooses guidance and calibrates. `unreadable_scores` are of validation crops spoiled on purpose.

        `guidance` is that of `config`, if its files have been read already.
        """
        alphabet = Alphabet(labels, normalise=normalise)
        given = guidance or Guidance.from_config(config)
        guidance = choose_guidance(alphabet, config, given, train_texts, val_scores, val_texts)
        search = searcher(alphabet, config.beam_width, guidance)
        real = [
            (evidence, alphabet.split(text))
            for scores, text in zip(val_scores, val_texts, strict=True)
            if (evidence := _weigh(scores, search, alphabet))
        ]
        spoiled = [evidence for scores in unreadable_scores if (evidence := _weigh(scores, search, alphabet))]
        calibration = Calibration.fit(real, spoiled)
        return cls(
            labels,
            guidance,
            calibration,
            beam_width=config.beam_width,
            n_best=config.n_best,
            normalise=normalise,
        )

    def read(
        self,
        log_probs: np.ndarray,
        *,
        beam_width: int | None = None,
        n_best: int | None = None,
        guidance: Guidance | None = None,
    ) -> Reading:
        """Reads (frames, tokens) scores. `guidance` overrides the stored one, for this call only."""
        search = self._own_search if guidance is None else self._search_with(guidance)
        evidence = _weigh(
            log_probs, search, self._alphabet, beam_width, self.n_best if n_best is None else n_best
        )
        return self.calibration.reading(evidence) if evidence else NO_MATCH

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


def _weigh(
    log_probs: np.ndarray,
    search: BeamDecoder,
    alphabet: Alphabet,
    beam_width: int | None = None,
    n_best: int = 1,
) -> Evidence | None:
    hypotheses = search.decode(log_probs, beam_width=beam_width, n_best=n_best)
    if not hypotheses:
        return None
    probs, tokens = probabilities(log_probs, len(alphabet)), np.array(hypotheses[0].tokens, np.int64)
    return Evidence(hypotheses, *align_words(probs, tokens, alphabet, SECONDS_PER_FRAME))
