"""What each aliased column equals, as R's `alias` shows it."""

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.display.document import Document
from linmod.display.table import Table, titled
from linmod.fit.result import Fit
from linmod.linalg.factorisation import ERROR_PER_ROOT_VIF

_NEGLIGIBLE = 1e-11
"""A kept column that supplies less than this share of an aliased one is there only through rounding error."""


class _AliasTable(Table):
    """A design has many kept columns, with long names, and few take part. So it prints only those, down the page."""

    def _document(self, complete: bool) -> Document:
        weights = pd.DataFrame(self).T.rename_axis("kept")
        takes_part = weights.ne(0).any(axis=1)
        # If none does, a row of zeros says so better than headings over nothing.
        shown = weights[takes_part] if takes_part.any() else weights.head(1)
        return titled(shown, self._title, *self._notes)._document(complete)


def alias_table(fit: Fit) -> Table:
    """A row for each aliased column, and a column for each kept one."""
    qr, names = fit.qr, fit.design.coding.names
    index = pd.Index(names[qr.aliased], name="aliased")
    if not len(qr.aliased):
        return titled({}, "Aliased columns", "No column is aliased.", index=index)
    weights = _weights(fit) if qr.rank else np.zeros((0, len(index)))
    note = "Each aliased column, across the top, equals the kept columns times these weights"
    if absorbed := fit.design.formula.absorbed_text:
        note += f", plus effects of {absorbed}. One with no weights is explained by those effects alone"
    elif not weights.any(axis=0).all():
        note += ". One with no weights is zero in every row, as an empty cell's is"
    table = _AliasTable(weights.T, index, names[qr.kept])
    table._title, table._notes = "Aliased columns", (f"{note}.",)
    return table


def _weights(fit: Fit) -> Floats:
    """The weights on the columns as they are, with exact zeros where the triangle has only rounding error."""
    qr, absorbed = fit.qr, fit.sample.absorbed
    tolerance = max(_NEGLIGIBLE, ERROR_PER_ROOT_VIF * qr.max_root_vif)
    lengths = qr.column_norms if absorbed is None else absorbed.spread.centred_lengths
    noise = tolerance * lengths[qr.aliased] + qr.alias_rounding
    supplied = np.abs(qr.alias_weights) * qr.column_norms[qr.kept, None]
    weights = np.where(supplied > noise, qr.alias_weights, 0.0)
    if qr.roles.has_intercept:
        # The triangle's columns are shifted, and the intercept's weight takes up the difference.
        kept_shift, aliased_shift = qr.shift[qr.kept], qr.shift[qr.aliased]
        constant = qr.alias_weights[0] + aliased_shift - kept_shift @ weights
        cancelled = np.abs(aliased_shift) + np.abs(kept_shift) @ np.abs(weights)
        constant_noise = noise / qr.column_norms[0] + ERROR_PER_ROOT_VIF * qr.max_root_vif * cancelled
        weights[0] = np.where(np.abs(constant) > constant_noise, constant, 0.0)
    return weights
