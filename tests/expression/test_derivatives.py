"""Slopes against calculus, and splines with knots on their boundaries."""

import numpy as np
import pandas as pd
import pytest
from support import assert_close

from linmod import LinmodError, lm

INCOME = np.array([0, 0, 1e-9, 0.005, 0.07, 0.14, 0.2, 0.36, 1])
BY_HAND = {
    "log(x + 1)": lambda x, z: 1 / (x + 1),
    "log1p(x)": lambda x, z: 1 / (x + 1),
    "log(x + 2, base=x + 3)": lambda x, z: (1 / (x + 2) - np.log(x + 2) / np.log(x + 3) / (x + 3)) / np.log(x + 3),
    "log10(x + 0.001)": lambda x, z: 1 / (x + 0.001) / np.log(10),
    "asinh(x)": lambda x, z: (1 + x * x) ** -0.5,
    "sqrt(x + 1)": lambda x, z: 0.5 * (x + 1) ** -0.5,
    "I(x^1.5)": lambda x, z: 1.5 * x**0.5,
    "I(z / (x + 1))": lambda x, z: -z / (x + 1) ** 2,
    "I((z + 2)^(x / 1e6))": lambda x, z: (z + 2) ** (x / 1e6) * np.log(z + 2) / 1e6,
    "exp(-x / 1e5):z": lambda x, z: -z * np.exp(-x / 1e5) / 1e5,
    "sin(x):cos(x)": lambda x, z: np.cos(2 * x),
    "ifelse(x > 0, log(x), 0)": lambda x, z: np.divide(1, x, out=0 * x, where=x > 0),
    "pmax(x, 0)": lambda x, z: np.where(x > 0, 1, 0.5),
    "abs(x - 5000)": lambda x, z: np.sign(x - 5000),
    "scale(log(x + 1))": lambda x, z: 1 / (x + 1) / np.log1p(x).std(ddof=1),
    "plus_one(x)": lambda x, z: 1 / (x + 1),
    "np_asinh(x)": lambda x, z: (1 + x * x) ** -0.5,
    "ratio(z, by=x + 1)": lambda x, z: -z / (x + 1) ** 2,
    "square(x)": lambda x, z: 2 * x,
    "yearly(x)": lambda x, z: 2 * np.pi / 365 * np.cos(2 * np.pi * x / 365),
}
ENV = {
    "plus_one": lambda x: np.log(x + 1),
    "np_asinh": np.arcsinh,
    "ratio": lambda top, by: top / by,
    "square": np.square,
    "yearly": lambda x: np.sin(2 * np.pi * x / 365),
}


@pytest.mark.parametrize("top", [5e4, 2.5e5])
@pytest.mark.parametrize("term", BY_HAND)
def test_the_slope_of_each_row_of_a_widely_spread_variable(term, top):
    data = pd.DataFrame({"x": INCOME * top, "z": np.cos(np.arange(9)), "y": np.arange(9) ** 1.2, "row": range(9)})
    model = lm(f"y ~ {term}", data, env=ENV)
    slopes = model.slopes("x", by="row")["estimate"] / model.coef.iloc[1]
    expected = BY_HAND[term](data.x.to_numpy(), data.z.to_numpy())
    tolerance = 1e-7 if term.partition("(")[0] in ENV else 1e-11
    np.testing.assert_allclose(slopes, expected, rtol=tolerance, atol=1e-14)


@pytest.mark.parametrize("term", ["poly(x, 4)", "poly(x, 3, raw=TRUE)", "bs(x, df=6)", "ns(x, 4)", "both(x)"])
def test_the_slope_of_a_basis_is_that_of_its_predictions(frame, term):
    model, points = lm(f"y ~ {term}*h", frame, env={"both": lambda x: np.c_[x**2, np.exp(-x)]}), np.array([0, 2.2, 11])
    above, below = (model.predict({"x": points + step, "h": "yes"}) for step in (1e-5, -1e-5))
    assert_close(model.slopes("x", at={"x": points, "h": "yes"})["estimate"], (above - below) / 2e-5, 1e-7)


@pytest.mark.parametrize(
    ("term", "message"), [("sqrt(k)", "no finite slope in k in rows"), ("floor(k / 2)", "only through steps")]
)
def test_where_there_is_no_slope(frame, term, message):
    with pytest.raises(LinmodError, match=message):
        lm(f"y ~ {term}", frame).slopes("k")


@pytest.mark.parametrize("function", ["bs", "ns"])
@pytest.mark.parametrize("knots", ["0, 5", "5, 15", "0, 5, 15, 15"])
def test_a_knot_on_a_boundary_adds_nothing(function, knots):
    """Its B-spline has no width, so the span is that of the inner knots alone."""
    data = {"x": [0, 0, 2, 3, 5, 8, 9, 12, 15, 15, 15], "y": np.sin(np.arange(11))}
    model, expected = (lm(f"y ~ {function}(x, knots=c({own}))", data) for own in (knots, "5"))
    assert_close(model.fitted, expected.fitted)
    assert_close(model.predict({"x": [-1, 14, 16]}), expected.predict({"x": [-1, 14, 16]}))
