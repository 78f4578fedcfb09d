"""A model's summary, its short form, and its equation."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from linmod.data.source import RowsAbsentError
from linmod.diagnostics.serial import durbin_watson_statistic
from linmod.display import numbers
from linmod.display.document import Document, Grid
from linmod.display.markup import Shown
from linmod.display.numbers import significant
from linmod.display.text import WIDTH, pad, printable, width_of
from linmod.errors import check_choice, counted
from linmod.fit.aliasing import Aliasing
from linmod.fit.result import Fit
from linmod.inference.distributions import check_level
from linmod.inference.inference import Inference
from linmod.inference.tests.anova import overall_test
from linmod.sample.binding import is_array_option

_MOST_COEFFICIENTS = 60
_MOST_NAMES = 10


@dataclass(frozen=True, repr=False)
class Summary(Shown):
    """A model's summary. Print it, or export it with `to_markdown`, `to_latex`, `to_html` or `to_text`."""

    _full: Document
    _abridged: Document

    def _document(self, complete: bool) -> Document:
        return self._full if complete else self._abridged


def summarise(inference: Inference, level: float, style: str) -> Summary:
    check_choice("style", style, ("r", "eviews"))
    check_level(level)
    title, above, grid, below = (_r_style if style == "r" else _eviews_style)(inference, level)
    parts = [*above, grid, *below, *_caveats(inference)]
    abridged = [_abridge(inference.fit, grid) if part is grid else part for part in parts]
    return Summary(Document(title, parts), Document(title, abridged))


_Layout = tuple[str, Sequence[str], Grid, Sequence[str | Grid]]


def _r_style(inference: Inference, level: float) -> _Layout:
    fit, columns = inference.fit, {name: values.tolist() for name, values in inference.coef_columns(level).items()}
    rows = [
        [name, significant(b) or "aliased", significant(se, 5), numbers.fixed(t, 2), numbers.p_value(p),
         numbers.stars(p), significant(lower, 4), significant(upper, 4)]
        for name, b, se, t, p, lower, upper in zip(fit.design.coding.names, *columns.values())
    ]  # fmt: skip
    ends = [numbers.percent((1 - level) / 2), numbers.percent((1 + level) / 2)]
    grid = Grid(["", "Estimate", "Std. error", "t", "p", "", *ends], rows, "lddrrldd")
    below = [
        f"Residual standard error {_or_undefined(fit.sigma)} on {fit.df_resid:,} degrees of freedom",
        f"R² {_or_undefined(fit.r_squared)}, adjusted {_or_undefined(fit.adj_r_squared)}{_uncentred(fit)}",
        *[overall_test(inference).headline() + _uncentred(fit)] * bool(fit.df_model),
        f"Covariance: {inference.covariance.description}",
        f"Stars: {numbers.star_legend()}",
    ]
    return f"Linear model: {_one_line(fit)}", _rows_used(fit), grid, below


def _eviews_style(inference: Inference, level: float) -> _Layout:
    fit, columns = inference.fit, inference.coef_columns(level)
    rows = [
        [name, significant(b, 7) or "aliased", significant(se, 7), significant(t, 7), numbers.fixed(p, 4)]
        for name, b, se, t, p, *_ in zip(fit.design.coding.names, *columns.values())
    ]
    grid = Grid(["Variable", "Coefficient", "Std. Error", "t-Statistic", "Prob."], rows, "ldddr")
    durbin_watson, test, (means, deviations) = math.nan, overall_test(inference), fit.column_moments()
    if fit.sigma > 0:
        with suppress(RowsAbsentError):
            durbin_watson = durbin_watson_statistic(fit)

    def per_row(penalty: float) -> float:
        return (-2 * fit.loglik() + penalty * fit.qr.rank) / fit.nobs

    weighted = "" if fit.sample.row_filter.weights is None else "Weighted "
    pairs = [
        (f"R-squared{_uncentred(fit)}", fit.r_squared, f"{weighted}Mean dependent var", means[-1]),
        ("Adjusted R-squared", fit.adj_r_squared, f"{weighted}S.D. dependent var", deviations[-1]),
        ("S.E. of regression", fit.sigma, "Akaike info criterion", per_row(2)),
        ("Sum squared resid", fit.ss_resid, "Schwarz criterion", per_row(math.log(fit.nobs))),
        ("Log likelihood", fit.loglik(), "Hannan-Quinn criter.", per_row(2 * math.log(math.log(max(2, fit.nobs))))),
        ("F-statistic", test.statistic, "Durbin-Watson stat", durbin_watson),
    ]
    statistics = [[left, significant(a, 7), right, significant(b, 7)] for left, a, right, b in pairs]
    statistics.append(["Prob(F-statistic)", numbers.fixed(test.p_value, 6), "", ""])
    formula = fit.design.formula
    above = ["Method: Least Squares", *_rows_used(fit), f"Covariance: {inference.covariance.description}"]
    response = " - ".join(node.text for node in (formula.response, *formula.offsets))
    return f"Dependent Variable: {response}", above, grid, [Grid(None, statistics, "lrlr")]


def _uncentred(fit: Fit) -> str:
    return "" if fit.qr.spans_constant else " (uncentred)"


def _or_undefined(value: float) -> str:
    return significant(value) or "undefined"


def _one_line(fit: Fit) -> str:
    text = " ".join(fit.design.formula.text.split())
    return text if len(text) <= 400 else f"{text[:400]}…"


