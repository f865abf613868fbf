"""Reading the JSpeech Grammar Format (JSGF) into rules."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from lipray.errors import LiprayError

MAX_CHARACTERS = 1_000_000

_LEXEME = re.compile(
    r"""(?P<ignored> \s+ | //[^\n]* | /\*.*?\*/ | \{(?:\\.|[^\\}])*\} | \#JSGF[^;\n]*;? )
      | (?P<rule> <[^<>\s]+> )
      | (?P<weight> /[ \t]*(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?f?[ \t]*/ )
      | (?P<quoted> "(?:\\.|[^\\"\n])*" )
      | (?P<word> [^\s;=|*+<>()\[\]{}/"]+ )
      | (?P<mark> . )""",
    re.VERBOSE | re.DOTALL,
)


class Lexeme(NamedTuple):
    kind: str
    """A group of _LEXEME, or a punctuation mark itself."""
    text: str
    line: int


@dataclass(frozen=True)
class Expansion:
    kind: Literal["words", "rule", "sequence", "choice", "repeat"]
    parts: tuple["Expansion", ...] = ()
    text: str = ""
    line: int = 0


NULL, VOID = Expansion("sequence"), Expansion("choice")


@dataclass(frozen=True)
class Grammar:
    rules: dict[str, Expansion] = field(default_factory=lambda: {"<NULL>": NULL, "<VOID>": VOID})
    public: list[Expansion] = field(default_factory=list)


def parse_jsgf(text: str) -> Grammar:
    if len(text) > MAX_CHARACTERS:
        raise LiprayError(f"grammar is over the limit of {MAX_CHARACTERS:,} characters; shorten it")
    return _Parser(re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))).grammar()


def grammar_error(line: int, problem: str) -> LiprayError:
    return LiprayError(f"grammar line {line}: {problem}")


def _lexemes(text: str) -> Iterator[Lexeme]:
    line = last_line = 1
    for match in _LEXEME.finditer(text):
        if match.lastgroup != "ignored":
            yield Lexeme(match[0] if match.lastgroup == "mark" else str(match.lastgroup), match[0], line)
            last_line = line
        line += match[0].count("\n")
    while True:
        yield Lexeme("end", "", last_line)


class _Parser:
    def __init__(self, text: str) -> None:
        self._lexemes = _lexemes(text)
        self._next = next(self._lexemes)
        self._references: list[Lexeme] = []

    def grammar(self) -> Grammar:
        grammar = Grammar()
        if self._next.text == "grammar":
            self._take("word")
            self._take("word", "the grammar's name")
            self._take(";")
        while self._next.kind != "end":
            self._rule(grammar)
        for _, name, line in self._references:
            if name not in grammar.rules:
                raise grammar_error(line, f"{name} is not defined; add a rule '{name} = ...;'")
        if not grammar.public:
            raise grammar_error(self._next.line, "no rule is public; write 'public' before the main rule")
        return grammar

    def _rule(self, grammar: Grammar) -> None:
        if self._next.text == "import":
            raise grammar_error(self._next.line, "'import' is not supported; paste the imported rules here")
        public = self._next.text == "public" and self._take("word")
        _, name, line = self._take("rule", "a rule such as '<name> = words;'")
        if name in grammar.rules:
            raise grammar_error(line, f"{name} is defined twice; join the two with '|'")
        self._take("=")
        grammar.rules[name] = self._choice()
        self._take(";", f"';' to end {name} of line {line}")
        if public:
            grammar.public.append(Expansion("rule", text=name, line=line))

    def _choice(self) -> Expansion:
        parts = []
        while True:
            weight = float(self._take("weight").text.strip("/f \t")) if self._next.kind == "weight" else 1
            items = [self._item()]
            while self._next.kind in ("word", "quoted", "rule", "(", "["):
                items.append(self._item())
            if weight:
                parts.append(Expansion("sequence", tuple(items)) if len(items) > 1 else items[0])
            if self._next.kind != "|":
                return Expansion("choice", tuple(parts))
            self._take("|")

    def _item(self) -> Expansion:
        kind, text, line = self._next
        if kind in ("(", "["):
            self._take(kind)
            item = self._choice()
            closing = ")" if kind == "(" else "]"
            self._take(closing, f"{closing!r} to close the {kind!r} of line {line}")
            item = item if kind == "(" else Expansion("choice", (item, NULL))
        elif kind == "rule":
            self._references.append(self._take(kind))
            item = Expansion("rule", text=text, line=line)
        elif kind == "quoted":
            item = Expansion("words", text=re.sub(r"\\(.)", r"\1", self._take(kind).text[1:-1]), line=line)
        else:
            item = Expansion("words", text=self._take("word", "a word, a <rule>, '(' or '['").text, line=line)
        marks = set()
        while self._next.kind in ("*", "+"):
            marks.add(self._take(self._next.kind).kind)
        item = Expansion("repeat", (item,)) if marks else item
        return Expansion("choice", (item, NULL)) if "*" in marks else item

    def _take(self, kind: str, wanted: str = "") -> Lexeme:
        lexeme = self._next
        if lexeme.kind != kind:
            found = repr(lexeme.text[:40]) if lexeme.text else "the end of the grammar"
            raise grammar_error(lexeme.line, f"expected {wanted or repr(kind)}, but found {found}")
        self._next = next(self._lexemes)
        return lexeme
