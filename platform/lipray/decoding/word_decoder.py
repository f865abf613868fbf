"""From a word model's scores to a reading, with calibrated top-k."""

import json
import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from lipray.config.decode import DecodeConfig
from lipray.decoding.alphabet import Alphabet, Normalise
from lipray.decoding.calibration import Curve, fit_readable, log_odds
from lipray.decoding.guidance import CACHED_GUIDANCES, Guidance
from lipray.decoding.guide import allowed_language, word_boosts
from lipray.decoding.results import NO_MATCH, Alternative, Reading
from lipray.errors import LiprayError

LOG_TEMPERATURES = np.linspace(-2.5, 2.5, 101)
# Of the prior, which keeps a small or perfect validation set from going to extremes.
LOG_TEMPERATURE_SPREAD = 0.5
READABLE_PRIOR = Curve(2.0, 1.0)  # in doubt when the answer has a chance under 38 %
SURELY_READABLE = log_odds(math.log(0.9))
# Of the validation clips that are read right. One word is thin evidence, so this is more than for sentences.
MOST_DOUBTED = 0.1


@dataclass(frozen=True)
class Calibration:
    temperature: float
    readable: Curve
    """From the log odds of the answer to the chance that the model can read the input at all."""


class WordDecoder:
    """`labels` are the names of the classes. Guidance narrows or boosts them."""

    def __init__(
        self,
        labels: Sequence[str],
        guidance: Guidance,
        calibration: Calibration,
        *,
        n_best: int,
        normalise: Normalise = str,
    ) -> None:
        self.labels, self.n_best = list(labels), n_best
        self.guidance, self.calibration = guidance, calibration
        self._own_weights = _class_weights(labels, guidance, normalise)
        self._weights_with = lru_cache(CACHED_GUIDANCES)(
            lambda other: _class_weights(labels, guidance.overridden_by(other), normalise)
        )

    @staticmethod
    def check(labels: Sequence[str], config: DecodeConfig, normalise: Normalise = str) -> None:
        """Raises now whatever LiprayError the settings would cause after training."""
        _class_weights(labels, Guidance.from_config(config), normalise)

    @classmethod
    def fit(
        cls,
        labels: Sequence[str],
        config: DecodeConfig,
        *,
        train_texts: Sequence[str] = (),
        val_scores: Sequence[np.ndarray],
        val_texts: Sequence[str],
        unreadable_scores: Sequence[np.ndarray] = (),
        normalise: Normalise = str,
    ) -> Self:
        """Calibrates. Takes what `SentenceDecoder.fit` does, but has nothing to learn from `train_texts`."""
        classes = {normalise(label): index for index, label in enumerate(labels)}
        truths = np.array([classes.get(normalise(text), -1) for text in val_texts], np.int64)
        scores = np.array(val_scores, float).reshape(-1, len(labels))
        temperature = _best_temperature(scores[truths >= 0], truths[truths >= 0])
        # The misread clips would drag the line down to where a still face passes it.
        read_right = scores[scores.argmax(axis=1) == truths]
        real, spoiled = (
            [log_odds(_tempered(np.asarray(clip, float), temperature).max()) for clip in clips]
            for clips in (read_right, unreadable_scores)
        )
        readable = fit_readable(READABLE_PRIOR, real, spoiled, SURELY_READABLE, MOST_DOUBTED)
        calibration = Calibration(temperature, readable)
        return cls(
            labels, Guidance.from_config(config), calibration, n_best=config.n_best, normalise=normalise
        )

    def read(
        self,
        log_probs: np.ndarray,
        *,
        beam_width: int | None = None,
        n_best: int | None = None,
        guidance: Guidance | None = None,
    ) -> Reading:
        """Reads (classes,) scores. Takes what `SentenceDecoder.read` does, but needs no `beam_width`."""
        n_best = self.n_best if n_best is None else n_best
        if n_best < 1:
            raise LiprayError(f"n_best is {n_best}; it must be at least 1")
        if np.shape(log_probs) != (len(self.labels),) or not np.isfinite(np.max(log_probs)):
            raise LiprayError(
                f"log_probs must be a number for each of {len(self.labels)} classes, but has shape "
                f"{np.shape(log_probs)} or holds NaN; check the model that gave it"
            )
        scores = _tempered(np.asarray(log_probs, float), self.calibration.temperature)
        guided = scores + (self._own_weights if guidance is None else self._weights_with(guidance))
        ranked = [index for index in np.argsort(-guided, kind="stable")[:n_best] if guided[index] > -np.inf]
        if not ranked:
            return NO_MATCH
        # Not renormalised over what the guidance allows: it can make a class win, but not make it fit.
        best, *others = (Alternative(self.labels[index], math.exp(scores[index])) for index in ranked)
        uncertain = min(best.confidence, self.calibration.readable(log_odds(scores.max()))) < 0.5
        return Reading(best.text, best.confidence, uncertain, alternatives=tuple(others))

    def to_files(self) -> dict[str, bytes]:
        settings = {"n_best": self.n_best, "calibration": asdict(self.calibration)}
        return self.guidance.to_files() | {"decoder.json": json.dumps(settings, indent=1).encode()}

    @classmethod
    def from_files(
        cls, labels: Sequence[str], files: Mapping[str, bytes], normalise: Normalise = str
    ) -> Self:
        settings = json.loads(files["decoder.json"])
        stored = settings.pop("calibration")
        calibration = Calibration(stored["temperature"], Curve(**stored["readable"]))
        return cls(labels, Guidance.from_files(files), calibration, **settings, normalise=normalise)


