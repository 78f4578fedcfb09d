"""A model taken apart by term: each term's effect at every level, and its share of each prediction."""

import itertools
from dataclasses import dataclass
from operator import add
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.design.design import Design, matrix_names
from linmod.design.products import VECTOR, VariableColumn, factor_variables, plan_products
from linmod.design.variables import Observed
from linmod.display.table import Table, titled
from linmod.fit.result import Fit
from linmod.formula.algebra import Term
from linmod.formula.syntax import label_of
from linmod.inference.blanks import why_no_stderr
from linmod.inference.effects.new_data import open_new, tabulate_new
from linmod.inference.effects.prediction import Predictor, predict_or_warn
from linmod.inference.inference import Inference
from linmod.linalg.rows import Rows
from linmod.sample.batch import Batch

_ALIASED_NOTE = "Aliased columns count as zero, so their terms' values depend on which columns were kept; see alias()."


class _KeptCoefficients(NamedTuple):
    """The coefficients of some of the design's columns, without the aliased ones."""

    columns: list[int]
    values: Floats
    directions: Floats

    @classmethod
    def among(cls, fit: Fit, columns: range) -> "_KeptCoefficients":
        qr = fit.qr
        places = slice(*qr.kept.searchsorted([columns.start, columns.stop]))
        return cls(qr.kept[places].tolist(), fit.solution.coef[places], qr.coef_directions[places])

    def stderr(self, inference: Inference, weights: Floats) -> Floats:
        """Of each row of weights times the coefficients. A row of zeros, as at a baseline, is exactly zero."""
        stderr = np.zeros(len(weights))
        if (varies := weights.any(axis=1)).any():
            stderr[varies] = inference.stderr(weights[varies] @ self.directions)
        return stderr


def level_effects(inference: Inference) -> Table:
    """R's dummy.coef: each term's columns at each combination of its levels, times their coefficients."""
    fit = inference.fit
    design, formula = fit.design, fit.design.formula
    index: list[tuple[str, str]] = []
    estimates: list[float] = []
    stderrs: list[float] = []

    def add_rows(label: str, levels: list[str], own: _KeptCoefficients, weights: Floats) -> None:
        index.extend((label, level or label) for level in levels)
        estimates.extend((weights @ own.values + 0.0).tolist())  # adding zero turns -0 into 0
        stderrs.extend(own.stderr(inference, weights).tolist())

    if formula.intercept:
        add_rows("Intercept", [""], _KeptCoefficients.among(fit, range(1)), np.ones((1, 1)))
    for term, label, columns in zip(formula.terms, formula.term_labels, design.coding.term_columns):
        cells, own = _cells(design, term), _KeptCoefficients.among(fit, columns)
        weights = design.coding.layout.sparse_matrix(cells.rows)[:, own.columns].toarray()
        add_rows(label, cells.labels, own, weights)

    notes = [_ALIASED_NOTE if len(fit.qr.aliased) else "", _stderr_note(inference, np.array(stderrs)), inference.note]
    if formula.absorbed:
        notes.append(f"For the effects of {formula.absorbed_text}, see fixed_effects().")
    rows = pd.MultiIndex.from_tuples(index, names=["term", "level"])
    table = {"estimate": np.array(estimates), "stderr": np.array(stderrs)}
    return titled(table, "Coefficients at every level", *notes, index=rows)


def _stderr_note(inference: Inference, stderrs: Floats) -> str:
    return why_no_stderr(inference) if np.isnan(stderrs).any() else ""


class _Cells(NamedTuple):
    """An artificial row for each combination of a term's levels, in which its numeric variables are 1."""

    labels: list[str]
    rows: Rows


def _cells(design: Design, term: Term) -> _Cells:
    """As in R, the formula's first variable changes fastest, and a matrix's columns count as its levels."""
    layout = design.coding.layout
    inputs = plan_products(design.formula, design.widths).positions
    factor_of = {variable: factor for factor, variable in enumerate(factor_variables(design.widths))}
    names = {variable: _level_names(design, variable) for variable in term}
    slowest_first = sorted(term, reverse=True)
    combinations = list(itertools.product(*(range(len(names[variable])) for variable in slowest_first)))

    columns = np.zeros((layout.input_count, len(combinations)))
    codes = np.zeros((len(design.factors), len(combinations)), np.intp)
    labels = []
    for row, combination in enumerate(combinations):
        places = dict(zip(slowest_first, combination))
        product = tuple(VariableColumn(v, places[v]) for v in sorted(term) if v not in factor_of)
        columns[inputs[product], row] = 1
        for variable in factor_of.keys() & places.keys():
            codes[factor_of[variable], row] = places[variable]
        labels.append(":".join(names[v][places[v]] for v in term if design.widths[v] != VECTOR))
    return _Cells(labels, Rows(columns, list(codes)))


def _level_names(design: Design, variable: int) -> tuple[str, ...]:
    if design.is_factor[variable]:
        return design.factors[factor_variables(design.widths).index(variable)].labels
    name, width = label_of(design.formula.variables[variable]), design.widths[variable]
    if width == VECTOR:
        return (name,)
    numbered = tuple(f"{name}[{column + 1}]" for column in range(width))
    return dict(matrix_names(design.formula, design.expressions, design.widths)).get(variable, numbered)


