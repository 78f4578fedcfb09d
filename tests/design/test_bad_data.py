"""Untidy data: what is put right, and what is refused with its cause."""

import numpy as np
import pandas as pd
import pytest
from support import assert_close, assert_same_fit

from linmod import DataError, FormulaError, LinmodError, LinmodWarning, lm


def with_value(frame, column, row, value):
    values = frame[column].astype(object) if isinstance(value, str) else frame[column]
    return frame.assign(**{column: values.mask(frame.index == row, value)})


@pytest.mark.parametrize(
    ("formula", "change", "options", "message"),
    [
        ("y ~ x", ("x", 7, np.inf), {}, r"x is infinite or undefined in 1 row \(row 7\)"),
        ("y ~ g + log(x)", ("x", 7, 0), {}, r"log\(x\) is infinite.*row 7.*\n.*\n {12}\^{6}$"),
        ("sqrt(y) ~ x", ("y", 9, -1), {}, r"sqrt\(y\) is infinite or undefined.*row 9"),
        ("y ~ x", ("w", 3, -1), {"weights": "w"}, r"negative in 1 row \(row 3\)"),
        ("y ~ x", ("w", 3, np.inf), {"weights": "w"}, "weights is infinite"),
        ("y ~ x", ("x", 3, "n/a"), {}, "x is mostly numbers.*'n/a'"),
        ("y ~ x", ("x", 3, "."), {}, r"do not parse: '\.'"),
        ("y ~ x", ("x", 3, "1,5"), {}, "'1,5'.*decimal"),
        ("y ~ log(x)", ("x", 3, "?"), {}, r"log\(x\).*'\?'"),
        ("y ~ g", ("g", 3, "North"), {}, "letter case: 'North', 'north'"),
        ("y ~ g", ("g", 3, "north."), {}, "full stop: 'north', 'north.'"),
        ("y ~ g", ("g", 3, "ｎｏｒｔｈ"), {}, "full-width.*: 'north', 'ｎｏｒｔｈ'"),
        ("y ~ I(sqrt(z) > 1)", None, {}, "infinite or undefined"),
        ("y ~ cut(log(z), 2)", None, {}, "infinite or undefined"),
        ("y ~ I(x - mean(log(x)))", ("x", 7, 0), {}, "undefined in row 7"),
        ("y ~ x + I(x*1e307)", None, {}, "too large"),
        ("y ~ x", None, {"weights": pd.Series(np.ones(100))}, "rows 100, 101.*every used row"),
        ("g ~ x", None, {}, "response g must be numeric"),
        ("y ~ g", None, {"subset": "g == 'west'"}, "g has only one level, 'west'"),
        ("y ~ x", None, {"subset": "x > 99"}, "no rows left"),
        ("y ~ x", None, {"weights": "0*w"}, "every weight is zero"),
        ("y ~ x", ("x", 3, np.nan), {"missing": "raise"}, r"missing in 1 row: x in 1 \(row 3\)"),
        ("y ~ x", None, {"subset": "k"}, "true or false"),
        ("y ~ x", None, {"weights": [1, 2]}, "120 rows"),
        ("y ~ x", None, {"weights": pd.Series(np.ones(120), range(1, 121))}, "aligned by index.*lacks 0"),
        ("y ~ C(g, ref='wset')", None, {}, "Did you mean 'west'"),
        ("y ~ C(g, levels=['west', 'north'])", None, {}, "'south', which levels= leaves out"),
        ("y ~ x", None, {"cluster": "x > 0"}, "one cluster"),
    ],
)
def test_refusals(frame, formula, change, options, message):
    with pytest.raises(DataError, match=message):
        lm(formula, with_value(frame, *change) if change else frame, **options)


@pytest.mark.parametrize(
    "options",
    [{"vcov": "HC9"}, {"missing": "none"}, {"lags": 2}, {"vcov": "CR2"}, {"vcov": "HC3", "cluster": "g"},
     {"cluster": ["g", "h", "firm"]}, {"vcov": "HAC", "lags": 500}, {"env": 3}],
)  # fmt: skip
def test_bad_options(frame, options):
    with pytest.raises(LinmodError):
        lm("y ~ x", frame, **options)


def test_unknown_keywords_are_type_errors(frame):
    with pytest.raises(TypeError, match="weight"):
        lm("y ~ x", frame, weight="w")
    with pytest.raises(TypeError, match="Did you mean 'weights'"):
        lm("y ~ x", frame).update(weight="w")


