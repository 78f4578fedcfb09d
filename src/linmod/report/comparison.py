"""Models side by side, as a paper prints them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from linmod.design.design import Design
from linmod.design.term_names import names_of_variable
from linmod.display import numbers
from linmod.display.document import Document, Grid
from linmod.display.markup import Shown
from linmod.errors import LinmodError, check_choice, counted, suggestion
from linmod.formula.groups import GroupTerm
from linmod.formula.syntax import label_of
from linmod.inference.effects.settings import Names
from linmod.inference.inference import FittedModel, Inference, inference_of
from linmod.keywords import explaining_keywords
from linmod.report.coefficients import ANY_LEVEL, MOST_DIGITS, unestimated
from linmod.report.notes import comparison_notes
from linmod.report.selection import select
from linmod.report.statistics import STATISTICS

_PAPER_STARS = {0.1: "*", 0.05: "**", 0.01: "***"}
_MOST_MODELS = 500
"""Many models are made on demand, and thousands would take seconds for a table that no one could read."""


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


@explaining_keywords
def compare(
    *models: FittedModel | Iterable[FittedModel] | Mapping[Any, FittedModel],
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    keep: Names = None,
    drop: Names = None,
    rows: Mapping[str, Iterable[object]] | None = None,
    stats: Sequence[str] = ("nobs", "r_squared", "adj_r_squared"),
    stars: bool | Sequence[float] = True,
    digits: int = 3,
    title: str = "",
    notes: str | Sequence[str] = (),
) -> Comparison:
    """Put models side by side, each estimate above its standard error.

    models: the models one by one, a list of them, or a mapping whose keys head the columns.
    names: a heading for each model.
    labels: new names for coefficients, responses and absorbed terms. A factor's new name is followed by each level.
    keep, drop: the coefficients, terms or variables to show, in order, or to leave out.
    rows: further rows, each with a value for every model, as in {"Controls": [False, True]}.
    stats: any of `glance`'s columns, to show beneath the coefficients.
    stars: False, or the p-values for one, two and more stars; by default 0.1, 0.05 and 0.01.
    digits: decimals; a number that would show fewer than two digits gets more.
    title: a heading for the table.
    notes: paragraphs to print beneath it.
    """
    fitted, headings = _columns(models, names)
    labels = dict(labels or {})
    check_choice("digits", digits, range(MOST_DIGITS + 1))
    stats = [stats] if isinstance(stats, str) else stats
    for name in stats:
        check_choice("stats", name, STATISTICS)
    marks = _star_marks(stars)
    designs = [model.fit.design for model in fitted]
    _check_labels(labels, designs)
    labels = {old: new for design in designs for old, new in _with_factors_named(design, labels).items()} | labels

    responses = [design.formula.response.text for design in designs]
    body = [["", *(labels.get(response, response) for response in responses)]]
    entries = [_entries(model, marks, digits) for model in fitted]
    coefficients = _coefficient_rows(entries, select(designs, keep, drop), labels)
    # What each model includes comes between its coefficients and its statistics, in a section of its own.
    specification = _absorbed_rows(fitted, labels) + _given_rows(rows or {}, len(fitted), digits)
    statistics = _statistic_rows(fitted, stats, digits)
    rules = []
    for section in (coefficients, specification, statistics):
        if section:
            rules.append(len(body))
            body += section

    grid = Grid(["", *headings], body, "l" + "c" * len(fitted), rules=rules)
    own_notes = comparison_notes(fitted, headings, marks, "r_squared" in stats or "adj_r_squared" in stats)
    return Comparison(Document(title, [grid, *own_notes, *_given_notes(notes)]))


class _Columns(NamedTuple):
    """The models of a table, and the heading of each."""

    models: list[Inference]
    headings: list[str]


def _columns(given: Sequence[object], names: Sequence[str] | None) -> _Columns:
    models, headings = list(given), None
    if len(given) == 1 and isinstance(given[0], Mapping):
        if len(given[0]) > _MOST_MODELS:
            raise LinmodError(f"A table has room for {_MOST_MODELS} models. Pass a list of some, or use their tidy().")
        named = dict(given[0].items())
        models, headings = list(named.values()), list(map(_heading, named))
    elif len(given) == 1 and isinstance(given[0], Iterable) and not isinstance(given[0], str | pd.DataFrame):
        models = list(given[0])
    if names is not None:
        headings = [names] if isinstance(names, str) else [_heading(name) for name in names]
    if headings is None:
        headings = [f"({number})" for number in range(1, len(models) + 1)]
    if not models or len(headings) != len(models):
        raise LinmodError("compare takes one or more models, and names= one name for each.")
    return _Columns([inference_of(cast(FittedModel, model)) for model in models], headings)


def _heading(key: object) -> str:
    """A tuple is the key of a group that several variables define."""
    return ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)


def _check_labels(labels: Mapping[str, str], designs: Sequence[Design]) -> None:
    known = list(dict.fromkeys(name for design in designs for name in design.coding.names))
    known += [term.label for design in designs for term in design.formula.absorbed]
    known += [name for design in designs for node in design.factor_nodes for name in names_of_variable(design, node)]
    known += [design.formula.response.text for design in designs]
    for name in labels:
        if name not in known:
            raise LinmodError(f"labels= names {name!r}, which no model has. {suggestion(name, known)}")


def _with_factors_named(design: Design, labels: Mapping[str, str]) -> dict[str, str]:
    """The coefficients' names, with "Years = -2" for `C(rel, ref=-1)[T.-2]` if `labels` calls rel "Years"."""
    names = design.coding.names.tolist()
    renamed = names
    for node in design.factor_nodes:
        given = [labels[name] for name in names_of_variable(design, node) if name in labels]
        if given:
            # The factor and its level in brackets, as one whole part of a name whose parts are joined by colons.
            pattern = re.compile(rf"(?<![^:]){re.escape(label_of(node))}\[(?:T\.)?(.*?)\](?![^:])")
            renamed = [pattern.sub(partial(_with_level, given[-1]), name) for name in renamed]
    return {old: new for old, new in zip(names, renamed) if old != new}


