"""What the first pass finds out about the expressions, beside their values."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from operator import or_
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.data.columns.column_types import FLOAT32, ColumnType, type_of
from linmod.data.columns.columns import is_blank
from linmod.data.columns.date_text import is_date_text
from linmod.data.columns.labels import Labels, clean_text
from linmod.data.source import Block, Source
from linmod.design.variables import Observed
from linmod.errors import DataError
from linmod.expression.bound import Expressions
from linmod.expression.spelling import near_spelling
from linmod.expression.user_functions import ExampleRow, example_row, treats_blocks_alike, treats_rows_alone
from linmod.formula.syntax import Call, Chain, Node
from linmod.sample.recipe import Recipe

_MOST_EXAMPLES = 256
"""How many blocks' example rows are kept for each call. Beyond that, every other one is dropped."""


class WantedLabel(NamedTuple):
    """A label that a comparison looks for, as `sex != "Male"` does."""

    comparison: Node
    variable: Node
    part_name: str
    text: str


class Findings(NamedTuple):
    """Facts that no single block can settle, such as whether a label that a comparison names ever occurs."""

    column_types: Mapping[str, ColumnType] = {}
    absent_labels: frozenset[WantedLabel] = frozenset()
    present_labels: frozenset[WantedLabel] = frozenset()
    whole_column_calls: frozenset[str] = frozenset()
    """The keys of calls of the user's functions that look at other rows."""
    examples: Mapping[tuple[str, str], tuple[ExampleRow, ...]] = {}
    """For each part of the recipe and key of a call of a user's function, a row from each of some blocks."""

    def merge(self, other: "Findings") -> "Findings":
        types = dict(self.column_types)
        for name, theirs in other.column_types.items():
            types[name] = _common_type(name, types.get(name, theirs), theirs)
        examples = dict(self.examples)
        for key, rows in other.examples.items():
            joined = examples.get(key, ()) + rows
            examples[key] = joined if len(joined) <= _MOST_EXAMPLES else joined[::2]
        return Findings(
            types,
            self.absent_labels | other.absent_labels,
            self.present_labels | other.present_labels,
            self.whole_column_calls | other.whole_column_calls,
            examples,
        )


def _common_type(name: str, first: ColumnType, second: ColumnType) -> ColumnType:
    if first.is_time or second.is_time:
        if (first.kind, str(first.zone), first.period) != (second.kind, str(second.zone), second.period):
            raise DataError(f"{name} has different types or time zones in different parts of the data. Give it one.")
        return first
    if first == second:
        return first
    # Numbers are only as precise as the least precise part of the data.
    return ColumnType("text") if "text" in (first.kind, second.kind) else FLOAT32


def examine(recipe: Recipe, block: Block) -> Findings:
    """What one block shows. A recipe of bare columns has only their types to find."""
    types = {}
    for name in recipe.plan.columns:
        column = block.stored(name)
        if not is_blank(column):
            types[name] = type_of(column)
    if recipe.is_plain:
        return Findings(types)
    absent, present = set[WantedLabel](), set[WantedLabel]()
    with np.errstate(all="ignore"):
        for wanted, labels in _wanted_labels(recipe, block):
            if wanted.text in labels:
                present.add(wanted)
            else:
                absent.add(wanted)
        calls = _whole_column_calls(recipe, block)
        examples = {} if block.is_whole else _examples(recipe, block)
        return Findings(types, frozenset(absent), frozenset(present), calls, examples)


def _wanted_labels(recipe: Recipe, block: Block) -> Iterator[tuple[WantedLabel, set[str]]]:
    """Each label that is compared with text, and the labels that this text has in the block."""
    for part_name, part in recipe.parts.items():
        evaluator = part.evaluator(block)
        for node in (node for root in part.roots for node in recipe.env.walk(root)):
            if not isinstance(node, Chain) or node.operators not in (("==",), ("!=",), ("%in%",)):
                continue
            # The side that reads the data comes first, whichever way round the comparison was written.
            variable, fixed = sorted(node.children, key=lambda side: not recipe.env.columns_in(side))
            if recipe.env.columns_in(fixed):
                continue
            choices = evaluator.value(fixed)
            texts = [text for text in (choices if isinstance(choices, tuple) else [choices]) if isinstance(text, str)]
            if texts and isinstance(values := evaluator.value(variable), Labels):
                labels = set(values.texts)
                for text in texts:
                    yield WantedLabel(node, variable, part_name, clean_text(text)), labels


