"""The route by cross-tabulations gives the fit that Householder's QR does, or steps aside."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from support import assert_close, assert_same_fit

import linmod
from linmod import lm
from linmod.linalg import reduction


def three_factors(rows=4000):
    rng = np.random.default_rng(3)
    a, b = rng.zipf(1.3, rows) % 40, rng.integers(0, 12, rows)
    a[a == 0] = 1
    a[:2] = 0  # a rare baseline
    frame = pd.DataFrame({"a": a, "b": b, "c": rng.integers(0, 5, rows), "region": a // 10})
    frame = frame.astype("category").assign(x=rng.lognormal(size=rows) + 1e4 + a, w=rng.lognormal(size=rows))
    return frame.assign(size=0.1 * a + b / 3 + 1e3, y=frame.x / 3 + np.sin(a) + b + rng.normal(size=rows))


def by_route(is_tabulated, formula, data, **options):
    """The model, and whether cross-tabulations gave every triangle."""
    outcomes = []
    real = reduction.factor_by_crosstabs

    def noting(*arguments):
        outcomes.append(real(*arguments))
        return outcomes[-1]

    with (
        mock.patch.object(reduction, "prefers_crosstabs", lambda layout, _: is_tabulated and layout.indicator_blocks),
        mock.patch.object(reduction, "factor_by_crosstabs", noting),
    ):
        return lm(formula, data, **options), bool(outcomes) and all(own is not None for own in outcomes)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "terms",
    [
        "x + a + b + c",
        "0 + a + b + x",
        "a + b*c + x:c",
        "C(a, sum) + C(b, helmert) + x",
        "region + a + b + x",  # nested
        "size + a + b + x + I(2*x + size)",  # numbers that the factors explain
        "a*c + b",  # empty cells
        "a + b",
    ],
)
def test_the_same_fit(terms, weights):
    frame = three_factors()
    model, was_tabulated = by_route(True, f"y ~ {terms}", frame, weights=weights)
    expected, _ = by_route(False, f"y ~ {terms}", frame, weights=weights)
    assert was_tabulated
    assert model.aliased == expected.aliased
    assert_same_fit(model, expected)
    assert_close(model.anova(), expected.anova())


def test_blocks_may_lack_levels(tmp_path):
    frame = three_factors().sort_values("a")
    frame.astype({"a": str, "b": str}).assign(a=lambda d: "a" + d.a, b=lambda d: "b" + d.b).to_parquet(
        tmp_path / "d.parquet"
    )
    with mock.patch("linmod.sample.survey.condenses_in_first_pass", lambda *_: False):
        model, was_tabulated = by_route(True, "y ~ x + a + b", linmod.scan(tmp_path / "d.parquet", batch_rows=1500))
    assert was_tabulated
    assert_same_fit(model, by_route(False, "y ~ x + a + b", tmp_path / "d.parquet")[0])


@pytest.mark.parametrize(("terms", "weights"), [("x + a + b", "w^12"), ("x + a + link", None)])
def test_extreme_weights_and_weak_links_go_another_way(terms, weights):
    frame = three_factors(40_000)
    frame["link"] = (frame.a.astype(int) < 20).astype(str)
    frame.loc[5, "link"] = str(frame.link[5] != "True")
    model, was_tabulated = by_route(True, f"y ~ {terms}", frame, weights=weights)
    assert not was_tabulated
    assert_same_fit(model, by_route(False, f"y ~ {terms}", frame, weights=weights)[0])
