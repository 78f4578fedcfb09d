"""What each aliased column equals, as R's `alias` shows it."""

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.display.table import Table, titled
from linmod.fit.result import Fit
from linmod.linalg.factorisation import ERROR_PER_ROOT_VIF

_NEGLIGIBLE = 1e-11
"""A kept column that supplies less than this share of an aliased one is there only through rounding error."""


def alias_table(fit: Fit) -> Table:
    """A row for each aliased column, and a column for each kept one."""
    qr, names = fit.qr, fit.design.coding.names
    index = pd.Index(names[qr.aliased], name="aliased")
    if not len(qr.aliased):
        return titled({}, "Aliased columns", "No column is aliased.", index=index)
    weights = _weights(fit) if qr.rank else np.zeros((0, len(index)))
    note = "Each row's column equals the kept columns times these weights."
    if absorbed := fit.design.formula.absorbed_text:
        note = (
            f"Each row's column equals the kept columns times these weights, plus effects of {absorbed}. "
            "One with no weights is explained by those effects alone."
        )
    return titled(pd.DataFrame(weights.T, index, names[qr.kept]), "Aliased columns", note)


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
