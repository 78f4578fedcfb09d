"""Anova tables, nested models and the selection of terms."""

import numpy as np
import pytest
from support import assert_close, assert_same_fit

from linmod import LinmodError, LinmodWarning, anova, lm


@pytest.mark.parametrize("kind", [2, 3])
@pytest.mark.parametrize("empty_cell", [False, True])
def test_marginal_tables_ignore_coding_and_order(frame, kind, empty_cell):
    data = frame.query("g != 'west' or h != 'yes'") if empty_cell else frame
    expected = lm("y ~ g*h + g*x", data).anova(kind)
    for g, h in (("C(g, ref='west')", "C(h, sum)"), ("C(g, helmert)", "C(h, ref='yes')")):
        assert_close(lm(f"y ~ {h}*{g} + {g}*x", data).anova(kind).iloc[[1, 0, 2, 3, 4, 5]], expected)


def test_empty_nested_cells_do_not_swallow_another_term(frame):
    model = lm("y ~ h/g + x", frame.query("h == 'no' or g == 'south'"))
    assert_close(model.anova(3).loc["x", ["df", "statistic"]], [1, model.t_values["x"] ** 2])


def test_a_large_mean_costs_type_two_no_digits(frame):
    far = frame.assign(x=frame.x + 1e6)
    assert_close(lm("I(y + 1e6) ~ g/x", far).anova(2), lm("y ~ g/x", far).anova(2), 1e-7)


def test_partial_eta_squared(frame):
    model = lm("y ~ g + x", frame)
    shares = [1 - model.ss_resid / model.update(f". ~ . - {term}").ss_resid for term in ("g", "x")]
    assert_close(model.anova(2, eta_squared=True)["partial_eta_sq"], [*shares, np.nan])


@pytest.mark.parametrize(
    "terms",
    [
        ["1", "x", "x + g", "x*g"],
        ["0 + x", "x + g", "0 + C(g, sum)*x"],
        ["x", "poly(x, 3)", "bs(x, df=5)"],
        ["I(x + z) + offset(k/9)", "x + z + k"],
        ["I(g == 'west')", "g", "g:h"],
    ],
)
def test_nested_models_in_any_order(frame, terms):
    models = [lm(f"y ~ {part}", frame, weights="w") for part in terms]
    table = anova(*models[::-1])
    gained, df = -np.diff([m.ss_resid for m in models]), -np.diff([m.df_resid for m in models])
    assert_close(table["statistic"], [np.nan, *(gained / df / models[-1].sigma ** 2)])


def test_what_cannot_be_compared(frame):
    large = lm("y ~ x + z", frame[1:])
    others = {
        "not nested": [lm("y ~ k", frame[1:]), lm("y ~ log(x)", frame[1:]), lm("y ~ x + offset(k)", frame[1:])],
        "different rows": [lm("y ~ x", frame), lm("y ~ x", frame[:-1]), lm("y ~ x", frame[1:], weights="w")],
        "responses differ": [lm("log(y) ~ x", frame[1:])],
    }
    for message, models in others.items():
        for model in models:
            with pytest.raises(LinmodError, match=message):
                anova(model, large)
    with pytest.raises(LinmodError, match="not nested"):
        anova(large.update(". ~ x"), large.update(". ~ z"), large)


@pytest.mark.parametrize("terms", ["x", "0 + x", "x + h:x"])
def test_add1_gives_each_candidates_own_fit(frame, terms):
    model = lm(f"y ~ {terms}", frame)
    for candidates in (["g", "h"], ["g:z", "g:h"]):
        expected = [model.aic, *(model.update(f". ~ . + {term}").aic for term in candidates)]
        assert_close(model.add1(candidates)["aic"], expected)


def test_add1_offers_an_interaction_only_after_its_parts(frame):
    assert list(lm("y ~ 1", frame).add1("x*g").index) == ["<none>", "x", "g"]
    assert list(lm("y ~ x + g", frame).add1("x*g*h").index) == ["<none>", "h", "x:g"]


def test_what_a_dot_stands_for_in_a_scope(frame):
    data = frame[["y", "x", "z", "g"]]
    assert list(lm("log(y) ~ x", data).add1(".").index) == ["<none>", "z", "g"]
    assert list(lm("y ~ 1", data).add1(".^2 - z").index) == ["<none>", "x", "g"]
    assert list(lm("y ~ x + g", data).add1(".^2").index) == ["<none>", "x:g"]
    assert_same_fit(lm("y ~ 1", data).step(".", direction="forward"), lm("y ~ x + z + g", data))
    assert lm("y ~ k", frame).step("x", keep=".").formula == "y ~ k + x"


@pytest.mark.parametrize(
    ("terms", "options"),
    [("1", {}), ("x", {"direction": "forward"}), ("x", {"keep": "x"}), ("1", {"scope": "x", "direction": "backward"})],
)
def test_a_step_with_nothing_to_choose_from_is_refused(frame, terms, options):
    with pytest.raises(LinmodError, match="no term to"):
        lm(f"y ~ {terms}", frame).step(**options)


@pytest.mark.parametrize("terms", ["g", "g*h", "g + g:x", "x + h + g", "g:h"])
@pytest.mark.parametrize("vcov", ["classical", "HC3"])
def test_type_three_is_the_same_without_an_intercept(frame, terms, vcov):
    assert_close(lm(f"y ~ 0 + {terms}", frame, vcov=vcov).anova(3), lm(f"y ~ {terms}", frame, vcov=vcov).anova(3))


@pytest.mark.parametrize("terms", ["0 + g + h", "g:x + h:x", "0 + g:x + h:x + z", "g:h + g:firm"])
def test_a_term_is_tested_against_the_model_without_it(frame, terms):
    model = lm(f"y ~ {terms}", frame)
    for table in (model.anova(2)[:-1], model.drop1()[1:]):
        smaller = [model.update(f". ~ . - {term}") for term in table.index]
        assert_close(table["df"], [other.df_resid - model.df_resid for other in smaller])
        assert_close(table["sum_sq"], [other.ss_resid - model.ss_resid for other in smaller])


def test_a_robust_add1_uses_each_candidates_own_residuals(frame):
    model = lm("y ~ x", frame, vcov="HC3")
    assert_close(model.add1("z + k")["statistic"][1:], [model.update(f". ~ . + {v}").t_values[v] ** 2 for v in "zk"])


def test_rounding_error_in_a_perfect_fit_is_not_significant(frame):
    model = lm("I(1 + 2*x) ~ x + g + z", frame)
    assert (model.anova(2)["p_value"][["g", "z"]] > 0.3).all() and model.step().formula.endswith("~ x")


def test_step_keeps_to_one_set_of_rows(frame):
    frame.loc[:9, "w"] = np.nan
    assert_same_fit(lm("y ~ x + z + w", frame).step(criterion="bic"), lm("y ~ x + z", frame[10:]))
    with pytest.warns(LinmodWarning, match="110 of 120 rows"):
        chosen = lm("y ~ 1", frame).step("x + z + g + w", direction="forward", criterion="bic")
    assert_same_fit(chosen, lm("y ~ x + z + g", frame[10:]))


def test_step_keeps_what_it_is_told_to_and_drops_aliased_terms(frame):
    assert lm("y ~ x + k + w + I(2*x)", frame).step(keep="x + k", criterion="bic").formula == "y ~ x + k"
