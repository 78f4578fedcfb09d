"""A logged response: recognising one, and what it takes to return to the original scale."""

from operator import add

import numpy as np

from linmod.design.design import Design
from linmod.errors import LinmodError
from linmod.expression.functions.record import Logarithm
from linmod.expression.values import floats
from linmod.fit.result import Fit
from linmod.formula.syntax import Chain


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
    """Duan's mean of the exponentiated residuals, which turns an exponentiated fitted value into a mean."""
    least_squares = fit.least_squares
    total = fit.sample.over_rows(lambda rows: np.exp(logarithm.rate * least_squares.residuals(rows)).sum(), add)
    return total / fit.nobs
