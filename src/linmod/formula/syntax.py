"""The syntax tree. Every node knows where it came from, so that any later error can point at it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from wcwidth import wcswidth

_CONTEXT = 36
_PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")
_QUOTED_OR_SPACE = re.compile(r"""(`(?:[^`\\]|\\.)*`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')|\s+""")
TRUTH_WORDS = {"TRUE": True, "True": True, "FALSE": False, "False": False}


class Span(NamedTuple):
    """A place in the user's text, so that an error can point to it."""

    source: str
    start: int
    end: int

    def annotate(self, message: str) -> str:
        """The message, then the text around the span with carets beneath it."""
        before = self.source[: self.start].rpartition("\n")[2]
        inside = self.source[self.start : self.end].partition("\n")[0]
        after = self.source[self.start + len(inside) :].partition("\n")[0]
        before = before if len(before) <= _CONTEXT else "…" + before[-_CONTEXT:]
        after = after if len(after) <= _CONTEXT else after[:_CONTEXT] + "…"
        if len(inside) > 2 * _CONTEXT:
            inside, after = inside[: 2 * _CONTEXT], "…"
        before, inside, after = (_printable(part) for part in (before, inside, after))
        return f"{message}\n    {before}{inside}{after}\n    {' ' * wcswidth(before)}{'^' * max(1, wcswidth(inside))}"


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


@dataclass(frozen=True, eq=False)
class Node:
    """A node of the syntax tree."""

    span: Span
    key: str
    """The canonical spelling: two nodes mean the same if their keys are equal."""
    children: tuple["Node", ...]
    height: int

    @property
    def text(self) -> str:
        """The node as the user typed it, on one line."""
        typed = self.span.source[self.span.start : self.span.end]
        if "\n" not in typed:
            return typed
        # A line break between backticks is part of a column's name.
        return _QUOTED_OR_SPACE.sub(lambda match: match[1] or " ", typed)

    def walk(self) -> Iterator["Node"]:
        """This node and all below it, in reading order."""
        pending: list[Node] = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.children))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle recurses several times for each level, so a deep tree travels as a flat list.
        return _rebuild, ([(type(node), vars(node) | {"children": len(node.children)}) for node in self.walk()],)


def _rebuild(flat: list[tuple[type[Node], dict[str, Any]]]) -> Node:
    built: list[Node] = []
    for kind, fields in reversed(flat):
        children = tuple(built.pop() for _ in range(fields["children"]))
        built.append(kind(**fields | {"children": children}))
    return built[0]


@dataclass(frozen=True, eq=False)
class Name(Node):
    """A column, or a value in `env`."""

    name: str


@dataclass(frozen=True, eq=False)
class Literal(Node):
    """A number, a quoted text or a truth value."""

    value: float | str | bool

    @property
    def exact_value(self) -> float | int | str | bool:
        """A whole number that float64 may not hold keeps its digits, which its key has."""
        if isinstance(self.value, float) and self.value >= 2**53 and self.key.isdigit():
            return int(self.key)
        return self.value


@dataclass(frozen=True, eq=False)
class Dot(Node):
    """All other columns, or in `update` the old side of the formula."""


@dataclass(frozen=True, eq=False)
class Group(Node):
    """Parentheses."""


@dataclass(frozen=True, eq=False)
class Subscript(Node):
    """A coefficient's name, such as `sex[T.male]`."""


@dataclass(frozen=True, eq=False)
class Prefix(Node):
    """An operator before one operand, as in `-x`."""

    operator: str


@dataclass(frozen=True, eq=False)
class Chain(Node):
    """Operands joined by operators of one precedence, applied from the left."""

    operators: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Call(Node):
    """A function and its arguments."""

    function: str
    keywords: tuple[str | None, ...]
    """One for each child; None for a positional argument."""


def quote_name(name: str) -> str:
    """A column's name as a formula must spell it."""
    if _PLAIN_NAME.fullmatch(name) and name not in TRUTH_WORDS:
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def name_node(name: str) -> Name:
    """A node for a column that no text mentions."""
    key = quote_name(name)
    return Name(Span(key, 0, len(key)), key, (), 1, name)


def label_of(node: Node) -> str:
    """What tables call the node: a column's own name, or the text as typed."""
    if isinstance(node, Name) and not node.text.startswith("Q("):
        return "`Intercept`" if node.name == "Intercept" else node.name
    return node.text


def substituted(root: Node, key: str, replacement: str) -> str:
    """The text of `root`, with the replacement in place of every node that has this key."""
    source, position, end = root.span
    pieces = []
    for node in root.walk():
        if node.key == key:
            pieces += [source[position : node.span.start], replacement]
            position = node.span.end
    return "".join(pieces) + source[position:end]
