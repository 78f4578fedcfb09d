"""Marginal means, slopes and effects, against calculus and averages of predictions."""

import numpy as np
import pytest
from scipy import stats
from support import assert_close, sample_frame

from linmod import LinmodError, lm
from linmod.inference.distributions import StudentizedRange


def test_slopes_run_through_every_term(frame):
    model = lm("y ~ log(x) + I(x^2) + x:h + I(x > 4) + offset(0.3*x)", frame)
    for h, rows in frame.groupby("h"):
        expected = model.estimate(
            f"log(x)*{(1 / rows.x).mean():.17g} + I(x^2)*{2 * rows.x.mean():.17g} + x:h[{h}] + 0.3"
        )
        assert_close(model.slopes("x", by="h").loc[h], expected.iloc[0], 1e-7)
    expected = model.estimate(*(f"log(x)/{x} + I(x^2)*{2 * x} + x:h[no] + 0.3" for x in (2, 5)))
    assert_close(model.slopes("x", at={"x": [2, 5], "h": "no"}), expected, 1e-7)


def test_the_slope_of_a_distributed_lag_is_the_long_run_one(frame):
    model = lm("y ~ x + lag(x, 2)", frame, time="row()")
    assert_close(model.slopes("x"), model.estimate("x + lag(x, 2)"), 1e-7)


@pytest.mark.parametrize("step", ["ifelse(k > 12, 1, 0)", "floor(k/4)", "I(1*(!(k < 12)))"])
def test_steps_count_for_nothing_even_with_rows_on_them(frame, step):
    model = lm(f"y ~ k + {step}", frame)
    assert_close(model.slopes("k"), model.tidy().loc[["k"]], 1e-7)


def test_slopes_of_broken_lines_and_of_every_variable(frame):
    model = lm("y ~ x + I(k*(k > 12)) + I(k %% 5) + g", frame)
    _, x, above, remainder, *_ = model.coef
    assert_close(model.slopes()["estimate"], [x, above * (frame.k > 12).mean() + remainder], 1e-7)
    with pytest.raises(LinmodError, match="jumps"):
        lm("y ~ f(k)", frame, env={"f": np.floor}).slopes("k")


def test_elasticities(frame):
    assert_close(
        lm("log(y) ~ log(x)", frame).slopes("x", elasticity=True), lm("log(y) ~ log(x)", frame).tidy()[1:], 1e-7
    )
    semi = lm("log10(y) ~ x", frame)
    assert_close(semi.slopes("x", elasticity=True), semi.estimate(f"x*log(10)*{frame.x.mean():.17g}"), 1e-7)
    for response, level in (("y", "1/(Intercept + 4*x)"), ("log(y + 2)", "1/(1 - 2*exp(-Intercept - 4*x))")):
        model = lm(f"{response} ~ x", frame)
        assert_close(model.slopes("x", at={"x": 4}, elasticity=True), model.estimate(f"4*x*{level}"), 1e-7)


def test_effect_is_the_average_change_in_predictions(frame):
    model = lm("y ~ poly(x, 2)*g + g:z + offset(x/7)", frame)
    change = model.predict(frame.assign(x=6, g="west")) - model.predict(frame.assign(x=2, g="north"))
    assert_close(
        model.effect({"x": (2, 6), "g": ("north", "west")}, by="h")["estimate"], change.groupby(frame.h).mean()
    )


def test_means_at_chosen_values(frame):
    model = lm("y ~ g*x + h*z + offset(w)", frame)
    cells = model.predict({"g": "west", "x": 7, "h": ["no", "yes"], "z": frame.z.mean(), "w": frame.w.mean()})
    assert_close(model.means("g", by="x", at={"x": [3, 7]}).loc[(7, "west"), "estimate"], cells.mean())
    assert list(model.pairwise("g").index) == ["north - south", "north - west", "south - west"]


def test_means_never_build_the_whole_grid():
    rng, frame = np.random.default_rng(0), sample_frame(2000)
    names = [f"f{number}" for number in range(14)]
    model = lm(
        f"y ~ g + {' + '.join(names)}", frame.assign(**{name: rng.choice(list("abcde"), 2000) for name in names})
    )
    assert_close(-model.pairwise("g")["estimate"][:2], model.coef[1:3])


def test_what_cannot_be_estimated_is_nan(frame):
    model = lm("y ~ g*h + x + k", frame.query("g != 'west' or h != 'yes'").assign(k=lambda d: 2 * d.x))
    assert model.means("g")["estimate"].isna().tolist() == [False, False, True]
    assert model.slopes("x").isna().all(axis=None) and model.estimate("k + x").isna().all(axis=None)
    assert model.effect({"h": ("no", "yes")}, by="g")["stderr"].isna().tolist() == [False, False, True]


def test_standardized_coefficients(frame):
    assert_close(lm("y ~ x + k", frame).standardized(), lm("scale(y) ~ scale(x) + scale(k)", frame).tidy()[1:])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.means("gg"), "The choices are 'x', 'g'"),
        (lambda model: model.slopes("g"), "no slope"),
        (lambda model: model.means("g", at={"x": -1}), r"log\(x\) is missing or undefined"),
        (lambda model: model.effect({"g": ("north", "east")}), "'east'"),
        (lambda model: model.effect({"x": 3}), "before and after"),
        (lambda model: model.pairwise("x"), "two or more values"),
    ],
)
def test_bad_requests(frame, call, message):
    with pytest.raises(LinmodError, match=message):
        call(lm("y ~ log(x) + g", frame))


@pytest.mark.parametrize("df", [1, 2.5, 10, 300, 1e6])
def test_the_studentized_range(df):
    q = np.array([0.1, 1, 3, 6, 12])
    assert np.allclose(StudentizedRange(2).tail(q, df), 2 * stats.t.sf(q / np.sqrt(2), df), rtol=1e-6, atol=0)
    for means in (3, 12, 200):
        expected = stats.studentized_range.sf(q[1:4], means, df)
        assert np.allclose(StudentizedRange(means).tail(q[1:4], df), expected, rtol=1e-5 if df < 1e5 else 1e-3)
