"""Time each hard case against its easy twin. The ratio shows a cliff that no peer is needed to see.

usage: python benchmarks/twins.py [WORD]
"""

import sys
from functools import partial
from typing import NamedTuple

from harness import best_time, duration, make_frame, print_header, print_row

from linmod import lm


class Twins(NamedTuple):
    hard: object
    easy: object
    goal: float | None


def slopes(count):
    return "y ~ " + " + ".join(f"x{n}" for n in range(count))


def fitting(formula, frame, **options):
    return lambda: lm(formula, frame, **options).p_values


def uncentred():
    frames = (make_frame(150_000, 90, centred=is_centred) for is_centred in (False, True))
    return Twins(*(fitting(slopes(90), frame) for frame in frames), 1.3)


def tight(formula, rows, numeric, **factors):
    frames = (make_frame(rows, numeric, noise=noise, **factors) for noise in (1e-6, 1))
    return Twins(*(fitting(formula, frame) for frame in frames), 2.5)


def three_factors():
    frame = make_frame(1_000_000, 1, a=350, b=60, c=30)
    return Twins(fitting("y ~ x0 + a + b + c", frame), fitting("y ~ x0 + a", frame), 4)


CASES = {
    "90 columns with means from 3 to 92, against the same centred; 150,000 rows": uncentred,
    "A tight fit against a loose one; 1,000,000 rows, 8 columns": partial(tight, slopes(8), 1_000_000, 8),
    "The same with interactions": partial(tight, "y ~ g*x0 + h*x1 + x2", 1_000_000, 3, g=20, h=5),
    "Factors of 350, 60 and 30 levels, against the first alone; 1,000,000 rows": three_factors,
}

if __name__ == "__main__":
    print_header([], "Case", "Time", "Its twin's", "Ratio", "Goal")
    for name, make in CASES.items():
        if " ".join(sys.argv[1:]) in name:
            twins = make()
            hard, easy = (best_time(function, 1)[0] for function in twins[:2])
            print_row(
                name,
                duration(hard),
                duration(easy),
                f"{hard / easy:.2g}" if hard < 10 * easy else f"{hard / easy:.0f}",
                twins.goal or "",
            )
