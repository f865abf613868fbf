"""What a user knows about the sentences to expect."""

import gzip
import io
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

from lipray.config.decode import DEFAULT_BOOST, MAX_WEIGHT, DecodeConfig
from lipray.decoding.arpa import read_arpa
from lipray.decoding.ngrams import NgramModel
from lipray.errors import LiprayError
from lipray.storage import locate

DEFAULT_LANGUAGE_MODEL_WEIGHT = 0.5


@dataclass(frozen=True, init=False, repr=False)
class Guidance:
    """Holds content and never a path, so it is safe to make from a request. The fields mean what those of
    the recipe's `decode` section do. A string for `words`, `phrases` or `boost` has an entry on each line."""

    words: tuple[str, ...] | None
    phrases: tuple[str, ...] | None
    grammar: str | None
    language_model: NgramModel | None
    language_model_weight: float
    word_bonus: float
    boost: tuple[tuple[str, float], ...]

    def __init__(
        self,
        *,
        words: Iterable[str] | None = None,
        phrases: Iterable[str] | None = None,
        grammar: str | None = None,
        language_model: NgramModel | str | None = None,
        language_model_weight: float = DEFAULT_LANGUAGE_MODEL_WEIGHT,
        word_bonus: float = 0.0,
        boost: Mapping[str, float] | Iterable[str] | Iterable[tuple[str, float]] = (),
    ) -> None:
        if isinstance(language_model, str):
            language_model = read_arpa(io.StringIO(language_model))
        if isinstance(boost, str):
            boost = boost.splitlines()
        entries = boost.items() if isinstance(boost, Mapping) else boost
        pairs = [(entry, DEFAULT_BOOST) if isinstance(entry, str) else entry for entry in entries]
        vars(self).update(
            words=_entries(words),
            phrases=_entries(phrases),
            grammar=grammar,
            language_model=language_model,
            language_model_weight=_weight("language_model_weight", language_model_weight, lowest=0),
            word_bonus=_weight("word_bonus", word_bonus),
            boost=tuple((word, _weight(f"boost of {word!r}", weight)) for word, weight in pairs),
        )

    @classmethod
    def from_config(cls, config: DecodeConfig) -> Self:
        """Reads the files that the settings name."""
        words, phrases, weight = config.words, config.phrases, config.language_model_weight
        return cls(
            words=_lines("words", words) if isinstance(words, str) else words,
            phrases=_lines("phrases", phrases) if isinstance(phrases, str) else phrases,
            grammar="".join(_lines("grammar", config.grammar)) if config.grammar else None,
            language_model=(
                read_arpa(_lines("language_model", config.language_model)) if config.language_model else None
            ),
            language_model_weight=DEFAULT_LANGUAGE_MODEL_WEIGHT if weight is None else weight,
            word_bonus=config.word_bonus or 0.0,
            boost=config.boost,
        )

    @property
    def constrains(self) -> bool:
        return any(part is not None for part in (self.words, self.phrases, self.grammar))

    @property
    def describes_language(self) -> bool:
        return self.constrains or self.language_model is not None

    def overridden_by(self, other: "Guidance") -> "Guidance":
        """Boosts alone are added to this guidance. Anything else replaces it, and `Guidance()` lifts it."""
        if other.boost and not other.describes_language:
            return replace(self, boost=self.boost + other.boost)
        return other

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


def _entries(entries: Iterable[str] | None) -> tuple[str, ...] | None:
    if entries is None:
        return None
    return tuple(entries.splitlines() if isinstance(entries, str) else map(str.strip, entries))


def _weight(name: str, weight: float, lowest: float = -MAX_WEIGHT) -> float:
    if not lowest <= weight <= MAX_WEIGHT:
        raise LiprayError(f"{name} is {weight}; choose a value from {lowest} to {MAX_WEIGHT}")
    return float(weight)


def _lines(setting: str, location: str) -> Iterator[str]:
    try:
        with locate(location).open("rb") as file:
            content = gzip.GzipFile(fileobj=file) if location.endswith(".gz") else file
            yield from io.TextIOWrapper(content, encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise LiprayError(f"decode.{setting}: {location} is not UTF-8 text; save it as that") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = "no such file" if isinstance(error, FileNotFoundError) else error
        raise LiprayError(f"decode.{setting}: cannot read {location} ({cause}); name a text file") from None
