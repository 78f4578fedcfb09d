"""The model's tables with a row for each row of the data. For Dask data they are Dask's lazy equivalents."""

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.data.source import Block
from linmod.fit.result import Fit
from linmod.sample.batch import Batch
from linmod.sample.side_columns import SINGLETON


def fitted_series(fit: Fit) -> pd.Series:
    least_squares = fit.least_squares

    def fitted(batch: Batch) -> Floats:
        if batch.effect_codes:
            return np.asarray(batch.observed.response) - least_squares.residuals(batch.rows)
        values, offset = least_squares.fitted(batch.rows), batch.observed.offset
        return values if offset is None else values + offset

    return fit.sample.tabulate(fitted, "fitted")


def residual_series(fit: Fit) -> pd.Series:
    least_squares = fit.least_squares
    return fit.sample.tabulate(lambda batch: least_squares.residuals(batch.rows), "residuals")


def dropped_table(fit: Fit) -> pd.DataFrame:
    """The rows that were left out for missing values or as singletons, and for each variable whether it is missing."""
    reader, names = fit.sample.reader, list(fit.dropped.by_variable)
    if fit.dropped.singletons:
        names.append(SINGLETON)

    def table(block: Block) -> pd.DataFrame:
        missing = reader.observe(block).missing
        never = np.zeros(len(block), bool)
        flags = pd.DataFrame({name: missing.get(name, never) for name in names}, block.index, dtype=bool)
        return flags.loc[flags.any(axis=1).to_numpy()]

    return fit.sample.source.tabulate(table, fit.sample.plan, lambda: pd.DataFrame(columns=names, dtype=bool))
