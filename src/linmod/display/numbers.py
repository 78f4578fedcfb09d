"""Numbers as text. NaN is a blank: a cell with no meaning."""

import math
from collections.abc import Mapping

STARS: Mapping[float, str] = {0.001: "***", 0.01: "**", 0.05: "*"}

_SMALLEST_P_VALUE = 2e-16
"""As in R. Below this a p-value says more about the assumed distribution's tail than about the data."""
_SMALLEST_DECIMAL = 1e-4
"""The smallest p-value that four decimals can show."""


def significant(value: float, digits: int = 6) -> str:
    """Fixed notation that keeps trailing zeros, or scientific for the very large and small."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else str(value)
    scientific = f"{value:.{digits - 1}e}"
    exponent = int(scientific.rpartition("e")[2])
    if value == 0 or not -4 <= exponent < max(9, digits):
        return scientific if value else "0"
    return f"{value:.{max(0, digits - 1 - exponent)}f}"


def fixed(value: float, decimals: int) -> str:
    return f"{value:.{decimals}f}" if abs(value) < 1e7 else significant(value, 4)


def p_value(value: float) -> str:
    if math.isnan(value):
        return ""
    if value < _SMALLEST_P_VALUE:
        return f"<{_SMALLEST_P_VALUE}"
    return f"{value:.4f}" if value >= _SMALLEST_DECIMAL else f"{value:.1e}"


def degrees(value: float) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.0f}" if value % 1 == 0 else f"{value:.2f}"


def stars(value: float, thresholds: Mapping[float, str] = STARS) -> str:
    return next((mark for threshold, mark in sorted(thresholds.items()) if value < threshold), "")


def star_legend(thresholds: Mapping[float, str] = STARS) -> str:
    return ", ".join(f"{mark} p < {threshold:g}" for threshold, mark in sorted(thresholds.items(), reverse=True))


def percent(level: float) -> str:
    return f"{100 * level:.6g}%"
