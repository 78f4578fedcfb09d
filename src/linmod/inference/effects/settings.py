"""Settings of the raw variables: reading those that the user gives, and grids of them as rows of the design."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmod.arrays import Ints
from linmod.data.columns.column_types import conform
from linmod.data.columns.columns import Column, Dates, Durations, Integers
from linmod.data.columns.labels import Labels, Level, label_text
from linmod.data.frames.frames import ColumnFrame
from linmod.data.frames.unpacking import from_pandas
from linmod.data.source import Block
from linmod.design.design import Design
from linmod.design.variables import Observed
from linmod.display.numbers import significant
from linmod.errors import DataError, LinmodError, listing, suggestion
from linmod.expression.values import decimals
from linmod.formula.syntax import Name

Names = str | Sequence[str] | None
At = Mapping[str, Any] | None
"""What the user gave as `at=`: for some variables, a value or a list of values."""
Settings = dict[str, Column]
"""For each raw variable, the values to try."""
MAX_GRID = 2_000_000
"""The most points or pairs that are listed. More would exhaust memory, and are likely to be a mistake."""
_EXACT_WHOLE = 2**53
"""Below this, float64 holds every whole number exactly."""
_NOTE_DIGITS = 4
"""The significant digits of a setting in a note or a legend, where it only has to be recognised."""
_SPECIFICATION_PIECE = re.compile(r"`[^`]*`|.", re.DOTALL)
"""A name in backticks, or any one character."""


def factor_columns(design: Design) -> dict[str, tuple[Level, ...]]:
    """The levels of each raw column that the model uses directly as a factor."""
    levels = {}
    for node, factor in zip(design.factor_nodes, design.factors):
        node = design.env.unwrapped(node, through_factors=True)
        if isinstance(node, Name):
            levels[node.name] = factor.levels
    return levels


def variable_names(design: Design, names: Names, known: Sequence[str] | None = None) -> list[str]:
    """Check raw variable names. A variable's own text, such as "factor(cyl)", stands for its column."""
    if names is None:
        return []
    if isinstance(names, str):
        names = [names]
    if known is None:
        known = design.predictors
    column_of = {
        node.text: node.children[0].name
        for node in design.factor_nodes
        if node.children and isinstance(node.children[0], Name)
    }
    chosen = []
    for name in names:
        if name not in known and name not in column_of:
            if name in design.env.columns_in(*(node for term in design.formula.absorbed for node in term.variables)):
                raise LinmodError(f"{name} is absorbed. See fixed_effects(), or fit it before the '|' as C({name}).")
            if any(node.text == name and not isinstance(node, Name) for node in design.formula.variables):
                raise LinmodError(
                    f"{name} is not a variable but a function of one, and a slope in the variable is another quantity. "
                    f"For the function's own coefficients, see tidy(keep={name!r}), test() and estimate(); for means "
                    f"and slopes, choose from {listing(known)}."
                )
            raise LinmodError(f"{name!r} is not a variable on the model's right side. {suggestion(str(name), known)}")
        chosen.append(name if name in known else column_of[name])
    return list(dict.fromkeys(chosen))


class Specification(NamedTuple):
    """The variables whose levels are compared, and those within whose levels that is done."""

    compared: list[str]
    by: list[str]


def read_specification(design: Design, variables: Names, by: Names) -> Specification:
    """As in emmeans, "N:P" and "N*P" name both variables, and "N | P" is N by P. A column of just that name wins."""
    compared: list[str] = []
    groups = [name for text in _texts(by) for name in _split(design, text, ":*+")]
    for text in _texts(variables):
        left, *right = _split(design, text, "|")
        if len(right) > 1:
            raise LinmodError(f"{text!r} has more than one '|'. Join the groups with ':', as in 'N | P:K'.")
        compared += _split(design, left, ":*+")
        groups += [name for side in right for name in _split(design, side, ":*+")]
    groups = variable_names(design, [_unquoted(design, name) for name in groups])
    compared = variable_names(design, [_unquoted(design, name) for name in compared])
    return Specification([name for name in compared if name not in groups], groups)


def _texts(names: Names) -> list[str]:
    if names is None:
        return []
    texts = list(names) if pd.api.types.is_list_like(names) else [names]
    if not all(isinstance(text, str) for text in texts):
        raise LinmodError("Name variables with text, such as 'N', 'N:P' or ['N', 'P'].")
    return [str(text) for text in texts]


