"""Every number of a model with absorbed effects is that of the same model with dummies."""

import numpy as np
import pytest
from hypothesis import given, settings
from panels import KINDS, Case, as_dummies, cases, indicators, without_singletons
from support import assert_close

import linmod
from linmod import LinmodError, lm
from linmod.linalg.absorbing import equations, multigrid

pytestmark = pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")
STATISTICS = ["nobs", "df_model", "df_resid", "sigma", "sigma_ml", "r_squared", "adj_r_squared", "ss_model", "ss_resid"]


def assert_same_slopes(absorbed, dummies, rtol=1e-8):
    assert_close(absorbed.tidy(), dummies.tidy().loc[absorbed.coef.index], rtol)


def assert_same_numbers(absorbed, dummies):
    assert "Intercept" not in absorbed.coef
    for name in [*STATISTICS, "ss_total", "loglik", "aic", "bic"]:
        assert_close(getattr(absorbed, name), getattr(dummies, name))
    assert_same_slopes(absorbed, dummies)
    assert absorbed.residuals.index.equals(dummies.residuals.index)
    assert_close(absorbed.fitted, dummies.fitted)
    assert_close(1 + absorbed.residuals, 1 + dummies.residuals, 1e-7)


@given(cases)
def test_the_fit(case):
    absorbed, dummies = case.absorbed(), case.dummies()
    assert_same_numbers(absorbed, dummies)
    offset = " + offset(z/2)" if "offset" in case.terms else ""
    effects_alone = dummies.update(f"y ~ {as_dummies(case.effects)}{offset}")
    assert_close(absorbed.r_squared_within, 1 - dummies.ss_resid / effects_alone.ss_resid)
    assert_close(absorbed.f_test.statistic, linmod.anova(effects_alone, dummies).statistic.iloc[1])
    names = absorbed.coef.index
    assert_close(absorbed.vcov, dummies.vcov.loc[names, names], 1e-8)
    assert_close(absorbed.standardized(), dummies.standardized().loc[names], 1e-8)
    assert_close(absorbed.design_matrix(), dummies.design_matrix()[names])


@pytest.mark.parametrize("border", [0, 5])
@pytest.mark.parametrize("coarsest", [3, 400])
@settings(max_examples=20)
@given(cases)
def test_every_route_gives_the_fit(border, coarsest, case):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(equations, "_ALL_DENSE", 0)
        patch.setattr(equations, "_WIDEST_BORDER", border)
        patch.setattr(multigrid, "_COARSEST", coarsest)
        absorbed, dummies = case.absorbed(), case.dummies()
        assert_same_numbers(absorbed, dummies)
        new = shuffled_levels(case)
        assert_close(absorbed.predict(new), dummies.predict(new), 1e-8)


@given(cases)
def test_robust_errors_and_influence(case):
    absorbed, dummies = case.absorbed(), case.dummies()
    for vcov in ("HC0", "HC1", "HC2", "HC3"):
        assert_same_slopes(absorbed.update(vcov=vcov), dummies.update(vcov=vcov))
    assert_same_slopes(absorbed.update(vcov="HAC", lags=2), dummies.update(vcov="HAC", lags=2))
    influence = absorbed.influence(dfbetas=True)
    assert_close(1 + influence, 1 + dummies.influence(dfbetas=True)[influence.columns], 1e-6)


@pytest.mark.parametrize("vcov", ["CR2", "CR3"])
@pytest.mark.parametrize("cluster", ["region", "c", "a"])
@settings(max_examples=20)
@given(cases)
def test_few_cluster_errors(vcov, cluster, case):
    assert_same_slopes(case.absorbed(vcov=vcov, cluster=cluster), case.dummies(vcov=vcov, cluster=cluster), 1e-7)


@pytest.mark.parametrize("weights", [None, "w", "1 + a %% 3"])
@pytest.mark.parametrize("effects", ["a", "a + t", "t"])
@pytest.mark.parametrize("cluster", ["a %% 3", "c %% 3"])
def test_cr2_in_clusters_of_many_cells(weights, effects, cluster):
    case, options = Case("crossed", "x + z", effects, weights, units=200), {"vcov": "CR2", "cluster": f"I({cluster})"}
    assert_same_slopes(case.absorbed(**options), case.dummies(**options), 1e-7)


@pytest.mark.parametrize("cluster", ["region", "c", "a"])
@settings(max_examples=15)
@given(cases)
def test_the_bootstrap(cluster, case):
    absorbed, dummies = case.absorbed(cluster=cluster), case.dummies(cluster=cluster)
    assert absorbed.test("x = 0.4", bootstrap=299).p_value == dummies.test("x = 0.4", bootstrap=299).p_value


@pytest.mark.parametrize("cluster", ["region", "c", "a", "a + t"])
@settings(max_examples=25)
@given(cases)
def test_cr1_does_not_count_effects_that_are_nested_in_clusters(cluster, case):
    absorbed, dummies = case.absorbed(cluster=cluster), case.dummies(cluster=cluster)
    frame = without_singletons(case.frame(), case.effects)
    nested = [
        term
        for term in case.effects.split(" + ")
        if any(frame.groupby(term.split(":"))[way].nunique().max() == 1 for way in cluster.split(" + "))
    ]
    uncounted = np.linalg.matrix_rank(indicators(frame, " + ".join(nested))) - 1 if nested else 0
    factor = np.sqrt(dummies.df_resid / (dummies.df_resid + uncounted))
    assert_close(absorbed.stderr, factor * dummies.stderr[absorbed.coef.index], 1e-8)


