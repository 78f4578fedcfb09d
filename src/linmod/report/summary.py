"""A model's summary, and the short form that the model itself prints as."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from linmod.data.source import RowsAbsentError
from linmod.diagnostics.auxiliary import NotApplicableError
from linmod.diagnostics.serial import durbin_watson_statistic
from linmod.display import numbers
from linmod.display.document import Document, Grid
from linmod.display.markup import Shown
from linmod.display.numbers import significant
from linmod.errors import check_choice, counted
from linmod.fit.aliasing import redundant_margins, reference_columns
from linmod.fit.result import Fit
from linmod.inference.distributions import check_level
from linmod.inference.effects.settings import Names
from linmod.inference.inference import Inference
from linmod.inference.tests.anova import overall_test
from linmod.report.coefficients import unestimated
from linmod.report.notes import caveats, rows_used
from linmod.report.selection import select_columns

_MOST_COEFFICIENTS = 60
"""A longer table is abridged for display, at the length where pandas abridges a frame."""
_LONG_TERM = 10
_START_OF_TERM = 5
"""In an abridged table, a term with more rows than _LONG_TERM shows only this many."""
_FIRST_ROWS = 40
_LAST_ROWS = 10
"""What is shown of a table that is still too long after that."""
_LONGEST_FORMULA = 400
"""Five lines of a terminal. A generated formula can run to pages, and would bury the results."""
_EVIEWS_DIGITS = 7


@dataclass(frozen=True, repr=False)
class Summary(Shown):
    """A model's summary. Print it, or export it with `to_markdown`, `to_latex`, `to_html` or `to_text`."""

    _full: Document
    _abridged: Document

    def _document(self, complete: bool) -> Document:
        return self._full if complete else self._abridged


def summarise(inference: Inference, level: float, style: str, keep: Names = None, drop: Names = None) -> Summary:
    check_choice("style", style, ("r", "eviews"))
    check_level(level)
    fit = inference.fit
    shown = select_columns(fit.design, keep, drop)
    page = _r_style(inference, level) if style == "r" else _eviews_style(inference, level)
    left_out = len(fit.design.coding.names) - len(shown)
    # An event study with truth values for the treated has a blank row for each period, which would bury the others.
    margins = redundant_margins(fit.design, fit.qr)
    shown = [column for column in shown if column not in margins]
    grid = page.coefficients._replace(rows=[page.coefficients.rows[column] for column in shown])
    below = [*page.below, *caveats(inference)]
    if not reference_columns(fit.design, fit.qr).isdisjoint(shown):
        below.append("A reference is fixed at zero, and the rest of its term is measured from it.")
    if left_out:
        below.insert(0, f"{counted(left_out, 'coefficient')} not shown")
    if not shown:
        without_table = Document(page.title, [*page.above, *below])
        return Summary(without_table, without_table)
    full = Document(page.title, [*page.above, grid, *below])
    abridged = Document(page.title, [*page.above, _abridge(fit, grid, shown), *below])
    return Summary(full, abridged)


class _Page(NamedTuple):
    """A summary in one style: the table of coefficients, and what goes around it."""

    title: str
    above: Sequence[str]
    coefficients: Grid
    below: Sequence[str | Grid]


def _r_style(inference: Inference, level: float) -> _Page:
    fit = inference.fit
    columns = [values.tolist() for values in inference.coef_columns(level).values()]
    names, words = fit.design.coding.names, unestimated(fit)
    rows = [
        [
            name,
            words.get(column) or significant(estimate),
            significant(stderr, 5),
            numbers.fixed(t_value, 2),
            numbers.p_value(p_value),
            numbers.stars(p_value),
            significant(lower, 4),
            significant(upper, 4),
        ]
        for column, (name, estimate, stderr, t_value, p_value, lower, upper) in enumerate(zip(names, *columns))
    ]
    limits = [numbers.percent((1 - level) / 2), numbers.percent((1 + level) / 2)]
    grid = Grid(["", "Estimate", "Std. error", "t", "p", "", *limits], rows, "lddrrldd")
    adjusted = _or_undefined(fit.adj_r_squared)
    below = [
        f"Residual standard error {_or_undefined(fit.sigma)} on {fit.df_resid:,} degrees of freedom{_stratum(fit)}",
        f"R² {_or_undefined(fit.r_squared)}, adjusted {adjusted}{_uncentred(fit)}{_within(fit)}",
    ]
    if fit.strata is not None:
        below.append("For each term's test against its own stratum, see anova().")
    elif fit.qr.rank > fit.qr.spans_constant:
        subject = "" if fit.sample.absorbed is None else ", for the coefficients"
        test = overall_test(inference)
        below.append(test.headline() + _uncentred(fit) + subject)
        if math.isnan(test.statistic) and fit.is_testable and inference.covariance.meat is not None:
            below[-1] += ": this covariance cannot test them all at once"
    below.append(f"Covariance: {inference.covariance.description}")
    below.append(f"Stars: {numbers.star_legend()}")
    return _Page(f"Linear model: {_one_line(fit)}", rows_used(fit), grid, below)


