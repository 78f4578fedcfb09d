"""The responses of a formula such as `cbind(a, b) ~ x`, or `log(Y) ~ x` where `Y` is a matrix in `env`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Floats, Ints
from linmod.data.columns.columns import Numbers
from linmod.data.columns.labels import Labels
from linmod.data.frames.frames import column_names
from linmod.data.memory import MemorySource, snapshot
from linmod.data.source import Block, Source
from linmod.design.screening import Screen
from linmod.design.variables import Observed, evaluate_response
from linmod.errors import DataError, FormulaError, listing, suggestion
from linmod.expression.bound import Expressions
from linmod.expression.environment import Environment
from linmod.expression.values import floats
from linmod.formula.parser import parse_expression, parse_sides
from linmod.formula.syntax import Call, Chain, Name, Node, Prefix, label_of, name_node, quote_name, substituted


def has_several_responses(text: str, env: Mapping[str, Any]) -> bool:
    # Most formulas are settled without a look at the tree, since this is asked of every one.
    if not isinstance(text, str) or not isinstance(env, Mapping) or (not env and "cbind" not in text):
        return False
    left = parse_sides(text)[0]
    return left is not None and bool(_holders(left, env))


def _holders(left: Node, env: Mapping[str, Any]) -> list[Node]:
    """The calls of `cbind`, and the names of matrices."""
    return [
        node
        for node in left.walk()
        if (isinstance(node, Call) and node.function == "cbind")
        or (isinstance(node, Name) and len(getattr(env.get(node.name), "shape", ())) == 2)
    ]


class OneResponse(NamedTuple):
    """What a separate fit needs: the response's text, and a source that has it."""

    text: str
    source: Source


@dataclass(frozen=True, eq=False)
class Listed:
    """Responses that each have an expression of their own. `Matrix` has the same methods, and explains them."""

    labels: pd.Index
    nodes: tuple[Node, ...]

    def one(self, response: int, source: Source, rows: Ints | None) -> OneResponse:
        return OneResponse(self.nodes[response].text, source)

    def bindable(self, source: Source) -> Source:
        return source

    def unbound(self, source: Source) -> Source:
        return source

    def node(self, response: int) -> Node:
        return self.nodes[response]

    def block_for(self, response: int, block: Block) -> Block:
        return block

    def at_once(self, block: Block) -> Floats | None:
        return None


@dataclass(frozen=True, eq=False)
class Matrix:
    """Responses that are one expression of each column of a matrix. The data is in memory."""

    labels: pd.Index
    left: Node
    holder: Name
    values: Floats
    """A row for each response, in the order of the data's rows."""

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.left,)

    def one(self, response: int, source: Source, rows: Ints | None) -> OneResponse:
        """`rows` are the positions of the source's rows in the data, if it has only some."""
        assert isinstance(source, MemorySource)
        label = self.labels[response]
        values = self.values[response] if rows is None else self.values[response, rows]
        name = column_names([label])[0]
        if not isinstance(label, str) or not _may_use_name(name, values, source):
            name = f"{self.holder.name}[{name}]"
        if name not in source.names:
            source = source.with_attached({**source.attached, name: Numbers(values)})
        return OneResponse(substituted(self.left, self.holder.key, quote_name(name)), source)

    def bindable(self, source: Source) -> Source:
        """A source in which the matrix's name is a column, for looking up the expression's other names."""
        assert isinstance(source, MemorySource)
        return source.with_attached({**source.attached, self.holder.name: Numbers(self.values[0])})

    def unbound(self, source: Source) -> Source:
        """The source without the column that `bindable` gave it."""
        assert isinstance(source, MemorySource)
        return source.with_attached({name: own for name, own in source.attached.items() if name != self.holder.name})

    def as_frame(self, source: Source) -> pd.DataFrame:
        assert isinstance(source, MemorySource)
        return pd.DataFrame(self.values.T, source.frame.index, self.labels, copy=False)

    def node(self, response: int) -> Node:
        return self.left

    def block_for(self, response: int, block: Block) -> Block:
        """The block on which `node` gives this response."""
        return block.overridden({self.holder.name: Numbers(self.values[response, block.first : block.stop])})

    def at_once(self, block: Block) -> Floats | None:
        """All the responses on the block's rows; None if each must be evaluated, as for `log(Y)`."""
        return self.values[:, block.first : block.stop] if self.left is self.holder else None


