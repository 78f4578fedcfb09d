"""How much each row matters to the fit, in closed form: nothing is refitted."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.display.table import titled
from linmod.fit.result import Fit
from linmod.linalg.layout import multiply
from linmod.linalg.least_squares import LEVERAGE_ONE
from linmod.linalg.triangle import norms
from linmod.sample.sample import Batch

MEASURES = ["leverage", "std_resid", "student_resid", "cooks_d", "dffits"]


def measurer(fit: Fit, dfbetas: bool = False) -> Callable[[Batch], Floats]:
    """A function from a batch of rows to their MEASURES, followed on request by DFBETAS for each kept column."""
    least_squares = replace(fit.least_squares, sigma=fit.sigma if fit.is_testable else np.nan)
    qr, df, rank = fit.qr, fit.df_resid, fit.nobs - fit.df_resid

    def measure(batch: Batch) -> Floats:
        rows = batch.rows
        out = np.empty((len(MEASURES) + dfbetas * qr.rank, len(rows)))
        hat = least_squares.leverage(rows, batch.projected_leverage)
        rest = np.where(hat > 1 - LEVERAGE_ONE, np.nan, 1 - hat)
        with np.errstate(all="ignore"):
            out[0] = np.where(np.isnan(rest), 1.0, hat)
            out[1] = least_squares.scaled_residuals(rows) / np.sqrt(rest)
            out[2] = out[1] * np.sqrt((df - 1 if df > 1 else np.nan) / (df - out[1] ** 2).clip(0))
            out[3] = out[1] ** 2 * hat / (rest * rank)
            out[4] = out[2] * np.sqrt(hat / rest)
            if dfbetas:
                units = qr.coef_directions.T / norms(qr.coef_directions, 1)
                pulls = [multiply(least_squares.q_rows(block), units).T for block in rows.blocks(qr.roles.width)]
                out[5:] = np.hstack(pulls) * (out[2] / np.sqrt(rest))
        return out.T

    return measure


def influence_table(fit: Fit, dfbetas: bool) -> Any:
    names = [f"dfbetas[{name}]" for name in fit.design.coding.names[fit.qr.kept]] if dfbetas else []
    measure = measurer(fit, dfbetas)
    table = fit.sample.tabulate(measure, MEASURES + names)
    return titled(table, "Influence of each row") if isinstance(table, pd.DataFrame) else table
