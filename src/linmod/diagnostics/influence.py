"""How much each row matters to the fit, in closed form: nothing is refitted."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.display.table import titled
from linmod.fit import Fit
from linmod.inference.rowwise import LEVERAGE_ONE, basis, leverage, scaled_residuals
from linmod.linalg.layout import multiply
from linmod.linalg.rows import Rows
from linmod.linalg.triangle import norms

MEASURES = ["leverage", "std_resid", "student_resid", "cooks_d", "dffits"]


def measurer(fit: Fit, dfbetas: bool = False) -> Callable[[Rows], Floats]:
    """A function from rows to their MEASURES, followed on request by DFBETAS for each kept column."""
    layout, solution, df = fit.sample.layout, fit.solution, fit.df_resid
    sigma = fit.sigma if fit.is_testable else np.nan

    def measure(rows: Rows) -> Floats:
        out = np.empty((len(MEASURES) + dfbetas * solution.rank, len(rows)))
        hat = leverage(layout, solution, rows)
        rest = np.where(hat > 1 - LEVERAGE_ONE, np.nan, 1 - hat)
        with np.errstate(all="ignore"):
            out[0] = np.where(np.isnan(rest), 1.0, hat)
            out[1] = scaled_residuals(layout, solution, rows, sigma) / np.sqrt(rest)
            out[2] = out[1] * np.sqrt((df - 1 if df > 1 else np.nan) / (df - out[1] ** 2).clip(0))
            out[3] = out[1] ** 2 * hat / (rest * solution.rank)
            out[4] = out[2] * np.sqrt(hat / rest)
            if dfbetas:
                units = solution.coef_directions.T / norms(solution.coef_directions, 1)
                pulls = [multiply(basis(layout, solution, block), units).T for block in rows.blocks(layout.width)]
                out[5:] = np.hstack(pulls) * (out[2] / np.sqrt(rest))
        return out.T

    return measure


def influence_table(fit: Fit, dfbetas: bool) -> Any:
    names = [f"dfbetas[{name}]" for name in fit.design.coding.names[fit.solution.kept]] if dfbetas else []
    measure = measurer(fit, dfbetas)
    table = fit.sample.tabulate(lambda batch: measure(batch.rows), MEASURES + names)
    return titled(table, "Influence of each row") if isinstance(table, pd.DataFrame) else table
