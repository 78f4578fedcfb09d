"""The ways of coding a factor as one column fewer than it has levels.

They are defined this early because `C(x, sum)` attaches one to a column's labels. `design/compiler.py` makes their
matrices.
"""

from typing import NamedTuple

_MAX_DENSE_LEVELS = 1000
"""Helmert and polynomial coding matrices are dense, so their memory and cost grow with the square of the levels."""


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


TREATMENT = Contrast("treatment", is_indicators=True, takes_reference=True)
SUM = Contrast("sum")
HELMERT = Contrast("helmert", max_levels=_MAX_DENSE_LEVELS)
POLYNOMIAL = Contrast("poly", needs_order=True, max_levels=_MAX_DENSE_LEVELS)
CONTRASTS = {contrast.name: contrast for contrast in (TREATMENT, SUM, HELMERT, POLYNOMIAL)}
