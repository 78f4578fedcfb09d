"""The first pass over the data: it finds the levels and, unless the cells are too many, condenses the rows too."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats
from linmod.data.labels import Labels
from linmod.data.source import Block
from linmod.design.findings import Findings, examine, function_totals
from linmod.design.levels import Seen, check_text
from linmod.design.products import FACTOR, MAX_COLUMNS, VECTOR, Products, Widths, check_width, plan_products
from linmod.design.recipe import Recipe
from linmod.design.screening import Dropped
from linmod.errors import DataError
from linmod.linalg.cells import Grouping
from linmod.linalg.layout import identity_layout
from linmod.linalg.rows import Rows

_ROWS_PER_CELL = 128
_ALWAYS_CONDENSED_CELLS = 256


class Survey(NamedTuple):
    nobs: int
    dropped: Dropped
    findings: Findings
    function_totals: Floats = np.zeros(0)
    log_weight: float = 0.0
    widths: Widths = ()
    seen: tuple[Seen, ...] = ()
    rows: Rows | None = None
    """The rows or their condensed form, coded by `seen`. None if a second pass must fetch them."""


def survey_block(recipe: Recipe, block: Block) -> Survey:
    observed = recipe.observe(block)
    findings = examine(recipe, block)
    if not observed.size:
        return Survey(0, observed.dropped, findings)
    values, weights = observed.variables, observed.weights
    widths = tuple(FACTOR if isinstance(v, Labels) else VECTOR if v.ndim == 1 else v.shape[1] for v in values)
    factors = [value for value in values if isinstance(value, Labels)]
    products = plan_products(recipe.formula, widths)
    rows = Rows(products.columns(observed), [factor.codes for factor in factors], weights)
    sizes = tuple(len(factor.levels) for factor in factors)
    condenses = not block.is_whole and math.prod(sizes) <= max(_ALWAYS_CONDENSED_CELLS, len(rows) // _ROWS_PER_CELL)
    if condenses:
        rows = _grouping(products, sizes).condense(rows)
        weights = np.square(rows.columns[0])
    seen = tuple(Seen(f.levels, f.rules, np.bincount(c, weights, len(f.levels))) for f, c in zip(factors, rows.codes))
    log_weight = 0.0 if observed.weights is None else float(np.log(observed.weights).sum())
    kept_rows, totals = rows if condenses or block.is_whole else None, function_totals(recipe, observed)
    survey = Survey(observed.size, observed.dropped, findings, totals, log_weight, widths, seen, kept_rows)
    return _within_limit(recipe, survey)


def merge_surveys(recipe: Recipe, first: Survey, second: Survey) -> Survey:
    dropped, findings = first.dropped.merge(second.dropped), first.findings.merge(second.findings)
    if not first.nobs or not second.nobs:
        return (first if first.nobs else second)._replace(dropped=dropped, findings=findings)
    for node, here, there in zip(recipe.formula.variables, first.widths, second.widths):
        if here != there:
            message = f"{node.text} holds numbers in some parts of the data and text in others. Give it one type."
            raise DataError(node.span.annotate(message))
    merged = [ours.merge(theirs) for ours, theirs in zip(first.seen, second.seen)]
    seen, rows = tuple(union for union, _ in merged), None
    sizes = tuple(len(union.levels) for union in seen)
    if first.rows is not None and second.rows is not None and math.prod(sizes) <= 16 * _ALWAYS_CONDENSED_CELLS:
        codes = [code if moved is None else moved.take(code) for code, (_, moved) in zip(second.rows.codes, merged)]
        grouping = _grouping(plan_products(recipe.formula, first.widths), sizes)
        rows = grouping.merge(first.rows, replace(second.rows, codes=codes))
    totals, log_weight = first.function_totals + second.function_totals, first.log_weight + second.log_weight
    survey = Survey(first.nobs + second.nobs, dropped, findings, totals, log_weight, first.widths, seen, rows)
    return _within_limit(recipe, survey)


def _grouping(products: Products, sizes: tuple[int, ...]) -> Grouping:
    sources = identity_layout(len(products.positions) + 1, products.movable)
    return Grouping(sources, tuple(range(len(sizes))), sizes, products.varying)


def _within_limit(recipe: Recipe, survey: Survey) -> Survey:
    """Stop as soon as one factor alone is too wide, without reading on."""
    if any(len(seen.levels) > MAX_COLUMNS for seen in survey.seen):
        nodes = [node for node, width in zip(recipe.formula.variables, survey.widths) if width == FACTOR]
        for node, seen in zip(nodes, survey.seen):
            try:
                check_width(int(np.count_nonzero(seen.mass)), recipe.formula, node.text)
            except DataError:
                check_text(node, seen)
                raise
    return survey
