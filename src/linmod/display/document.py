"""What is to be shown, apart from how: a title, then paragraphs and grids of plain text."""

from collections.abc import Sequence
from typing import NamedTuple


class Grid(NamedTuple):
    """A table of plain text cells."""

    header: Sequence[str] | None
    rows: Sequence[Sequence[str]]
    aligns: str
    """A letter for each column: l, r, c, d (on the decimal point) or p (prose, too long for a terminal's column)."""
    labels: int = 1
    """How many columns, from the first, name the row."""
    rules: Sequence[int] = ()
    """Rows that start a new section."""


class Document(NamedTuple):
    """A title, paragraphs and tables, which can be rendered as text, HTML, Markdown or LaTeX."""

    title: str
    parts: Sequence[str | Grid]
