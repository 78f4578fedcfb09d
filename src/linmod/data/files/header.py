"""Finding the header among the first rows of a text file or a sheet."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from linmod.data.columns.labels import clean_text, looks_like_number
from linmod.errors import DataError

HEADER_WITHIN = 50
Row = Sequence[str]


class Header(NamedTuple):
    """A row that may be the header, and the marks of how likely that is."""

    names_found: int
    """How many of the wanted names it holds."""
    width: int
    """How many of its cells are filled."""
    place: int

    @property
    def merit(self) -> tuple[int, int]:
        return self.names_found, self.width


def find_header(rows: Sequence[Row], wanted: Sequence[str]) -> Header:
    """The row with most of the wanted names. Among equals it is the first above some data, or else the widest."""
    for first in _candidates(rows[:1], wanted):
        if first.names_found == len(set(map(_folded, wanted))) and _heads_data(rows, 0, wanted):
            return first
    candidates = _candidates(rows, wanted) or [Header(0, 0, 0)]
    best = max(candidates, key=lambda candidate: candidate.merit)
    if best.names_found:
        equals = (own for own in candidates if own.names_found == best.names_found)
        return next((own for own in equals if _heads_data(rows, own.place, wanted)), best)
    # A header may leave one cell blank, above row names, so a row below it that is longer by one must not win.
    # Above two columns, a lone cell is more often a title, unless the wider row is plainly data.
    is_data = bool(rows) and all(looks_like_number(cell.strip()) for cell in rows[best.place])
    least = best.width - 1 if best.width > 2 or (best.width == 2 and is_data) else best.width
    return next(own for own in candidates if own.width >= least)


def check_nothing_is_skipped(rows: Sequence[Row], header: Header, wanted: Sequence[str], path: Path) -> None:
    """Titles and notes above the header are left out without a word, so they must not be another table."""
    for earlier in _candidates(rows[: header.place], wanted):
        if earlier.names_found and _heads_data(rows[: header.place], earlier.place, wanted):
            raise DataError(
                f"{path} has one table from row {earlier.place + 1} and another from row {header.place + 1}, "
                "and both have some of the formula's columns. Put each in a file or a sheet of its own."
            )


def _folded(cell: str) -> str:
    return clean_text(cell).casefold()


def _candidates(rows: Sequence[Row], wanted: Sequence[str]) -> list[Header]:
    names = set(map(_folded, wanted))
    cells = ([_folded(cell) for cell in row] for row in rows[:HEADER_WITHIN])
    return [Header(len(names.intersection(row)), sum(map(bool, row)), place) for place, row in enumerate(cells)]


def _heads_data(rows: Sequence[Row], place: int, wanted: Sequence[str]) -> bool:
    """Whether the next two rows that are not empty have numbers under one of the wanted names."""
    names = set(map(_folded, wanted))
    below = [row for row in rows[place + 1 : place + 6] if any(cell.strip() for cell in row)][:2]
    columns = [column for column, cell in enumerate(rows[place]) if _folded(cell) in names]
    return bool(below) and any(
        all(column < len(row) and looks_like_number(row[column].strip()) for row in below) for column in columns
    )


def respelled(names: Sequence[str], wanted: Sequence[str]) -> dict[str, str]:
    """For each column that a wanted name matches in all but letter case, and that no other does, that name."""
    absent = set(wanted).difference(names)
    changes = {}
    for name in sorted(absent):
        matches = [own for own in names if own.casefold() == name.casefold()]
        if len(matches) == 1 and matches[0] not in wanted:
            changes[matches[0]] = name
    return changes
