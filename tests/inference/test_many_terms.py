"""Stepwise selection and average slopes in models that are wide enough for their shortcuts to matter."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from linmod import lm


def skewed(rows, columns):
    rng = np.random.default_rng(0)
    x = 100 + np.exp(0.5 * (rng.normal(size=(rows, 1)) + rng.normal(size=(rows, columns))))
    frame = pd.DataFrame(x, columns=[f"x{number}" for number in range(columns)])
    frame["g"], frame["h"] = rng.choice(list("abc"), rows), rng.choice(list("pqrs"), rows)
    return frame.assign(y=1e6 + x[:, ::3].sum(axis=1) + (frame.g == "a") + rng.normal(size=rows))


@pytest.mark.parametrize("baseline", ["1", "0"])
@pytest.mark.parametrize("start", [["x0"], ["x0", "x1", "x2", "x4", "x5", "h", "poly(x6, 2)"]])
def test_each_step_is_the_best_of_the_separate_fits(baseline, start):
    frame = skewed(120, 8).assign(total=lambda frame: frame.x3 + frame.x7)
    scope = ["x0", "x1", "x2", "x3", "x4", "x5", "x7", "total", "g", "h", "poly(x6, 2)"]

    def fitted(terms):
        return lm(f"y ~ {' + '.join([baseline, *sorted(terms)])}", frame)

    def best_neighbour(terms):
        return min(fitted(terms ^ {term}).aic for term in scope if terms ^ {term})

    terms = set(start)
    path = fitted(terms).step(scope).path
    assert len(path) > 3
    for change, aic in list(path["aic"].items())[1:]:
        assert aic == pytest.approx(best_neighbour(terms), abs=1e-6)
        terms ^= {change[2:]}
        assert aic == pytest.approx(fitted(terms).aic, abs=1e-6)
    assert best_neighbour(terms) > aic - 1e-6


def test_slopes_by_many_groups_never_hold_groups_by_columns():
    groups, levels = 20_000, 500
    rows = np.arange(2 * groups)
    frame = skewed(len(rows), 2).assign(unit=rows // 2, k=pd.Categorical(rows % levels))
    model = lm("y ~ x0 * x1 + k", frame)
    tracemalloc.start()
    table = model.slopes("x0", by="unit")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * groups * levels
    means = frame.groupby("unit").x1.mean().to_numpy()
    np.testing.assert_allclose(table["estimate"], model.coef["x0"] + model.coef["x0:x1"] * means, atol=1e-10)
    last = model.estimate(f"x0 + {means[-1]} * `x0:x1`")
    assert table["stderr"].iloc[-1] == pytest.approx(last["stderr"].iloc[0], rel=1e-9)
