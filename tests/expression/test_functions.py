import numpy as np
import pandas as pd
import pytest
from support import assert_close

from linmod import DataError, FormulaError, LinmodError, lm


def columns(term, data, new=None, **options):
    """The term's design columns; a vector if there is only one."""
    return lm(f"y ~ {term}", data, **options).design_matrix(new).to_numpy()[:, 1:].squeeze()


EXPECTED = {
    **{f"{name}(x)": lambda d, name=name: getattr(np, name)(d.x)
       for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "sin", "cos", "floor")},
    "np.abs(z)": lambda d: abs(d.z),
    "log(x, base=3)": lambda d: np.log(d.x) / np.log(3),
    "round(x, 1)": lambda d: d.x.round(1),
    "round(k / 2)": lambda d: [round(k / 2) for k in d.k],
    "pmin(x, k, 5)": lambda d: [min(x, k, 5) for x, k in zip(d.x, d.k)],
    "pmax(z, 0)": lambda d: d.z.clip(0),
    "ifelse(z > 0, log(z), 0)": lambda d: np.log(d.z.where(d.z > 0, 1)),
    "ifelse(z > 0, 'b', 'a')": lambda d: d.z > 0,
    "I(x - z - k / 2 * w)": lambda d: d.x - d.z - d.k / 2 * d.w,
    "I(-x^2 + 2**-z + w^2^0.5)": lambda d: -(d.x**2) + 2**-d.z + d.w**2**0.5,
    "I(k^20)": lambda d: [float(int(k) ** 20) for k in d.k],
    "I(-k %% 7)": lambda d: -d.k % 7,
    "I(k < 9 | k >= 20 & !z > 0)": lambda d: (d.k < 9) | ((d.k >= 20) & (d.z <= 0)),
    "I((k <= 9) + (k != 3) + (g == 'west') + TRUE)": lambda d: 1 + (d.k <= 9) + (d.k != 3) + (d.g == "west"),
    "I(g %in% c('north', 'west'))": lambda d: d.g != "south",
    "I(k %in% [1, 2, 3])": lambda d: d.k.between(1, 3),
    "lag(x, 2)": lambda d: d.x[:-2],
    "diff(x)": lambda d: np.diff(d.x),
    "scale(x)": lambda d: (d.x - d.x.mean()) / d.x.std(),
    "center(x)": lambda d: d.x - d.x.mean(),
    "I((x - median(x)) / sd(z) + min(x) * max(z))": lambda d: (d.x - d.x.median()) / d.z.std() + d.x.min() * d.z.max(),
    "poly(x, 2, raw=TRUE)": lambda d: np.c_[d.x, d.x**2],
    "cut(k, c(-1, 10, Inf))": lambda d: d.k > 10,
    "cut(k, c(0, 10, Inf), right=FALSE)": lambda d: d.k >= 10,
    "factor(k %% 3)": lambda d: np.c_[d.k % 3 == 1, d.k % 3 == 2],
    "C(h, ref='yes')": lambda d: d.h == "no",
    "C(h, Treatment('yes'))": lambda d: d.h == "no",
    "C(h, levels=['yes', 'no'])": lambda d: d.h == "no",
    "C(g, contr.sum)": lambda d: np.c_[d.g == "north", d.g == "south"] * 1 - np.c_[d.g == "west"],
    "C(g, helmert)": lambda d: [{"north": (-1, -1), "south": (1, -1), "west": (0, 2)}[g] for g in d.g],
    "C(g, poly, levels=['west', 'north', 'south'])":
        lambda d: np.array([{"west": (-1, 1), "north": (0, -2), "south": (1, 1)}[g] for g in d.g]) / np.sqrt([2, 6]),
    "asinh(z)": lambda d: np.log(d.z + np.sqrt(d.z**2 + 1)),
    "I(x - quantile(x, 0.9))": lambda d: d.x - d.x.quantile(0.9),
    "cut(x, quantile(x, c(0, 0.3, 1)), include.lowest=TRUE)": lambda d: d.x > d.x.quantile(0.3),
    "as.numeric(factor(k))": lambda d: d.k,
    "as.numeric(z > 0)": lambda d: d.z > 0,
    "as.numeric(C(g, levels=['west', 'north', 'south']))": lambda d: d.g.map({"west": 1, "north": 2, "south": 3}),
    "interaction(h, z > 0)": lambda d: np.eye(4)[(d.h == "yes") + 2 * (d.z > 0)][:, 1:],
}  # fmt: skip


@pytest.mark.parametrize("term", EXPECTED)
def test_values(frame, term):
    assert_close(columns(term, frame, time="row()"), EXPECTED[term](frame))


def test_offset(frame):
    assert_close(lm("y ~ x + offset(2*z)", frame).coef, np.polyfit(frame.x, frame.y - 2 * frame.z, 1)[::-1])


def test_poly_is_the_orthonormalised_powers(frame):
    q, r = np.linalg.qr(np.vander(frame.x, 4, increasing=True))
    assert_close(columns("poly(x, 3)", frame), (q * np.sign(r.diagonal()))[:, 1:])


