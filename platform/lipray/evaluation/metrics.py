"""How wrong a text is."""

import re
from collections.abc import Iterable
from typing import Literal

from rapidfuzz.distance import Levenshtein

from lipray.config.model import Task

Metric = Literal["wer", "cer", "top1_error"]
METRIC_NAMES: dict[Metric, str] = {"wer": "WER", "cer": "CER", "top1_error": "top-1 error"}

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han put no spaces between words.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]")


def main_metric(task: Task, texts: Iterable[str]) -> Metric:
    """The measure by which models are compared on these texts."""
    if task == "word":
        return "top1_error"
    letters = "".join(texts).replace(" ", "")
    return "cer" if len(_UNSPACED.findall(letters)) > len(letters) / 2 else "wer"


def tokens(metric: Metric, text: str) -> list[str]:
    """The units that a metric counts. A word model's label is one unit, even if it is a phrase."""
    return text.split() if metric == "wer" else list(text) if metric == "cer" else [text]


def count_errors(metric: Metric, reference: str, hypothesis: str) -> tuple[int, int]:
    """The edits that turn one text into the other, and the length of the reference."""
    expected = tokens(metric, reference)
    return Levenshtein.distance(expected, tokens(metric, hypothesis)), len(expected)


def error_rate(metric: Metric, references: Iterable[str], hypotheses: Iterable[str]) -> float:
    counts = [count_errors(metric, *pair) for pair in zip(references, hypotheses, strict=True)]
    return sum(errors for errors, _ in counts) / sum(length for _, length in counts)