def _whole_column_calls(recipe: Recipe, block: Block) -> frozenset[str]:
    found = set()
    for part in recipe.parts.values():
        evaluator = part.evaluator(block)
        for call in recipe.env.user_calls(*part.roots):
            arguments = list(evaluator.arguments(call).values())
            if not len(block) or treats_rows_alone(recipe.env.functions[call.function], call, arguments, block):
                continue
            if not block.is_whole:
                raise _not_row_by_row(call)
            found.add(call.key)
    return frozenset(found)


def _examples(recipe: Recipe, block: Block) -> dict[tuple[str, str], tuple[ExampleRow, ...]]:
    examples: dict[tuple[str, str], tuple[ExampleRow, ...]] = {}
    for part_name, part in recipe.parts.items():
        evaluator = part.evaluator(block)
        for call in recipe.env.user_calls(*part.roots):
            arguments = list(evaluator.arguments(call).values())
            if (row := example_row(recipe.env.functions[call.function], call, arguments, block)) is not None:
                examples[part_name, call.key] = (row,)
    return examples


def _check_across_blocks(recipe: Recipe, findings: Findings) -> None:
    """Refuse a user's function that gives rows from different blocks other values once they are put together."""
    for part_name, part in recipe.parts.items():
        for call in recipe.env.user_calls(*part.roots):
            rows = findings.examples.get((part_name, call.key), ())
            if len(rows) > 1 and not treats_blocks_alike(recipe.env.functions[call.function], call, rows):
                raise _not_row_by_row(call)


def _not_row_by_row(call: Call) -> DataError:
    message = (
        f"{call.function}() gives a row different values depending on the other rows, so it cannot be "
        "applied a block at a time. Use the built-in scale, mean or lag, or compute the column first."
    )
    return DataError(call.span.annotate(message))


def informed_recipe(recipe: Recipe, source: Source, findings: Findings) -> Recipe:
    """The recipe with what was found, once it is sure that no label in it is misspelt."""
    if findings.examples:
        with np.errstate(all="ignore"):
            _check_across_blocks(recipe, findings)
    if never_seen := findings.absent_labels - findings.present_labels:
        misspellings = source.reduce(partial(_misspellings, recipe, never_seen), or_, recipe.plan)
        for wanted, label in sorted(misspellings.items(), key=lambda pair: pair[0].text):
            message = f"{wanted.variable.text} is never {wanted.text!r}. Did you mean {label!r}? If not, remove it."
            raise DataError(wanted.comparison.span.annotate(message))
    env = replace(recipe.env, column_types=findings.column_types)
    return recipe.with_parts(lambda _, part: Expressions(part.roots, env, part.learned, findings.whole_column_calls))


def _misspellings(recipe: Recipe, absent: frozenset[WantedLabel], block: Block) -> dict[WantedLabel, str]:
    """For labels that never occur, any in this block that are spelled nearly the same."""
    misspellings = {}
    with np.errstate(all="ignore"):
        for wanted, labels in _wanted_labels(recipe, block):
            if wanted in absent and not is_date_text(wanted.text):
                if (label := near_spelling(wanted.text, sorted(labels))) is not None:
                    misspellings[wanted] = label
    return misspellings


def function_totals(recipe: Recipe, observed: Observed) -> Floats:
    """Sums that change if a user's function starts to give other values, as when a global that it reads is changed."""
    if not recipe.env.functions:
        return np.zeros(0)
    totals = []
    for values in (observed.response, *observed.variables, observed.offset, observed.weights):
        if isinstance(values, Labels):
            # Like numbers, labels add two totals, so that the totals of any two blocks line up.
            checksum = values.mapped([zlib.crc32(ascii(text).encode()) for text in values.texts], 0, float).sum()
            totals += [checksum, checksum]
        elif values is not None:
            totals += [values.clip(min=0).sum(), values.clip(max=0).sum()]
    return np.array(totals)
