"""Planned contrasts: weighted sums of marginal means."""

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.display.estimates import EstimateTable
from linmod.display.level_order import reading_order
from linmod.errors import LinmodError, listing
from linmod.inference.effects.average_effects import at_equal_average
from linmod.inference.effects.families import Family, Procedure, comparison_table
from linmod.inference.effects.means import Means, marginal_means
from linmod.inference.effects.settings import At, Names, read_specification, setting_values
from linmod.inference.inference import Inference

_TRENDS = ("linear", "quadratic", "cubic", "quartic", "degree 5", "degree 6")
"""As in emmeans, the trends stop at the sixth degree."""
_SUMS_TO_ZERO = 1e-12
"""Weights such as thirds sum to zero only to within this share of their size."""


class _Contrasts(NamedTuple):
    """Some contrasts' names, and a row of weights for each."""

    names: list[str]
    weights: Floats


def contrast_table(
    inference: Inference,
    variables: Names,
    weights: Mapping[str, Sequence[float]] | str,
    by: Names,
    at: At,
    adjust: str,
    level: float,
    alternative: str,
) -> EstimateTable:
    procedure = Procedure(adjust, alternative, level)
    procedure.check(are_all_pairs=False)
    design = inference.fit.design
    read_specification(design, variables, by)  # which says so if a variable is absorbed
    given = _read_weights(weights)
    notes = []
    if not isinstance(given, str):
        unbalanced = [name for name, row in given.items() if abs(row.sum()) > _SUMS_TO_ZERO * np.abs(row).sum()]
        if unbalanced:
            notes.append(f"The weights of {listing(unbalanced)} do not sum to zero, so the overall level counts too.")
            inference = at_equal_average(inference)
    means = marginal_means(inference, variables, by, at)
    groups = means.groups()
    if isinstance(given, str):
        means.check_comparable()
        groups = [group for group in groups if len(group) > 1]
        if given == "poly":
            notes.append(_spacing_note(means))
    labels = means.labels()
    families = [_family(inference, means, group, _contrasts(given, [labels[n] for n in group])) for group in groups]
    title = f"Contrasts of marginal means of {design.formula.response.text}"
    return comparison_table(inference, means, families, procedure, title, notes)


def _family(inference: Inference, means: Means, group: Ints, contrasts: _Contrasts) -> Family:
    functions = means.functions.take(group).combined(contrasts.weights)
    return Family(contrasts.names, inference.assess(functions), functions.take, int(group[0]))


def _read_weights(weights: Any) -> dict[str, Floats] | str:
    if isinstance(weights, str) and weights in ("poly", "consecutive"):
        return weights
    if not isinstance(weights, Mapping) or not weights:
        raise LinmodError(
            "Give the contrasts as 'poly', 'consecutive', or names with weights, such as {'a - rest': [1, -0.5, -0.5]}."
        )
    rows = {}
    for name, values in weights.items():
        message = f"The weights of {name!r} must be a list of finite numbers, not all zero: one for each mean."
        try:
            row = np.array(values, float)
        except (TypeError, ValueError):
            raise LinmodError(message) from None
        if row.ndim != 1 or not np.isfinite(row).all() or not row.any():
            raise LinmodError(message)
        rows[str(name)] = row
    return rows


def _contrasts(given: Mapping[str, Floats] | str, labels: list[str]) -> _Contrasts:
    """The contrasts for a group of means with these labels."""
    count = len(labels)
    if given == "consecutive":
        names = [f"{later} - {earlier}" for earlier, later in zip(labels, labels[1:])]
        return _Contrasts(names, np.diff(np.eye(count), axis=0))
    if isinstance(given, str):
        trends = list(_TRENDS[: count - 1])
        return _Contrasts(trends, polynomial_weights(count, len(trends)))
    for name, row in given.items():
        if len(row) != count:
            raise LinmodError(
                f"{name!r} has {len(row)} weights, but the means number {count}. "
                f"Give one for each of {listing(labels, 12)}, in that order."
            )
    return _Contrasts(list(given), np.array(list(given.values())))


def polynomial_weights(count: int, degree: int) -> Floats:
    """Orthogonal polynomials at equally spaced points, each as its smallest whole numbers, as tables give them."""
    points = [Fraction(2 * place - count + 1, 2) for place in range(count)]
    previous, current = [Fraction(1)] * count, points
    rows = []
    for order in range(1, degree + 1):
        multiple = math.lcm(*(value.denominator for value in current))
        whole = [int(value * multiple) for value in current]
        divisor = math.gcd(*whole)
        rows.append([value // divisor for value in whole])
        # The three-term recurrence of the discrete Chebyshev polynomials.
        ratio = Fraction(order**2 * (count**2 - order**2), 4 * (4 * order**2 - 1))
        previous, current = current, [x * now - ratio * before for x, now, before in zip(points, current, previous)]
    return np.array(rows, float)


def _spacing_note(means: Means) -> str:
    """Trends run along one variable. If its levels are unevenly spaced numbers, they are not trends in the number."""
    if len(means.compared) > 1:
        names = " and ".join(means.compared[::-1])
        raise LinmodError(f"A trend runs along one variable, not {names}. Put the others in by=.")
    (name,) = means.compared
    values = setting_values(means.settings[name])
    if all(isinstance(value, int | float) for value in values):
        steps = np.diff(np.array(values, float))
        if not np.allclose(steps, steps[0], atol=0):
            return (
                f"The trends take the levels of {name} as equally spaced, which their values are not. "
                f"For trends in the values, fit C({name}, poly, scores=…)."
            )
    elif (order := reading_order(labels := [str(value) for value in values])) != sorted(order):
        return (
            f"The trends run along {listing(labels, 12)}, which is alphabetical and not the order of their numbers. "
            f"For that, give at={{{name!r}: [{listing([labels[place] for place in order], 12)}]}}."
        )
    elif labels == sorted(labels):
        return f"The trends take the levels as equally spaced, in the order {listing(labels, 12)}."
    return "The trends take the levels as equally spaced, in their order."
