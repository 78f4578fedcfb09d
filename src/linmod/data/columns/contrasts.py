"""The ways of coding a factor as one column fewer than it has levels.

They are defined this early because `C(x, sum)` attaches one to a column's labels. `design/compiler.py` makes their
matrices.
"""

from dataclasses import dataclass
from typing import NamedTuple

_MAX_DENSE_LEVELS = 1000
"""Helmert and polynomial coding matrices are dense, so their memory and cost grow with the square of the levels."""


@dataclass(frozen=True)
class ContrastMatrix:
    """A coding matrix of the user's own. It is held as tuples so that it can be part of a cache's key."""

    rows: tuple[tuple[float, ...], ...]
    """A row for each level, with a number for each contrast."""
    names: tuple[str, ...] | None = None
    """The contrasts' names, if they have any."""
    levels: tuple[str, ...] | None = None
    """The label of each row's level; None if the rows are in the factor's own order."""


class Contrast(NamedTuple):
    """A way of coding a factor, and what it asks of the factor's levels."""

    name: str
    """How formulas, messages and saved models spell it."""
    is_indicators: bool = False
    """The columns are the indicators of every level but the first, so there is no coding matrix to multiply by."""
    needs_order: bool = False
    """The columns are trends over the levels, which must therefore run from low to high and have no reference."""
    takes_reference: bool = False
    """A formula may give the reference level as the contrast's own argument, as in `Treatment("b")`."""
    max_levels: int | None = None
    matrix: ContrastMatrix | None = None
    scores: tuple[float, ...] | None = None
    """Where the levels stand on the scale of a trend; None if they are equally spaced."""
    how_many: int | None = None
    """How many of the columns to use, from the first; None for all, which fit any differences between the levels."""

    def column_count(self, level_count: int) -> int:
        return level_count - 1 if self.how_many is None else self.how_many


TREATMENT = Contrast("treatment", is_indicators=True, takes_reference=True)
SUM = Contrast("sum")
HELMERT = Contrast("helmert", max_levels=_MAX_DENSE_LEVELS)
POLYNOMIAL = Contrast("poly", needs_order=True, max_levels=_MAX_DENSE_LEVELS)
SAS = Contrast("sas")
CUSTOM = Contrast("matrix", max_levels=_MAX_DENSE_LEVELS)
CONTRASTS = {contrast.name: contrast for contrast in (TREATMENT, SUM, HELMERT, POLYNOMIAL, SAS)}


def named_contrast(word: str) -> Contrast | None:
    """The built-in contrast that a formula spells `sum`, `Sum` or `contr.sum`, say."""
    return CONTRASTS.get(word.lower().removeprefix("contr."))
