"""Tests that compare the rows within a cell: Levene's, and lack of fit against pure error."""

from collections.abc import Sequence
from operator import add
from typing import NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Floats, Ints, Keys
from linmod.diagnostics.auxiliary import NotApplicableError, f_test, refuse_robust, refuse_sampling_weights, testable
from linmod.errors import LinmodError, listing, suggestion
from linmod.fit.result import Fit
from linmod.inference.covariances.choice import WITH_LAGS
from linmod.inference.inference import FittedModel
from linmod.inference.result import TestResult
from linmod.sample.batch import Batch
from linmod.sample.groups import crossed_keys

_ROUNDING = 1e-20
"""Residuals are in units of σ here, so a mean square this small among them is rounding error."""
_MOST_CELLS = 2_000_000
"""Each cell's totals stay in memory and are merged with every block's, which is too slow beyond this."""
_MOST_ROWS = 20_000_000
"""A median needs all its rows at once, and sorting this many takes about a gigabyte."""
_FULL_CELL = 3
"""The fewest observations whose distances from their median can differ."""


class _Cells(NamedTuple):
    """What the rows of a cell have in common."""

    variables: Sequence[int]
    """Positions among the formula's variables."""
    absorbed: Sequence[int]
    """Positions among its absorbed terms."""

    def keys(self, batch: Batch) -> Keys:
        """A hash of each row's cell, which is the same in every block."""
        design, observed = batch.reader.design, batch.observed
        factors = [variable for variable, is_factor in enumerate(design.is_factor) if is_factor]
        codes = dict(zip(factors, design.rows(observed).codes))
        values = [codes.get(variable, observed.variables[variable]) for variable in self.variables]
        values += [batch.effect_codes[term] for term in self.absorbed]
        keys = np.zeros(observed.size, np.uint64)
        for value in values:
            for column in np.asarray(value, float).reshape(observed.size, -1).T:
                # Adding zero turns −0.0 into 0.0, which would otherwise have another hash.
                keys = crossed_keys(keys, pd.util.hash_array(column + 0.0))
        return keys

    def label(self, fit: Fit) -> str:
        formula = fit.design.formula
        names = [formula.variables[variable].text for variable in self.variables]
        return ", ".join(names + [formula.absorbed[term].label for term in self.absorbed])


class _Totals(NamedTuple):
    """Each cell's total weight and mean, and the sum of squares about those means."""

    keys: Keys
    weights: Floats
    means: Floats
    within: float

    @classmethod
    def of(cls, keys: Keys, weights: Floats, values: Floats, within: float = 0.0) -> "_Totals":
        codes, distinct = pd.factorize(keys)
        totals = np.bincount(codes, weights).astype(float)
        means = np.bincount(codes, weights * values) / totals
        return cls(distinct, totals, means, within + float(weights @ np.square(values - means[codes])))

    def merge(self, other: "_Totals") -> "_Totals":
        if len(self.keys) > _MOST_CELLS:
            raise NotApplicableError(
                f"The predictors take over {_MOST_CELLS:,} distinct values, which is too many to hold for the "
                "lack-of-fit test. Use reset."
            )
        keys, weights = np.append(self.keys, other.keys), np.append(self.weights, other.weights)
        return _Totals.of(keys, weights, np.append(self.means, other.means), self.within + other.within)

    @property
    def between(self) -> float:
        """The sum of squares of the cells' means about the overall mean."""
        return float(self.weights @ np.square(self.means - np.average(self.means, weights=self.weights)))


def _every_predictor(fit: Fit) -> _Cells:
    formula = fit.design.formula
    return _Cells(range(len(formula.variables)), range(len(formula.absorbed)))


def lack_of_fit(model: FittedModel) -> TestResult:
    """The F test of the model against one with a mean for each distinct combination of its predictors.

    Its denominator is pure error: the variation among replicates, which are rows that agree in every predictor.
    """
    inference = testable(model)
    fit = inference.fit
    refuse_sampling_weights(fit, "lack-of-fit test")
    refuse_robust(inference, "lack-of-fit test")
    cells, least_squares = _every_predictor(fit), fit.least_squares

    def totals_of(batch: Batch) -> _Totals:
        rows = batch.rows
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        # Replicates share a fitted value, so their residuals vary as their responses do.
        return _Totals.of(cells.keys(batch), weights, least_squares.residuals(rows) / least_squares.sigma)

    totals = fit.sample.reduce(totals_of, _Totals.merge)
    df_pure = fit.nobs - len(totals.keys)
    df_lack = fit.df_resid - df_pure
    if not df_pure:
        raise NotApplicableError("No two rows agree in every predictor, so there is no pure error. Use reset.")
    if df_lack < 1:
        raise NotApplicableError(
            "The model has a mean for every cell, so it has no lack of fit to test. Test its terms with anova()."
        )
    if totals.within / df_pure < _ROUNDING:
        raise NotApplicableError(
            "Rows that agree in every predictor agree in the response too, so pure error is zero. "
            "Check for duplicated rows, or use reset."
        )
    lack = float(totals.weights @ np.square(totals.means))
    statistic = (lack / df_lack) / (totals.within / df_pure)
    method = f"Against pure error, within {len(totals.keys):,} cells of rows that agree in every predictor."
    return f_test("Lack-of-fit test", "the model fits the mean of every cell", statistic, df_lack, df_pure, method)


class _Residuals(NamedTuple):
    """Each row's cell, its residual, and how many observations it counts."""

    keys: Keys
    values: Floats
    counts: Floats


