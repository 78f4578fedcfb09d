"""Text to syntax tree, through the grammar in `formula.lark`."""

import re
import unicodedata
from collections.abc import Iterable
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import lark

from linmod.errors import FormulaError
from linmod.formula.syntax import (
    TRUTH_WORDS,
    Call,
    Chain,
    Dot,
    Group,
    Literal,
    Name,
    Node,
    Prefix,
    Span,
    Subscript,
    quote_name,
)

MAX_NESTING = 100
MAX_LENGTH = 1_000_000
# Operators add levels between brackets. Later stages recurse, and this keeps them within Python's stack.
_MAX_HEIGHT = 3 * MAX_NESTING + 10
_TOO_DEEP = f"This is nested more than {MAX_NESTING} deep. Compute part of it as a column first."
_BRACKET_OR_QUOTED = re.compile(r"""[()\[\]]|"[^"\n]*"|'[^'\n]*'|`[^`]*`""")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_SPELLINGS = {"**": "^", "||": "|", "&&": "&"}
_source: ContextVar[str] = ContextVar("source")


def parse_sides(text: str) -> tuple[Node | None, Node]:
    """The left and right sides of `response ~ terms`."""
    return _parse(text, "formula")


@lru_cache(maxsize=256)
def parse_expression(text: str) -> Node:
    return _parse(text, "expression")


def parse_hypothesis(text: str, names: Iterable[str]) -> tuple[Node, Node | None]:
    """The sides of `left = right`. Each of `names` is read as one name, whatever characters it holds."""
    _check_text(text)
    masked = text
    for name in sorted((name for name in names if name in text), key=len, reverse=True):
        if quote_name(name) != name and not name.replace(".", "").isdigit():
            # A stand-in of equal length keeps every position, so the builder reads the real name back.
            masked = re.sub(rf"(?<![\w.`]){re.escape(name)}(?![\w.`\[])", "_" * len(name), masked)
    left, right = _parse(text, "hypothesis", masked)
    if right is None and isinstance(left, Chain) and left.operators == ("==",):
        return left.children[0], left.children[1]
    return left, right


def _parse(text: str, start: str, masked: str | None = None) -> Any:
    _check_text(text)
    token = _source.set(text)
    try:
        return _parser().parse(masked or text, start=start)
    except lark.UnexpectedInput as error:
        raise FormulaError(_explain(error, text, start)) from None
    finally:
        _source.reset(token)


@cache
def _parser() -> lark.Lark:
    in_wheel = Path(__file__).with_name("formula.lark")
    grammar = in_wheel if in_wheel.exists() else Path(__file__).parents[3] / "grammar" / "formula.lark"
    starts = ["formula", "expression", "hypothesis"]
    return lark.Lark(grammar.read_text(encoding="utf-8"), parser="lalr", start=starts, transformer=_Builder())


def _check_text(text: str) -> None:
    if not isinstance(text, str):
        raise FormulaError(f"Expected text, such as 'y ~ x' for a formula, but got a {type(text).__name__}.")
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"The text is over {MAX_LENGTH:,} characters long. Write '.' for all other columns.")
    if not text.isascii() and (broken := _SURROGATE.search(text)):
        message = "This is not a character. Decode the text again, with the encoding that it was written in."
        raise FormulaError(Span(text, *broken.span()).annotate(message))
    if text.count("(") + text.count("[") > MAX_NESTING:
        depth = 0
        for match in _BRACKET_OR_QUOTED.finditer(text):
            depth += (match[0] in "([") - (match[0] in ")]")
            if depth > MAX_NESTING:
                raise FormulaError(Span(text, *match.span()).annotate(_TOO_DEEP))


def _explain(error: lark.UnexpectedInput, text: str, start: str) -> str:
    if isinstance(error, lark.UnexpectedToken) and error.token.type == "$END":
        end = len(text.rstrip())
        if text.count("(") > text.count(")"):
            message = "A parenthesis is never closed. Add ')'."
        elif start == "formula" and "~" not in text:
            message = "A formula needs '~' between the response and the terms, as in 'y ~ x'."
        else:
            message = "The text ends too soon. Add the missing name or number, or remove the last operator."
        return Span(text, end, end + 1).annotate(message)
    position = error.pos_in_stream or 0
    found = str(error.token) if isinstance(error, lark.UnexpectedToken) else text[position]
    return Span(text, position, position + len(found)).annotate(f"Unexpected {found[:40]!r}. {_remedy(found, start)}")


