"""Time fits with absorbed effects, from formula text and a frame to clustered errors, beside their peers.

usage: python benchmarks/absorbed.py [--shapes | --bootstrap] [--only WORD] [--alone]
R's fixest takes part if Rscript is on the PATH.
"""

import argparse
import shutil
import statistics
import warnings
from dataclasses import dataclass

import fereg
import numpy as np
import pandas as pd
from harness import best_time, check_agreement, duration, print_header, print_row, time_in_r

from linmod import lm

PERIODS = 10
EFFECTS = {
    "one": "unit",
    "two": "unit + period",
    "three": "unit + place + period",
    "sales": "unit + place + period",
    "chain": "unit + place + period",
    "movers": "unit + place + period",
}


def places_of_movers(rng, units, count):
    """Places of very unequal size lie along a line. In each period 8% of the units take a short step along it."""
    edges = np.cumsum(1 + rng.pareto(1.5, count))
    moves = rng.binomial(1, 0.08, (units, PERIODS)) * rng.normal(scale=0.004, size=(units, PERIODS))
    positions = rng.uniform(size=(units, 1)) + np.cumsum(moves, axis=1)
    return np.digitize(positions.ravel(), edges[:-1] / edges[-1])


def make_panel(design, rows, slopes, seed=0):
    """Units that are seen about ten times each, at places and in periods. The slopes are correlated with both."""
    rng = np.random.default_rng(seed)
    units = rows // PERIODS
    unit, period = np.repeat(np.arange(units), PERIODS), np.tile(np.arange(PERIODS), units)
    if design == "movers":
        place = places_of_movers(rng, units, units // 5)
    elif design == "chain":  # each unit visits ten neighbouring places on a ring
        place = np.resize(np.arange(units // 23), rows)
    elif design == "sales":  # the rows come in no order, over 52 weeks, and popularity follows a power law
        popularity = (1.0 + np.arange(units // 5)) ** -0.8
        place = rng.choice(len(popularity), rows, p=popularity / popularity.sum())
        unit, period = rng.integers(units, size=rows), rng.integers(52, size=rows)
    else:
        place = rng.integers(units // 23, size=rows)
    shared = rng.normal(size=units)[unit] + rng.normal(size=place.max() + 1)[place]
    frame = pd.DataFrame({"unit": 1000 + unit, "place": 1 + place, "period": 2000 + period})
    frame["y"] = shared + rng.normal(size=52)[period] + rng.normal(size=rows)
    for number in range(slopes):
        frame[f"x{number}"] = rng.normal(10 + 10 * number, size=rows) + shared / 2
        frame["y"] += frame[f"x{number}"]
    return frame


@dataclass
class Workload:
    name: str
    design: str
    rows: int = 1_000_000
    slopes: int = 2
    change: object = None
    more_effects: str = ""
    weights: str | None = None

    @property
    def formula(self):
        return f"y ~ {' + '.join(f'x{n}' for n in range(self.slopes))} | {EFFECTS[self.design]}{self.more_effects}"

    def make(self):
        frame = make_panel(self.design, self.rows, self.slopes)
        return frame if self.change is None else self.change(frame)


def with_text_ids(frame):
    return frame.assign(unit="u" + frame.unit.astype(str), place="p" + frame.place.astype(str))


def with_long_ids(frame):
    return frame.assign(unit=frame.unit * 7_919_003, place=frame.place * 104_729)


def shuffled(frame):
    return frame.sample(frac=1, random_state=0, ignore_index=True)


def with_weights(frame):
    return frame.assign(w=np.random.default_rng(1).lognormal(size=len(frame)))


def with_jobs(frame):
    return frame.assign(job=np.random.default_rng(1).integers(500, size=len(frame)))


MAIN = [Workload(design, design) for design in EFFECTS]
SHAPES = [
    Workload("three, text ids", "three", change=with_text_ids),
    Workload("three, long ids", "three", change=with_long_ids),
    Workload("two, shuffled", "two", change=shuffled),
    Workload("movers, shuffled", "movers", change=shuffled),
    Workload("three, weights", "three", change=with_weights, weights="w"),
    Workload("three, 10 slopes", "three", slopes=10),
    Workload("three, and a fourth factor", "three", change=with_jobs, more_effects=" + job"),
    Workload("movers, and a fourth factor", "movers", change=with_jobs, more_effects=" + job"),
    Workload("two, 5,000 rows", "two", rows=5000),
    Workload("three, 5,000 rows", "three", rows=5000),
    Workload("movers, 50,000 rows", "movers", rows=50_000),
    Workload("three, 10,000,000 rows", "three", rows=10_000_000),
]


def first_slope(coef, stderr):
    return [coef["x0"], stderr["x0"]]


def time_workload(workload, alone):
    """Prints a row, and returns the ratio to fereg."""
    frame, formula, weights = workload.make(), workload.formula, workload.weights

    def ours():
        model = lm(formula, frame, cluster="unit", weights=weights)
        return first_slope(model.coef, model.stderr)

    def theirs():
        model = fereg.feols(formula, frame, vcov={"CRV1": "unit"}, weights=weights)
        return first_slope(model.coef(), model.se())

    own, answer = best_time(ours)
    rust, found = best_time(theirs)
    # The peers count the degrees of freedom of unconnected levels less exactly, which moves the fourth digit.
    check_agreement("fereg", answer, found, 1e-2)
    in_r = None
    if not alone and shutil.which("Rscript"):
        in_r, found = time_in_r("fixest", formula, frame, weights, "x0", cluster="unit")
        check_agreement("fixest", answer, found, 1e-2)
    ratios = [f"{peer / own:.2f}x" if peer else "" for peer in (in_r, rust)]
    print_row(workload.name, duration(own), duration(in_r), duration(rust), *ratios)
    return rust / own


def time_bootstrap():
    import pyfixest

    print_header(["pyfixest", "wildboottest"], "Absorbed", "linmod", "pyfixest", "Ratio")
    frame = make_panel("two", 200_000, 2).assign(state=lambda d: d.unit % 50)
    frame["y"] -= frame.x0

    for effects in ("period", "state + period"):
        formula = f"y ~ x0 + x1 | {effects}"

        def ours(formula=formula):
            return lm(formula, frame, cluster="state").test("x0 = 0", bootstrap=9999).p_value

        def theirs(formula=formula):
            model = pyfixest.feols(formula, frame, vcov={"CRV1": "state"})
            return model.wildboottest(param="x0", reps=9999, seed=0)["Pr(>|t|)"]

        (own, p_value), (peer, found) = best_time(ours), best_time(theirs)
        if abs(p_value - float(found)) > 0.03:  # four times the noise of two sets of draws
            raise SystemExit(f"pyfixest disagrees with linmod: {found} against {p_value}")
        print_row(effects, duration(own), duration(peer), f"{peer / own:.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", action="store_true", help="other kinds and sizes of data")
    parser.add_argument("--bootstrap", action="store_true", help="a fit and 9,999 draws of the wild bootstrap")
    parser.add_argument("--only", default="", help="only workloads with this in their names")
    parser.add_argument("--alone", action="store_true", help="leave R out")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.bootstrap:
        time_bootstrap()
        return
    print_header(["fereg"], "Design", "linmod", "fixest", "fereg", "Against fixest", "Against fereg")
    workloads = [workload for workload in (SHAPES if arguments.shapes else MAIN) if arguments.only in workload.name]
    ratios = [time_workload(workload, arguments.alone) for workload in workloads]
    print(f"\nGeometric mean against fereg: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
