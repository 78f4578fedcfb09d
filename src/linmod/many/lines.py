"""Tables with some lines for each member, put together from those of stacks and of separate fits."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Bools, Floats, Ints
from linmod.errors import check_choice
from linmod.inference.adjustment import OF_P_VALUES
from linmod.linalg.stacked.segments import SortedGroups
from linmod.many.fitting import Fits
from linmod.many.request import beside
from linmod.many.stack.stack import Stack

_ADJUSTED = {
    "fdr": "for the false discovery rate, by Benjamini and Hochberg's method",
    "holm": "by Holm's method",
    "bonferroni": "by Bonferroni's method",
}


class Lines(NamedTuple):
    """Each line has a member, a label such as a coefficient's name, and a value in each column."""

    members: Ints
    labels: Sequence[Hashable]
    codes: Ints
    """Each line's position in `labels`."""
    columns: Mapping[str, np.ndarray]

    @classmethod
    def of_stack(
        cls, stack: Stack, labels: Sequence[Hashable], columns: Mapping[str, np.ndarray], is_shown: Bools | bool = True
    ) -> "Lines":
        """The arrays run over row sets, responses and labels, or broadcast to that."""
        shape = (*stack.members.shape, len(labels))
        is_shown = np.broadcast_to(stack.is_valid[:, :, None] & is_shown, shape)
        chosen = slice(None) if is_shown.all() else np.flatnonzero(is_shown)

        def flat(values: np.ndarray) -> np.ndarray:
            return np.broadcast_to(values, shape).ravel()[chosen]

        values = {name: flat(own) for name, own in columns.items()}
        return cls(flat(stack.members[:, :, None]), labels, flat(np.arange(len(labels))), values)

    @classmethod
    def of_member(cls, member: int, labels: Sequence[Hashable], columns: Mapping[str, np.ndarray]) -> "Lines":
        return cls(np.full(len(labels), member), labels, np.arange(len(labels)), columns)

    @classmethod
    def joined(cls, parts: Sequence["Lines"], blank_members: Ints) -> "Lines":
        """In the order of the members. Those that are blank get a line of NaN for every label."""
        distinct = list(dict.fromkeys(tuple(part.labels) for part in parts))
        labels = _in_common_order(distinct)
        place = {label: position for position, label in enumerate(labels)}
        places = {own: np.array([place[label] for label in own], np.intp) for own in distinct}
        codes = np.concatenate([places[tuple(part.labels)].take(part.codes) for part in parts])

        # A label goes if no part shows a line for it.
        is_used = np.bincount(codes, minlength=len(labels)) > 0
        if not is_used.all():
            labels = [label for label, used in zip(labels, is_used) if used]
            codes = (is_used.cumsum() - 1).take(codes)

        members = np.concatenate([*(part.members for part in parts), blank_members.repeat(len(labels))])
        codes = np.append(codes, np.tile(np.arange(len(labels)), len(blank_members)))
        # Even an empty array of NaN would turn a column of counts into floats.
        blanks = [np.full(len(blank_members) * len(labels), np.nan)] if len(blank_members) else []
        columns = {
            name: np.concatenate([*(part.columns[name] for part in parts), *blanks]) for name in parts[0].columns
        }
        lines = cls(members, labels, codes, columns)
        return lines if (members[1:] >= members[:-1]).all() else lines.take(members.argsort(kind="stable"))

    def take(self, chosen: Ints) -> "Lines":
        columns = {name: values.take(chosen) for name, values in self.columns.items()}
        return Lines(self.members.take(chosen), self.labels, self.codes.take(chosen), columns)

    def row_labels(self, fits: Fits, names: Sequence[str] = ("term",)) -> pd.MultiIndex:
        return beside(fits.request.index, self.members, self.label_index(names), self.codes)

    def label_index(self, names: Sequence[str]) -> pd.Index:
        """With several names each label is a tuple, such as a stratum and a term."""
        return pd.Index(list(self.labels)).set_names(list(names))

    def wide(self, values: Floats, member_count: int) -> Floats:
        """A row for each member and a column for each label."""
        table = np.full((member_count, len(self.labels)), np.nan)
        table[self.members, self.codes] = values
        return table

    def adjusted(self, adjust: str) -> "Lines":
        """With the p-values of each label adjusted as one family."""
        check_choice("adjust", adjust, ("none", *OF_P_VALUES))
        if adjust == "none":
            return self
        p_values, families = self.columns["p_value"].copy(), SortedGroups.of(self.codes, len(self.labels))
        for label in range(len(self.labels)):
            family = families.items_of(label)
            p_values[family] = OF_P_VALUES[adjust](p_values[family])
        return self._replace(columns={**self.columns, "p_value": p_values})


def adjustment_note(adjust: str, family: str) -> str:
    return "" if adjust == "none" else f"{family} p-values are adjusted across the models {_ADJUSTED[adjust]}."


def _in_common_order(lists: Sequence[Sequence[Hashable]]) -> list[Hashable]:
    """All the labels. One that earlier lists lack goes just before the label that follows it in its own."""
    # `before` is a linked list that runs backwards from `end`, so that no insertion has to search or shift.
    end = object()
    before: dict[Hashable, Hashable] = {end: end}
    for labels in lists:
        following: Hashable = end
        for label in reversed(labels):
            if label not in before:
                before[label] = before[following]
                before[following] = label
            following = label
    backwards, label = [], before[end]
    while label is not end:
        backwards.append(label)
        label = before[label]
    return backwards[::-1]
