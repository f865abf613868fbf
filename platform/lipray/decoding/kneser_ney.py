"""Learning an n-gram model from sentences, with interpolated Kneser-Ney smoothing."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from lipray.decoding.ngrams import BEGIN, END, MARKERS, NgramModel, Ngrams

# Fixed, because discounts estimated from counts of counts are undefined on small or formulaic corpora.
DISCOUNT = 0.75

Ngram = tuple[int, ...]


def learn_ngrams(sentences: Sequence[Sequence[str]], order: int) -> NgramModel:
    return NgramModel.build(*estimate(sentences, order))


def estimate(sentences: Sequence[Sequence[str]], order: int) -> tuple[list[str], list[Ngrams]]:
    """The vocabulary, and the n-grams of each order."""
    vocabulary = [*MARKERS, *sorted({word for sentence in sentences for word in sentence} - {*MARKERS})]
    ids = {word: index for index, word in enumerate(vocabulary)}
    counts = _counts([(BEGIN, *map(ids.__getitem__, sentence), END) for sentence in sentences], order)
    counts[0].update({(word,): 0 for word in range(len(vocabulary))})

    probs: dict[Ngram, float] = {(): 1 / (len(vocabulary) - 1)}  # BEGIN is never predicted
    backoffs: dict[Ngram, float] = {}
    for level in counts:
        totals, spared = Counter[Ngram](), Counter[Ngram]()
        for ngram, count in level.items():
            totals[ngram[:-1]] += count
            spared[ngram[:-1]] += count > 0
        backoffs |= {history: DISCOUNT * spared[history] / total for history, total in totals.items()}
        for ngram, count in level.items():
            history = ngram[:-1]
            probs[ngram] = max(count - DISCOUNT, 0) / totals[history] + backoffs[history] * probs[ngram[1:]]
    orders = [
        Ngrams(
            np.array(list(level), np.int64).reshape(-1, length),
            np.log([probs[ngram] for ngram in level]),
            np.log([backoffs.get(ngram, 1.0) for ngram in level]),
        )
        for length, level in enumerate(counts, 1)
    ]
    return vocabulary, orders


def _counts(sentences: Sequence[Ngram], order: int) -> list[Counter[Ngram]]:
    """By length. An n-gram that can be extended to the left counts the distinct words that come before it."""
    counts = [Counter[Ngram]() for _ in range(order)]
    for sentence in sentences:
        for stop in range(2, len(sentence) + 1):
            ngram = sentence[max(stop - order, 0) : stop]
            counts[len(ngram) - 1][ngram] += 1
    for length in range(order - 1, 0, -1):
        counts[length - 1].update(ngram[1:] for ngram in counts[length])
    return counts