def _remedy(found: str, start: str) -> str:
    plain = unicodedata.normalize("NFKC", found).translate(str.maketrans("−–×“”‘’", "--*\"\"''"))
    if plain != found and plain.isascii():
        return f"Type {plain!r} instead."
    if found in "\"'`":
        return "This quote is never closed."
    if start == "hypothesis" and (found in ("=", ",") or found[0].isalpha()):
        return "Pass each restriction as an argument of its own: test('a = 0', 'b = 0')."
    if found == "#":
        return "Write ':' for an interaction, and '*' for that with its main effects. For c.x#c.x, write I(x^2)."
    if found == "if":
        return "To choose rows, give lm subset='year > 2003'. To choose values, write ifelse(test, yes, no)."
    if found == "$":
        return "Write the column's name alone, and put one that holds symbols in backticks: `price $`."
    if found == "=":
        return "Write '~' after the response, and '==' to compare." if start == "formula" else "Write '==' to compare."
    if found == "~":
        remedy = (
            "linmod has no instrumental variables." if start == "formula" else "Leave it out, or write '!' for not."
        )
        return f"A formula has one '~', and other expressions have none. {remedy}"
    if found == "," and start == "formula":
        return "Join terms with '+' and responses with cbind(). Options, such as vcov='HC1', are arguments of lm."
    if found in ("and", "or", "not", "in"):
        return "Write '&' for and, '|' for or, '!' for not, and '%in%' for in."
    if found in ("<", ">", "<=", ">="):
        return "Join two comparisons with '&'."
    if found in ("(", ")", ",", "+", "-", "*", "/", ":", "^", "**"):
        return "Check the parentheses and operators before it."
    return "Join terms with '+', and put a name that holds spaces or symbols in backticks: `my column`."


def _span(first: lark.Token | Node, last: lark.Token | Node) -> Span:
    start = first.span.start if isinstance(first, Node) else first.start_pos
    end = last.span.end if isinstance(last, Node) else last.end_pos
    return Span(_source.get(), start or 0, end or 0)


def _height(span: Span, children: Iterable[Node]) -> int:
    height = 1 + max((child.height for child in children), default=0)
    if height > _MAX_HEIGHT:
        raise FormulaError(span.annotate(_TOO_DEEP))
    return height


def _unquote(token: str) -> str:
    return unicodedata.normalize("NFC", re.sub(r"\\([\\\"'`])", r"\1", token[1:-1]))


def _name(span: Span, name: str) -> Name:
    return Name(span, quote_name(name), (), 1, name)


def _call(span: Span, function: str, arguments: list[Any]) -> Node:
    keywords = tuple(None if isinstance(argument, Node) else argument[0] for argument in arguments)
    children = tuple(argument if isinstance(argument, Node) else argument[1] for argument in arguments)
    if function == "Q":
        if len(children) != 1 or not isinstance(children[0], Literal) or not isinstance(children[0].value, str):
            raise FormulaError(span.annotate('Q takes one quoted name, as in Q("my column").'))
        return _name(span, children[0].value)
    inside = ", ".join(f"{word}={child.key}" if word else child.key for word, child in zip(keywords, children))
    return Call(span, f"{function}({inside})", children, _height(span, children), function, keywords)


class _Builder(lark.Transformer):
    """Called by the parser at each reduction, so no recursion is needed to build the tree."""

    def formula(self, sides: list[Node | None]) -> tuple[Node | None, ...]:
        return tuple(sides)

    hypothesis = formula

    def expression(self, items: list[Node]) -> Node:
        return items[0]

    def either(self, items: list[Any]) -> Node:
        span, operands = _span(items[0], items[-1]), tuple(items[::2])
        operators = tuple(_SPELLINGS.get(token, str(token)) for token in items[1::2])
        key = operands[0].key + "".join(f" {sign} {operand.key}" for sign, operand in zip(operators, operands[1:]))
        return Chain(span, key, operands, _height(span, operands), operators)

    both = comparison = sum = product = special = interaction = power = either

    def prefix(self, items: list[Any]) -> Node:
        sign, operand = items
        span = _span(sign, operand)
        return Prefix(span, sign + operand.key, (operand,), _height(span, [operand]), str(sign))

    def subscript(self, items: list[Any]) -> Node:
        operand, level = items
        return Subscript(_span(operand, level), operand.key + level, (operand,), operand.height + 1)

    def name(self, items: list[lark.Token]) -> Node:
        span = _span(items[0], items[0])
        name = unicodedata.normalize("NFC", span.source[span.start : span.end])
        if name in TRUTH_WORDS:
            return Literal(span, name.upper(), (), 1, TRUTH_WORDS[name])
        return _name(span, name)

    def quoted_name(self, items: list[lark.Token]) -> Node:
        return _name(_span(items[0], items[0]), _unquote(items[0]))

    def number(self, items: list[lark.Token]) -> Node:
        text = items[0].removesuffix("L")
        value = float(text)
        # An identifier can have more digits than float64 keeps, and two that differ must not share a key.
        key = text.lstrip("0") if 2**53 <= value < 1e300 and text.isdigit() else repr(value).removesuffix(".0")
        return Literal(_span(items[0], items[0]), key, (), 1, value)

    def string(self, items: list[lark.Token]) -> Node:
        value = _unquote(items[0])
        return Literal(_span(items[0], items[0]), repr(value), (), 1, value)

    def dot(self, items: list[lark.Token]) -> Node:
        return Dot(_span(items[0], items[0]), ".", (), 1)

    def group(self, items: list[Any]) -> Node:
        span, inner = _span(items[0], items[2]), items[1]
        return Group(span, f"({inner.key})", (inner,), _height(span, [inner]))

    def call(self, items: list[Any]) -> Node:
        return _call(_span(items[0], items[-1]), re.sub(r"^(np|numpy)\.", "", items[0]), items[2:-1])

    def vector(self, items: list[Any]) -> Node:
        return _call(_span(items[0], items[-1]), "c", items[1:-1])

    def keyword(self, items: list[Any]) -> tuple[str, Node]:
        return str(items[0]), items[1]
