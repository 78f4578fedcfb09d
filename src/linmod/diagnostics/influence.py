"""How much each row matters to the fit, in closed form: nothing is refitted."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from linmod.arrays import Floats
from linmod.diagnostics.auxiliary import NotApplicableError, has_sampling_weights
from linmod.display.table import Table, titled
from linmod.fit.result import Fit
from linmod.linalg.absorbing.variances import MOST_DENSE_LEVELS
from linmod.linalg.least_squares import LEVERAGE_ONE, LeastSquares
from linmod.linalg.matrices import multiply
from linmod.linalg.rows import Rows
from linmod.linalg.triangle import norms
from linmod.sample.batch import Batch

MEASURES = ["leverage", "std_resid", "student_resid", "cooks_d", "dffits"]
_COLUMNS = [*MEASURES, "covratio"]


def has_leverage(fit: Fit) -> bool:
    """Whether the rows' exact leverage can be had, as it cannot with several large absorbed terms."""
    return fit.sample.absorbed is None or fit.sample.absorbed.inverse is not None


def _check_measurable(fit: Fit) -> None:
    fit.check_one_stratum("A measure of influence", NotApplicableError)
    if not has_leverage(fit):
        raise NotApplicableError(
            "Influence needs the absorbed effects' exact leverage. That is had while all terms but the largest have up "
            f"to {MOST_DENSE_LEVELS:,} levels in all, and here they have more. Absorb fewer terms, or look for "
            "outliers in the residuals or with plot_diagnostics()."
        )


def _along_coefficients(least_squares: LeastSquares, rows: Rows) -> Floats:
    """Each observation's row of Q, along each coefficient's unit direction. There is a row for each coefficient."""
    qr = least_squares.qr
    units = qr.coef_directions.T / norms(qr.coef_directions, 1)
    # One of the observations that a frequency counts has a weight of 1, and so its row is not weighted.
    q_rows = least_squares.directions if least_squares.has_frequencies else least_squares.q_rows
    return np.hstack([multiply(q_rows(block), units).T for block in rows.blocks(qr.roles.width)])


def measurer(fit: Fit, dfbetas: bool = False, covratio: bool = False) -> Callable[[Batch], Floats]:
    """A function from a batch of rows to their MEASURES, then on request COVRATIO and each kept column's DFBETAS.

    With frequencies they are the measures of one of a row's observations.
    """
    _check_measurable(fit)
    # The function may be sent to Dask's workers, so it refers to these few values and not to the fit.
    least_squares = replace(fit.least_squares, sigma=fit.sigma if fit.is_testable else np.nan)
    effects = None if fit.sample.absorbed is None else fit.sample.absorbed.inverse
    df_resid = fit.df_resid
    df_without_row = df_resid - 1 if df_resid > 1 else np.nan
    parameters = fit.nobs - df_resid
    is_sampled, nobs, total_weight = has_sampling_weights(fit), fit.nobs, fit.total_weight
    first_dfbetas = len(_COLUMNS if covratio else MEASURES)
    width = first_dfbetas + fit.qr.rank if dfbetas else first_dfbetas

    def measure(batch: Batch) -> Floats:
        rows = batch.rows
        # Each measure is written straight into its row of the result, to save a copy of the whole.
        out = np.empty((width, len(rows)))
        leverage, standardized, studentized, cooks_d, dffits = out[: len(MEASURES)]
        hat = least_squares.leverage(rows, None if effects is None else effects.variances(batch.effect_codes))
        # A row of leverage 1 is fitted exactly whatever its response, so its other measures are NaN.
        complement = np.where(hat > 1 - LEVERAGE_ONE, np.nan, 1 - hat)
        with np.errstate(all="ignore"):
            leverage[:] = np.where(np.isnan(complement), 1.0, hat)
            standardized[:] = least_squares.observation_residuals(rows) / np.sqrt(complement)
            studentized[:] = standardized * np.sqrt(df_without_row / (df_resid - standardized**2).clip(0))
            cooks_d[:] = standardized**2 * hat / (complement * parameters)
            dffits[:] = studentized * np.sqrt(hat / complement)
            if covratio:
                variance_ratio = (df_resid - standardized**2).clip(0) / df_without_row
                out[len(MEASURES)] = variance_ratio**parameters / complement
            if dfbetas:
                out[first_dfbetas:] = _along_coefficients(least_squares, rows) * (studentized / np.sqrt(complement))
            if is_sampled and rows.weights is not None:
                # A sampling weight moves the fit, so it belongs in the measures above. But it says nothing of a row's
                # variance, so a residual is compared with the weighted mean square, with or without that row.
                standardized *= np.sqrt(total_weight / nobs / rows.weights)
                studentized *= np.sqrt((total_weight - rows.weights) / (nobs - 1) / rows.weights)
        return out.T

    return measure


