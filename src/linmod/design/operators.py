"""Arithmetic, comparison and logic, in which a missing value gives a missing result as in R."""

from typing import Any

import numpy as np
import pandas as pd

from linmod.data.columns import Labels, clean_text, days, label_text, logical
from linmod.design.values import Value, is_missing, level_texts, numbers, truth
from linmod.errors import DataError, FormulaError

ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power, "%%": np.mod}
_COMPARISONS = {"==": np.equal, "!=": np.not_equal, "<": np.less, "<=": np.less_equal, ">": np.greater,
                ">=": np.greater_equal}  # fmt: skip


def unary(operator: str, operand: Value) -> Value:
    if operator == "!":
        codes = truth(operand)
        return _logical(codes == 0, codes < 0)
    return -numbers(operand) if operator == "-" else numbers(operand)


def binary(operator: str, left: Value, right: Value) -> Value:
    if operator == "^" and isinstance(right, float) and right == 2:
        return np.square(numbers(left))
    if operator in ARITHMETIC:
        return ARITHMETIC[operator](numbers(left), numbers(right))
    if operator in _COMPARISONS:
        return _compare(operator, left, right)
    if operator == "%in%":
        return _membership(left, right)
    if operator == ":":
        raise FormulaError("':' joins terms and has no meaning inside a call. To multiply, write '*'.")
    first, second, deciding = truth(left), truth(right), int(operator == "|")
    decided = (first == deciding) | (second == deciding)
    return _logical(decided == deciding, ~decided & ((first < 0) | (second < 0)))


def _logical(result: Any, missing: Any) -> Value:
    if np.ndim(result) == 0:
        return np.nan if missing else bool(result)
    return logical(np.where(missing, np.int8(-1), result))


def _is_text(value: Value) -> bool:
    return isinstance(value, str) or (isinstance(value, Labels) and (value.has_text or not value.levels))


def _compare(operator: str, left: Value, right: Value) -> Value:
    compare, missing = _COMPARISONS[operator], is_missing(left) | is_missing(right)
    if not (_is_text(left) and _is_text(right)):
        if np.ndim(missing) and missing.all():
            return _logical(missing, missing)
        return _logical(compare(_number_or_date(left), _number_or_date(right)), missing)
    if operator not in ("==", "!=") and any(isinstance(v, Labels) and v.rules.ordered for v in (left, right)):
        raise DataError(f"Categories cannot be compared with {operator}. List the ones you mean: x %in% c('a', 'b').")
    texts = [
        [clean_text(v)] if isinstance(v, str) else [label_text(level) for level in v.levels] for v in (left, right)
    ]
    rank = {text: position for position, text in enumerate(sorted({*texts[0], *texts[1]}))}
    first, second = [
        rank[own[0]] if isinstance(value, str) else value.mapped([rank[text] for text in own], -1)
        for value, own in zip((left, right), texts)
    ]
    return _logical(compare(first, second), missing)


def _number_or_date(value: Value) -> Any:
    if not isinstance(value, str):
        return numbers(value)
    date = pd.to_datetime(value, format="ISO8601", errors="coerce", utc=True) if "-" in value[1:] else pd.NaT
    if date is pd.NaT:
        raise DataError(
            f"Numbers cannot be compared with the text {value!r}. Drop the quotes; write a date as '2020-12-31'."
        )
    return days(np.array(date.to_datetime64()))


def _membership(left: Value, right: Value) -> Value:
    wanted = set(level_texts(right, "The right side of %in%"))
    if isinstance(left, Labels):
        return logical(left.mapped([label_text(level) in wanted for level in left.levels], -1, np.int8))
    choices = [_number_or_date(item) for item in (right if isinstance(right, tuple) else (right,))]
    return _logical(np.isin(numbers(left), choices), is_missing(left))
