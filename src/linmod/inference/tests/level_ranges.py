"""The coefficients at a range of a factor's levels, as in the test of pre-trends: `rel[-5:-2]` or `rel < -1`."""

import re
from typing import NamedTuple, NoReturn

import numpy as np

from linmod.arrays import Bools
from linmod.data.columns.labels import label_text, sort_key
from linmod.design.column_levels import SEVERAL_LEVELS, column_levels, factors_in
from linmod.design.design import Design
from linmod.design.level_scale import Extent, LevelScale, level_scale
from linmod.design.levels import LevelTally
from linmod.design.term_names import names_of_variable, terms_reading
from linmod.errors import FormulaError, listing, suggestion
from linmod.fit.result import Fit
from linmod.formula.syntax import Chain, Literal, Node, Subscript
from linmod.sample.batch import Batch

ONE_SIDED_HINT = "For a one-sided test, write '=' and pass alternative='less' or 'greater'."
COMPARISONS = ("<", "<=", ">", ">=")

_END = r"""\s*('[^']*'|"[^"]*"|[^:]*?)\s*"""
_RANGE = re.compile(rf"\[{_END}:{_END}\]")
"""An end that has a colon of its own, such as a time of day, must be quoted."""
_MOST_LEVELS_NAMED = 12


class Bound(NamedTuple):
    """One condition on the levels, such as ("<", "-1")."""

    operator: str
    level: str


class LevelRange(NamedTuple):
    """A range as the user wrote it."""

    node: Node
    name: str
    """The variable or the term."""
    bounds: list[Bound]


class ZeroColumns(NamedTuple):
    """Design columns whose coefficients are all zero under a hypothesis, and that hypothesis in words."""

    columns: list[int]
    null: str


class _TermFactor(NamedTuple):
    """A factor in a term, each given by its position in the design."""

    term: int
    factor: int


def read_range(node: Node) -> LevelRange | None:
    """The range that a node spells, if it has the form of one."""
    if isinstance(node, Chain) and node.operators[0] in COMPARISONS:
        left, right = node.children
        level = right.value if isinstance(right, Literal) and isinstance(right.value, str) else right.text
        return LevelRange(node, left.text, [Bound(node.operators[0], level)])
    # In `treated:rel[-5:-2]` the brackets bind to the last name, but they are meant for the whole term.
    last = node.children[-1] if isinstance(node, Chain) and node.operators[0] == ":" else node
    if not isinstance(last, Subscript):
        return None
    source, name_end = node.span.source, last.children[0].span.end
    ends = _RANGE.fullmatch(source[name_end : node.span.end].strip())
    if ends is None:
        return None
    bounds = [Bound(operator, _unquoted(end)) for operator, end in zip((">=", "<="), ends.groups()) if end]
    return LevelRange(node, source[node.span.start : name_end], bounds)