def _class_weights(labels: Sequence[str], guidance: Guidance, normalise: Normalise) -> np.ndarray:
    """What the guidance adds to each class's log probability: -inf for those that it forbids."""
    if guidance.language_model:
        raise LiprayError("language_model: a word model reads no sentences; use words or boost instead")
    names = [normalise(label).split() for label in labels]
    vocabulary = _Vocabulary({word for name in names for word in name}, normalise)
    language, boosts = allowed_language(guidance, vocabulary), word_boosts(guidance, vocabulary)
    allowed = np.array([language is None or name in language for name in names])
    if not allowed.any():
        raise LiprayError("the guidance allows none of this model's classes; name some of them in it")
    return np.where(allowed, [sum(boosts.get(word, 0.0) for word in name) for name in names], -np.inf)


class _Vocabulary(Alphabet):
    """Stands for the alphabet of a model that can write only whole words."""

    def __init__(self, known: set[str], normalise: Normalise) -> None:
        super().__init__(["", " "], normalise=normalise)
        self._known = known

    def words(self, text: str, where: str) -> list[str]:
        for word in (words := self.split(text)):
            if word not in self._known:
                raise LiprayError(f"{where}: {word[:40]!r} is not among this model's classes; remove it")
        return words


def _tempered(scores: np.ndarray, temperature: float) -> np.ndarray:
    scaled = scores / temperature
    scaled -= scaled.max(axis=-1, keepdims=True)
    return np.asarray(scaled - np.log(np.exp(scaled).sum(axis=-1, keepdims=True)))


def _best_temperature(scores: np.ndarray, truths: np.ndarray) -> float:
    def loss(log_temperature: float) -> float:
        fits = _tempered(scores.clip(min=-100), np.exp(log_temperature))[np.arange(len(truths)), truths]
        return float((log_temperature / LOG_TEMPERATURE_SPREAD) ** 2 / 2 - fits.sum())

    # The loss has one minimum: the first step after which it rises.
    step = bisect_left(
        LOG_TEMPERATURES, True, key=lambda at: loss(at + 1e-3) > loss(at), hi=len(LOG_TEMPERATURES) - 1
    )
    return float(np.exp(LOG_TEMPERATURES[step]))
