"""Grouped data of awkward kinds, and the model with dummies that an absorbed one must equal."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from hypothesis import strategies as st

from linmod import lm


def make_panel(kind, units=30, seed=0):
    """Units `a`, seen an uneven number of times at places `b` in periods `t`, with `region` a grouping of units."""
    rng = np.random.default_rng(seed)
    a = np.arange(units).repeat(rng.integers(1, 8, units))
    rows, places = len(a), max(4, units // 3)
    b = {
        "crossed": rng.integers(0, places, rows),
        "unconnected": 3 * rng.integers(0, places // 2, rows) + a % 3,
        "nested": a // 3,
        "chain": (a // 3 + rng.integers(0, 2, rows)),
        "cohorts": rng.integers(0, places, rows),
    }[kind]
    t = rng.integers(0, 5, rows)
    if kind == "cohorts":
        b = t + a % places  # age is the period less the cohort, which no graph of two factors shows
    effects = rng.normal(size=units)[a] + rng.normal(size=b.max() + 1)[b] + t / 3
    frame = pd.DataFrame({"a": a + 100, "b": [f"p{place}" for place in b], "t": 2000 + t, "region": a % 7})
    frame["x"] = 50 + effects + rng.normal(size=rows)
    frame["z"] = rng.lognormal(size=rows)
    frame["g"] = rng.choice(["north", "south", "west"], rows)
    frame["c"] = rng.integers(0, 8, rows)
    frame["w"] = rng.uniform(0.2, 5, rows)
    frame["y"] = frame.x / 2 - frame.z + (frame.g == "west") + effects + rng.normal(size=rows) * (1 + frame.z / 3)
    return frame.sample(frac=1, random_state=seed)


KINDS = ["crossed", "unconnected", "nested", "chain", "cohorts"]


class Case(NamedTuple):
    kind: str
    terms: str
    effects: str
    weights: str | None = None
    seed: int = 0
    units: int = 30

    def frame(self):
        return make_panel(self.kind, self.units, self.seed)

    def absorbed(self, **options):
        return lm(f"y ~ {self.terms} | {self.effects}", self.frame(), weights=self.weights, **options)

    def dummies(self, **options):
        frame = without_singletons(self.frame(), self.effects)
        return lm(f"y ~ {as_dummies(self.effects)} + {self.terms}", frame, weights=self.weights, **options)


cases = st.builds(
    Case,
    st.sampled_from(KINDS),
    st.sampled_from(["x", "x + z", "x + g", "g*x + z", "C(g, sum) + log(z) + x", "x + z + offset(z/2)"]),
    st.sampled_from(["a", "t", "a + t", "b + a", "a + b + t", "a + region + t", "a + region:t", "b + c + t + region"]),
    st.sampled_from([None, "w"]),
    st.integers(0, 1000),
    st.just(45),
)


def as_dummies(effects):
    terms = effects.split(" + ")
    return " + ".join(f"interaction({term.replace(':', ', ')})" if ":" in term else f"C({term})" for term in terms)


def without_singletons(frame, effects):
    while True:
        is_alone = np.any([~frame.duplicated(term.split(":"), keep=False) for term in effects.split(" + ")], axis=0)
        if not is_alone.any():
            return frame
        frame = frame[~is_alone]


def indicators(frame, effects):
    return np.hstack(
        [
            np.eye(len(frame))[frame.groupby(term.split(":")).ngroup()][:, : frame.groupby(term.split(":")).ngroups]
            for term in effects.split(" + ")
        ]
    )
