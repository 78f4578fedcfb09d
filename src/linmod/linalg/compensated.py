"""Sums and products with about twice float64's digits, as unevaluated pairs (high, low).

The error-free transformations are Knuth's, Dekker's and Rump's; `longdouble` is plain double on some platforms.
"""

from typing import Any

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.linalg.layout import multiply

Pair = tuple[Any, Any]
_SPLITTER = 2.0**27 + 1


def two_sum(a: Any, b: Any) -> Pair:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def add(first: Pair, second: Pair) -> Pair:
    high, low = two_sum(first[0], second[0])
    return high, low + first[1] + second[1]


def halves(a: Any) -> Pair:
    """Two numbers of 26 bits whose sum is `a`, so that products of halves are exact."""
    scaled = _SPLITTER * a
    high = scaled - (scaled - a)
    return high, a - high


def two_product(a: Any, b: Any, a_halves: Pair | None = None, b_halves: Pair | None = None) -> Pair:
    (a_high, a_low), (b_high, b_low) = a_halves or halves(a), b_halves or halves(b)
    product = a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _leading_part(values: Floats, bound: Any, bits: int) -> Floats:
    """The values rounded to multiples of 2^-bits times the power of two above `bound`."""
    anchor = np.ldexp(1.0, np.frexp(bound)[1] + 53 - bits)
    return (values + anchor) - anchor


def grouped_sum(values: Pair, groups: int | Ints, count: int) -> Pair:
    """Sums by group. A group of -1 is the last; an integer puts every value in that group."""
    high = _leading_part(values[0], np.abs(values[0]).max(), 51 - len(values[0]).bit_length())
    low = (values[0] - high) + values[1]
    if isinstance(groups, int):
        return high.sum(), low.sum()
    shifted = groups + 1
    return np.roll(np.bincount(shifted, high, count), -1), np.roll(np.bincount(shifted, low, count), -1)


def accurate_product(left: Pair, right: Floats) -> Floats:
    """left·right with some 22 more bits against cancellation: the leading parts multiply without error (Ozaki)."""
    bits = (52 - len(right).bit_length()) // 2
    left_high = _leading_part(left[0], np.abs(left[0]).max(axis=1, keepdims=True), bits)
    right_high = _leading_part(right, np.abs(right).max(axis=0), bits)
    small = multiply(left_high, right - right_high) + multiply((left[0] - left_high) + left[1], right)
    return multiply(left_high, right_high) + small