def test_splines_and_cut_match_r():
    data = pd.DataFrame({"x": [1, 2, 4, 7, 8, 11, 15, 20], "y": [3, 1, 4, 1, 5, 9, 2, 6]})
    natural = [  # predict(ns(x, df=3), c(0, 5, 25)), by column
        [0.071560536499304425, -0.13110303662354028, -0.78947368421052599],
        [-0.17890134124826104, 0.56167572021382151, 0.47368421052631504],
        [0.1073408047489566, -0.33700543212829281, 1.3157894736842111],
    ]
    assert_close(columns("ns(x, df=3)", data, {"x": [0, 5, 25]}).T, natural)
    cubic = [0, 0.1796491228070175, 0.53146198830409352, 0.28088888888888897, 0.008]  # predict(bs(x, df=5), 12)
    assert_close(columns("bs(x, df=5)", data, {"x": [12]}), cubic)
    assert list(lm("y ~ cut(x, 3)", data).coef.index[1:]) == ["cut(x, 3)[T.(7.33,13.7]]", "cut(x, 3)[T.(13.7,20]]"]


@pytest.mark.parametrize(
    "term", ["exp(scale(log(x / max(x))))", "poly(center(x)^2, 2)", "ns(scale(x), 3)", "I(x > median(x))", "cut(x, 3)"]
)
def test_what_is_learned_is_frozen_at_any_depth(frame, term):
    assert_close(columns(term, frame, frame[:3]), columns(term, frame)[:3])


def test_learning_skips_subset_and_zero_weights_but_not_incomplete_rows(frame):
    data = frame.assign(y=frame.y.mask(frame.k < 5), x=frame.x.mask(frame.k == 7))
    for options in ({"subset": "z > 0"}, {"weights": "pmax(z, 0)"}):
        assert_close(columns("center(x)", data, {"x": [0]}, **options), -data.x[data.z > 0].mean())


def test_lag_sees_rows_that_subset_drops(frame):
    assert_close(columns("lag(x)", frame, time="row()", subset="z > 0"), frame.x.shift()[frame.z > 0].dropna())


@pytest.mark.parametrize("term", ["sqrt(z)", "log(pmax(z, 0))", "lag(sqrt(z))", "scale(log(z))"])
def test_nan_made_by_a_function_is_an_error_but_missing_is_not(frame, term):
    with pytest.raises(DataError, match="infinite or undefined"):
        lm(f"y ~ {term}", frame, time="row()")
    positive = frame.z.where(frame.z > 0)
    assert lm(f"y ~ {term}", frame.assign(z=positive), time="row()").nobs == positive.shift(int("lag" in term)).count()


def test_a_value_on_an_unused_row_is_no_error(frame):
    assert_close(columns("log(z)", frame, subset="z > 0"), np.log(frame.z[frame.z > 0]))


def test_env_gives_values_arrays_and_functions_after_the_data(frame):
    env = {"p": 3, "x": 0, "v": frame.z.to_numpy(), "f": lambda values, by: values * by}
    assert_close(columns("f(x^p, by=2) + v", frame, env=env), np.c_[2 * frame.x**3, frame.z])


def test_a_list_as_long_as_the_data_is_still_a_list_after_in(frame):
    assert_close(columns("I(k %in% ks)", frame, env={"ks": list(range(9, 9 + len(frame)))}), frame.k >= 9)


def test_the_callers_variables_are_not_seen(frame):
    power = 2
    with pytest.raises(FormulaError, match="no column 'power'"):
        lm(f"y ~ I(x^power + {power})", frame)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("lag(x, max(k))", "fixed value"),
        ("diff(x, 0/0)", "whole number"),
        ("cut(x, c(Inf, Inf))", "not distinct"),
        ("cut(x, quantile(0*x, c(0, 0.5, 1)))", "tied values"),
        ("cut(x, c(-1e308, 1e308))", "one level"),
        ("scale(x, Inf)", "too large"),
        ("log(c(x, z))", "not columns"),
        ("I(x + ragged)", "flat list"),
        ("log(g)", "holds text"),
    ],
)
def test_odd_arguments(frame, term, message):
    with pytest.raises(LinmodError, match=message):
        lm(f"y ~ {term}", frame, time="row()", env={"ragged": [[1], [1, 2]]})


@pytest.mark.parametrize("argument", ["center", "scale"])
@pytest.mark.parametrize("values", [[], [1, 2]])
def test_scale_takes_one_centre_and_one_scale(frame, argument, values):
    with pytest.raises(FormulaError, match=f"{argument} must be TRUE, FALSE or one number"):
        lm(f"y ~ scale(x, {argument}=values)", frame, env={"values": values})


@pytest.mark.parametrize("term", ["pmin(bs(z))", "pmax(poly(z, 2))"])
def test_an_extreme_of_a_basis_is_refused(frame, term):
    with pytest.raises(FormulaError, match="several columns"):
        lm(f"y ~ {term}", frame)
