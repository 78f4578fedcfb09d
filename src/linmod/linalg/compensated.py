"""Sums and products with about twice float64's digits, as unevaluated pairs (high, low).

The error-free transformations are Knuth's, Dekker's and Rump's; `longdouble` is plain double on some platforms.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from linmod.arrays import Floats, Ints
from linmod.linalg.matrices import multiply

_SIGNIFICAND_BITS = 53
_SPLITTER = 2.0**27 + 1
"""Dekker's multiplier, which cuts a significand of 53 bits into two of 26 and a sign."""


class Pair(NamedTuple):
    """The numbers high + low, where `low` holds the digits for which `high` has no room."""

    high: Floats
    low: Floats


def two_sum(a: Floats, b: Floats) -> Pair:
    """a + b exactly: the rounded sum, and its rounding error."""
    total = a + b
    from_b = total - a
    return Pair(total, (a - (total - from_b)) + (b - from_b))


def add(first: Pair, second: Pair) -> Pair:
    high, low = two_sum(first.high, second.high)
    return Pair(high, low + first.low + second.low)


def halves(a: Floats) -> Pair:
    """Two numbers of 26 bits whose sum is `a`, so that products of halves are exact."""
    scaled = _SPLITTER * a
    high = scaled - (scaled - a)
    return Pair(high, a - high)


def two_product(a: Floats, b: Floats, a_halves: Pair | None = None, b_halves: Pair | None = None) -> Pair:
    """a·b exactly: the rounded product, and its rounding error. A caller that has the halves already may pass them."""
    a_high, a_low = a_halves or halves(a)
    b_high, b_low = b_halves or halves(b)
    product = a * b
    return Pair(product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low)


def _leading_part(values: Floats, bound: Floats, bits: int) -> Floats:
    """The values rounded to multiples of 2^-bits times the power of two above `bound`."""
    anchor = np.ldexp(1.0, np.frexp(bound)[1] + _SIGNIFICAND_BITS - bits)
    return (values + anchor) - anchor


def grouped_sum(values: Pair, groups: int | Ints, count: int) -> Pair:
    """Sums by group. A group of -1 is the last; an integer puts every value in that group."""
    # The leading parts leave room for every carry, and two bits to spare, so they add up without error.
    bits = _SIGNIFICAND_BITS - 2 - len(values.high).bit_length()
    high = _leading_part(values.high, np.abs(values.high).max(), bits)
    low = (values.high - high) + values.low
    if isinstance(groups, int):
        return Pair(high.sum(), low.sum())
    # `bincount` takes no negative numbers, so group -1 is counted first and then rolled to the end.
    from_zero = groups + 1
    return Pair(np.roll(np.bincount(from_zero, high, count), -1), np.roll(np.bincount(from_zero, low, count), -1))


def accurate_product(left: Pair, right: Floats) -> Floats:
    """left·right with some 22 more bits against cancellation: the leading parts multiply without error (Ozaki)."""
    # The two factors share the bits that are left after the sum's carries and one to spare.
    bits = (_SIGNIFICAND_BITS - 1 - len(right).bit_length()) // 2
    left_high = _leading_part(left.high, np.abs(left.high).max(axis=1, keepdims=True), bits)
    right_high = _leading_part(right, np.abs(right).max(axis=0), bits)
    small = multiply(left_high, right - right_high) + multiply((left.high - left_high) + left.low, right)
    return multiply(left_high, right_high) + small


def exact_total(parts: Sequence[float]) -> tuple[float, float]:
    """The sum of some numbers, rounded once, and what that rounding lost."""
    high = math.fsum(parts)
    return high, math.fsum([*parts, -high])
