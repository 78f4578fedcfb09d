"""Models side by side, as a paper prints them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from linmod.display import numbers
from linmod.display.document import Document, Grid
from linmod.display.markup import Shown
from linmod.errors import LinmodError, check_choice, suggestion
from linmod.inference.inference import FittedModel, Inference, inference_of
from linmod.report.coefficients import ANY_LEVEL, MOST_DIGITS
from linmod.report.statistics import STATISTICS

_PAPER_STARS = {0.1: "*", 0.05: "**", 0.01: "***"}


@dataclass(frozen=True, repr=False)
class Comparison(Shown):
    """A table of models. Print it, or export it with `to_markdown`, `to_latex`, `to_html` or `to_text`."""

    _table: Document

    def _document(self, complete: bool) -> Document:
        return self._table


class _Entry(NamedTuple):
    """What one model shows for one coefficient; blank if the model lacks it."""

    estimate: str = ""
    stderr: str = ""


def compare(
    *models: FittedModel,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    keep: Sequence[str] | None = None,
    stats: Sequence[str] = ("nobs", "r_squared", "adj_r_squared"),
    stars: bool | Sequence[float] = True,
    digits: int = 3,
    title: str = "",
) -> Comparison:
    """Put models side by side, each estimate above its standard error.

    names: a heading for each model.
    labels: new names for coefficients and responses.
    keep: the coefficients or terms to show, in order.
    stats: any of `glance`'s columns, to show beneath the coefficients.
    stars: False, or the p-values for one, two and more stars; by default 0.1, 0.05 and 0.01.
    digits: decimals; a number that would show fewer than two digits gets more.
    title: a heading for the table.
    """
    fitted = [inference_of(model) for model in models]
    labels = labels or {}
    if not fitted or (names is not None and len(names) != len(fitted)):
        raise LinmodError("compare takes one or more models, and names= one name for each.")
    check_choice("digits", digits, range(MOST_DIGITS + 1))
    stats = [stats] if isinstance(stats, str) else stats
    for name in stats:
        check_choice("stats", name, STATISTICS)
    marks = _star_marks(stars)
    entries = [_entries(model, marks, digits) for model in fitted]
    responses = [model.fit.design.formula.response.text for model in fitted]
    known = list(dict.fromkeys(name for column in entries for name in column))
    for name in labels:
        if name not in known and name not in responses:
            raise LinmodError(f"labels= names {name!r}, which no model has. {suggestion(name, known + responses)}")
    shown = known if keep is None else _kept(keep, known, fitted)

    rows = [["", *(labels.get(response, response) for response in responses)]]
    for name in shown:
        across = [column.get(name, _Entry()) for column in entries]
        rows.append([labels.get(name, name), *(entry.estimate for entry in across)])
        rows.append(["", *(entry.stderr for entry in across)])
    rules = (1, len(rows))
    for name in stats:
        rows.append([STATISTICS[name].label, *(_statistic(name, model, digits) for model in fitted)])

    headings = list(names or [f"({number})" for number in range(1, len(fitted) + 1)])
    grid = Grid(["", *headings], rows, "l" + "c" * len(fitted), rules=rules)
    notes = _notes(fitted, headings, marks, "r_squared" in stats or "adj_r_squared" in stats)
    return Comparison(Document(title, [grid, *notes]))


def _star_marks(stars: bool | Sequence[float]) -> Mapping[float, str]:
    """The stars for a p-value below each threshold."""
    if stars is True:
        return _PAPER_STARS
    thresholds = sorted(stars or (), reverse=True)
    return {threshold: "*" * count for count, threshold in enumerate(thresholds, 1)}


def _number(value: float, digits: int) -> str:
    """`digits` decimals, or two significant digits where that is more."""
    if 0 < abs(value) < 10.0 ** (1 - digits):
        return numbers.significant(value, 2)
    return numbers.fixed(value, digits)


def _entries(model: Inference, marks: Mapping[float, str], digits: int) -> dict[str, _Entry]:
    columns = model.coef_columns(ANY_LEVEL)
    names = model.fit.design.coding.names
    entries = {}
    for name, estimate, stderr, p_value in zip(names, columns["estimate"], columns["stderr"], columns["p_value"]):
        starred = (_number(estimate, digits) or "aliased") + numbers.stars(p_value, marks)
        entries[name] = _Entry(starred, "" if math.isnan(stderr) else f"({_number(stderr, digits)})")
    return entries


def _kept(keep: Sequence[str], known: list[str], models: list[Inference]) -> list[str]:
    """The coefficients that `keep` names, where a term stands for its coefficients in every model."""
    if isinstance(keep, str):
        keep = [keep]
    chosen = []
    for name in keep:
        found = [name] if name in known else []
        for model in models:
            design = model.fit.design
            if name in design.formula.term_labels:
                columns = design.coding.term_columns[design.formula.term_labels.index(name)]
                found += design.coding.names[list(columns)].tolist()
        if not found:
            raise LinmodError(f"keep= names {name!r}, which no model has. {suggestion(name, known)}")
        chosen += found
    return list(dict.fromkeys(chosen))


def _statistic(name: str, model: Inference, digits: int) -> str:
    value = STATISTICS[name].of(model)
    if name == "p_value":
        return numbers.p_value(value)
    if isinstance(value, int):
        return f"{value:,}"
    return _number(value, digits)


def _notes(
    models: list[Inference], names: Sequence[str], marks: Mapping[float, str], shows_r_squared: bool
) -> list[str]:
    kinds = [model.covariance.description for model in models]
    errors = kinds[0] if len(set(kinds)) == 1 else "; ".join(f"{name} {kind}" for name, kind in zip(names, kinds))
    notes = [f"Standard errors in parentheses: {errors}."]
    if legend := numbers.star_legend(marks):
        notes.append(legend)
    notes += [f"{name}: {model.two_way_note}" for name, model in zip(names, models) if model.two_way_note]
    if shows_r_squared:
        if uncentred := [name for name, model in zip(names, models) if not model.fit.qr.spans_constant]:
            notes.append(f"R² is uncentred in {', '.join(uncentred)}.")
    return notes
