"""How the expressions of a model saved in format version 1 are evaluated.

That format does not record the columns' types. Its learned statistics of dates are plain numbers of days, its users'
functions took days, and it ordered text by the alphabet. Its predictions stay the same only under those rules.
"""

import numpy as np

from linmod.data.columns.columns import Column, Numbers
from linmod.data.columns.date_text import dates_from_text
from linmod.data.columns.labels import Labels, clean_text
from linmod.expression.arguments import constants, level_texts
from linmod.expression.comparison import COMPARISONS
from linmod.expression.values import Constant, Value, as_column, like_operands


def read(column: Column) -> Column:
    return column if isinstance(column, Labels) else Numbers(column.as_floats())


def operands(operator: str, left: Value, right: Value) -> tuple[Value, Value]:
    """The operands as values on which today's operator gives what it gave then."""
    if operator == "%in%":
        if not isinstance(left, Labels):
            return left, tuple(_as_number(choice) for choice in constants(right, "%in%"))
        wanted = set(level_texts(right, "%in%"))
        return Numbers(left.mapped([text in wanted for text in left.texts], np.nan, np.float64)), (1.0,)
    columns = as_column(left), as_column(right)
    labels = [column for column in columns if isinstance(column, Labels) and column.has_text]
    if operator not in COMPARISONS or len(labels) < 2:
        return _as_number_if_constant(left), _as_number_if_constant(right)
    alphabetical = sorted({clean_text(text) for own in labels for text in own.texts})
    ranks = {text: rank for rank, text in enumerate(alphabetical)}
    first, second = (Numbers(own.mapped([ranks[clean_text(text)] for text in own.texts], np.nan)) for own in labels)
    return like_operands(first, left), like_operands(second, right)


def _as_number_if_constant(value: Value) -> Value:
    return _as_number(value) if isinstance(value, Constant) else value


def _as_number(constant: Constant) -> Constant:
    if isinstance(constant, str):
        return float(dates_from_text([constant]).as_floats()[0])
    return float(constant) if type(constant) is int else constant