def _rows_used(fit: Fit) -> list[str]:
    row_filter, dropped = fit.sample.row_filter, fit.dropped
    used = counted(fit.nobs, "observation")
    for word, node, array in (
        ("where", row_filter.subset, "in a subset"),
        ("weighted by", row_filter.weights, "weighted"),
    ):
        used += "" if node is None else f", {array}" if is_array_option(node) else f", {word} {node.text}"
    lines = [used]
    if dropped.incomplete:
        lines.append(f"Dropped {counted(dropped.incomplete, 'row')} with missing values: {dropped.causes()}")
    return lines + [f"Left out {counted(dropped.weightless, 'row')} of weight zero"] * bool(dropped.weightless)


def _caveats(inference: Inference) -> list[str]:
    fit = inference.fit
    notes = _collinearity_notes(fit)
    if inference.two_way_note:
        notes.append(inference.two_way_note)
    if inference.covariance.leverage_one is not None:
        rows = counted(len(inference.covariance.leverage_one), "row")
        notes.append(f"Leverage is 1 in {rows}, so the errors it affects are blank.")
    if fit.is_testable and fit.is_perfect:
        notes.append("The fit is perfect to rounding error, so its tests mean little.")
    if not fit.is_testable:
        notes.append(fit.untestable_reason)
    return notes


def _collinearity_notes(fit: Fit) -> list[str]:
    names, labels, notes = fit.design.coding.names, fit.design.formula.term_labels, []
    if aliased := names[fit.qr.aliased].tolist():
        notes.append(f"Aliased (a combination of other columns, so not estimated): {_first_few(aliased)}")
        aliasing = Aliasing(fit.design, fit.solution.qr)
        for term in aliasing.wholly_aliased[:_MOST_NAMES]:
            if explaining := [labels[other] for other in aliasing.explaining(term)]:
                notes.append(f"{labels[term]} has no coefficient: it is wholly explained by {_first_few(explaining)}.")
        for term in aliasing.partly_aliased[:_MOST_NAMES]:
            if explaining := [labels[other] for other in aliasing.explaining_part(term)]:
                notes.append(
                    f"{labels[term]} is partly explained by {_first_few(explaining)}, "
                    "so the meaning of their coefficients depends on which columns are aliased."
                )
    if nearly := names[fit.qr.nearly_aliased].tolist():
        notes.append(
            f"Collinear with earlier columns to 7 digits, but kept: {_first_few(nearly)}. "
            "If the difference is only rounding in the data, drop the column; otherwise centring may help."
        )
    return notes


def _first_few(names: Sequence[str]) -> str:
    shown = ", ".join(names[:_MOST_NAMES])
    return shown if len(names) <= _MOST_NAMES else f"{shown} and {len(names) - _MOST_NAMES:,} more"


def _abridge(fit: Fit, grid: Grid) -> Grid:
    """Show the start of each long term, and then the ends of what is still too long."""
    if len(grid.rows) <= _MOST_COEFFICIENTS:
        return grid

    def gap(count: int) -> list[str]:
        return [f"… {count:,} more: tidy()", *[""] * (len(grid.aligns) - 1)]

    rows = list(grid.rows[: fit.qr.roles.has_intercept])
    for columns in fit.design.coding.term_columns:
        own = list(grid.rows[columns.start : columns.stop])
        rows += own if len(own) <= 10 else [*own[:5], gap(len(own) - 5)]
    if len(rows) > _MOST_COEFFICIENTS:
        rows = [*grid.rows[:40], gap(len(grid.rows) - 50), *grid.rows[-10:]]
    return grid._replace(rows=rows)


def overview(inference: Inference) -> Document:
    """What a model shows when it is the value of a cell or a line."""
    fit = inference.fit
    values = zip(
        fit.design.coding.names, inference.by_column(fit.solution.coef).tolist(), inference.coef_stderr.tolist()
    )
    rows = [[name, significant(estimate) or "aliased", significant(stderr)] for name, estimate, stderr in values]
    grid = _abridge(fit, Grid(["", "Estimate", "Std. error"], rows, "ldd"))
    closing = f"R² {_or_undefined(fit.r_squared)}{_uncentred(fit)}, residual standard error {_or_undefined(fit.sigma)}"
    return Document(
        f"Linear model: {_one_line(fit)}", [*_rows_used(fit), grid, closing, *filter(None, [inference.note])]
    )


class Equation(str):
    """Text that shows as it prints."""

    __repr__: Callable[..., str] = str.__str__


def equation(inference: Inference, digits: int) -> Equation:
    check_choice("digits", digits, range(1, 18))
    fit, formula = inference.fit, inference.fit.design.formula
    names, stderr = fit.design.coding.names[fit.qr.kept], inference.coef_stderr[fit.qr.kept]
    pieces: list[tuple[str, str]] = []
    for name, estimate, error in zip(names, fit.solution.coef.tolist(), stderr.tolist()):
        sign = ("- " if estimate < 0 else "+ ") if pieces else "-" * (estimate < 0)
        top = sign + significant(abs(estimate), digits) + ("" if name == "Intercept" else f" {printable(name)}")
        pieces.append(
            (top, " " * max(0, len(sign) - 1) + (f"({significant(error, digits)})" if error == error else ""))
        )
    pieces += [(f"+ {offset.text}", "") for offset in formula.offsets]
    start = f"{printable(formula.response.text)} ="
    lines = [[start, " " * width_of(start)]]
    for top, bottom in pieces:
        width = max(width_of(top), len(bottom))
        if width_of(lines[-1][0]) + 1 + width > WIDTH and lines[-1][0].strip():
            lines.append(["   ", "   "])
        lines[-1] = [f"{lines[-1][0]} {pad(top, width)}", f"{lines[-1][1]} {pad(bottom, width)}"]
    return Equation("\n".join(line.rstrip() for pair in lines for line in pair))