def test_names_never_come_from_the_callers_frame(frame):
    power = 2
    with pytest.raises(FormulaError, match="no column 'power'"):
        lm("y ~ I(x^power)", frame)
    assert_close(lm("y ~ I(x^power)", frame, env={"power": power}).coef, lm("y ~ I(x*x)", frame).coef)


def test_repeated_column_name(frame):
    with pytest.raises(DataError, match="two columns named 'x'"):
        lm("y ~ x", frame.rename(columns={"z": "x"}))


def test_spaces_and_unicode_forms_are_one_level_and_blanks_are_missing(frame):
    clean = frame.assign(g=frame.g.replace("west", "é z"))
    untidy = clean.assign(
        g=[" e\u0301\u00a0z" if g == "é z" and n % 2 else g + "\u00a0" * (n % 3) for n, g in enumerate(clean.g)]
    )
    assert_same_fit(lm("y ~ g", with_value(untidy, "g", 0, "  ")), lm("y ~ g", clean.iloc[1:]))


def test_declared_levels_may_differ_in_case_and_wrapped_text_may_look_like_numbers(frame):
    cased = frame.assign(h=frame.h.map({"no": "a", "yes": "A"}), code=(frame.k % 3).astype(str))
    expected = lm("y ~ h", frame).fitted
    assert_close(lm("y ~ h", cased.astype({"h": "category"})).fitted, expected)
    assert_close(lm("y ~ C(h, levels=['a', 'A'])", cased).fitted, expected)
    assert_close(lm("y ~ C(code)", cased).coef, lm("y ~ factor(k %% 3)", frame).coef)


def test_a_bad_value_on_an_unused_row_is_no_error(frame):
    odd = with_value(with_value(frame, "x", 0, 0), "y", 0, np.nan)
    assert_same_fit(lm("y ~ log(x)", odd), lm("y ~ log(x)", frame.iloc[1:]))


def test_series_are_aligned_by_index(frame):
    backwards = frame.iloc[::-1]
    expected = lm("y ~ x", frame, weights="w", subset="k > 5", cluster="firm")
    assert_same_fit(lm("y ~ x", frame, weights=backwards.w, subset=backwards.k > 5, cluster=backwards.firm), expected)


def test_a_series_need_cover_only_the_rows_used(frame):
    first = lm("y ~ x", frame, subset="k > 5")
    rows = frame.assign(u=first.residuals, f=first.fitted)
    assert_same_fit(
        first.update("u ~ z", weights=1 / first.fitted, env={"u": first.residuals}), lm("u ~ z", rows, weights="1/f")
    )


@pytest.mark.parametrize(
    ("terms", "hint"), [("L.x", r"lag\(x\)"), ("i.k", r"C\(k\)"), ("x + x > 3", "on its own"), ("g#h", "':'")]
)
def test_habits_from_other_tools_get_the_right_spelling(frame, terms, hint):
    with pytest.raises(FormulaError, match=hint):
        lm(f"y ~ {terms}", frame)


def test_zero_weights_count_as_absent(frame):
    absent = lm("y ~ scale(x) + g", frame, weights="w*(g != 'north')", vcov="HC1")
    dropped = lm("y ~ scale(x) + g", frame[frame.g != "north"], weights="w", vcov="HC1")
    assert_same_fit(absent, dropped)
    assert_close(absent.aic, dropped.aic)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 0 + g"])
def test_constant_response(frame, formula):
    with pytest.warns(LinmodWarning, match="constant"):
        model = lm(formula, frame.assign(y=0.1))
    assert_close(model.fitted, np.full(120, 0.1))
    assert model.p_values.isna().all() and np.isnan(model.r_squared) and np.isnan(model.f_test.p_value)
    assert model.anova()["p_value"].isna().all() and "constant" in str(model.summary(style="eviews"))


def test_no_residual_degrees_of_freedom():
    with pytest.warns(LinmodWarning, match="degrees of freedom") as caught:
        model = lm("y ~ x", {"x": [1, 2], "y": [3, 5]}, vcov="HC3")
    assert caught[0].filename == __file__
    assert_close(model.coef, [1, 2])
    assert model.tidy().iloc[:, 1:].isna().all(axis=None) and "degrees of freedom" in str(model.summary())
