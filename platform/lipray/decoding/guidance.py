"""What a user knows about the sentences to expect."""

import gzip
import io
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TextIO

from upath import UPath

from lipray.config.decode import DEFAULT_BOOST, MAX_WEIGHT, DecodeConfig
from lipray.decoding.arpa import read_arpa
from lipray.decoding.ngrams import NgramModel
from lipray.decoding.speller import MAX_CHARACTERS
from lipray.errors import LiprayError
from lipray.storage import locate

File = Path | UPath

CACHED_GUIDANCES = 8  # that a decoder keeps compiled, of those that calls bring


@dataclass(frozen=True, init=False, repr=False)
class Guidance:
    """The fields mean what those of the recipe's `decode` section do. A Path is read as a file. A string is
    always content, and so is safe to take from a request; for a list, it has an entry on each line."""

    words: tuple[str, ...] | None
    phrases: tuple[str, ...] | None
    grammar: str | None
    language_model: NgramModel | None
    language_model_weight: float | None
    word_bonus: float | None
    boost: tuple[tuple[str, float], ...]

    def __init__(
        self,
        *,
        words: Iterable[str] | File | None = None,
        phrases: Iterable[str] | File | None = None,
        grammar: str | File | None = None,
        language_model: NgramModel | str | File | None = None,
        language_model_weight: float | None = None,
        word_bonus: float | None = None,
        boost: Mapping[str, float] | Iterable[str] | Iterable[tuple[str, float]] = (),
    ) -> None:
        if isinstance(language_model, str):
            language_model = read_arpa(io.StringIO(language_model, newline=None))
        elif isinstance(language_model, File):
            with _opened("language_model", language_model) as file:
                language_model = read_arpa(file)
        if isinstance(boost, str):
            boost = boost.splitlines()
        entries = boost.items() if isinstance(boost, Mapping) else boost
        pairs = [(entry, DEFAULT_BOOST) if isinstance(entry, str) else entry for entry in entries]
        vars(self).update(
            words=_entries("words", words),
            phrases=_entries("phrases", phrases),
            grammar=_text("grammar", grammar) if isinstance(grammar, File) else grammar,
            language_model=language_model,
            language_model_weight=_weight("language_model_weight", language_model_weight, lowest=0),
            word_bonus=_weight("word_bonus", word_bonus),
            boost=tuple((word, _weight(f"boost of {word!r}", weight)) for word, weight in pairs),
        )

    @classmethod
    def from_config(cls, config: DecodeConfig) -> Self:
        """Reads the files that the settings name."""
        settings = config.model_dump(include=set(cls.__dataclass_fields__))
        settings |= {name: locate(value) for name, value in settings.items() if isinstance(value, str)}
        return cls(**settings)

    @property
    def describes_language(self) -> bool:
        return any(part is not None for part in (self.words, self.phrases, self.grammar, self.language_model))

    @property
    def steers(self) -> bool:
        return bool(self.describes_language or self.boost or self.word_bonus)

    def overridden_by(self, other: "Guidance") -> "Guidance":
        """Boosts and weights alone adjust this guidance. Anything else replaces it; `Guidance()` lifts it."""
        if other.describes_language or other == Guidance():
            return other
        given = {name: value for name, value in vars(other).items() if value is not None}
        given["boost"] = self.boost + other.boost
        return replace(self, **given)

    def __repr__(self) -> str:
        parts = [
            name for name in ("words", "phrases", "grammar", "language_model", "boost") if vars(self)[name]
        ]
        return f"Guidance({', '.join(parts)})"

    def to_files(self) -> dict[str, bytes]:
        fields = {name: value for name, value in vars(self).items() if name != "language_model"}
        files = self.language_model.to_files() if self.language_model else {}
        return files | {"guidance.json": json.dumps(fields, indent=1, ensure_ascii=False).encode()}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        model = NgramModel.from_files(files) if "ngrams.npz" in files else None
        return cls(**json.loads(files["guidance.json"]), language_model=model)


def _entries(name: str, entries: Iterable[str] | File | None) -> tuple[str, ...] | None:
    if entries is None:
        return None
    if isinstance(entries, File):
        entries = _text(name, entries)
    if isinstance(entries, str):
        entries = entries.removeprefix("\ufeff").splitlines()
    return tuple(map(str.strip, entries))


def _weight(name: str, weight: float | None, lowest: float = -MAX_WEIGHT) -> float | None:
    if weight is None:
        return None
    if not lowest <= weight <= MAX_WEIGHT:
        raise LiprayError(f"{name} is {weight}; choose a value from {lowest} to {MAX_WEIGHT}")
    return float(weight)


def _text(name: str, path: File) -> str:
    with _opened(name, path) as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise LiprayError(f"{name}: {path} is over the limit of {MAX_CHARACTERS:,} characters; shorten it")
    return text


@contextmanager
def _opened(name: str, path: File) -> Iterator[TextIO]:
    try:
        with path.open("rb") as file:
            content = gzip.GzipFile(fileobj=file) if path.suffix == ".gz" else file
            yield io.TextIOWrapper(content, encoding="utf-8-sig")
    except UnicodeDecodeError:
        remedy = "give the ARPA file, not a binary model" if name == "language_model" else "save it as that"
        raise LiprayError(f"{name}: {path} is not UTF-8 text; {remedy}") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = "no such file" if isinstance(error, FileNotFoundError) else error
        raise LiprayError(f"{name}: cannot read {path} ({cause}); name a text file") from None
