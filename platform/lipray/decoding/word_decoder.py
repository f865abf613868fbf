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
from lipray.decoding.profiles import Profiles
from lipray.decoding.results import NO_MATCH, Alternative, Reading
from lipray.errors import LiprayError

LOG_TEMPERATURES = np.linspace(-2.5, 2.5, 101)
# Of the prior, which keeps a small or perfect validation set from going to extremes.
LOG_TEMPERATURE_SPREAD = 0.5
READABLE_PRIOR = Curve(2.0, 1.0)  # in doubt when the answer has a chance under 38 %
SURELY_READABLE = log_odds(math.log(0.9))
# Of the validation clips that are read right. One word is thin evidence, so this is more than for sentences.
MOST_DOUBTED = 0.1
LIKENESS_PRIOR, SURELY_LIKE = Curve(15.0, -4.5), 0.45
PROFILES = "profiles.npy"


@dataclass(frozen=True)
class Calibration:
    temperature: float
    readable: Curve
    """From the evidence to the chance that the model can read the input at all."""


@dataclass(frozen=True)
class Hearing:
    """One network's scores for clips that it has not seen, for spoiled ones, and for some that taught it."""

    scores: Sequence[np.ndarray] = ()
    texts: Sequence[str] = ()
    unreadable_scores: Sequence[np.ndarray] = ()
    taught_scores: Sequence[np.ndarray] = ()
    taught_texts: Sequence[str] = ()
    """Some of every class, or none at all."""


class WordDecoder:
    """`labels` are the names of the classes. Guidance narrows or boosts them."""

    def __init__(
        self,
        labels: Sequence[str],
        guidance: Guidance,
        calibration: Calibration,
        profiles: Profiles | None,
        *,
        n_best: int,
        normalise: Normalise = str,
    ) -> None:
        self.labels, self.n_best = list(labels), n_best
        self.guidance, self.calibration, self.profiles = guidance, calibration, profiles
        self._own_weights = _class_weights(labels, guidance, normalise)
        self._weights_with = lru_cache(CACHED_GUIDANCES)(
            lambda other: _class_weights(labels, guidance.overridden_by(other), normalise)
        )

    @staticmethod
    def check(labels: Sequence[str], guidance: Guidance, normalise: Normalise = str) -> None:
        """Raises now whatever LiprayError the guidance would cause after training."""
        _class_weights(labels, guidance, normalise)

    @classmethod
    def fit(
        cls,
        labels: Sequence[str],
        config: DecodeConfig,
        own: Hearing,
        folds: Sequence[Hearing] = (),
        normalise: Normalise = str,
        guidance: Guidance | None = None,
    ) -> Self:
        """Calibrates on the model's `own` validation clips, and on those that the `folds` held out.

        `guidance` is that of `config`, if its files have been read already.
        """
        classes, hearings = {label: index for index, label in enumerate(labels)}, [own, *folds]
        truths = [np.array([classes.get(text, -1) for text in each.texts], np.int64) for each in hearings]
        scores = np.array([clip for each in hearings for clip in each.scores], float).reshape(-1, len(labels))
        known = (pooled := np.concatenate(truths)) >= 0
        temperature = _best_temperature(scores[known], pooled[known])

        profiles = [
            Profiles.of(each.taught_scores, np.array([classes[text] for text in each.taught_texts]))
            if each.taught_texts
            else None
            for each in hearings
        ]
        real, spoiled = [], []
        for hearing, said, theirs in zip(hearings, truths, profiles, strict=True):
            # The misread clips would drag the line down to where a still face passes it.
            right = (clip for clip, truth in zip(hearing.scores, said, strict=True) if clip.argmax() == truth)
            real += [_evidence(clip, temperature, theirs) for clip in right]
            spoiled += [_evidence(clip, temperature, theirs) for clip in hearing.unreadable_scores]
        prior, surely = (LIKENESS_PRIOR, SURELY_LIKE) if profiles[0] else (READABLE_PRIOR, SURELY_READABLE)
        calibration = Calibration(temperature, fit_readable(prior, real, spoiled, surely, MOST_DOUBTED))
        guidance = guidance or Guidance.from_config(config)
        return cls(labels, guidance, calibration, profiles[0], n_best=config.n_best, normalise=normalise)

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
        evidence = _evidence(log_probs, self.calibration.temperature, self.profiles)
        uncertain = min(best.confidence, self.calibration.readable(evidence)) < 0.5
        return Reading(best.text, best.confidence, uncertain, alternatives=tuple(others))

    def to_files(self) -> dict[str, bytes]:
        settings = {"n_best": self.n_best, "calibration": asdict(self.calibration)}
        files = self.guidance.to_files() | {"decoder.json": json.dumps(settings, indent=1).encode()}
        return files | ({PROFILES: self.profiles.to_bytes()} if self.profiles else {})

    @classmethod
    def from_files(
        cls, labels: Sequence[str], files: Mapping[str, bytes], normalise: Normalise = str
    ) -> Self:
        settings = json.loads(files["decoder.json"])
        stored = settings.pop("calibration")
        calibration = Calibration(stored["temperature"], Curve(**stored["readable"]))
        profiles = Profiles.from_bytes(files[PROFILES]) if PROFILES in files else None
        return cls(labels, Guidance.from_files(files), calibration, profiles, **settings, normalise=normalise)


def _evidence(log_probs: np.ndarray, temperature: float, profiles: Profiles | None) -> float:
    """That the model can read the input: the scores' likeness to a profile, or else the answer's log odds."""
    if profiles:
        return profiles.likeness(log_probs)
    return log_odds(_tempered(np.asarray(log_probs, float), temperature).max())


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
