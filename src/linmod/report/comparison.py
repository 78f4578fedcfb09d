"""Models side by side, as a paper prints them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from linmod.display import numbers
from linmod.display.document import Document, Grid
from linmod.display.markup import Shown
from linmod.errors import LinmodError, check_choice, suggestion
from linmod.inference.inference import Fitted, Inference, inference_of
from linmod.report.statistics import STATISTICS

_PAPER_STARS = {0.1: "*", 0.05: "**", 0.01: "***"}


@dataclass(frozen=True, repr=False)
class Comparison(Shown):
    """A table of models. Print it, or export it with `to_markdown`, `to_latex`, `to_html` or `to_text`."""

    _table: Document

    def _document(self, complete: bool) -> Document:
        return self._table


def compare(
    *models: Fitted,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    keep: Sequence[str] | None = None,
    stats: Sequence[str] = ("nobs", "r_squared", "adj_r_squared"),
    stars: bool | Sequence[float] = True,
    digits: int = 3,
    title: str = "",
) -> Comparison:
    """Put models side by side, each estimate above its standard error.

    names: a heading for each model. labels: new names for coefficients and responses.
    keep: the coefficients or terms to show, in order. stats: any of `glance`'s columns.
    stars: False, or the p-values for one, two and more stars; by default 0.1, 0.05 and 0.01.
    digits: decimals; a number that would show fewer than two digits gets more.
    """
    fitted, labels = [inference_of(model) for model in models], labels or {}
    if not fitted or (names is not None and len(names) != len(fitted)):
        raise LinmodError("compare takes one or more models, and names= one name for each.")
    check_choice("digits", digits, range(18))
    stats = [stats] if isinstance(stats, str) else stats
    for name in stats:
        check_choice("stats", name, STATISTICS)
    marks = _PAPER_STARS if stars is True else {p: "*" * n for n, p in enumerate(sorted(stars or (), reverse=True), 1)}
    cells = [_cells(model, marks, digits) for model in fitted]
    responses = [model.fit.design.formula.response.text for model in fitted]
    known = list(dict.fromkeys(name for column in cells for name in column))
    for name in labels:
        if name not in known and name not in responses:
            raise LinmodError(f"labels= names {name!r}, which no model has. {suggestion(name, known + responses)}")
    rows = [["", *(labels.get(response, response) for response in responses)]]
    for name in known if keep is None else _kept([keep] if isinstance(keep, str) else keep, known, fitted):
        for line, label in enumerate((labels.get(name, name), "")):
            rows.append([label, *(column.get(name, ("", ""))[line] for column in cells)])
    rules = (1, len(rows))
    rows += [[STATISTICS[name].label, *(_statistic(name, model, digits) for model in fitted)] for name in stats]
    header = ["", *(names or [f"({number})" for number in range(1, len(fitted) + 1)])]
    notes = _notes(fitted, header[1:], marks, "r_squared" in stats or "adj_r_squared" in stats)
    return Comparison(Document(title, [Grid(header, rows, "l" + "c" * len(fitted), rules=rules), *notes]))


def _number(value: float, digits: int) -> str:
    return numbers.significant(value, 2) if 0 < abs(value) < 10.0 ** (1 - digits) else numbers.fixed(value, digits)


def _cells(model: Inference, marks: Mapping[float, str], digits: int) -> dict[str, tuple[str, str]]:
    columns = model.coef_columns(0.95)
    return {
        name: (
            (_number(b, digits) or "aliased") + numbers.stars(p, marks),
            f"({_number(se, digits)})" if se == se else "",
        )
        for name, b, se, p in zip(
            model.fit.design.coding.names, columns["estimate"], columns["stderr"], columns["p_value"]
        )
    }


def _kept(keep: Sequence[str], known: list[str], models: list[Inference]) -> list[str]:
    chosen = []
    for name in keep:
        found = [name] if name in known else []
        for design in (model.fit.design for model in models):
            if name in design.formula.term_labels:
                found += design.coding.names[
                    list(design.coding.term_columns[design.formula.term_labels.index(name)])
                ].tolist()
        if not found:
            raise LinmodError(f"keep= names {name!r}, which no model has. {suggestion(name, known)}")
        chosen += found
    return list(dict.fromkeys(chosen))


def _statistic(name: str, model: Inference, digits: int) -> str:
    value = STATISTICS[name].of(model)
    return (
        numbers.p_value(value)
        if name == "p_value"
        else f"{value:,}"
        if isinstance(value, int)
        else _number(value, digits)
    )


def _notes(
    models: list[Inference], names: Sequence[str], marks: Mapping[float, str], shows_r_squared: bool
) -> list[str]:
    kinds = [model.covariance.description for model in models]
    errors = kinds[0] if len(set(kinds)) == 1 else "; ".join(f"{name} {kind}" for name, kind in zip(names, kinds))
    uncentred = [name for name, model in zip(names, models) if shows_r_squared and not model.fit.qr.spans_constant]
    notes = [f"Standard errors in parentheses: {errors}.", numbers.star_legend(marks)]
    notes += [f"{name}: {model.two_way_note}" for name, model in zip(names, models) if model.two_way_note]
    return list(filter(None, notes)) + [f"R² is uncentred in {', '.join(uncentred)}."] * bool(uncentred)