def levene(model: FittedModel, by: str | Sequence[str] | None = None) -> TestResult:
    """Brown and Forsythe's form of Levene's test: a one-way anova of each residual's distance from its cell's median.

    by: the predictors whose combinations are the cells. By default they are all the factors, absorbed ones included;
        or all the predictors, if none is a factor.
    """
    return _levene(model, by, smallest_cell=1)


def levene_in_full_cells(model: FittedModel) -> TestResult:
    """`levene`, only where it can be trusted unasked: a row alone in its cell has a distance of zero, and misleads."""
    return _levene(model, None, smallest_cell=_FULL_CELL)


def _levene(model: FittedModel, by: str | Sequence[str] | None, smallest_cell: int) -> TestResult:
    inference = testable(model)
    fit = inference.fit
    refuse_sampling_weights(fit, "Levene test")
    # A covariance that allows only for unequal variances is no obstacle, since under the null they are equal.
    if inference.covariance.cluster_counts or inference.covariance.choice.kind in WITH_LAGS:
        refuse_robust(inference, "Levene test")
    cells = _default_cells(fit) if by is None else _named_cells(fit, by)
    residuals = _gather_residuals(fit, cells)
    codes, distinct = pd.factorize(residuals.keys)
    sizes = np.bincount(codes, residuals.counts).astype(float)
    if len(distinct) < 2:
        raise NotApplicableError("All the rows are in one cell, so the Levene test has none to compare. Add a factor.")
    if sizes.max() < _FULL_CELL or sizes.min() < smallest_cell:
        raise NotApplicableError(
            f"The Levene test needs cells of {_FULL_CELL} or more observations, and those of {cells.label(fit)} are "
            "too small. Name fewer predictors with by=, or use breusch_pagan."
        )
    distances = np.abs(np.subtract(residuals.values, _medians(codes, residuals, sizes)[codes]))
    totals = _Totals.of(residuals.keys, residuals.counts, distances)
    df, df_within = len(distinct) - 1, fit.nobs - len(distinct)
    if totals.within / df_within < _ROUNDING:
        raise NotApplicableError(
            "Within each cell every row is equally far from the median, so the Levene test has no error. "
            "Name fewer predictors with by=, or use breusch_pagan."
        )
    method = f"Brown and Forsythe's form, about the medians of {len(distinct):,} cells of {cells.label(fit)}."
    if sizes.min() < _FULL_CELL:
        method += " Some cells have only one or two observations, which makes the test unreliable."
    statistic = (totals.between / df) / (totals.within / df_within)
    return f_test("Levene test", "the errors have the same variance in every cell", statistic, df, df_within, method)


def _default_cells(fit: Fit) -> _Cells:
    everything = _every_predictor(fit)
    factors = [variable for variable in everything.variables if fit.design.is_factor[variable]]
    return _Cells(factors, everything.absorbed) if factors or everything.absorbed else everything


def _named_cells(fit: Fit, by: str | Sequence[str]) -> _Cells:
    """A predictor is named as the formula has it, or by the one column that it reads, as `dose` for `C(dose)`."""
    names = list(by) if isinstance(by, list | tuple) else [by]
    if not names or not all(isinstance(name, str) for name in names):
        raise LinmodError(f"by= takes the name of one of the model's predictors, or a list of them, and not {by!r}.")
    formula = fit.design.formula
    texts, effects = [node.text for node in formula.variables], [term.label for term in formula.absorbed]
    columns = [fit.design.env.columns_in(node) for node in formula.variables]
    variables, absorbed = [], []
    for name in dict.fromkeys(names):
        if name in texts:
            variables.append(texts.index(name))
        elif name in effects:
            absorbed.append(effects.index(name))
        elif [name] in columns:
            variables += [variable for variable, own in enumerate(columns) if own == [name]]
        else:
            advice = suggestion(str(name), texts + effects) if texts or effects else "Add it to the formula."
            raise LinmodError(f"by= names {listing([name])}, which is not a predictor of this model. {advice}")
    return _Cells(variables, absorbed)


def _gather_residuals(fit: Fit, cells: _Cells) -> _Residuals:
    if fit.sample.nobs > _MOST_ROWS:
        raise NotApplicableError(
            f"The Levene test holds every residual in memory, and so takes up to {_MOST_ROWS:,} rows. "
            "Use breusch_pagan."
        )
    least_squares = fit.least_squares

    def residuals_of(batch: Batch) -> list[_Residuals]:
        frequencies = least_squares.frequencies(batch.rows)
        counts = np.ones(len(batch.rows)) if frequencies is None else frequencies
        return [_Residuals(cells.keys(batch), least_squares.observation_residuals(batch.rows), counts)]

    parts = fit.sample.reduce(residuals_of, add)
    return _Residuals(*map(np.concatenate, zip(*parts)))


def _medians(codes: Ints, residuals: _Residuals, sizes: Floats) -> Floats:
    """Each cell's median, with a row counted as often as its frequency says."""
    order = np.lexsort((residuals.values, codes))
    ordered, counted_so_far = residuals.values[order], residuals.counts[order].cumsum()
    before = sizes.cumsum() - sizes
    # These are the ranks of the two middle observations, which are the same one in a cell of odd size.
    lower = counted_so_far.searchsorted(before + (sizes + 1) // 2)
    upper = counted_so_far.searchsorted(before + sizes // 2 + 1)
    return (ordered[lower] + ordered[upper]) / 2