Responses = Listed | Matrix


def _may_use_name(name: str, values: Floats, source: MemorySource) -> bool:
    """A matrix's column goes by its own name, unless that means something else in the data."""
    if name not in source.names:
        return bool(name) and name not in source.attached
    column = source.frame.stored(name)
    is_text = isinstance(column, Labels) and column.has_text
    return not is_text and np.array_equal(floats(column), values, equal_nan=True)


def find_responses(left: Node, env: Mapping[str, Any], source: Source) -> Responses:
    holders = list(dict.fromkeys(_holders(left, env)))
    if not holders:
        return Listed(pd.Index([label_of(left)], name="response"), (left,))
    if len(holders) > 1:
        message = "The responses come from one cbind() or one matrix. Join them into one of those."
        raise FormulaError(holders[1].span.annotate(message))
    (holder,) = holders
    responses: Responses
    if isinstance(holder, Name):
        responses = _matrix(left, holder, env[holder.name], source)
    else:
        responses = _listed(left, holder, source)
    if not len(responses.labels):
        raise FormulaError(holder.span.annotate(f"{holder.text} holds no responses. Give at least one."))
    if not responses.labels.is_unique:
        repeated = responses.labels[responses.labels.duplicated()].unique().tolist()
        raise FormulaError(holder.span.annotate(f"Two responses have the name {listing(repeated)}. Keep one of each."))
    return responses


def _columns_of(node: Node, source: Source) -> list[Node]:
    """Inside `cbind`, `first:last` is those two columns and all between them. Anything else is one response."""
    ends = [child.name for child in node.children if isinstance(child, Name)]
    if not isinstance(node, Chain) or node.operators != (":",) or len(ends) != 2:
        return [node]
    names = source.matching(ends).names if source.paths else source.names
    for end in ends:
        if end not in names:
            raise FormulaError(node.span.annotate(f"The data has no column {end!r}. {suggestion(end, names)}"))
    first, last = map(names.index, ends)
    if first > last:
        raise FormulaError(node.span.annotate(f"{ends[1]} comes before {ends[0]} in the data. Write it first."))
    return [name_node(name) for name in names[first : last + 1]]


def _listed(left: Node, holder: Node, source: Source) -> Listed:
    assert isinstance(holder, Call)
    columns = [_columns_of(node, source) for node in holder.children]
    keywords = [keyword for keyword, own in zip(holder.keywords, columns) for _ in own]
    nodes = tuple(node for own in columns for node in own)
    if left is not holder:
        texts = (f"({node.text})" if isinstance(node, Chain | Prefix) else node.text for node in nodes)
        nodes = tuple(parse_expression(substituted(left, holder.key, text)) for text in texts)
    labels = [keyword or label_of(node) for keyword, node in zip(keywords, nodes)]
    return Listed(pd.Index(labels, name="response"), nodes)


def _matrix(left: Node, holder: Name, given: Any, source: Source) -> Matrix:
    name = holder.name
    if name in source.names:
        raise DataError(holder.span.annotate(f"{name} is both a column of the data and a matrix in env. Rename one."))
    if not isinstance(source, MemorySource):
        message = f"{name} cannot be a matrix when the data is not in memory. List the data's columns in cbind()."
        raise DataError(holder.span.annotate(message))
    values = _as_numbers(holder, given)
    if isinstance(given, pd.DataFrame) and not given.index.equals(source.frame.index):
        values = _aligned(holder, given, values, source)
    elif values.shape[1] != source.frame.length:
        remedy = "Transpose it." if len(values) == source.frame.length else "Give it one row for each of the data's."
        message = f"{name} has {values.shape[1]:,} rows, and the data has {source.frame.length:,}. {remedy}"
        raise DataError(holder.span.annotate(message))
    names = getattr(given, "column_names", getattr(given, "columns", range(len(values))))
    labels = pd.Index(column_names(list(names)) if isinstance(names, pd.MultiIndex) else names, name="response")
    return Matrix(labels, left, holder, values)


