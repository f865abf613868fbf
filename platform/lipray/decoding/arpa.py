"""Reading the ARPA format, in which n-gram toolkits exchange their models."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from lipray.decoding.ngrams import MARKERS, NgramModel, Ngrams
from lipray.errors import LiprayError

LN_10 = math.log(10)
UNLISTED_LOG10 = -100.0  # what KenLM gives <unk> when a file leaves it out
ROUNDING_LOG10 = 1e-5  # some toolkits write a certainty as a little above 0

_COUNT = re.compile(r"ngram\s+(\d{1,2})\s*=\s*(\d{1,12})")
_SECTION = re.compile(r"\\([1-9]\d?)-grams:")
_FIELD = re.compile(r"[^ \t\r\n]+")  # a word may hold other white space, such as a no-break space


def read_arpa(lines: Iterable[str]) -> NgramModel:
    ids = {name: index for index, marker in enumerate(MARKERS) for name in (marker, marker.upper())}
    vocabulary = list(MARKERS)
    promised: dict[int, int] = {}
    words: dict[int, array[int]] = defaultdict(lambda: array("q"))
    weights: dict[int, array[float]] = defaultdict(lambda: array("d"))
    order = 0
    for number, line in enumerate(lines, 1):
        fields = _FIELD.findall(line)
        if not fields:
            continue
        if order and fields[0] == "\\end\\":
            break
        if promised and (section := _SECTION.match(fields[0])):  # before the counts, any text may stand
            order = int(section[1])
        elif order:
            if order == 1 and len(fields) > 1 and fields[1] not in ids:
                ids[fields[1]] = len(vocabulary)
                vocabulary.append(fields[1])
            try:
                weights[order].extend(_weights(fields, order))
                words[order].extend([ids[word] for word in fields[1 : order + 1]])
            except (ValueError, KeyError):
                raise LiprayError(
                    f"language_model line {number}: {line.strip()[:60]!r} is no {order}-gram; expected a "
                    f"log probability, {order} of the words among the 1-grams, and perhaps a back-off weight"
                ) from None
        elif count := _COUNT.match(line.strip()):
            promised[int(count[1])] = int(count[2])
    _check_counts(promised, {order: len(pairs) // 2 for order, pairs in weights.items()})
    for marker in range(len(MARKERS)):  # of two entries for an n-gram, the first counts
        words[1].append(marker)
        weights[1].extend((UNLISTED_LOG10, 0.0))
    orders = [
        Ngrams(np.array(words[n]).reshape(-1, n), *np.array(weights[n]).reshape(-1, 2).T * LN_10)
        for n in sorted(promised)
    ]
    return NgramModel.build(vocabulary, orders)


def _weights(fields: list[str], order: int) -> tuple[float, float]:
    log_prob, backoff = float(fields[0]), float(fields[-1]) if len(fields) == order + 2 else 0.0
    if not (order < len(fields) <= order + 2 and log_prob <= ROUNDING_LOG10 and backoff < -UNLISTED_LOG10):
        raise ValueError
    return max(log_prob, UNLISTED_LOG10), max(backoff, UNLISTED_LOG10)


def _check_counts(promised: dict[int, int], found: dict[int, int]) -> None:
    if not promised or sorted(promised) != list(range(1, len(promised) + 1)):
        raise LiprayError(
            "language_model is not in ARPA format: it lacks the lines 'ngram 1=COUNT' and so on; "
            "give the .arpa text that an n-gram toolkit wrote"
        )
    for order in sorted(promised | found):
        if promised.get(order, 0) != found.get(order, 0):
            raise LiprayError(
                f"language_model promises {promised.get(order, 0)} {order}-grams but holds "
                f"{found.get(order, 0)}; if it was cut short, copy it again"
            )
