"""CTC decoding of any model's output."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lipray.decoding.alignment import align_words
from lipray.decoding.alphabet import Normalise, foreign_alphabet
from lipray.decoding.exact import prefix_search
from lipray.decoding.guidance import Guidance
from lipray.decoding.guide import compile_guidance
from lipray.decoding.results import Hypothesis, Word
from lipray.decoding.scores import probabilities
from lipray.decoding.search import beam_search, trace
from lipray.errors import LiprayError
from lipray.units import SECONDS_PER_FRAME

# How far behind the best, in natural-log units, a prefix may fall. Under guidance the best so far may turn
# out to be forbidden or unlikely, so more must be kept; a grammar has few branches, and can afford most.
PLAIN_MARGIN, GUIDED_MARGIN, GRAMMAR_MARGIN = 5.0, 10.0, 40.0
RUNNER_UP_MARGIN = 4.0  # more, when more than the best is wanted


class BeamDecoder:
    """Prefix beam search. `labels` has one entry for each column of the scores, the blank's included.

    `separator` is the label between words: by default a space, "|", "<space>" or "▁", whichever the labels
    have. `normalise` is applied to the words of the guidance.
    `margin=math.inf` turns off all pruning but the beam's width. One decoder may serve many threads.
    """

    def __init__(
        self,
        labels: Sequence[str],
        blank: int = 0,
        beam_width: int = 64,
        guidance: Guidance | None = None,
        *,
        separator: str | None = None,
        normalise: Normalise = str,
        margin: float | None = None,
    ) -> None:
        self.guidance = guidance or Guidance()
        self.beam_width = _positive("beam_width", beam_width)
        self._alphabet, self._num_labels = foreign_alphabet(labels, blank, separator, normalise), len(labels)
        self._guide = compile_guidance(self.guidance, self._alphabet)
        margin = _default_margin(self.guidance) if margin is None else margin
        if not margin > 0:
            raise LiprayError(f"margin is {margin}; it must be above 0")
        self._margin = margin

    def decode(self, log_probs: Any, *, n_best: int = 1, beam_width: int | None = None) -> list[Hypothesis]:
        """The best distinct texts for (frames, tokens) log probabilities, best first. An empty list means
        that no sentence that the guidance allows fits them."""
        probs = probabilities(log_probs, self._num_labels)
        width = self.beam_width if beam_width is None else _positive("beam_width", beam_width)
        if len(probs) < 32:  # no more prefixes than this exist, however wide a beam was asked for
            width = min(width, self._num_labels ** len(probs))
        ratio = math.exp(-self._margin - RUNNER_UP_MARGIN * (_positive("n_best", n_best) > 1))
        try:
            scores, links, trail = beam_search(probs, self._guide, width, ratio, int(n_best))
        except MemoryError:
            raise LiprayError(f"a beam_width of {width:,} does not fit in memory; lower it") from None
        found: dict[str, Hypothesis] = {}
        buffer = np.empty(len(probs), np.int32)
        for score, link in sorted(zip(scores.tolist(), links.tolist(), strict=True), reverse=True):
            if len(found) == n_best or score == -math.inf:
                break
            tokens = buffer[trace(trail, link, buffer) :].tolist()
            text = self._alphabet.text(tokens)
            found.setdefault(text, Hypothesis(text, score, tuple(tokens)))
        return list(found.values())

    def decode_batch(
        self, log_probs: Any, lengths: Sequence[int], *, n_best: int = 1
    ) -> list[list[Hypothesis]]:
        """Decodes padded (batch, frames, tokens) scores. What lies past each true length is never read."""
        if len(lengths) != len(log_probs):
            raise LiprayError(
                f"there are {len(lengths)} lengths for a batch of {len(log_probs)}; "
                "give scores as (batch, frames, tokens), and one length for each"
            )
        results = []
        for index, (scores, length) in enumerate(zip(log_probs, lengths, strict=True)):
            # Some toolkits give shares of the longest, where 1.0 means all frames and not one.
            if not _is_integer(length) or not 0 <= length <= len(scores):
                raise LiprayError(
                    f"lengths[{index}] is {length}; give an integer count of frames from 0 to {len(scores)}"
                )
            try:
                results.append(self.decode(scores[:length], n_best=n_best))
            except LiprayError as error:
                raise LiprayError(f"row {index} of the batch: {error}") from None
        return results

    def decode_exact(self, log_probs: Any, *, max_work: int = 2_000_000) -> list[Hypothesis]:
        """The one provably best hypothesis, or an empty list for no match. The work, in prefixes times
        frames, can grow exponentially on unsure scores: at `max_work` it gives up with a LiprayError."""
        probs = probabilities(log_probs, self._num_labels)
        top_boost = max([0.0, *(boost for _, boost in self.guidance.boost)])
        reward = max((self.guidance.word_bonus or 0) + top_boost, 0)
        best = prefix_search(probs, self._guide, reward, max_work)
        return [] if best is None else [Hypothesis(self._alphabet.text(best[1]), *best)]

    def align(
        self, log_probs: Any, text: str | Hypothesis, *, seconds_per_frame: float = SECONDS_PER_FRAME
    ) -> tuple[Word, ...]:
        """The times of each word of a text, and the probability that the scores give it there."""
        if isinstance(text, str):
            if self._alphabet.has_word_pieces:
                raise LiprayError("a text has many spellings in word pieces; align a Hypothesis from decode")
            tokens = self._alphabet.tokens(self._alphabet.space.join(self._alphabet.words(text, "text")))
        else:
            tokens = np.array(text.tokens, np.int64)
        probs = probabilities(log_probs, self._num_labels)
        return align_words(probs, tokens, self._alphabet, seconds_per_frame)[1]


def _default_margin(guidance: Guidance) -> float:
    if guidance.phrases is not None or guidance.grammar is not None:
        return GRAMMAR_MARGIN
    return GUIDED_MARGIN if guidance.steers else PLAIN_MARGIN


def _is_integer(number: Any) -> bool:
    return isinstance(number.item() if hasattr(number, "item") else number, int)


def _positive(name: str, count: int) -> int:
    if count < 1:
        raise LiprayError(f"{name} is {count}; it must be at least 1")
    return int(count)
