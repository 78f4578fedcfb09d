"""A table whose rows each stand alone, so that they can be sorted and chosen without losing the title and notes."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import pandas as pd

from linmod.display.table import Table


def _keeping_notes(method: Callable[..., Any]) -> Callable[..., Any]:
    """pandas' method, whose result is again a table of this kind if it has the same columns and kind of index."""

    @wraps(method)
    def keeping(table: "SelectableTable", *arguments: Any, **options: Any) -> Any:
        rows = method(table, *arguments, **options)
        if not isinstance(rows, pd.DataFrame) or not rows.columns.equals(table.columns):
            return rows
        if rows.index.names != table.index.names or options.get("ignore_index"):
            return rows
        chosen = type(table)(rows, copy=True)
        for name in table._metadata:
            setattr(chosen, name, getattr(table, name))
        return chosen

    return keeping


def _query(table: pd.DataFrame, expr: str, *, level: int = 0, **options: Any) -> Any:
    """pandas' `query`. It finds `@name` by counting frames up to its caller, and two more now lie in between."""
    return pd.DataFrame.query(table, expr, level=level + 2, **options)


class SelectableTable(Table):
    """A `Table` that keeps its title, notes and plot when its rows are sorted or chosen.

    The ten best of a screen should still say that their p-values are adjusted. An anova table is not of this kind,
    because the meaning of its rows depends on their order. Whatever changes values or columns gives a plain DataFrame.
    """

    if not TYPE_CHECKING:  # pandas' own signatures hold
        sort_values = _keeping_notes(Table.sort_values)
        sort_index = _keeping_notes(Table.sort_index)
        head = _keeping_notes(Table.head)
        tail = _keeping_notes(Table.tail)
        nsmallest = _keeping_notes(Table.nsmallest)
        nlargest = _keeping_notes(Table.nlargest)
        query = _keeping_notes(_query)
        __getitem__ = _keeping_notes(Table.__getitem__)


def selectable(table: Table) -> SelectableTable:
    rows = SelectableTable(table, copy=False)
    rows._title, rows._notes, rows._headings = table._title, table._notes, table._headings
    return rows
