"""The one spelling of a text that training, decoding and scoring agree on, in any script."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, partial

from lipray.config.data import TextConfig

# Ligatures, Arabic letter forms and full-width letters. NFKC on everything would also take Thai vowels apart.
_PRESENTATION_FORMS = re.compile("[\ufb00-\ufdff\ufe70-\uffef]+")
_INVISIBLE = re.compile(
    "[\x00-\x08\x0e-\x1b\x7f\xad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]"
)
_APOSTROPHES = re.compile("[\u2018\u2019\u02bc]")
_NOT_A_LETTER = re.compile(r"[^\w\s]|_")

_SPOKEN = "%&@#"
_INSIDE_WORDS = "'\u00b7\u05f3\u05f4"  # with Catalan's middle dot, and Hebrew's geresh and gershayim
_INSIDE_NUMBERS = ".,:/"


def normalise(text: str, config: TextConfig) -> str:
    """Composed Unicode with single spaces. Normalising twice changes nothing more."""
    text = _INVISIBLE.sub("", text)
    text = _PRESENTATION_FORMS.sub(lambda forms: unicodedata.normalize("NFKC", forms[0]), text)
    text = unicodedata.normalize("NFC", _APOSTROPHES.sub("'", text))
    if config.lowercase:
        # Python would leave Turkish İ with a second dot on top.
        text = unicodedata.normalize("NFC", text.replace("\u0130", "i").lower())
    if config.strip_punctuation:
        text = _NOT_A_LETTER.sub(_unless_silent, text)
    return " ".join(text.split())


def normaliser(config: TextConfig) -> Callable[[str], str]:
    """`normalise` with a memory, for a corpus that repeats its labels."""
    return cache(partial(normalise, config=config))


def _unless_silent(match: re.Match[str]) -> str:
    """The character, or a space if it is punctuation that is neither spoken nor part of a word."""
    mark, text, at = match[0], match.string, match.start()
    if mark in _SPOKEN or not unicodedata.category(mark).startswith("P"):
        return mark
    if not 0 < at < len(text) - 1:
        return " "
    neighbours = text[at - 1] + text[at + 1]
    in_word = mark in _INSIDE_WORDS and all(unicodedata.category(c)[0] in "LMN" for c in neighbours)
    in_number = mark in _INSIDE_NUMBERS and neighbours.isdecimal()
    return mark if in_word or in_number else " "
