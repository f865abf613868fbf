"""What a network's outputs stand for: characters after a CTC blank, or whole labels."""

from collections.abc import Iterable
from itertools import pairwise

from lipray.config.model import Task

BLANK = ""


def make_labels(task: Task, texts: Iterable[str]) -> tuple[str, ...]:
    distinct = set(texts)
    if task == "word":
        return tuple(sorted(distinct))
    return (BLANK, *sorted({character for text in distinct for character in text}))


def frames_needed(task: Task, text: str) -> int:
    # CTC separates doubled letters with a blank, so "green" takes six frames.
    return 1 if task == "word" else len(text) + sum(a == b for a, b in pairwise(text))
