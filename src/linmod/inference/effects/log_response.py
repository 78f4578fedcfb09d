"""A logged response: recognising one, and what it takes to return to the original scale."""

from operator import add

import numpy as np

from linmod.design.design import Design
from linmod.errors import LinmodError
from linmod.expression.functions.record import Logarithm
from linmod.expression.values import floats
from linmod.fit.result import Fit
from linmod.formula.syntax import Chain
from linmod.linalg.rows import Rows


def response_logarithm(design: Design) -> Logarithm | None:
    """The response as log(y + added)/rate; None if it is a plain column."""
    env = design.env
    node = env.unwrapped(design.formula.response)
    if not node.children:
        return None
    function = env.builtin(node)
    if function is None or function.logarithm is None or len(node.children) > 1:
        message = f"Only log, log2, log10 and log1p can be undone, not {node.text}. Stay on the model's scale."
        raise LinmodError(node.span.annotate(message))
    inside = env.unwrapped(node.children[0])
    added = function.logarithm.added
    if isinstance(inside, Chain) and inside.operators[0] in "+-":
        for sign, part in zip(("+", *inside.operators), inside.children):
            if not env.columns_in(part):
                constant = floats(design.expressions.evaluator(None).value(part))[0]
                added += constant if sign == "+" else -constant
    return Logarithm(function.logarithm.rate, added)


def smearing_factor(fit: Fit, logarithm: Logarithm) -> float:
    """Duan's mean of the exponentiated residuals, which turns an exponentiated fitted value into a mean.

    It estimates a mean in the population, so frequency and sampling weights count in it.
    """
    least_squares, is_weighted = fit.least_squares, fit.sample.row_filter.weighs_averages

    def total(rows: Rows) -> float:
        ratios = np.exp(logarithm.rate * least_squares.residuals(rows))
        return float(ratios @ rows.weights if is_weighted and rows.weights is not None else ratios.sum())

    return fit.sample.over_rows(total, add) / (fit.total_weight if is_weighted else fit.nobs)