class _Limits(NamedTuple):
    """The rules of thumb of R's influence.measures, after Belsley, Kuh and Welsch, and Cook."""

    leverage: float
    cooks_d: float
    dffits: float
    covratio: float
    """On its distance from 1."""
    dfbetas: float = 1.0

    @classmethod
    def of(cls, fit: Fit) -> "_Limits":
        parameters, df_resid = fit.nobs - fit.df_resid, fit.df_resid or math.nan
        median_f = float(special.fdtri(parameters, df_resid, 0.5))
        return cls(3 * parameters / fit.nobs, median_f, 3 * math.sqrt(parameters / df_resid), 3 * parameters / df_resid)

    def exceeded(self, measures: Floats) -> Floats:
        """For each row, a number with a bit for each limit that it is beyond. A pass can carry only numbers."""
        leverage, _, _, cooks_d, dffits, covratio = measures.T[: len(_COLUMNS)]
        largest_dfbetas = np.abs(measures[:, len(_COLUMNS) :]).max(axis=1, initial=0)
        sizes = np.column_stack([leverage, cooks_d, np.abs(dffits), np.abs(covratio - 1), largest_dfbetas])
        return (sizes > np.array(self)) @ 2.0 ** np.arange(len(self))

    @property
    def note(self) -> str:
        leverage, cooks_d, dffits, covratio, dfbetas = (f"{limit:.3g}" for limit in self)
        return (
            f"Flagged: leverage > {leverage}, cooks_d > {cooks_d}, |dffits| > {dffits}, |covratio - 1| > {covratio}, "
            f"or any |dfbetas| > {dfbetas}. A blank means none of these."
        )


def _flag_texts(bits: pd.Series) -> pd.Series:
    names = _Limits._fields
    texts = [", ".join(name for bit, name in enumerate(names) if code >> bit & 1) for code in range(2 ** len(names))]
    return pd.Series(np.array(texts, object)[bits.to_numpy(int)], bits.index, object, bits.name)


def _flagged_table(fit: Fit, columns: list[str]) -> Any:
    """The rules cover DFBETAS whether or not the table shows them."""
    measure, limits = measurer(fit, dfbetas=True, covratio=True), _Limits.of(fit)

    def with_flags(batch: Batch) -> Floats:
        measures = measure(batch)
        return np.column_stack([measures[:, : len(columns)], limits.exceeded(measures)])

    table = fit.sample.tabulate(with_flags, [*columns, "flags"])
    if isinstance(table, pd.DataFrame):
        return table.assign(flags=_flag_texts(table["flags"]))
    return table.map_partitions(lambda part: part.assign(flags=_flag_texts(part["flags"])))


def influence_table(fit: Fit, dfbetas: bool, flags: bool = False) -> Table:
    """The measures for every used row. Those of a Dask frame stay lazy, and so have no title."""
    names = [f"dfbetas[{name}]" for name in fit.design.coding.names[fit.qr.kept]] if dfbetas else []
    if flags:
        table = _flagged_table(fit, _COLUMNS + names)
    else:
        table = fit.sample.tabulate(measurer(fit, dfbetas, covratio=True), _COLUMNS + names)
    if not isinstance(table, pd.DataFrame):
        return table
    notes = [_Limits.of(fit).note] if flags else []
    if not fit.is_testable:
        notes.append(fit.untestable_reason)
    elif fit.df_resid == 1:
        notes.append("Without any one row no residual variance is left, so the measures that need it are NaN.")
    if (table["leverage"] == 1).any():
        notes.append("A row of leverage 1 is fitted exactly whatever its response, so its other measures are NaN.")
    if fit.weights.repeats:
        notes.append("Each row has the measures of one of the observations that it counts.")
    if has_sampling_weights(fit):
        notes.append("The residuals are not scaled by the sampling weights. The other measures include them.")
    return titled(table, "Influence of each row", *notes)
