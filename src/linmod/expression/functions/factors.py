"""Functions that make factors."""

import json

import numpy as np
import pandas as pd

from linmod.data.columns.contrasts import CONTRASTS, CUSTOM, POLYNOMIAL, Contrast, named_contrast
from linmod.data.columns.labels import (
    Labels,
    LevelRules,
    RankedText,
    SortKey,
    is_sorted,
    label_text,
    make_labels,
    sort_key,
)
from linmod.errors import FormulaError, suggestion
from linmod.expression.arguments import level_texts, number_list, whole_number
from linmod.expression.functions.record import Function, Word
from linmod.expression.values import Value, needs_rows


def _factor(x: Value, contrast: Word | None = None, ref: Value | None = None, levels: Value | None = None,
            scores: Value | None = None, how_many: Value | None = None) -> Labels:  # fmt: skip
    labels = needs_rows(x).as_labels()
    rules = labels.rules._replace(is_explicit=True)
    if contrast is not None:
        rules = rules._replace(contrast=_named_contrast(contrast))
        if contrast.arguments:
            if ref is not None:
                raise FormulaError("The reference level is given twice. Keep one.")
            ref = contrast.arguments[0]
    if ref is not None:
        if rules.contrast.needs_order:
            raise FormulaError(
                "A trend has no reference level. Give the levels' order with levels=, "
                "or the number of trends with how.many=."
            )
        if rules.contrast.matrix is not None:
            raise FormulaError(
                "A contrast matrix has no reference level. Give the order of its rows with levels=, "
                "or the number of its columns to use with how.many=."
            )
        rules = rules._replace(reference=_label_texts(labels, ref, "ref")[0])
    if scores is not None:
        rules = rules._replace(contrast=_with_scores(rules.contrast, scores))
    if how_many is not None:
        rules = rules._replace(contrast=rules.contrast._replace(how_many=whole_number(how_many, "how.many", 1)))
    if levels is None:
        return Labels(labels.codes, labels.levels, rules)
    return _in_listed_order(labels, list(dict.fromkeys(_label_texts(labels, levels, "levels"))), rules)


def _label_texts(labels: Labels, given: Value, name: str) -> list[str]:
    """A level with a value label may be named by its code."""
    by_code = {label_text(code): text for code, text in zip(labels.level_codes or (), labels.texts)}
    return [text if text in by_code.values() else by_code.get(text, text) for text in level_texts(given, name)]


def _named_contrast(word: Word) -> Contrast:
    if word.matrix is not None:
        return CUSTOM._replace(matrix=word.matrix)
    contrast = named_contrast(word.text)
    if contrast is None:
        hint = suggestion(word.text.lower().removeprefix("contr."), CONTRASTS)
        raise FormulaError(
            f"There is no contrast {word.text[:80]!r}. {hint} Pass a matrix of your own in env, and write its name. "
            "Name other arguments: ref=, levels=."
        )
    most_arguments = 1 if contrast.takes_reference else 0
    if len(word.arguments) > most_arguments:
        raise FormulaError('Only Treatment takes an argument: its reference, Treatment("b").')
    return contrast


def _with_scores(contrast: Contrast, scores: Value) -> Contrast:
    if contrast.name != POLYNOMIAL.name:
        raise FormulaError("Scores space the levels of a trend. Write C(x, poly, scores=...).")
    numbers = number_list(scores, "scores")
    if not np.isfinite(numbers).all():
        raise FormulaError("scores must be finite numbers, as in c(0, 1, 4).")
    return contrast._replace(scores=tuple(numbers))


def _in_listed_order(labels: Labels, listed: list[str], rules: LevelRules) -> Labels:
    # Values that the list leaves out follow the listed ones, so that they are an error only if a used row has them.
    own = dict(zip(labels.texts, labels.levels))
    ordered = list(dict.fromkeys([*listed, *own]))
    places = {text: place for place, text in enumerate(ordered)}
    codes = labels.mapped([places[text] for text in own], -1)
    rules = rules._replace(keeps_order=True, is_ranked=True, is_declared=True, listed=len(listed))
    return Labels(codes, tuple(own.get(text, text) for text in ordered), rules)


def _interaction(x: Value, *others: Value) -> Labels:
    """One level for each combination that occurs, named and ordered as by R: "a.x", "b.x", "a.y"."""
    factors = [needs_rows(value).as_labels() for value in (x, *others)]
    cells = np.zeros(len(factors[0]), np.int64)
    for factor in factors:
        cells = pd.factorize(cells * (len(factor.levels) + 1) + factor.codes)[0]
    examples = np.empty(cells.max(initial=-1) + 1, np.intp)
    examples[cells] = np.arange(len(cells))
    names = [_part_names(factor, is_last=factor is factors[-1]) for factor in factors]
    ranks = [_ranks(factor) for factor in factors]
    levels: list[RankedText | None] = []
    for codes in zip(*(factor.codes[examples].tolist() for factor in factors)):
        if min(codes) < 0:
            levels.append(None)
            continue
        text = ".".join(own[code] for own, code in zip(names, codes))
        levels.append(RankedText(text, tuple(own[code] for own, code in zip(ranks, codes))[::-1]))
    is_declared = all(factor.rules.is_declared or not factor.has_text for factor in factors)
    return make_labels(cells, levels, LevelRules(is_explicit=True, is_declared=is_declared))


def _part_names(factor: Labels, is_last: bool) -> list[str]:
    """A part with a full stop of its own is quoted, or (1.1, 1) and (1, 1.1) would be one level."""
    texts = [label_text(level) for level in factor.levels]
    if is_last:
        return texts
    return [json.dumps(text, ensure_ascii=False) if "." in text or text.startswith('"') else text for text in texts]


def _ranks(factor: Labels) -> list[SortKey]:
    """What each level sorts by. It must be the same in every block of the data, whichever levels that has."""
    if factor.rules.keeps_order and not is_sorted(factor.levels):
        return [sort_key(place) for place in range(len(factor.levels))]
    return [sort_key(level) for level in factor.levels]


_FACTOR = Function(_factor, lists=("levels", "scores"), words=("contrast",), reads_labels=True, keeps_argument=True)
FUNCTIONS = {
    "C": _FACTOR,
    "factor": _FACTOR,
    "as.factor": _FACTOR,
    "interaction": Function(_interaction, reads_labels=True),
}
