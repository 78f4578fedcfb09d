"""The fitted equation as text, with each standard error beneath its coefficient."""

import math
from collections.abc import Callable
from typing import NamedTuple

from linmod.display.numbers import significant
from linmod.display.text import WIDTH, pad, printable, width_of
from linmod.errors import check_choice
from linmod.inference.inference import Inference
from linmod.report.coefficients import MOST_DIGITS

_INDENT = "   "


class Equation(str):
    """Text that shows as it prints."""

    __repr__: Callable[..., str] = str.__str__


class _Stacked(NamedTuple):
    """Part of the equation, and the standard errors that go beneath it."""

    top: str
    bottom: str


def equation(inference: Inference, digits: int) -> Equation:
    check_choice("digits", digits, range(1, MOST_DIGITS + 1))
    start = f"{printable(inference.fit.design.formula.response.text)} ="
    lines = []
    line = _Stacked(start, " " * width_of(start))
    for term in _terms(inference, digits):
        width = max(width_of(term.top), len(term.bottom))
        if width_of(line.top) + 1 + width > WIDTH:
            lines.append(line)
            line = _Stacked(_INDENT, _INDENT)
        line = _Stacked(f"{line.top} {pad(term.top, width)}", f"{line.bottom} {pad(term.bottom, width)}")
    lines.append(line)
    return Equation("\n".join(text.rstrip() for line in lines for text in line))


def _terms(inference: Inference, digits: int) -> list[_Stacked]:
    fit = inference.fit
    names = fit.design.coding.names[fit.qr.kept]
    errors = inference.coef_stderr[fit.qr.kept]
    terms: list[_Stacked] = []
    for name, estimate, error in zip(names, fit.solution.coef.tolist(), errors.tolist()):
        if terms:
            sign = "- " if estimate < 0 else "+ "
            indent = " "
        else:
            sign = "-" if estimate < 0 else ""
            indent = ""
        top = sign + significant(abs(estimate), digits)
        if name != "Intercept":
            top += f" {printable(name)}"
        bottom = "" if math.isnan(error) else f"({significant(error, digits)})"
        terms.append(_Stacked(top, indent + bottom))
    for term in fit.design.formula.absorbed:
        terms.append(_Stacked(f"{'+ ' if terms else ''}effect[{printable(term.label)}]", ""))
    return terms + [_Stacked(f"+ {offset.text}", "") for offset in fit.design.formula.offsets]
