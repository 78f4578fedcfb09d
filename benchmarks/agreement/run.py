"""Fit random small designs in linmod and in R, and count the differences by their cause.

    python benchmarks/agreement/run.py --designs 1000 --seed 0
    python benchmarks/agreement/run.py --family lm --show digits

It needs Rscript on the PATH, with car, emmeans, estimatr, fixest, jsonlite and sandwich.

A cause that starts with "exact" means that 70-digit arithmetic gave linmod's number, or for adjusted p-values SciPy
did. Most others name a change to R's call after which R gave it. A difference that has no known cause is printed in
full, and makes the exit status 1.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from causes import AGREE, UNEXPLAINED, cause_of
from designs import FAMILIES, make_design
from ours import ANSWERS, fit
from referee import Referee

from linmod import LinmodError, LinmodWarning


def answers_from_r(family, designs):
    """For each design, a mapping from quantity to an array, or to an error's text. One process does them all."""
    requests = [
        {"terms": own.terms, "settings": own.settings, "data": own.data.replace({np.nan: None}).to_dict("list")}
        for own in designs
    ]
    with tempfile.TemporaryDirectory() as folder:
        asked, answered = Path(folder, "designs.json"), Path(folder, "answers.json")
        asked.write_text(json.dumps(requests))
        subprocess.run(["Rscript", Path(__file__).with_name("answers.R"), family, asked, answered], check=True)
        return [
            {name: value if isinstance(value, str) else np.array(value, float) for name, value in answers.items()}
            for answers in json.loads(answered.read_text())
        ]


def compare(family, design, in_r):
    """Yield each quantity's name, linmod's answer, and the cause of any difference."""
    try:
        model = fit(design)
    except LinmodError as error:
        yield "refusal", str(error), "both refuse" if "refusal" in in_r else UNEXPLAINED
        return
    if not model.df_resid:
        yield "refusal", None, "no residual degrees of freedom, so not compared"
        return
    if "refusal" in in_r:
        yield "refusal", model.coef, UNEXPLAINED
        return
    referee = Referee(design, model)
    for quantity, answer in ANSWERS[family](design, model).items():
        try:
            ours = np.asarray(answer(), float).ravel("F")
        except LinmodError as error:
            ours = str(error)
        yield quantity, ours, cause_of(quantity, ours, in_r, referee)


def run_family(family, count, seed, show):
    designs = [make_design(family, number, seed) for number in range(count)]
    causes = Counter()
    for number, (design, in_r) in enumerate(zip(designs, answers_from_r(family, designs))):
        for quantity, ours, cause in compare(family, design, in_r):
            causes[cause] += 1
            if cause == UNEXPLAINED or (show and show in cause):
                print(f"{family} {number}, {design.formula}, {quantity}: {cause}")
                print(f"  linmod {ours}\n  R      {in_r.get(quantity)}")
    print(f"\n{family}: {count:,} designs, {causes.total():,} comparisons")
    for cause in sorted(causes, key=lambda cause: (cause != AGREE, -causes[cause])):
        print(f"{causes[cause]:8,}  {cause}", flush=True)
    return causes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--designs", type=int, default=200, help="how many of each family")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--family", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--show", help="also print the differences whose cause contains this text")
    options = parser.parse_args()
    warnings.simplefilter("ignore", LinmodWarning)
    np.set_printoptions(precision=10, linewidth=120)
    results = [run_family(family, options.designs, options.seed, options.show) for family in options.family]
    sys.exit(any(causes[UNEXPLAINED] for causes in results))


if __name__ == "__main__":
    main()
