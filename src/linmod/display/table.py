"""The DataFrame that results come in."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from linmod import elsewhere
from linmod.display import markup, numbers
from linmod.display.document import Document, Grid
from linmod.display.text import to_text
from linmod.errors import require_package

F_HEADING: Mapping[str, str] = {"statistic": "F"}
"""The `headings` of a table of F tests."""
_MOST_ROWS = 60
_ROWS_AT_EACH_END = 10
"""A table with more than _MOST_ROWS prints only this many from its start, and as many from its end."""
_LONGEST_LABEL = 24
"""Text longer than this is prose, which is set apart so that it does not widen the table."""
_PROSE = ("remedy",)
"""These are prose even when every cell is empty, so that a terminal shows no heading over nothing."""
_P_VALUES = ("p_value", "p_value_gg")
_FORMATS: Mapping[str, Callable[[float], str]] = {
    **dict.fromkeys(_P_VALUES, numbers.p_value),
    "epsilon": partial(numbers.fixed, decimals=3),
    **dict.fromkeys(("stderr", "lower", "upper"), partial(numbers.significant, digits=5)),
    "statistic": partial(numbers.fixed, decimals=3),
    **dict.fromkeys(("df", "df_resid", "df_model", "nobs"), numbers.degrees),
}


class Table(pd.DataFrame):
    """A DataFrame that prints with a title and notes. What is computed from it is a plain DataFrame."""

    _metadata = ["_title", "_notes", "_headings"]
    _title: str = ""
    _notes: Sequence[str] = ()
    _headings: Mapping[str, str] = {}

    def _document(self, complete: bool) -> Document:
        abridged = not complete and len(self) > _MOST_ROWS
        shown = self.iloc[[*range(_ROWS_AT_EACH_END), *range(-_ROWS_AT_EACH_END, 0)]] if abridged else self
        depth = shown.index.nlevels
        labels = [[str(label) for label in shown.index.get_level_values(level)] for level in range(depth)]
        columns = [_format(str(name), values) for name, values in shown.items()]
        rows = [list(row) for row in zip(*labels, *(column.cells for column in columns))]
        header = ["" if name is None else str(name) for name in shown.index.names]
        header += [self._headings.get(name, name) for name in map(str, shown.columns)]
        aligns = "l" * depth + "".join(column.align for column in columns)
        notes = list(self._notes)
        if abridged:
            notes.insert(0, f"{len(self):,} rows in all.")
            rows.insert(_ROWS_AT_EACH_END, ["…", *[""] * (len(header) - 1)])
        return Document(self._title, [Grid(header, rows, aligns, depth), *notes])

    def _spelling_of(self, name: object) -> str:
        """Advice, if this is another package's name for one of the columns."""
        ours = elsewhere.COLUMNS.get(name) if isinstance(name, str) else None
        if ours is None or ours not in self.columns:
            return ""
        return "The columns are 'lower' and 'upper'." if ours in ("lower", "upper") else f"The column is {ours!r}."

    if not TYPE_CHECKING:  # pandas' own signatures hold

        def __getattr__(self, name):
            try:
                return super().__getattr__(name)
            except AttributeError:
                if advice := self._spelling_of(name):
                    raise AttributeError(f"The table has no attribute {name!r}. {advice}") from None
                raise

        def __getitem__(self, key):
            try:
                return super().__getitem__(key)
            except KeyError:
                if advice := self._spelling_of(key):
                    raise KeyError(f"The table has no column {key!r}. {advice}") from None
                raise

    def __repr__(self) -> str:
        return to_text(self._document(False))

    def _repr_html_(self) -> str:
        return markup.to_html(self._document(False))

    def to_text(self) -> str:
        """The table as it prints, with every row."""
        return to_text(self._document(True))

    def to_html(self, buf: Any = None, **options: Any) -> str | None:  # type: ignore[override]
        """The table as a notebook shows it, as text or written to a path. Given options, it is what pandas does."""
        if options:
            return super().to_html(buf, **options)
        return markup.delivered(markup.to_html(self._document(True)), buf)

    def to_markdown(self, buf: Any = None, **options: Any) -> str | None:  # type: ignore[override]
        """The table as it prints, escaped, as text or written to a path. Given options, it is what pandas does."""
        if options:
            require_package("tabulate", "pandas' options for to_markdown")
            return super().to_markdown(buf, **options)
        return markup.delivered(markup.to_markdown(self._document(True)), buf)

    def to_latex(self, buf: Any = None, **options: Any) -> str | None:  # type: ignore[override]
        """The table as it prints, as text or written to a path. Given options, it is what pandas does, escaped."""
        if options:
            require_package("jinja2", "pandas' options for to_latex")
            return super().to_latex(buf, **{"escape": True, **options})
        return markup.delivered(markup.to_latex(self._document(True)), buf)


class _Formatted(NamedTuple):
    """A column as text."""

    cells: list[str]
    align: str
    """One of the letters of `Grid.aligns`."""


def _format(name: str, values: pd.Series) -> _Formatted:
    if values.dtype.kind == "f":
        as_text = _FORMATS.get(name, numbers.significant)
        cells = [as_text(value) for value in values.to_numpy(float, na_value=float("nan")).tolist()]
        return _Formatted(cells, "r" if name in (*_P_VALUES, "statistic") else "d")
    cells = ["" if value is None or value is pd.NA or value != value else str(value) for value in values.tolist()]
    if values.dtype.kind in "iu":
        return _Formatted(cells, "r")
    is_prose = name in _PROSE or max(map(len, cells), default=0) > _LONGEST_LABEL
    return _Formatted(cells, "p" if is_prose else "l")


def titled(data: Any, title: str, *notes: str, index: Any = None, headings: Mapping[str, str] | None = None) -> Table:
    """A table to print. `headings` says what to print above some columns, in place of their keys, which stay."""
    table = Table(data, index=index, copy=False)
    table._title, table._notes = title, tuple(filter(None, notes))
    table._headings = dict(headings or {})
    return table