def _aligned(holder: Name, given: pd.DataFrame, values: Floats, source: MemorySource) -> Floats:
    """The frame's values in the order of the data's index, with NaN in the rows that it lacks."""
    name, index = holder.name, source.frame.index
    # Rows and columns that are both numbered from 0 would align without complaint the wrong way round.
    if len(given.columns) == len(index) != len(given) and given.columns.isin(index).all():
        message = (
            f"{name} has {len(given):,} rows, and its columns have the labels of the data's {len(index):,} rows. "
            "Transpose it; or if each column is a response, give the columns other names."
        )
        raise DataError(holder.span.annotate(message))
    if not index.isin(given.index).any():
        message = f"{name} is aligned by index, and has none of the data's labels. To match by position, pass an array."
        raise DataError(holder.span.annotate(message))
    numbered = pd.Series(np.arange(len(given)), given.index)
    places = floats(source.attach(name, numbered, np.nan).attached[name])
    return np.where(np.isnan(places), np.nan, values[:, np.nan_to_num(places).astype(np.intp)])


def _as_numbers(holder: Name, given: Any) -> Floats:
    """A copy, so that later changes by its owner cannot reach the models."""
    array = np.ma.filled(given.astype(float), np.nan) if isinstance(given, np.ma.MaskedArray) else np.asarray(given)
    if array.ndim == 2 and array.dtype.kind in "fiub":
        return np.array(array.T, float, order="C")
    frame = snapshot(pd.DataFrame(array) if isinstance(given, np.ndarray) else given)
    if frame is None:
        message = f"{holder.name} is a {type(given).__name__}. Give a data frame or a dense NumPy array."
        raise DataError(holder.span.annotate(message))
    block = Block(frame, 0, frame.length)
    evaluator = Expressions((), Environment()).evaluator(block)
    names = [name for name in frame.names if name not in frame.index_names]
    return np.array([evaluate_response(name_node(name), evaluator, Screen(block, None)) for name in names])


class ResponseReader(NamedTuple):
    """Evaluates the responses on the rows that the rest of the formula can use. It holds no rows of a stream."""

    responses: Responses
    expressions: Expressions

    def values(self, observed: Observed, chosen: Ints | None = None) -> Floats:
        """A row for each response, or for each of those chosen, with NaN where it is missing."""
        block = observed.block
        numbers = np.arange(len(self.responses.labels)) if chosen is None else chosen
        values = self.responses.at_once(block)
        if values is None:
            values = np.empty((len(numbers), observed.size))
            for row, response in zip(values, numbers.tolist()):
                row[:] = observed.used(self._checked(response, observed))
            return values
        values = values if chosen is None else values[chosen]
        values = values if observed.positions is None else values.take(observed.positions, axis=1)
        if (is_infinite := np.isinf(values)).any():
            # Evaluating the first such response on its own raises the error that names its rows.
            self._checked(int(numbers[is_infinite.any(axis=1).argmax()]), observed)
        return values

    def _checked(self, response: int, observed: Observed) -> Floats:
        """On all the block's rows. A value that is infinite or undefined on a used row is refused."""
        block = self.responses.block_for(response, observed.block)
        is_used = None
        if observed.positions is not None:
            is_used = np.zeros(len(block), bool)
            is_used[observed.positions] = True
        screen = Screen(block, is_used)
        name = f"The response {self.responses.labels[response]}" if isinstance(self.responses, Matrix) else None
        with np.errstate(all="ignore"):
            values = evaluate_response(self.responses.node(response), self.expressions.evaluator(block), screen, name)
        screen.verdict()
        return values