def shuffled_levels(case):
    """New rows in which levels meet that the data may not connect."""
    frame = without_singletons(case.frame(), case.effects).iloc[:25]
    return frame.assign(a=np.roll(frame.a, 1), b=np.roll(frame.b, 3), x=frame.x + 1)


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
@given(cases)
def test_predictions(interval, case):
    absorbed, dummies, new = case.absorbed(), case.dummies(), shuffled_levels(case)
    assert_close(absorbed.predict(interval=interval), dummies.predict(interval=interval), 1e-8)
    assert_close(absorbed.predict(new, interval=interval), dummies.predict(new, interval=interval), 1e-8)


@pytest.mark.parametrize("vcov", ["classical", "HC1"])
@given(cases)
def test_tests_and_effects(vcov, case):
    case = case._replace(terms="g*x + log(z)")
    absorbed, dummies = case.absorbed(vcov=vcov), case.dummies(vcov=vcov)
    terms = ["g", "x", "log(z)", "g:x"]
    for kind in (1, 2, 3):
        assert_close(
            absorbed.anova(kind).loc[[*terms, "Residuals"]], dummies.anova(kind).loc[[*terms, "Residuals"]], 1e-7
        )
    assert_close(absorbed.drop1(), dummies.drop1().loc[absorbed.drop1().index], 1e-7)
    assert_close(absorbed.add1("g:log(z)"), dummies.add1("g:log(z)"), 1e-7)
    assert_close(absorbed.test("g:x", "x = 1").statistic, dummies.test("g:x", "x = 1").statistic, 1e-8)
    assert_close(absorbed.estimate("x / log(z)"), dummies.estimate("x / log(z)"), 1e-8)
    assert_close(absorbed.slopes(["x", "z"], by="g"), dummies.slopes(["x", "z"], by="g"), 1e-8)
    change = {"g": ("north", "west")}
    assert_close(absorbed.effect(change), dummies.effect(change), 1e-8)


@pytest.mark.parametrize("options", [{}, {"vcov": "HC1"}, {"cluster": "c"}])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("effects", ["a", "a + b + t"])
def test_marginal_means(options, weights, effects):
    case = Case("crossed", "g*x + z", effects, weights)
    absorbed, dummies = case.absorbed(**options), case.dummies(**options)
    assert_close(absorbed.means("g"), dummies.means("g"), 1e-8)
    assert_close(absorbed.pairwise("g", at={"x": 48}), dummies.pairwise("g", at={"x": 48}), 1e-7)


def test_differences_need_no_average_effect():
    case = Case("unconnected", "g + x", "a + b")
    with pytest.raises(LinmodError, match="pairwise"):
        case.absorbed().means("g")
    differences = case.absorbed(vcov="HC3").pairwise("g", adjust="none")
    expected = case.dummies(vcov="HC3").estimate("-g[T.south]", "-g[T.west]", "g[T.south] - g[T.west]")
    assert_close(differences.drop(columns="df"), expected, 1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_the_effects_add_up_to_the_fitted_values(kind):
    model = Case(kind, "x + z", "a + b + t", "w").absorbed()
    frame, effects = Case(kind, "", "").frame().loc[model.fitted.index], model.fixed_effects()
    total = frame[["x", "z"]] @ model.coef + sum(frame[name].map(effects[name]) for name in effects)
    assert_close(total, model.fitted)


def test_the_effects_are_the_dummies_coefficients():
    case = Case("crossed", "x", "a + b + t")
    effects, coef = case.absorbed().fixed_effects(), case.dummies().coef
    for name, constant in (("a", coef["Intercept"]), ("b", 0), ("t", 0)):
        assert effects[name].index.is_monotonic_increasing
        assert_close(effects[name], constant + np.append(0, coef.filter(like=f"C({name})")), 1e-8)
    assert "first level of b and of t is zero" in effects.normalisation


@pytest.mark.parametrize("vcov", ["classical", "HC1"])
def test_nested_models(vcov):
    frame = without_singletons(Case("crossed", "", "").frame(), "a + t")
    formulas = ["x | a", "x + g | a", "x + g + z | a"]
    absorbed = [lm(f"y ~ {text}", frame, vcov=vcov) for text in formulas]
    dummies = [lm(f"y ~ {text.replace('| a', '+ C(a)')}", frame, vcov=vcov) for text in formulas]
    assert_close(linmod.anova(*absorbed), linmod.anova(*dummies), 1e-8)


def test_a_model_whose_terms_the_effects_explain_is_nested():
    frame = without_singletons(Case("crossed", "", "").frame(), "a").assign(size=lambda d: np.sqrt(d.a))
    for small, dummies in (("x + log(size)", "x + log(size)"), ("x | region", "x + C(region)")):
        table = linmod.anova(lm(f"y ~ {small}", frame), lm("y ~ x | a", frame))
        assert_close(table, linmod.anova(lm(f"y ~ {dummies}", frame), lm("y ~ x + C(a)", frame)), 1e-8)


def test_whether_the_effects_are_needed():
    frame = without_singletons(Case("crossed", "", "").frame(), "a + t")
    absorbed = [lm(f"y ~ {text}", frame, weights="w") for text in ("x", "x | a", "x + z | a + t")]
    dummies = [lm(f"y ~ {text}", frame, weights="w") for text in ("x", "x + C(a)", "x + z + C(a) + C(t)")]
    assert_close(linmod.anova(*absorbed), linmod.anova(*dummies), 1e-8)
    with pytest.raises(LinmodError, match="not nested"):
        linmod.anova(lm("y ~ z", frame), lm("y ~ x | a", frame))
    with pytest.raises(LinmodError, match="not nested"):
        linmod.anova(lm("y ~ x | t", frame), lm("y ~ x | a", frame))