class _Centre(NamedTuple):
    """The design's mean row, and the prediction there without any offset."""

    columns: Floats
    prediction: float


def _centre(fit: Fit, predictor: Predictor) -> _Centre:
    """As in R, a model without an intercept is not centred, and precision weights do not count in the means."""
    layout, row_filter = fit.design.coding.layout, fit.sample.row_filter
    if not fit.design.formula.has_baseline:
        return _Centre(np.zeros(layout.width), 0.0)
    if row_filter.weights is None or row_filter.weighs_averages:
        # The residuals have a weighted mean of zero, so the mean prediction is the mean response.
        means = fit.column_moments().means
        return _Centre(means, float(means[-1]))

    def totals(batch: Batch) -> Floats:
        predicted = predictor(batch.rows, batch.observed)
        if batch.observed.offset is not None:
            predicted = predicted - batch.observed.offset
        return np.append(layout.sparse_matrix(batch.rows).sum(axis=0), predicted.sum())

    means = fit.sample.unprojected().reduce(totals, add) / fit.nobs
    return _Centre(means[:-1], float(means[-1]))


@dataclass(frozen=True)
class _Splitter:
    """Splits predictions by term. It holds no rows, so it may travel to a cluster's workers."""

    inference: Inference
    terms: list[_KeptCoefficients]
    centre: _Centre
    has_stderr: bool

    def __call__(self, rows: Rows, observed: Observed, predicted: Floats) -> Floats:
        """The terms, any offset, any absorbed effects, the constant, and on request the terms' standard errors."""
        design = self.inference.fit.design
        by_term = np.vstack([self._by_term(block) for block in rows.blocks(design.coding.layout.width)])
        shares, stderrs = np.hsplit(by_term, [len(self.terms)])
        if observed.offset is not None:
            shares = np.column_stack([shares, observed.offset])
        if design.formula.absorbed:
            shares = np.column_stack([shares, predicted - self.centre.prediction - shares.sum(axis=1)])
        table = np.column_stack([shares, np.full(len(rows), self.centre.prediction), stderrs])
        table[np.isnan(predicted)] = np.nan
        return table

    def _by_term(self, rows: Rows) -> Floats:
        matrix, count = self.inference.fit.design.coding.layout.matrix(rows), len(self.terms)
        values = np.empty((len(rows), 2 * count if self.has_stderr else count))
        for position, own in enumerate(self.terms):
            centred = matrix[:, own.columns] - self.centre.columns[own.columns]
            values[:, position] = centred @ own.values
            if self.has_stderr:
                values[:, count + position] = own.stderr(self.inference, centred)
        return values


def _column_names(design: Design, stderr: bool) -> list[str]:
    formula = design.formula
    others = ["offset"] if formula.offsets else []
    if formula.absorbed:
        others.append("absorbed")
    others.append("constant")
    # A variable that has the name of one of these columns is quoted, as one called Intercept is.
    labels = [f"`{label}`" if label in others else label for label in formula.term_labels]
    return [*labels, *others, *(f"stderr[{label}]" for label in labels if stderr)]


def predict_terms(inference: Inference, newdata: object, stderr: bool) -> Table:
    """R's predict(type = "terms"). For Dask data the table stays lazy, and so has no title."""
    fit, design = inference.fit, inference.fit.design
    predictor = Predictor(Inference(fit.for_workers(), inference.classical().covariance), None, level=0.95)
    # Without standard errors the covariance is not needed, and CR2's grows with the number of clusters.
    portable = Inference(predictor.inference.fit, inference.covariance) if stderr else predictor.inference
    terms = [_KeptCoefficients.among(fit, columns) for columns in design.coding.term_columns]
    split = _Splitter(portable, terms, _centre(fit, predictor), stderr)
    names = _column_names(design, stderr)

    def of_fitted_rows(batch: Batch) -> Floats:
        return split(batch.rows, batch.observed, predictor(batch.rows, batch.observed))

    def of_new_rows(rows: Rows, observed: Observed) -> Floats:
        return split(rows, observed, predict_or_warn(predictor, rows, observed))

    if newdata is None:
        table = fit.sample.unprojected().tabulate(of_fitted_rows, names)
    else:
        side = fit.sample.side_columns.for_new_rows()
        table = tabulate_new(fit, open_new(design, newdata, side.absorbed_columns), of_new_rows, names, side=side)
    if not isinstance(table, pd.DataFrame):
        return cast(Table, table)

    notes = ["Each term is about its mean in the fitted rows." if design.formula.has_baseline else ""]
    if len(fit.qr.aliased):
        notes.append(_ALIASED_NOTE)
    is_known = table["constant"].notna()
    if not is_known.all():
        notes.append("A row is NaN if it is incomplete, or if the model cannot estimate its prediction.")
    if stderr:
        notes += [_stderr_note(inference, table[is_known].to_numpy()), inference.note]
    return titled(table, f"Predictions of {design.formula.response.text}, by term", *notes)
