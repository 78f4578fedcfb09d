"""Learn, reduce, solve: from a formula and a source to a fit."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.data.source import AbsentSource, Block, JoinedSource, Merge, Source, T
from linmod.design.design import Design
from linmod.design.learning import RowOptions, make_recipe
from linmod.design.levels import settle_levels
from linmod.design.products import FACTOR
from linmod.design.recipe import Dropped, Observed
from linmod.design.survey import merge_surveys, survey_block
from linmod.errors import DataError, counted
from linmod.formula.terms import Formula
from linmod.linalg.layout import Layout
from linmod.linalg.reduction import plan_reduction, reduce_rows
from linmod.linalg.refine import digits_at_risk, refine
from linmod.linalg.rows import Rows, join_rows
from linmod.linalg.solution import Solution, solve
from linmod.linalg.triangle import Triangle, norms


class Batch(NamedTuple):
    """The used rows of one block."""

    rows: Rows
    observed: Observed

    @property
    def index(self) -> pd.Index:
        return self.observed.used(self.observed.block.index)


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows that a model is fitted to, which can be gone over again."""

    source: Source
    design: Design
    nobs: int
    layout: Layout
    transform: Callable[[Batch], Rows] | None = None
    """Makes the rows of an auxiliary regression from the model's."""

    def needing(self, **changes: Any) -> "Sample":
        recipe = self.design.recipe
        return replace(
            self, design=replace(self.design, recipe=replace(recipe, needs=recipe.needs._replace(**changes)))
        )

    def reading(self, columns: Iterable[str]) -> "Sample":
        """The same rows, with more of the source's columns at hand."""
        return self.needing(columns=tuple(dict.fromkeys([*self.design.recipe.needs.columns, *columns])))

    def reduce(self, function: Callable[[Batch], T], merge: Merge[T]) -> T:
        """Map a function over the batches that have rows, and merge the results in order."""
        fetch = partial(_fetch, self.design, self.transform)

        def counting(block: Block) -> tuple[int, Any]:
            batch = fetch(block)
            return len(batch.rows), function(batch) if len(batch.rows) else None

        def merging(first: tuple[int, Any], second: tuple[int, Any]) -> tuple[int, Any]:
            both = first[0] and second[0]
            return (first[0] + second[0], merge(first[1], second[1])) if both else first if first[0] else second

        count, result = self.source.reduce(counting, merging, self.design.recipe.needs)
        if count != self.nobs:
            raise DataError(f"The data had {self.nobs:,} usable rows and now has {count:,}. Fit the model again.")
        return result

    def reduce_rows(self, function: Callable[[Rows], T], merge: Merge[T]) -> T:
        return self.reduce(lambda batch: function(batch.rows), merge)

    def histories(self, depth: int) -> dict[tuple[int, ...], Rows]:
        """For each block but the first, the `depth` used rows before it, or as many as there are."""

        def tail(batch: Batch) -> list[tuple[tuple[int, ...], Rows]]:
            return [(batch.observed.block.key, batch.rows[np.arange(len(batch.rows))[-depth:]])]

        histories, history = {}, None
        for key, rows in self.reduce(tail, list.__add__) if depth else []:
            if history is not None:
                histories[key] = history
            history = (rows if history is None else join_rows([history, rows]))[-depth:]
        return histories

    def reduce_in_order(self, function: Callable[[Rows, int], T], merge: Merge[T], depth: int, height: int) -> T:
        """Like `reduce_rows`, on at most `height` rows at a time, after up to `depth` earlier rows and their count."""
        histories = self.histories(depth)

        def with_history(batch: Batch) -> T:
            history = histories.get(batch.observed.block.key)
            rows, result = batch.rows if history is None else join_rows([history, batch.rows]), None
            for start in range(len(rows) - len(batch.rows), len(rows), height):
                part = function(rows[max(0, start - depth) : start + height], min(start, depth))
                result = part if result is None else merge(result, part)
            assert result is not None
            return result

        return self.reduce(with_history, merge)

    def triangle(self) -> Triangle:
        reduction = plan_reduction(self.layout, self.nobs)
        return reduction.finish(self.reduce_rows(reduction.condense, reduction.merge))

    def tabulate(self, function: Callable[[Batch], Floats], columns: str | list[str]) -> Any:
        """A value or a row of values for each used row, under the data's index."""
        fetch = partial(_fetch, self.design, self.transform)

        def table(block: Block) -> Any:
            batch = fetch(block)
            return labelled(function(batch) if len(batch.rows) else None, batch.index, columns)

        return self.source.tabulate(table, self.design.recipe.needs, lambda: labelled(None, None, columns))


