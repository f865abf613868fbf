"""Which words are read well, and what the others are taken for. In scripts without spaces, characters."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from pydantic import BaseModel
from rapidfuzz.distance import Levenshtein

from lipray.evaluation.intervals import Rate
from lipray.evaluation.metrics import Metric, tokens
from lipray.evaluation.outcomes import Outcome

CONFUSIONS = 20
GROUPS = ("very easy", "easy", "medium", "difficult", "very difficult")


class Confusion(BaseModel):
    said: str
    """Empty where the model added a word."""
    read: str
    """Empty where it left one out."""
    count: int


class Group(BaseModel):
    name: str
    words: list[str]
    accuracy: Rate
    baseline: Rate | None


def mistakes(metric: Metric, outcome: Outcome) -> Iterator[tuple[str, str]]:
    """(said, read) for each edit of the cheapest alignment. The side that has nothing is empty."""
    said, read = tokens(metric, outcome.text), tokens(metric, outcome.read)
    for edit in Levenshtein.editops(said, read):
        yield (
            "" if edit.tag == "insert" else said[edit.src_pos],
            "" if edit.tag == "delete" else read[edit.dest_pos],
        )


def word_accuracy(metric: Metric, outcomes: Sequence[Outcome]) -> dict[str, Rate]:
    """How often each word was read right where it was said. First, those most surely read badly."""
    said = Counter(word for outcome in outcomes for word in tokens(metric, outcome.text) if word.strip())
    missed = Counter(word for outcome in outcomes for word, _ in mistakes(metric, outcome))
    rates = {word: Rate.of_trials(count - missed[word], count) for word, count in said.items()}
    return dict(sorted(rates.items(), key=lambda item: (item[1].high, item[1].total, item[0])))


def confusions(metric: Metric, outcomes: Sequence[Outcome]) -> list[Confusion]:
    """The model's commonest mistakes. It never saw the rejected clips, so they are left out."""
    pairs = Counter(pair for each in outcomes if not each.rejected for pair in mistakes(metric, each))
    commonest = sorted(pairs, key=lambda pair: (-pairs[pair], pair))[:CONFUSIONS]
    return [Confusion(said=said, read=read, count=pairs[said, read]) for said, read in commonest]


def difficulty_groups(ours: Mapping[str, Rate], baseline: Mapping[str, Rate] | None) -> list[Group]:
    """Five groups of equally many words, ranked by the baseline's accuracy, or else by the model's own."""
    if len(ours) < len(GROUPS):
        return []
    judge = baseline or ours
    ranked = np.array(sorted(ours, key=lambda word: (-judge[word].value, word)), object)
    return [
        Group(
            name=name,
            words=list(words),
            accuracy=_pooled([ours[word] for word in words]),
            baseline=_pooled([baseline[word] for word in words]) if baseline else None,
        )
        for name, words in zip(GROUPS, np.array_split(ranked, len(GROUPS)), strict=True)
    ]


def _pooled(rates: Sequence[Rate]) -> Rate:
    return Rate.of_trials(sum(rate.count for rate in rates), sum(rate.total for rate in rates))