def _split(design: Design, text: str, separators: str) -> list[str]:
    """The parts between those separators that are outside parentheses and backticks."""
    if text in design.predictors:
        return [text]
    parts, depth = [""], 0
    for piece in _SPECIFICATION_PIECE.findall(text):
        depth += (piece == "(") - (piece == ")")
        if not depth and piece in separators:
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts]


def _unquoted(design: Design, name: str) -> str:
    if name not in design.predictors and name.startswith("`") and name.endswith("`"):
        return name[1:-1]
    return name


def term_variables(design: Design) -> list[list[str]]:
    """For each of the formula's terms, the raw variables that it reads."""
    formula = design.formula
    return [design.env.columns_in(*(formula.variables[variable] for variable in term)) for term in formula.terms]


def interacts(design: Design, names: Sequence[str], others: Sequence[str]) -> bool:
    """Whether some term or offset holds one of the names together with one of the others."""
    terms = term_variables(design) + [design.env.columns_in(node) for node in design.formula.offsets]
    return any(set(term) & set(names) and set(term) & set(others) for term in terms)


def read_settings(design: Design, at: At) -> Settings:
    """The user's values, checked and given the types that their variables had in the fit."""
    if not isinstance(at, Mapping | None):
        raise LinmodError("Give settings as a mapping of variables to values, such as {'educ': [12, 16]}.")
    factors = factor_columns(design)
    settings = {}
    for key, values in (at or {}).items():
        (name,) = variable_names(design, key)
        column = from_pandas(pd.Series(list(values) if pd.api.types.is_list_like(values) else [values], dtype=object))
        is_usable = column.codes >= 0 if isinstance(column, Labels) else np.isfinite(column.as_floats())
        if not len(column) or not is_usable.all():
            raise DataError(
                f"The values given for {name} are empty, missing or infinite. Give finite values or levels."
            )
        fitted = design.env.column_types.get(name)
        if fitted is not None and (fitted.shapes_labels or name not in factors):
            column = conform(column, fitted, name)
        settings[name] = column.as_labels() if name in factors else column
    return settings


def combinations(settings: Settings, names: Sequence[str]) -> dict[str, Ints]:
    """Positions in each variable's settings for every combination, the last name varying fastest."""
    sizes = [len(settings[name]) for name in names]
    count = math.prod(sizes)
    check_grid_size(count, names)
    return dict(zip(names, np.indices(sizes).reshape(len(sizes), count)))


def check_grid_size(count: int, names: Sequence[str]) -> None:
    if count > MAX_GRID:
        raise LinmodError(f"{', '.join(names)} have over {MAX_GRID:,} combinations. Fix some of them with at=.")


def observe_grid(design: Design, settings: Settings, positions: Mapping[str, Ints]) -> Observed:
    """The design's variables on a grid. A name without positions is at its first setting. Settings hold at all lags."""
    count = max(map(len, positions.values()), default=1)
    columns = {name: values[positions.get(name, np.zeros(count, int))] for name, values in settings.items()}
    block = Block(ColumnFrame({}, count), 0, count, is_whole=True)
    return design.reevaluate(Observed(block, None, count, [None] * len(design.widths)), columns)


def setting_values(column: Column) -> list[Any]:
    """The values as a table's index shows them."""
    if isinstance(column, Labels):
        return [column.levels[code] for code in column.codes]
    if isinstance(column, Dates):
        return (column.as_index() if column.period is None else column.as_index().to_period(column.period)).tolist()
    if isinstance(column, Durations):
        return pd.TimedeltaIndex(column.values).tolist()
    if isinstance(column, Integers):
        return column.values.tolist()
    values = decimals(column)
    if ((values % 1 == 0) & (np.abs(values) < _EXACT_WHOLE)).all():
        return values.astype(int).tolist()
    return values.tolist()


def setting_texts(column: Column) -> list[str]:
    labels = column.as_labels()
    return [label_text(labels.levels[code]) for code in labels.codes]


def describe_setting(column: Column, position: int) -> str:
    """One value, rounded for a note or a legend."""
    chosen = column[position : position + 1]
    (value,) = setting_values(chosen)
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        return setting_texts(chosen)[0].partition(".")[0]  # without fractions of a second
    if isinstance(value, float) and value % 1:
        return significant(value, _NOTE_DIGITS)
    return setting_texts(chosen)[0]


def settings_index(settings: Settings, positions: Mapping[str, Ints]) -> pd.Index:
    levels = [pd.Index(setting_values(settings[name]), name=name)[places] for name, places in positions.items()]
    return levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
