"""Between a model's labels and words."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from lipray.errors import LiprayError

Normalise = Callable[[str], str]

MAX_WORD_CHARACTERS = 256

# As CTC toolkits name them.
BLANKS = ("", "<blank>", "<blk>", "<pad>", "[PAD]", "_")
SEPARATORS = (" ", "▁", "<space>", "|")


class Alphabet:
    """Without a separator among the labels, as in Chinese, each character counts as a word."""

    def __init__(
        self, labels: Sequence[str], blank: int = 0, separator: str = " ", normalise: Normalise = str
    ) -> None:
        if not -len(labels) <= blank < len(labels):
            raise LiprayError(
                f"blank is {blank}, but there are {len(labels)} labels; list the blank among them"
            )
        self.blank = blank % len(labels)
        self.labels = [label.replace(separator, " ") for label in labels]
        self.labels[self.blank] = ""
        self.normalise = normalise
        self._tokens = {label: token for token, label in enumerate(self.labels) if len(label) == 1}
        self.separator = self._tokens.get(" ")
        self.space = "" if self.separator is None else " "
        self._letters = frozenset(self._tokens) - {" "}
        self.has_word_pieces = any(" " in label for label in self.labels if len(label) > 1)

    def __len__(self) -> int:
        return len(self.labels)

    def text(self, tokens: Iterable[int]) -> str:
        return " ".join("".join([self.labels[token] for token in tokens]).split())

    def tokens(self, text: str) -> np.ndarray:
        return np.fromiter(map(self._tokens.__getitem__, text), np.int64, len(text))

    def split(self, text: str) -> list[str]:
        """The words of any text, normalised as the training text was."""
        words = self.normalise(text).split()
        return words if self.space else list("".join(words))

    def can_spell(self, word: str) -> bool:
        return len(word) <= MAX_WORD_CHARACTERS and self._letters.issuperset(word)

    def words(self, text: str, where: str) -> list[str]:
        """Like `split`, but a word that the model cannot write is an error at `where`."""
        words = self.split(text)
        for word in words:
            if not self.can_spell(word):
                cause, remedy = "it is too long", "respell or remove it"
                if unknown := [letter for letter in word if letter not in self._letters]:
                    cause = f"it has no label {unknown[0]!r}"
                    remedy += ", or train on texts with that character"
                raise LiprayError(f"{where}: the model cannot spell {word[:40]!r}, as {cause}; {remedy}")
        return words


def foreign_alphabet(
    labels: Sequence[str], blank: int, separator: str | None, normalise: Normalise
) -> Alphabet:
    """Of anyone's model. A wrong order, blank or separator would give wrong text, and no other sign."""
    if isinstance(labels, Mapping):
        raise LiprayError(
            "labels is a mapping; list them in the order of the columns: sorted(vocab, key=vocab.get)"
        )
    if separator is None:
        begun = (each for each in SEPARATORS if any(label.startswith(each) for label in labels))
        separator = next(begun, " ")
    alphabet = Alphabet(labels, blank, separator, normalise)
    blanks = [token for token, label in enumerate(labels) if label in BLANKS]
    if blanks and re.fullmatch(r"[^\W_]|[ '|]", labels[blank]):
        raise LiprayError(
            f"blank is {blank}, but that label is {labels[blank]!r}; "
            f"give blank={blanks[0]} if {labels[blanks[0]]!r} is the blank"
        )
    return alphabet