def _with_level(label: str, match: re.Match[str]) -> str:
    """An indicator's one coefficient needs no level: "Policy", and not "Policy = True"."""
    return label if match[0].endswith("[T.True]") else f"{label} = {match[1]}"


def _coefficient_rows(
    entries: Sequence[Mapping[str, _Entry]], shown: Sequence[str], labels: Mapping[str, str]
) -> list[list[str]]:
    """For each coefficient, a row of the models' estimates and a row of their standard errors."""
    rows = []
    for name in shown:
        across = [column.get(name, _Entry()) for column in entries]
        rows.append([labels.get(name, name), *(entry.estimate for entry in across)])
        rows.append(["", *(entry.stderr for entry in across)])
    return rows


def _statistic_rows(models: list[Inference], stats: Sequence[str], digits: int) -> list[list[str]]:
    rows = [[STATISTICS[name].label, *(_statistic(name, model, digits) for model in models)] for name in stats]
    if stats and any(model.covariance.cluster_counts for model in models):
        counts = (" and ".join(f"{count:,}" for count in model.covariance.cluster_counts) for model in models)
        rows.append(["Clusters", *counts])
    return rows


def _absorbed_rows(models: list[Inference], labels: Mapping[str, str]) -> list[list[str]]:
    """A row for each term that any model absorbs. The effects of region:year include those of year."""
    terms: list[GroupTerm] = []
    for model in models:
        terms += [term for term in model.fit.design.formula.absorbed if not any(map(term.groups_as, terms))]
    rows = []
    for term in terms:
        is_absorbed = [any(map(term.is_within, model.fit.design.formula.absorbed)) for model in models]
        label = f"{labels.get(term.label, term.label)} fixed effects"
        rows.append([label, *("Yes" if own else "No" for own in is_absorbed)])
    return rows


def _given_rows(rows: Mapping[str, Iterable[object]], model_count: int, digits: int) -> list[list[str]]:
    if not isinstance(rows, Mapping):
        raise LinmodError(
            "rows= takes a mapping from each row's label to its values, as in {'Controls': [False, True]}."
        )
    table = []
    for label, given in rows.items():
        if isinstance(given, str | Mapping | set) or not isinstance(given, Iterable):
            raise LinmodError(f"rows= needs a list for {label!r}, with one value for each model.")
        values = list(given)
        if len(values) != model_count:
            raise LinmodError(
                f"rows= gives {label!r} {counted(len(values), 'value')} for {counted(model_count, 'model')}. "
                "Give one for each model, with None for a blank."
            )
        table.append([str(label), *(_cell(value, digits) for value in values)])
    return table


def _cell(value: object, digits: int) -> str:
    if value is None or value is pd.NA:
        return ""
    if isinstance(value, bool | np.bool_):
        return "Yes" if value else "No"
    if isinstance(value, float | np.floating):
        return _number(float(value), digits)
    return str(value)


def _given_notes(notes: str | Sequence[str] | None) -> list[str]:
    """Each note is one paragraph, however it was wrapped in the user's source."""
    listed = [notes] if isinstance(notes, str) else notes or ()
    paragraphs = [" ".join(str(note).split()) for note in listed]
    return [paragraph for paragraph in paragraphs if paragraph]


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
    words = unestimated(model.fit)
    entries = {}
    for column, name in enumerate(model.fit.design.coding.names):
        estimate, stderr, p_value = (columns[own][column] for own in ("estimate", "stderr", "p_value"))
        starred = words.get(column) or _number(estimate, digits) + numbers.stars(p_value, marks)
        entries[name] = _Entry(starred, "" if math.isnan(stderr) else f"({_number(stderr, digits)})")
    return entries


def _statistic(name: str, model: Inference, digits: int) -> str:
    if name == "r_squared_within" and model.fit.sample.absorbed is None:
        return ""
    value = STATISTICS[name].of(model)
    if name == "p_value":
        return numbers.p_value(value)
    if isinstance(value, int):
        return f"{value:,}"
    return _number(value, digits)
