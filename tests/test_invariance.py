"""An answer never depends on an accident: the names of levels, a column's units or storage type, or the container."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close

from linmod import lm

FORMULAS = [
    "x + z + g",
    "x + g*z + h",
    "x + g*h + log(w)",
    "0 + g + x + h:z",
    "x + size + g + C(firm)",
    "x + g + kind/C(firm)",
    "x + kind*g + C(firm) + I(z^2)",
    "x + g + h:ns(z, 2) + I(share <= 0.3)",
]
COVARIANCES = [{}, {"weights": "w"}, {"vcov": "HC3"}, {"cluster": "site"}, {"cluster": "site + firm"}]
CASES = {"terms": st.sampled_from(FORMULAS), "options": st.sampled_from(COVARIANCES), "seed": st.integers(0, 999)}


def study(seed):
    """Unbalanced, with firms nested in kinds. Every number has few enough digits for float32 to hold it."""
    rng, rows = np.random.default_rng(seed), 240
    firm = rng.permutation(rows) % 11
    frame = pd.DataFrame(
        {
            "x": rng.integers(10, 99, rows),
            "z": rng.integers(-64, 64, rows) / 16,
            "w": rng.integers(1, 9, rows) / 4,
            "share": rng.integers(1, 9, rows) / 10,
            "g": rng.choice(["north", "south", "west"], rows),
            "h": rng.choice(["no", "yes"], rows),
            "site": rng.integers(0, 25, rows),
            "firm": firm,
            "kind": np.where(firm < 4, "old", "new"),
            "size": firm**2 / 8,
        }
    )
    return frame.assign(y=frame.x / 9 + frame.z + rng.normal(size=11)[firm] + rng.normal(size=rows))


def answers(terms, data, options, unit=1.0, names=None):
    """What should not change, with x in its first units and the levels of g under their first names."""
    model = lm(f"y ~ {terms}", data, **options)
    tests = [model.anova(kind)[["df", "statistic", "p_value"]] for kind in (1, 2, 3)]
    per_x = [table[["estimate", "stderr"]] * unit for table in (model.tidy().loc[["x"]], model.slopes("x"))]
    means = model.means("g")[["estimate", "stderr"]].rename(index=names or {}).sort_index()
    return [*tests, *per_x, means, np.sort(model.pairwise("g")["p_value"]), model.glance()[["r_squared", "aic"]]]


def assert_same_answers(actual, expected, rtol=1e-7):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours, theirs, rtol)


@settings(max_examples=40)
@given(**CASES)
def test_relabelled_levels(terms, options, seed):
    frame, rng = study(seed), np.random.default_rng(seed)
    names = dict(zip(rng.permutation(["a", "b", "c"]).tolist(), ["north", "south", "west"]))
    relabelled = frame.assign(
        g=frame.g.map({old: new for new, old in names.items()}),
        h=frame.h.map({"no": "z", "yes": "y"}),
        kind=frame.kind.map({"old": "first", "new": "second"}),
        firm=rng.permutation(11)[frame.firm] - 5,
        site=[f"s{site * 7 % 25}" for site in frame.site],
    )
    assert_same_answers(answers(terms, relabelled, options, names=names), answers(terms, frame, options))


@settings(max_examples=30)
@given(**CASES, units=st.tuples(*[st.sampled_from([1e-9, 0.01, 3.7, 1e12])] * 3))
def test_rescaled_columns(terms, options, seed, units):
    frame = study(seed)
    rescaled = frame.assign(x=frame.x * units[0], z=frame.z * units[1], size=frame["size"] * units[2])
    assert_same_answers(answers(terms, rescaled, options, units[0]), answers(terms, frame, options))


@settings(max_examples=30)
@given(
    **CASES,
    whole=st.sampled_from(["int8", "uint64", "Int16", "float32", "object", "int32[pyarrow]"]),
    real=st.sampled_from(["float32", "Float32", "Float64", "object", "float[pyarrow]"]),
    text=st.sampled_from(["category", "object", "string", "string[pyarrow]"]),
)
def test_storage_types(terms, options, seed, whole, real, text):
    frame = study(seed)
    types = {"x firm site": whole, "z w share size": real, "g h kind": text}
    stored = frame.astype({name: kind for names, kind in types.items() for name in names.split()})
    assert_same_answers(answers(terms, stored, options), answers(terms, frame, options))


CONTAINERS = {
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "lists": lambda frame: frame.to_dict("list"),
    "records": lambda frame: frame.to_records(index=False),
    "index": lambda frame: frame.set_index(["firm", "g"]),
    "shuffled": lambda frame: frame.sample(frac=1, random_state=0),
    "dask": lambda frame: dd.from_pandas(frame.sort_values("firm", ignore_index=True), npartitions=3),
}


@settings(max_examples=30)
@given(**CASES, container=st.sampled_from(list(CONTAINERS)))
def test_containers(terms, options, seed, container):
    frame = study(seed)
    with dask.config.set(scheduler="synchronous"):
        assert_same_answers(answers(terms, CONTAINERS[container](frame), options), answers(terms, frame, options))