def _eviews_style(inference: Inference, level: float) -> _Page:
    fit = inference.fit
    fit.check_one_stratum("The EViews layout")
    columns = inference.coef_columns(level).values()
    names, words = fit.design.coding.names, unestimated(fit)
    rows = [
        [name, words.get(column) or _eviews(estimate), _eviews(stderr), _eviews(t_value), numbers.fixed(p_value, 4)]
        for column, (name, estimate, stderr, t_value, p_value, *_) in enumerate(zip(names, *columns))
    ]
    grid = Grid(["Variable", "Coefficient", "Std. Error", "t-Statistic", "Prob."], rows, "ldddr")
    formula = fit.design.formula
    response = " - ".join(node.text for node in (formula.response, *formula.offsets))
    above = ["Method: Least Squares", *rows_used(fit), f"Covariance: {inference.covariance.description}"]
    return _Page(f"Dependent Variable: {response}", above, grid, _eviews_statistics(inference))


def _eviews_statistics(inference: Inference) -> list[str | Grid]:
    """The table of statistics, and any note on it."""
    fit = inference.fit
    test = overall_test(inference)
    means, deviations = fit.column_moments()
    durbin_watson = math.nan
    notes = []
    if fit.sigma > 0:
        try:
            durbin_watson = durbin_watson_statistic(fit)
        except RowsAbsentError:
            pass  # A model that was loaded from a file has no residuals, and leaves the statistic blank.
        except NotApplicableError as error:
            notes.append(str(error))

    def criterion(penalty: float) -> float:
        """As EViews has it: per observation, and without counting the error variance as a parameter."""
        return (-2 * fit.loglik() + penalty * (fit.nobs - fit.df_resid)) / fit.nobs

    weighted = "Weighted " if fit.sample.row_filter.has_relative_weights else ""
    left = {
        f"R-squared{_uncentred(fit)}": fit.r_squared,
        "Adjusted R-squared": fit.adj_r_squared,
        "S.E. of regression": fit.sigma,
        "Sum squared resid": fit.ss_resid,
        "Log likelihood": fit.loglik(),
        "F-statistic": test.statistic,
    }
    right = {
        f"{weighted}Mean dependent var": means[fit.solution.column],
        f"{weighted}S.D. dependent var": deviations[fit.solution.column],
        "Akaike info criterion": criterion(2),
        "Schwarz criterion": criterion(math.log(fit.nobs)),
        "Hannan-Quinn criter.": criterion(2 * math.log(math.log(max(2, fit.nobs)))),
        "Durbin-Watson stat": durbin_watson,
    }
    rows = [[first, _eviews(left[first]), second, _eviews(right[second])] for first, second in zip(left, right)]
    rows.append(["Prob(F-statistic)", numbers.fixed(test.p_value, 6), "", ""])
    return [Grid(None, rows, "lrlr"), *notes]


def _eviews(value: float) -> str:
    return significant(value, _EVIEWS_DIGITS)


def _uncentred(fit: Fit) -> str:
    return "" if fit.spans_constant else " (uncentred)"


def _stratum(fit: Fit) -> str:
    if fit.strata is None or not fit.df_resid:
        return ""
    return f", in the stratum {fit.strata.strata.each[fit.strata.finest_position].label}"


def _within(fit: Fit) -> str:
    return "" if fit.sample.absorbed is None else f", within {_or_undefined(fit.r_squared_within)}"


def _or_undefined(value: float) -> str:
    return significant(value) or "undefined"


def _one_line(fit: Fit) -> str:
    text = " ".join(fit.design.formula.text.split())
    return text if len(text) <= _LONGEST_FORMULA else f"{text[:_LONGEST_FORMULA]}…"


def _abridge(fit: Fit, grid: Grid, shown: Sequence[int]) -> Grid:
    """Show the start of each long term, and then the ends of what is still too long."""
    if len(grid.rows) <= _MOST_COEFFICIENTS:
        return grid

    def gap(count: int) -> list[str]:
        return [f"… {count:,} more: tidy()", *[""] * (len(grid.aligns) - 1)]

    term_of = {column: term for term, columns in enumerate(fit.design.coding.term_columns) for column in columns}
    rows: list[Sequence[str]] = []
    for _, places in itertools.groupby(range(len(shown)), key=lambda place: term_of.get(shown[place])):
        term_rows = [grid.rows[place] for place in places]
        if len(term_rows) <= _LONG_TERM:
            rows += term_rows
        else:
            rows += [*term_rows[:_START_OF_TERM], gap(len(term_rows) - _START_OF_TERM)]
    if len(rows) > _MOST_COEFFICIENTS:
        hidden = len(grid.rows) - _FIRST_ROWS - _LAST_ROWS
        rows = [*grid.rows[:_FIRST_ROWS], gap(hidden), *grid.rows[-_LAST_ROWS:]]
    return grid._replace(rows=rows)


def overview(inference: Inference) -> Document:
    """What a model shows when it is the value of a cell or a line."""
    fit = inference.fit
    values = zip(
        fit.design.coding.names, inference.by_column(fit.solution.coef).tolist(), inference.coef_stderr.tolist()
    )
    words = unestimated(fit)
    rows = [
        [name, words.get(column) or significant(estimate), significant(stderr)]
        for column, (name, estimate, stderr) in enumerate(values)
    ]
    grid = _abridge(fit, Grid(["", "Estimate", "Std. error"], rows, "ldd"), range(len(rows)))
    r_squared = f"R² {_or_undefined(fit.r_squared)}{_uncentred(fit)}{_within(fit)}"
    closing = f"{r_squared}, residual standard error {_or_undefined(fit.sigma)}{_stratum(fit)}"
    parts: list[str | Grid] = [*rows_used(fit), grid, closing]
    if inference.note:
        parts.append(inference.note)
    return Document(f"Linear model: {_one_line(fit)}", parts)
