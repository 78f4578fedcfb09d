"""The order in which a reader expects labels such as "Week 4" and "Week 12"."""

import re
from collections.abc import Sequence

_NUMBER = re.compile(r"((?:(?<![\w.])-)?[0-9]+(?:\.[0-9]+)?)")
"""A hyphen is a minus sign only where it follows no letter or digit: in "Day -7", and not in "P-7"."""


def reading_order(labels: Sequence[str]) -> list[int]:
    """The labels' positions, with the numbers inside them taken by value.

    Text sorts by code point, which puts "Week 12" before "Week 4". Any other order is one that somebody chose, and
    it stays.
    """
    positions = list(range(len(labels)))
    if list(labels) != sorted(labels):
        return positions
    return sorted(positions, key=lambda position: _by_value(labels[position]))


def _by_value(label: str) -> list[str | float]:
    """The text between the numbers, and the numbers, by turns."""
    return [float(piece) if place % 2 else piece for place, piece in enumerate(_NUMBER.split(label))]
