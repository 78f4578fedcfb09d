"""The groups of `by=`: which there are, and each one's rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Bools, Ints
from linmod.data.columns.column_types import type_of
from linmod.data.columns.columns import Identifiers, is_blank
from linmod.data.columns.labels import Labels
from linmod.data.memory import MemorySource
from linmod.data.selection import RowChoice, SelectedSource, select_rows
from linmod.data.source import Block, ReadPlan, Source
from linmod.errors import DataError, FormulaError, InvalidValuesError, counted
from linmod.expression.bound import Expressions
from linmod.expression.names import bind
from linmod.formula.groups import GroupTerm, parse_groups
from linmod.formula.syntax import Node
from linmod.inference.effects.fixed_effects import levels_index
from linmod.linalg.stacked.segments import SortedGroups
from linmod.many.gathering import gather_rows
from linmod.sample.absorbed_levels import LevelFinder, Levels, find_by_label, tally_levels
from linmod.sample.binding import grouping_items, option_node
from linmod.sample.findings import Findings
from linmod.sample.learning import learn_from_every_row
from linmod.sample.row_filter import RowFilter

NO_GROUP = -1
_GATHERED_VALUES = 2**24
"""The most values of a stream that are brought into memory at one time for separate fits, which is 128 MB of them."""


def grouping_term(by: Any, source: Source) -> tuple[GroupTerm | None, Source]:
    """The option `by` as one term, whose cells are the groups. Any arrays are attached to the source."""
    variables: list[Node] = []
    for number, item in enumerate(grouping_items(by), 1):
        if isinstance(item, GroupTerm):
            variables += item.variables
        elif isinstance(item, str) and item not in source.names:
            variables += [node for term in parse_groups(item) for node in term.variables]
        else:
            name = getattr(item, "name", None)
            node, source = option_node(f"by {name}" if isinstance(name, str) else f"by {number}", item, source)
            variables += filter(None, [node])
    return (GroupTerm(tuple(dict.fromkeys(variables))) if variables else None), source


class _Labelled(NamedTuple):
    """Those of a block's rows that have a label in every variable."""

    variables: list[Identifiers]
    is_labelled: Bools | None
    """None if all have."""

    @classmethod
    def of(cls, expressions: Expressions, block: Block) -> "_Labelled":
        evaluator = expressions.evaluator(block)
        with np.errstate(all="ignore"):
            variables = [evaluator.identifiers(node) for node in expressions.roots]
        gaps = [own.is_missing() for own in variables if isinstance(own, Labels) or own.missing is not None]
        is_missing = np.logical_or.reduce(gaps)
        if not is_missing.any():
            return cls(variables, None)
        return cls([own[~is_missing] for own in variables], ~is_missing)

    def among_all_rows(self, codes: Ints) -> Ints:
        if self.is_labelled is None:
            return codes
        full = np.full(len(self.is_labelled), NO_GROUP)
        full[self.is_labelled] = codes
        return full


class GroupFinder(NamedTuple):
    """Gives each row of a block its group. It is all that a worker needs of the groups."""

    expressions: Expressions
    finder: LevelFinder
    held: Ints | None = None
    """The answer for all the rows of data in memory."""

    def codes(self, block: Block) -> Ints:
        if self.held is not None:
            return self.held[block.first : block.stop]
        labelled = _Labelled.of(self.expressions, block)
        return labelled.among_all_rows(self.finder.codes(labelled.variables))

    def rows_of(self, groups: Ints, block: Block) -> Ints:
        return np.flatnonzero(np.isin(self.codes(block), groups))


