"""How much each row matters to the fit, in closed form: nothing is refitted."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.diagnostics.auxiliary import NotApplicableError, has_sampling_weights
from linmod.display.table import Table, titled
from linmod.fit.result import Fit
from linmod.linalg.absorbing.variances import MOST_DENSE_LEVELS
from linmod.linalg.least_squares import LEVERAGE_ONE
from linmod.linalg.matrices import multiply
from linmod.linalg.triangle import norms
from linmod.sample.batch import Batch

MEASURES = ["leverage", "std_resid", "student_resid", "cooks_d", "dffits"]


def has_leverage(fit: Fit) -> bool:
    """Whether the rows' exact leverage can be had, as it cannot with several large absorbed terms."""
    return fit.sample.absorbed is None or fit.sample.absorbed.inverse is not None


def measurer(fit: Fit, dfbetas: bool = False) -> Callable[[Batch], Floats]:
    """A function from a batch of rows to their MEASURES, followed on request by DFBETAS for each kept column.

    With frequencies they are the measures of one of a row's observations.
    """
    fit.check_one_stratum("A measure of influence", NotApplicableError)
    if not has_leverage(fit):
        raise NotApplicableError(
            "Influence needs the absorbed effects' exact leverage. That is had while all terms but the largest have up "
            f"to {MOST_DENSE_LEVELS:,} levels in all, and here they have more. Absorb fewer terms, or look for "
            "outliers in the residuals or with plot_diagnostics()."
        )
    least_squares = replace(fit.least_squares, sigma=fit.sigma if fit.is_testable else np.nan)
    qr = fit.qr
    effects = None if fit.sample.absorbed is None else fit.sample.absorbed.inverse
    df_resid = fit.df_resid
    df_without_row = df_resid - 1 if df_resid > 1 else np.nan
    parameters = fit.nobs - df_resid
    is_sampled, nobs, total_weight = has_sampling_weights(fit), fit.nobs, fit.total_weight
    width = len(MEASURES) + qr.rank if dfbetas else len(MEASURES)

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
            if dfbetas:
                units = qr.coef_directions.T / norms(qr.coef_directions, 1)
                q_rows = least_squares.directions if least_squares.has_frequencies else least_squares.q_rows
                changes = [multiply(q_rows(block), units).T for block in rows.blocks(qr.roles.width)]
                out[len(MEASURES) :] = np.hstack(changes) * (studentized / np.sqrt(complement))
            if is_sampled and rows.weights is not None:
                # A sampling weight moves the fit, so it belongs in the measures above. But it says nothing of a row's
                # variance, so a residual is compared with the weighted mean square, with or without that row.
                standardized *= np.sqrt(total_weight / nobs / rows.weights)
                studentized *= np.sqrt((total_weight - rows.weights) / (nobs - 1) / rows.weights)
        return out.T

    return measure


def influence_table(fit: Fit, dfbetas: bool) -> Table:
    """The measures for every used row. Those of a Dask frame stay lazy, and so have no title."""
    names = [f"dfbetas[{name}]" for name in fit.design.coding.names[fit.qr.kept]] if dfbetas else []
    measure = measurer(fit, dfbetas)
    table = fit.sample.tabulate(measure, MEASURES + names)
    if not isinstance(table, pd.DataFrame):
        return table
    notes = []
    if fit.weights.repeats:
        notes.append("Each row has the measures of one of the observations that it counts.")
    if has_sampling_weights(fit):
        notes.append("The residuals are not scaled by the sampling weights. The other measures include them.")
    return titled(table, "Influence of each row", *notes)