def _fetch(design: Design, transform: Callable[[Batch], Rows] | None, block: Block) -> Batch:
    observed = design.observe(block)
    batch = Batch(design.rows(observed), observed)
    return Batch(transform(batch), observed) if transform and observed.size else batch


def labelled(values: Floats | None, index: pd.Index | None, columns: str | list[str]) -> Any:
    """A Series of that name, or a frame with those columns; empty if there are no values."""
    if isinstance(columns, str):
        return pd.Series(np.zeros(0) if values is None else values, index, name=columns, copy=False)
    return pd.DataFrame(np.zeros((0, len(columns))) if values is None else values, index, columns, copy=False)


@dataclass(frozen=True, eq=False)
class Fit:
    sample: Sample
    solution: Solution
    dropped: Dropped
    log_weight: float
    """The sum of the weights' logarithms, for the likelihood."""

    @property
    def design(self) -> Design:
        return self.sample.design

    @property
    def nobs(self) -> int:
        return self.sample.nobs

    @property
    def df_resid(self) -> int:
        return self.sample.nobs - self.solution.rank

    @property
    def df_model(self) -> int:
        return self.solution.rank - self.solution.spans_constant

    @cached_property
    def ss_resid(self) -> float:
        norm = self.solution.residual_norm
        return norm * norm if self.df_resid and not self.is_constant else 0.0

    @property
    def sigma(self) -> float:
        return (
            math.nan
            if not self.df_resid
            else 0.0
            if self.is_constant
            else self.solution.residual_norm / math.sqrt(self.df_resid)
        )

    @cached_property
    def model_norm(self) -> float:
        """The length of the fitted values, about their mean if the columns span a constant."""
        solution = self.solution
        effects = solution.coordinates[:, -1]
        if solution.has_intercept:
            effects = effects[1:]
        elif solution.spans_constant:
            constant = solution.coordinates[:, solution.count]
            effects = effects - constant * (constant @ effects / (constant @ constant))
        return math.hypot(*effects.tolist())

    @property
    def ss_model(self) -> float:
        return 0.0 if self.is_constant else self.model_norm * self.model_norm

    @property
    def unexplained(self) -> float:
        """1 − R²."""
        residual = self.solution.residual_norm if self.df_resid else 0.0
        return math.nan if self.is_constant else (residual / math.hypot(self.model_norm, residual)) ** 2

    @property
    def r_squared(self) -> float:
        return (
            math.nan
            if self.is_constant
            else (self.model_norm / math.hypot(self.model_norm, self.solution.residual_norm)) ** 2
        )

    @property
    def adj_r_squared(self) -> float:
        return 1 - self.unexplained * (self.df_model + self.df_resid) / self.df_resid if self.df_resid else math.nan

    def column_moments(self) -> tuple[Floats, Floats]:
        """The weighted mean and standard deviation of each of the triangle's columns."""
        factor, constant = (
            self.solution.triangle.factor,
            self.solution.triangle.factor[:, self.solution.constant_column],
        )
        means = constant @ factor / (constant @ constant)
        spreads = norms(factor - np.outer(constant, means)) / math.sqrt(constant @ constant)
        return means + self.solution.shift, spreads * math.sqrt(self.nobs / max(1, self.nobs - 1))

    @cached_property
    def is_constant(self) -> bool:
        """Whether the response leaves nothing to explain but rounding error."""
        spread = math.hypot(self.model_norm, self.solution.residual_norm)
        return spread <= 1e-14 * self.solution.response_norm

    @property
    def is_perfect(self) -> bool:
        """Whether the residuals are no more than the rounding error in the response."""
        return self.solution.residual_norm <= 4e-16 * self.solution.response_norm

    @property
    def is_testable(self) -> bool:
        return self.df_resid > 0 and not self.is_constant

    @property
    def untestable_reason(self) -> str:
        if not self.df_resid:
            return (
                "There are no residual degrees of freedom, so errors and tests are NaN. Use more rows or fewer terms."
            )
        return "The response is constant, so errors and tests are NaN. Check the response and the subset."

    def without_rows(self) -> "Fit":
        return replace(self, sample=replace(self.sample, source=AbsentSource([])))

    def loglik(self, ss_resid: float | None = None) -> float:
        variance = (self.ss_resid if ss_resid is None else ss_resid) / self.nobs
        if not variance > 0:
            return math.inf
        return 0.5 * (self.log_weight - self.nobs * (math.log(2 * math.pi * variance) + 1))

    def criterion(self, penalty: float, rank: int | None = None, ss_resid: float | None = None) -> float:
        """AIC or BIC, of this fit or of a submodel. As in R, the error variance counts as a parameter."""
        return -2 * self.loglik(ss_resid) + penalty * (1 + (self.solution.rank if rank is None else rank))


