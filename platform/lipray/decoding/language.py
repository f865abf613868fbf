"""Sets of allowed sentences. Word lists, phrases and grammars all become one of these."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from lipray.errors import LiprayError

MAX_ARCS = 500_000

State = TypeVar("State", bound=Hashable)


@dataclass(frozen=True)
class Language:
    """A deterministic automaton over words, which starts in state 0."""

    arcs: list[dict[str, int]]
    finals: set[int]

    @classmethod
    def of_words(cls, words: Iterable[str]) -> Self:
        return cls([dict.fromkeys(words, 0)], {0})

    @classmethod
    def of_phrases(cls, phrases: Iterable[Sequence[str]]) -> Self:
        language = cls([{}], set())
        for phrase in phrases:
            state = 0
            for word in phrase:
                state = language.arcs[state].setdefault(word, len(language.arcs))
                if state == len(language.arcs):
                    language.arcs.append({})
            language.finals.add(state)
        return language

    @classmethod
    def explore(cls, start: State, expand: Callable[[State], tuple[Mapping[str, State], bool]]) -> Self:
        """All that can be reached from `start`, given each state's arcs and whether it is final."""
        language, numbers, queue, num_arcs = cls([], set()), {start: 0}, [start], 0
        for number, state in enumerate(queue):
            arcs, final = expand(state)
            if (num_arcs := num_arcs + len(arcs)) > MAX_ARCS:
                raise too_large()
            for target in arcs.values():
                if numbers.setdefault(target, len(queue)) == len(queue):
                    queue.append(target)
            language.arcs.append({word: numbers[target] for word, target in arcs.items()})
            if final:
                language.finals.add(number)
        return language

    def repeated(self) -> Self:
        """Any number of these sentences in a row."""

        def expand(states: frozenset[int]) -> tuple[dict[str, frozenset[int]], bool]:
            final = 0 in states or not self.finals.isdisjoint(states)
            targets: dict[str, frozenset[int]] = {}
            for state in states | {0} if final else states:
                for word, target in self.arcs[state].items():
                    targets[word] = targets.get(word, frozenset()) | {target}
            return targets, final

        return self.explore(frozenset([0]), expand)

    def __and__(self, other: Self) -> Self:
        def expand(pair: tuple[int, int]) -> tuple[dict[str, tuple[int, int]], bool]:
            ours, theirs = self.arcs[pair[0]], other.arcs[pair[1]]
            shared = (word for word in min(ours, theirs, key=len) if word in ours and word in theirs)
            arcs = {word: (ours[word], theirs[word]) for word in shared}
            return arcs, pair[0] in self.finals and pair[1] in other.finals

        return self.explore((0, 0), expand)

    def __contains__(self, sentence: Sequence[str]) -> bool:
        state = 0
        for word in sentence:
            if word not in self.arcs[state]:
                return False
            state = self.arcs[state][word]
        return state in self.finals


def too_large() -> LiprayError:
    return LiprayError(
        f"grammar is too large: written out, it passes the limit of {MAX_ARCS:,} steps; "
        "simplify it, or use a word list or a language model"
    )
