"""Time each hard case against its easy twin. The ratio shows a cliff that no peer is needed to see.

usage: python benchmarks/twins.py [WORD]
"""

import sys
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from harness import best_time, duration, make_frame, print_header, print_row

from linmod import Model, lm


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


def cr2(rows, clusters):
    frame = make_frame(rows, 1, a=350, firm=clusters)
    return Twins(*(fitting("y ~ x0 + a", frame, cluster="firm", vcov=kind) for kind in ("CR2", "CR1")), 20)


def stepwise():
    frame = make_frame(5000, 150)
    frame["y"] = frame.iloc[:, :150:5].sum(axis=1) + make_frame(5000, 0, seed=1).y
    return Twins(lambda: lm(slopes(150), frame).step(), fitting(slopes(150), frame), 20)


def printing():
    frame = make_frame(200_000, 1, a=2000, firm=5000)
    fit = partial(lm, "y ~ x0 + a", frame, cluster="firm")
    # A model remembers its standard errors, and a copy starts without them.
    fitted = fit()._estimate
    return Twins(lambda: str(Model(fitted._replace(inference=replace(fitted.inference))).summary()), fit, 0.5)


def thousand_levels(**options):
    frame = make_frame(200_000, 1, a=1000, firm=5000, year=200)
    return Twins(fitting("y ~ x0 + a", frame, **options), fitting("y ~ x0 + a", frame, cluster="firm"), None)


def after_fit(call, formula, rows, numeric, **factors):
    frame = make_frame(rows, numeric, **factors)
    return Twins(partial(call, lm(formula, frame)), fitting(formula, frame), None)


def basis(term):
    frame = make_frame(1_000_000, 8)
    return Twins(fitting(f"y ~ {term}", frame), fitting(slopes(8), frame), None)


CASES = {
    "90 columns with means from 3 to 92, against the same centred; 150,000 rows": uncentred,
    "A tight fit against a loose one; 1,000,000 rows, 8 columns": partial(tight, slopes(8), 1_000_000, 8),
    "The same with interactions": partial(tight, "y ~ g*x0 + h*x1 + x2", 1_000_000, 3, g=20, h=5),
    "Factors of 350, 60 and 30 levels, against the first alone; 1,000,000 rows": three_factors,
    "CR2 against CR1, with 350 levels; 20,000 rows in 50 clusters": partial(cr2, 20_000, 50),
    "The same in 200 clusters": partial(cr2, 20_000, 200),
    "The same with 1,000,000 rows in 50 clusters": partial(cr2, 1_000_000, 50),
    "step over 150 columns, against one fit; 5,000 rows": stepwise,
    "Printing a clustered summary of 2,000 levels, against its fit": printing,
    "Two-way clusters against one-way, with 1,000 levels; 200,000 rows": partial(
        thousand_levels, cluster="firm + year"
    ),
    "Newey-West against the same": partial(thousand_levels, vcov="HAC"),
    "diagnose against its fit; 1,000 levels, 20,000 rows": partial(
        after_fit, Model.diagnose, "y ~ x0 + x1 + a", 20_000, 2, a=1000
    ),
    "The same with 8 columns and 1,000,000 rows": partial(after_fit, Model.diagnose, slopes(8), 1_000_000, 8),
    "slopes against its fit; 300 columns, 20,000 rows": partial(after_fit, Model.slopes, slopes(300), 20_000, 300),
    "A spline of 8 columns, against 8 plain ones; 1,000,000 rows": partial(basis, "bs(x0, df=8)"),
    "poly of degree 8, against the same": partial(basis, "poly(x0, 8)"),
}

if __name__ == "__main__":
    print_header([], "Case", "Time", "Its twin's", "Ratio", "Goal")
    for name, make in CASES.items():
        if " ".join(sys.argv[1:]) in name:
            twins = make()
            hard, easy = (best_time(function, 0.4)[0] for function in twins[:2])
            print_row(
                name,
                duration(hard),
                duration(easy),
                f"{hard / easy:.2g}" if hard < 10 * easy else f"{hard / easy:.0f}",
                twins.goal or "",
            )
