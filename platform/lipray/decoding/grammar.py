"""From a grammar's rules to the language that they allow."""

from collections import defaultdict
from functools import cache

from lipray.decoding.alphabet import Alphabet
from lipray.decoding.jsgf import Expansion, Grammar, grammar_error, parse_jsgf
from lipray.decoding.language import MAX_ARCS, Language, too_large
from lipray.errors import LiprayError

ACCEPT = 0


def grammar_language(text: str, alphabet: Alphabet) -> Language:
    """The sentences of all public rules of a JSGF grammar."""
    try:
        grammar = parse_jsgf(text)
        network = _Network(grammar, alphabet)
        start = network.lay(Expansion("choice", tuple(grammar.public)), ACCEPT)
    except RecursionError:  # Python's stack holds well over a hundred of either
        raise LiprayError("grammar: its rules or brackets are nested too deeply; flatten them") from None
    return Language.explore(frozenset([start]), network.expand)


class _Network:
    """A nondeterministic automaton, laid from the end backwards so that alternatives share what follows."""

    def __init__(self, grammar: Grammar, alphabet: Alphabet) -> None:
        self._rules = grammar.rules
        self._words = cache(lambda text, line: alphabet.words(text, f"grammar line {line}"))
        self._arcs: list[list[tuple[str, int]]] = [[]]  # the empty word is a free move
        self._entries: dict[tuple[str, int], int] = {}
        self._open_rules: set[str] = set()
        self._steps = 0

    def lay(self, expansion: Expansion, then: int) -> int:
        """The state from which `expansion` leads to the state `then`."""
        self._count_step()
        match expansion.kind:
            case "words":
                for word in reversed(self._words(expansion.text, expansion.line)):
                    then = self._state([(word, then)])
                return then
            case "sequence":
                for part in reversed(expansion.parts):
                    then = self.lay(part, then)
                return then
            case "choice":
                return self._state([("", self.lay(part, then)) for part in expansion.parts])
            case "repeat":
                again = self._state([("", then)])
                start = self.lay(expansion.parts[0], again)
                self._arcs[again].append(("", start))
                return start
            case "rule":
                return self._lay_rule(expansion.text, expansion.line, then)

    def _lay_rule(self, name: str, line: int, then: int) -> int:
        # A rule that ends in itself meets its own entry here, and so becomes a loop.
        if (name, then) in self._entries:
            return self._entries[name, then]
        if name in self._open_rules:
            raise grammar_error(line, f"{name} may refer to itself only as its last item; use '*' or '+'")
        entry = self._entries[name, then] = self._state([])
        self._open_rules.add(name)
        self._arcs[entry].append(("", self.lay(self._rules[name], then)))
        self._open_rules.remove(name)
        return entry

    def expand(self, states: frozenset[int]) -> tuple[dict[str, frozenset[int]], bool]:
        """One step of the subset construction."""
        targets: dict[str, set[int]] = defaultdict(set)
        seen, queue = set(states), sorted(states)
        for state in queue:
            self._count_step()
            for word, target in self._arcs[state]:
                if word:
                    targets[word].add(target)
                elif target not in seen:
                    seen.add(target)
                    queue.append(target)
        return {word: frozenset(group) for word, group in targets.items()}, ACCEPT in seen

    def _state(self, arcs: list[tuple[str, int]]) -> int:
        self._count_step()
        self._arcs.append(arcs)
        return len(self._arcs) - 1

    def _count_step(self) -> None:
        """A few lines of grammar can mean exponentially many states, so all work is counted."""
        self._steps += 1
        if self._steps > MAX_ARCS:
            raise too_large()