class GroupRows(NamedTuple):
    """One group's rows, whether or not a model can use them."""

    group: int
    source: Source
    positions: Ints | None = None
    """Where they are in the data, if that is in memory."""


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups in sorted order."""

    term: GroupTerm
    levels: Levels
    finder: GroupFinder
    plan: ReadPlan
    unlabelled: int
    """How many rows are in no group, for want of a label."""

    def __len__(self) -> int:
        return len(self.levels.keys)

    @cached_property
    def index(self) -> pd.Index:
        index = levels_index(self.finder.expressions.env, self.term, self.levels)
        return index.set_names([_array_name(str(name)) for name in index.names])

    def name_of(self, group: int) -> str:
        return joined_name(self.index[group])

    def codes_of_new(self, block: Block) -> Ints:
        labelled = _Labelled.of(self.finder.expressions, block)
        return labelled.among_all_rows(find_by_label(self.levels, self.finder.finder, labelled.variables))

    def is_labelled(self, block: Block) -> Bools:
        """Whether each row has a label in every variable, be its group known or not."""
        is_labelled = _Labelled.of(self.finder.expressions, block).is_labelled
        return np.ones(len(block), bool) if is_labelled is None else is_labelled

    def without_rows(self) -> "Groups":
        return replace(self, finder=self.finder._replace(held=None))

    @cached_property
    def _sorted(self) -> SortedGroups:
        assert self.finder.held is not None
        return SortedGroups.of(self.finder.held, len(self))

    def rows_of(self, groups: Sequence[int], source: Source, plan: ReadPlan | None) -> Iterator[GroupRows]:
        """The rows of each of these groups in turn.

        plan: what will be read of a stream, if several groups at a time may be brought into memory. Without it, each
            group's fit reads the whole stream.
        """
        if isinstance(source, MemorySource):
            source.frame.check_unchanged(source.names)
            every_row = Block(source.frame, 0, source.frame.length, attached=source.attached)
            for group in groups:
                positions = self._sorted.items_of(group)
                yield GroupRows(group, select_rows(every_row, positions), positions)
            return
        most_rows = 0 if plan is None else _GATHERED_VALUES // len(plan.columns)
        for batch in self._batches(groups, most_rows):
            choice = RowChoice(partial(self.finder.rows_of, np.array(batch)), self.plan.columns, self.plan.labelled)
            if plan is None or self.levels.counts[batch[0]] > most_rows:
                yield GroupRows(batch[0], SelectedSource(source, choice))
                continue
            gathered = gather_rows(source, choice, plan)
            in_batch = SortedGroups.of(self.finder.codes(gathered), len(self))
            for group in batch:
                yield GroupRows(group, select_rows(gathered, in_batch.items_of(group)))

    def _batches(self, groups: Sequence[int], most_rows: int) -> Iterator[list[int]]:
        batch: list[int] = []
        total = 0
        for group in groups:
            if batch and total + self.levels.counts[group] > most_rows:
                yield batch
                batch, total = [], 0
            batch.append(group)
            total += int(self.levels.counts[group])
        if batch:
            yield batch


def joined_name(label: object) -> str:
    return ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)


def _array_name(name: str) -> str:
    """An array goes by its own name, if it has one."""
    if not name.startswith("(by "):
        return name
    own = name.removeprefix("(by ").removesuffix(")")
    if own == "1":
        return "group"
    return f"group {own}" if own.isdecimal() else own


class _Found(NamedTuple):
    levels: Levels
    selected: Levels
    """Those that `subset` leaves any rows."""
    unlabelled: int
    findings: Findings
    codes: Ints | None
    """Each row's position among the levels, if there is only one block."""

    def merge(self, other: "_Found") -> "_Found":
        return _Found(
            self.levels.merge(other.levels),
            self.selected.merge(other.selected),
            self.unlabelled + other.unlabelled,
            self.findings.merge(other.findings),
            None,
        )


def _find_in(expressions: Expressions, row_filter: RowFilter | None, block: Block) -> _Found:
    labelled = _Labelled.of(expressions, block)
    levels, codes = tally_levels(labelled.variables)
    codes = labelled.among_all_rows(codes)
    with np.errstate(all="ignore"):
        is_selected = None if row_filter is None else row_filter.selected(block)
    wanted, selected = codes, levels
    if is_selected is not None:
        wanted = codes[is_selected]
        selected = levels.only(np.unique(wanted[wanted != NO_GROUP]))
    columns = {name: block.stored(name) for name in expressions.env.columns_in(*expressions.roots)}
    findings = Findings({name: type_of(column) for name, column in columns.items() if not is_blank(column)})
    unlabelled = 0 if labelled.is_labelled is None else int(np.count_nonzero(wanted == NO_GROUP))
    return _Found(levels, selected, unlabelled, findings, codes)


def find_groups(
    term: GroupTerm, source: Source, env: Mapping[str, Any], row_filter: RowFilter | None, missing: str
) -> Groups:
    """Find the groups in one pass.

    row_filter: its subset decides which groups there are. None if that cannot be evaluated apart from any one model.
    """
    _, columns, bound, _ = bind(term.variables, source, env)
    for call in bound.lag_calls(*term.variables):
        raise FormulaError(call.span.annotate("by= cannot lag a variable. Compute the column first."))
    labelled = [node for node in term.variables if bound.is_column(node)] + bound.read_as_labels(*term.variables)
    plan = ReadPlan(columns, whole=True, labelled=frozenset(bound.columns_in(*labelled)))
    expressions = learn_from_every_row(Expressions(term.variables, bound), source, plan)
    of_subset = [] if row_filter is None else row_filter.required.env.columns_in(*row_filter.subset_expression.roots)
    wider = plan._replace(columns=tuple(dict.fromkeys([*columns, *of_subset])))
    found = source.reduce(partial(_find_in, expressions, row_filter), _Found.merge, wider)

    if found.unlabelled and missing == "raise":
        message = f"{term.label} is missing in {counted(found.unlabelled, 'row')}. Fill it in, or pass missing='drop'."
        raise InvalidValuesError(message)
    if not len(found.selected.keys):
        raise DataError(f"No row has a value of {term.label} and is in the subset. Check the data and the options.")
    found.selected.check_spellings(term)
    levels = found.selected.only(found.selected.order())._replace(is_in_order=True)
    finder = LevelFinder(levels.keys)
    held = None
    if isinstance(source, MemorySource) and found.codes is not None:
        # The code NO_GROUP is -1, and so takes the entry that is appended.
        held = np.append(finder.places(found.levels.keys), NO_GROUP).take(found.codes)
    typed = expressions._replace(env=replace(bound, column_types=found.findings.column_types))
    return Groups(term, levels, GroupFinder(typed, finder, held), plan, found.unlabelled)