def _unquoted(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if is_quoted else text


def columns_in_range(fit: Fit, wanted: LevelRange) -> ZeroColumns | None:
    """The estimated coefficients at those levels; None if the name is not that of a factor or of a term with one."""
    design = fit.design
    candidates = _candidates(design, wanted.name)
    if not candidates:
        return None
    term, factor = _only_one(fit, candidates, wanted)
    label, labels = design.formula.term_labels[term], design.factors[factor].labels
    columns = np.intersect1d(design.coding.term_columns[term], fit.qr.kept)
    levels = column_levels(design)[columns, factor]
    if (levels == SEVERAL_LEVELS).any():
        _refuse(wanted, f"The coefficients of {label} are contrasts among levels, not one for each. Use ref= instead.")

    scale = level_scale(design.factors[factor])
    places = _places_in_order(fit, factor) if scale is None else scale.values
    is_wanted = np.ones(len(labels), bool)
    for bound in wanted.bounds:
        if scale is None:
            extent = _place_of(bound.level, labels, places, wanted)
        else:
            extent = _value_of(bound.level, scale, wanted)
        is_wanted &= _satisfies(places, bound.operator, extent)

    is_tested = np.isin(levels, np.flatnonzero(is_wanted))
    if not is_tested.any():
        estimated = _in_order(levels[levels >= 0], labels, places)
        _refuse(wanted, f"{label} has no estimated coefficient in this range. It has them at {estimated}.")
    tested = _in_order(levels[is_tested], labels, places)
    return ZeroColumns(columns[is_tested].tolist(), f"every coefficient of {label} is zero at {tested}")


def _candidates(design: Design, name: str) -> list[_TermFactor]:
    """The factors that a name could mean, each with its term."""
    labels = design.formula.term_labels
    terms = terms_reading(design, name) or [term for term, label in enumerate(labels) if label == name]
    candidates = []
    for term in terms:
        factors = factors_in(design, term)
        variables = [design.formula.variables[variable] for variable in design.formula.terms[term]]
        if any(name in names_of_variable(design, node) for node in variables):
            factors = [factor for factor in factors if name in names_of_variable(design, design.factor_nodes[factor])]
        else:
            # The name is a whole interaction's. As in `treated:rel[-5:-2]`, the range goes with its last factor,
            # unless only others have a scale.
            factors = [factor for factor in factors if level_scale(design.factors[factor])] or factors
            last = name.rpartition(":")[2].strip()
            named = [factor for factor in factors if last in names_of_variable(design, design.factor_nodes[factor])]
            factors = named or factors
        candidates += [_TermFactor(term, factor) for factor in factors]
    return candidates


def _only_one(fit: Fit, candidates: list[_TermFactor], wanted: LevelRange) -> _TermFactor:
    """A choice among several is refused: to test them all would mix the common time trend into the pre-trends."""
    design = fit.design
    estimated = [own for own in candidates if np.isin(design.coding.term_columns[own.term], fit.qr.kept).any()]
    if not estimated:
        _refuse(wanted, f"Every column of {wanted.name} is aliased, so the data say nothing about it.")
    terms = list(dict.fromkeys(design.formula.term_labels[own.term] for own in estimated))
    # A term's own name means that term, although its interactions read the same variable.
    exact = [own for own in estimated if design.formula.term_labels[own.term] == wanted.name]
    if len(exact) == 1:
        return exact[0]
    if len(terms) > 1:
        _refuse(wanted, f"{wanted.name} is in several terms: {listing(terms)}. Write the one you mean in its place.")
    if len(estimated) > 1:
        factors = [design.factor_nodes[own.factor].text for own in estimated]
        _refuse(wanted, f"This could be a range of any of {listing(factors)}. Write the one you mean.")
    return estimated[0]


def _places_in_order(fit: Fit, factor: int) -> np.ndarray:
    """Each level's place in the factor's order, as it was before any reference was moved to the front."""
    own = fit.design.factors[factor]
    if not own.has_stated_reference:
        return np.arange(len(own.levels))
    # The design does not record where the reference stood, so the data are asked.
    variable = fit.design.formula.variables.index(fit.design.factor_nodes[factor])

    def declared(batch: Batch) -> LevelTally:
        labels = batch.observed.variables[variable]
        return LevelTally(labels.levels, labels.rules, np.zeros(len(labels.levels)))

    tally = fit.sample.reduce(declared, lambda first, second: first.merge(second).tally)
    ordered = tally.levels if tally.rules.keeps_order else sorted(tally.levels, key=sort_key)
    places = {label_text(level): place for place, level in enumerate(ordered)}
    return np.array([places[label] for label in own.labels])


def _place_of(level: str, labels: tuple[str, ...], places: np.ndarray, wanted: LevelRange) -> Extent:
    if level not in labels:
        message = f"{level!r} is not a level of {wanted.name}. {suggestion(level, labels)}"
        _refuse(wanted, f"{message} {ONE_SIDED_HINT}" if level == "0" else message)
    place = places[labels.index(level)]
    return Extent(place, place)


def _value_of(level: str, scale: LevelScale, wanted: LevelRange) -> Extent:
    extent = scale.locate(level)
    if extent is None:
        kind = "a date with the year first, such as '2020-12-31'" if scale.is_dates else "a number"
        _refuse(wanted, f"{level!r} cannot be compared with the levels of {wanted.name}. Write {kind}.")
    return extent


def _satisfies(places: np.ndarray, operator: str, bound: Extent) -> Bools:
    if operator == "<":
        return places < bound.first
    if operator == "<=":
        return places <= bound.last
    if operator == ">":
        return places > bound.last
    return places >= bound.first


def _in_order(levels: np.ndarray, labels: tuple[str, ...], places: np.ndarray) -> str:
    """Some levels in words, from first to last."""
    names = [labels[level] for level in sorted(set(levels.tolist()), key=lambda level: places[level])]
    if len(names) > _MOST_LEVELS_NAMED:
        return f"the {len(names):,} levels from {names[0]} to {names[-1]}"
    return f"level {names[0]}" if len(names) == 1 else f"levels {', '.join(names)}"


def _refuse(wanted: LevelRange, message: str) -> NoReturn:
    raise FormulaError(wanted.node.span.annotate(message))
