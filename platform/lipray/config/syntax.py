"""YAML as people type it: values stay text, and what YAML would quietly misread is an error."""

import re
from typing import Any, NoReturn

import yaml

from lipray.errors import LiprayError

PASSED_ON = ("pod", "ec2", "launcher")  # sections that go to other programs, and so keep YAML's own types
MAX_REPEATED = 100_000  # values that aliases stand for, of which ten lines can have a billion
_FALSE_SPACES = {"\t": "tab", "\xa0": "no-break space"}


def parse_yaml(text: bytes | str, origin: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise LiprayError(f"{origin}, line {line}: {_problem(error)}") from error
    except yaml.YAMLError as error:
        raise LiprayError(f"{origin} is not UTF-8 text; save it as that") from error
    except RecursionError:
        raise LiprayError(f"{origin} is nested too deeply; flatten it") from None


def _problem(error: yaml.MarkedYAMLError) -> str:
    """PyYAML's words, and the likely cause if that cannot be seen."""
    problem = " ".join(filter(None, (error.context, error.problem)))
    if mark := error.problem_mark:
        lines = str(mark.buffer).splitlines()[max(mark.line - 1, 0) : mark.line + 1]
        for space, name in _FALSE_SPACES.items():
            if any(space in line for line in lines):
                return f"{problem}; replace each {name} on this line and the one before with a space"
    return problem


def _refuse(problem: str, mark: Any) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for pydantic to convert, so that the phrases `no` and `007` stay as typed."""

    def __init__(self, text: bytes | str) -> None:
        super().__init__(text)
        self._values = self._repeated = 0
        self._sizes: dict[yaml.Node | None, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        resolvers, before = self.yaml_implicit_resolvers, self._values
        if isinstance(index, yaml.ScalarNode) and index.value in PASSED_ON:
            self.yaml_implicit_resolvers = yaml.SafeLoader.yaml_implicit_resolvers
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        self.yaml_implicit_resolvers = resolvers
        if is_alias:
            size = self._sizes.get(node, MAX_REPEATED + 1)  # one inside its own anchor has no end
            self._values, self._repeated = self._values + size, self._repeated + size
            if self._repeated > MAX_REPEATED:
                _refuse(f"aliases repeat over {MAX_REPEATED:,} values; use fewer", self.get_mark())
        else:
            self._values += 1
            self._sizes[node] = self._values - before
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                _refuse("a key must be a name; put quotes around text in braces", key.start_mark)
            if key.value in seen:
                _refuse(f"{key.value} is set twice", key.start_mark)
            seen.add(key.value)
        # A key with nothing after it, such as a section that is all comments, is left at its default.
        node.value = [(key, value) for key, value in node.value if value.value != "" or value.style]
        return node

    def parse_flow_mapping_empty_value(self) -> NoReturn:
        """YAML reads `{epochs:5}` as one key, and the 1 of `{dropout: 0,1}` as another."""
        _refuse("in braces, write each entry as `key: value`, and decimals with a point", self.get_mark())

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):  # PyYAML lets these out for 2024-13-01 or !!bool 2
            _refuse(f"this is no {node.tag.rpartition(':')[2]}; put quotes around text", node.start_mark)


_TextLoader.yaml_implicit_resolvers = {}
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(~|null)$"), None)
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), None)