def residuals(layout: Layout, solution: Solution, rows: Rows) -> Floats:
    return layout.times_vector(rows, solution.padded(-solution.shifted_coef, 1.0), solution.shift)


def linear_predictor(layout: Layout, solution: Solution, rows: Rows) -> Floats:
    return layout.times_vector(rows, solution.padded(solution.shifted_coef), solution.shift) + solution.shift[-1]


def fit_formula(formula: Formula, source: Source, options: RowOptions, missing: str) -> Fit:
    recipe, source = make_recipe(formula, source, options)
    with np.errstate(over="ignore", invalid="ignore"):
        survey = source.reduce(partial(survey_block, recipe), partial(merge_surveys, recipe), recipe.needs)
        check_rows(survey.nobs, survey.dropped, missing)
        nodes = [node for node, width in zip(formula.variables, survey.widths) if width == FACTOR]
        design = Design.of(recipe, survey.widths, tuple(map(settle_levels, nodes, survey.seen)))
        sample, rows = Sample(source, design, survey.nobs, design.coding.layout), survey.rows
        if rows is None:
            triangle = sample.triangle()
        else:
            codes = [
                code if factor.levels == seen.levels else factor.places(seen.levels).take(code)
                for factor, seen, code in zip(design.factors, survey.seen, rows.codes)
            ]
            triangle = reduce_rows(sample.layout, Rows(rows.columns, codes, rows.weights, rows.shift))
        solution = solve_sample(sample, triangle, len(design.coding.names))
    return Fit(sample, solution, survey.dropped, survey.log_weight)


def solve_sample(sample: Sample, triangle: Triangle, count: int) -> Solution:
    if not np.isfinite(triangle.factor).all():
        raise DataError("The design's values are too large for float64 (about 1e308). Rescale the largest variables.")
    solution = solve(triangle, count)
    return (
        refine(solution, sample.layout, sample.reduce_rows)
        if digits_at_risk(solution, sample.layout, sample.nobs)
        else solution
    )


def check_rows(nobs: int, dropped: Dropped, missing: str) -> None:
    if dropped.incomplete and missing == "raise":
        raise DataError(
            f"Values are missing in {counted(dropped.incomplete, 'row')}: {dropped.causes()}. "
            "Fill them in, or pass missing='drop'."
        )
    if not nobs:
        cause = f"values are missing for {dropped.causes()}" if dropped.incomplete else "every weight is zero"
        if not dropped.incomplete and not dropped.weightless:
            cause = "the data is empty, or subset keeps none of it"
        raise DataError(f"There are no rows left to fit: {cause}. Check the data and the options.")


def extend_fit(fit: Fit, source: Source, missing: str) -> Fit:
    """The fit to the old rows and the source's, from the old triangle alone."""
    design, layout = fit.design, fit.sample.layout
    needs = design.needs_of_new(source, list(design.recipe.needs.columns))
    reduction = plan_reduction(layout, needs.height)

    def summarise(block: Block) -> tuple[int, Dropped, float, Rows | None]:
        rows, observed = _fetch(design, None, block)
        log_weight = 0.0 if rows.weights is None else float(np.log(rows.weights).sum())
        return len(rows), observed.dropped, log_weight, reduction.condense(rows) if len(rows) else None

    def merge(a: Any, b: Any) -> Any:
        rows = reduction.merge(a[3], b[3]) if a[0] and b[0] else a[3] if a[0] else b[3]
        return a[0] + b[0], a[1].merge(b[1]), a[2] + b[2], rows

    added, dropped, log_weight, condensed = source.reduce(summarise, merge, needs)
    check_rows(fit.nobs, dropped, missing)
    solution = fit.solution
    if condensed is not None:
        solution = solve(solution.triangle.merge(reduction.finish(condensed)), solution.count)
    sample = Sample(JoinedSource(fit.sample.source, source), design, fit.nobs + added, layout)
    return Fit(sample, solution, fit.dropped.merge(dropped), fit.log_weight + log_weight)
