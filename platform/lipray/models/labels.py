"""What a network's outputs stand for: characters after a CTC blank, or whole labels."""

from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

from lipray.config.model import Task

BLANK = ""
OTHER_WORD = " "
MOST_WORDS, FEWEST_USES = 1000, 5


def make_labels(task: Task, texts: Iterable[str]) -> tuple[str, ...]:
    distinct = set(texts)
    if task == "word":
        return tuple(sorted(distinct))
    return (BLANK, *sorted({character for text in distinct for character in text}))


def common_words(texts: Iterable[str]) -> tuple[str, ...]:
    """The tokens of a CTC loss over whole words, or none if no word is common."""
    counts = Counter(word for text in texts for word in text.split())
    words = sorted((word for word in counts if counts[word] >= FEWEST_USES), key=lambda w: (-counts[w], w))
    return (BLANK, OTHER_WORD, *words[:MOST_WORDS]) if words else ()


def frames_needed(task: Task, text: str) -> int:
    # CTC separates doubled letters with a blank, so "green" takes six frames.
    return 1 if task == "word" else len(text) + sum(a == b for a, b in pairwise(text))
