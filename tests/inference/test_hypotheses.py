import numpy as np
import pytest
from scipy import stats
from support import assert_close

from linmod import FormulaError, LinmodError, LinmodWarning, anova, lm


def test_every_name_can_be_typed_as_the_summary_prints_it(frame):
    odd = frame.assign(g=frame.g.map({"north": "a", "south": "b - c]", "west": "<d=`e>"}), **{"my z": frame.z})
    model = lm('y ~ C(g)*x + I(x^2) + `my z` + poly(w, 2) + cut(k, 3) + C(h, ref = "yes") + log(w)', odd)
    for name, estimate in model.coef.items():
        assert_close(model.test(f"{name} = 0").p_value, model.p_values[name])
        assert_close(model.estimate(f"2*{name} - 1")["estimate"], [2 * estimate - 1])


def test_names_may_differ_in_spacing_and_order(wages):
    model = lm("wage ~ C(sex)*educ + I(exper^2)", wages)
    assert_close(
        model.estimate("educ : C(sex)[T.male]", "I(exper ** 2)", "(Intercept)")["estimate"], model.coef.iloc[[4, 3, 0]]
    )


def test_a_terms_name_tests_the_whole_term(frame):
    model = lm("y ~ x + g*z", frame)
    assert_close(model.test("g:z").statistic, model.anova().loc["g:z", "statistic"])
    joint = model.test("g[T.south]", "g[T.west]", "x = 1")
    assert_close(model.test("g", "x = 1").statistic, joint.statistic)
    assert joint.df == (3, 113) and joint.critical_value(0.01) == pytest.approx(stats.f.isf(0.01, 3, 113))


def test_restrictions_match_the_restricted_fit(frame):
    model, restricted = lm("y ~ x + z + k", frame), lm("y ~ I(x + 2*z) + offset(0.1*k)", frame)
    expected = (restricted.ss_resid - model.ss_resid) / 2 / model.sigma**2
    assert_close(model.test("z = 2*x", "k == 1/10", "z/2 + k = x + 0.1").statistic, expected)


def test_a_term_with_an_empty_cell_is_its_printed_coefficients(frame):
    model = lm("y ~ g*h", frame.query("g != 'north' or h != 'no'"))
    assert_close(model.test("g").statistic, model.test(["g[T.south]", "g[T.west]"]).statistic)


def test_arithmetic_that_looks_like_a_coefficient_warns(frame):
    with pytest.warns(LinmodWarning, match=r"coefficient I\(x\^2\)"):
        lm("y ~ x + I(x^2)", frame).estimate("-x / (2*x^2)")


def test_one_sided(frame):
    model = lm("y ~ x", frame)
    t = (model.coef["x"] - 0.9) / model.stderr["x"]
    greater, less = (model.test("x = 0.9", alternative=side) for side in ("greater", "less"))
    assert_close([greater.statistic, greater.p_value, less.p_value], [t, stats.t.sf(t, 118), stats.t.cdf(t, 118)])
    assert_close([greater.critical_value(), less.critical_value()], stats.t.ppf([0.95, 0.05], 118))


def test_the_delta_method(frame):
    model = lm("y ~ x + z", frame)
    _, x, z = model.coef
    gradient = np.array([0, np.exp(x) * z**x * (1 + np.log(z)), np.exp(x) * x * z ** (x - 1) - 0.5 / np.sqrt(z)])
    expected = [np.exp(x) * z**x - np.sqrt(z), np.sqrt(gradient @ model.vcov @ gradient)]
    assert_close(model.estimate("exp(x) * z^x - sqrt(z)").iloc[0, :2], expected)


@pytest.mark.parametrize(
    ("restrictions", "message"),
    [
        (["g[T.wst] = 0"], r"Did you mean 'g\[T.west\]'"),
        (["x*z = 1"], "not linear"),
        (["x > 0"], "alternative="),
        (["x - x = 1"], "restricts no coefficient"),
        (["x = 0", "x = 1"], "contradict"),
        (["I(2*x) = 0"], "aliased"),
    ],
)
def test_bad_restrictions(frame, restrictions, message):
    with pytest.raises(FormulaError, match=message):
        lm("y ~ x + z + g + I(2*x)", frame).test(*restrictions)


def test_a_one_sided_test_takes_one_restriction(frame):
    with pytest.raises(LinmodError, match="single"):
        lm("y ~ g", frame).test("g", alternative="less")


def test_a_variables_name_tests_every_term_that_reads_it(frame):
    model = lm("y ~ x*C(g) + log(w) + I(w^2)", frame)
    assert_close(model.test("g").statistic, anova(model.update(". ~ x + log(w) + I(w^2)"), model).statistic.iloc[1])
    assert_close(model.test("w").statistic, anova(model.update(". ~ x*C(g)"), model).statistic.iloc[1])
    assert_close(model.test("x").statistic, model.t_values["x"] ** 2)


@pytest.mark.parametrize(("unit", "multiple"), [(1e30, "1e-300"), (1e-4, "1e308")])
def test_any_multiple_of_a_restriction_has_the_same_test(unit, multiple):
    model = lm("y ~ x", {"x": np.array([-1, 0, 1, 2]) * unit, "y": np.array([1, 3, 2, 5]) * unit / 100})
    assert_close(model.test(f"{multiple}*x = 0").p_value, model.p_values["x"])
