"""The checks for designed experiments, on every kind of model. R's answers are in tests/reference."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import linmod
from linmod import LinmodError, datasets, diagnostics, lm
from linmod.diagnostics import NotApplicableError, boxcox, lack_of_fit, levene, outlier_test

CHECKS = [boxcox, levene, lack_of_fit, outlier_test]
FORMULA = "wage ~ educ + sex + region"


@pytest.fixture
def wages():
    return datasets.load("wages").assign(w=lambda d: 1 + d.index % 3)


def answers(model):
    powers = [boxcox(model), boxcox(model, family="shifted_log")]
    tests = [levene(model), lack_of_fit(model), outlier_test(model)]
    return np.hstack([*([p.estimate, p.lower, p.upper] for p in powers), *([t.statistic, t.p_value] for t in tests)])


def assert_same(model, expected):
    assert_allclose(answers(model), answers(expected), rtol=1e-6)


def test_frequencies_are_expanded_rows(wages):
    counted = lm(FORMULA, wages, weights="w", weight_type="frequency")
    assert_same(counted, lm(FORMULA, wages.loc[wages.index.repeat(wages.w)]))


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "formula",
    [
        "wage ~ educ + sex | region",
        "wage ~ educ | sex + region",
        "wage ~ 0 + region + educ + I(2*educ) + C(sex, helmert)",
    ],
)
def test_the_same_model_written_otherwise(wages, formula, weights):
    assert_same(lm(formula, wages, weights=weights), lm(FORMULA, wages, weights=weights))


@pytest.mark.parametrize("formula", [FORMULA, "wage ~ educ + sex | region"])
def test_partitions_and_files(wages, formula, tmp_path):
    dask = pytest.importorskip("dask.dataframe")
    whole, split = lm(formula, wages), lm(formula, dask.from_pandas(wages, npartitions=3))
    assert_same(split, whole)
    assert outlier_test(split).row == outlier_test(whole).row
    wages.to_csv(tmp_path / "wages.csv", index=False)
    assert_same(lm(formula, linmod.scan(tmp_path / "wages.csv")), whole)


@pytest.mark.parametrize("check", CHECKS)
def test_refusals_common_to_all(wages, check, tmp_path):
    with pytest.raises(NotApplicableError, match="sampling weights"):
        check(lm(FORMULA, wages, weights="w", weight_type="sampling"))
    clustered = lm(FORMULA, wages, cluster="tenure")
    with pytest.raises(NotApplicableError, match=r"update\(vcov='classical', cluster=None\)"):
        check(clustered)
    assert str(check(clustered.update(vcov="classical", cluster=None))) == str(check(lm(FORMULA, wages)))
    lm(FORMULA, wages).save(tmp_path / "model")
    with pytest.raises(LinmodError, match="rows"):
        check(linmod.load(tmp_path / "model"))


def test_other_refusals(wages):
    teeth, oats, years = map(datasets.load, ["teeth", "oats", "phillips"])
    for refused, words in [
        (lambda: boxcox(lm("I(exper - 1) ~ educ", wages)), "shifted_log"),
        (lambda: boxcox(lm("wage ~ educ + offset(tenure)", wages)), "offset"),
        (lambda: boxcox(lm("unemployment ~ lag(unemployment)", years, time="year")), "without that lag"),
        (lambda: boxcox(lm("wage ~ 0 + educ", wages), family="shifted_log"), "Add an intercept"),
        (lambda: boxcox(lm("I(-wage) ~ educ", wages), family="shifted_log"), "keeps rising with α"),
        (lambda: boxcox(lm(FORMULA, wages), family="log"), "not an option"),
        (lambda: boxcox(lm(FORMULA, wages), 95), "level"),
        (lambda: levene(lm("yield ~ block + variety*C(nitrogen)", oats)), "by="),
        (lambda: levene(lm("wage ~ 1", wages)), "one cell"),
        (lambda: levene(lm(FORMULA, wages), by="regoin"), "Did you mean 'region'"),
        (lambda: levene(lm(FORMULA, wages), by=3), "takes the name"),
        (lambda: lack_of_fit(lm("length ~ supplement*C(dose)", teeth)), "mean for every cell"),
        (lambda: lack_of_fit(lm("inflation ~ year", years)), "no pure error"),
        (lambda: lack_of_fit(lm("inflation ~ year", years.loc[years.index.repeat(2)])), "duplicated"),
        (lambda: outlier_test(lm("inflation ~ year", years.head(3))), "more rows"),
    ]:
        with pytest.raises(LinmodError, match=words):
            refused()


def test_weighted_boxcox_maximises_the_likelihood_of_refits(wages):
    def loglik(power):
        refit = lm("z ~ educ + sex + region", wages.assign(z=(wages.wage**power - 1) / power), weights="w")
        return refit.loglik + (power - 1) * np.log(wages.wage).sum()

    found = boxcox(lm(FORMULA, wages, weights="w"), 0.9)
    best = optimize.minimize_scalar(lambda power: -loglik(power), bounds=(-1, 0.9), options={"xatol": 1e-8})
    assert_allclose(found.estimate, best.x, atol=1e-6)
    assert_allclose([-2 * (best.fun + loglik(end)) for end in (found.lower, found.upper)], stats.chi2.ppf(0.9, 1))


@pytest.mark.parametrize("power", [1e-3, -2, 40])
def test_boxcox_follows_the_powers_and_ignores_the_units_of_the_response(wages, power):
    base = boxcox(lm(FORMULA, wages))
    found = boxcox(lm(FORMULA, wages.assign(wage=1e9 * wages.wage**power)))
    assert_allclose(found.estimate * power, base.estimate, atol=1e-7)


def test_boxcox_finds_an_exact_power_beyond_a_lower_peak():
    x = np.geomspace(1, 1e6, 40)
    assert_allclose(boxcox(lm("y ~ x", {"x": x, "y": (1 + x) ** (1 / 3)})).estimate, 3, atol=1e-6)


def test_boxcox_prints_and_plots(wages):
    pytest.importorskip("matplotlib")
    found = boxcox(lm("`$w$` ~ educ + exper + sex", wages.rename(columns={"wage": "$w$"})))
    assert f"λ = {found.estimate:.4g}" in str(found)
    axes = found.plot().axes[0]
    x, y = axes.lines[0].get_data()
    assert x[0] < found.lower < x[y.argmax()] < found.upper < x[-1] and r"\$w\$" in axes.get_title()


def test_levene_by_some_predictors_and_under_weights():
    oats = datasets.load("oats").assign(w=lambda d: 1 + d.index % 5)
    model = lm("yield ~ block + variety*C(nitrogen)", oats, weights="w", vcov="HC3")
    expected = stats.levene(*(own for _, own in (model.residuals * oats.w**0.5).groupby(oats.nitrogen)))
    found = levene(model, by="nitrogen")
    assert_allclose([found.statistic, found.p_value], expected)


def test_weighted_lack_of_fit_is_the_test_against_cell_means(wages):
    line, cells = (lm(formula, wages, weights="w") for formula in ("wage ~ educ", "wage ~ C(educ)"))
    assert_allclose(lack_of_fit(line).statistic, linmod.anova(line, cells).statistic[2])


def test_the_outlier_is_named_and_critical_values_agree_with_its_p_value(wages):
    wages = wages.set_axis([f"<{n}>" for n in wages.index]).assign(alone=lambda d: d.index == "<0>")
    wages.loc["<7>", "wage"] = -12
    found = outlier_test(lm("wage ~ educ + alone", wages, subset="wage < 12"))
    assert found.row == "<7>" and "Row &lt;7&gt;" in found.to_html()
    assert_allclose(found.p_value / found.unadjusted_p_value, (wages.wage < 12).sum() - 1)
    assert_allclose(found.critical_value(found.p_value)[0], found.statistic, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "data"),
    [
        ("yield ~ block + variety*C(nitrogen)", "oats"),
        ("yield ~ N*P*K", "npk"),
        ("yield ~ 0 + N*P*K", "npk"),
        ("yield ~ variety*C(nitrogen) | block", "oats"),
    ],
)
def test_a_balanced_factorial_is_orthogonal(formula, data):
    table = lm(formula, datasets.load(data)).diagnose()
    assert_allclose(table.statistic[["vif", "condition_number"]], 1)


@pytest.mark.parametrize("coded", ["C(region, ref='west')", "C(region, helmert)", "C(region, sum)"])
@pytest.mark.parametrize(
    "terms", ["{}*sex + {}*educ", "0 + sex + {}", "{}/sex", "{}*C(numdep) + educ", "{}*sex | smsa"]
)
def test_collinearity_does_not_depend_on_the_coding(wages, terms, coded):
    model, plain = (lm(f"wage ~ {terms.replace('{}', own)}", wages) for own in (coded, "region"))
    assert_allclose(diagnostics.vif(model), diagnostics.vif(plain))
    assert_allclose(*(diagnostics.condition_number(own, as_coded=False) for own in (model, plain)))


def test_every_term_of_a_confounding_is_infinite():
    table = diagnostics.vif(lm("yield ~ block + N*P*K", datasets.load("npk")))
    assert_allclose(table.gvif, [np.inf, 1, 1, 1, 1, 1, 1, np.inf])


def test_diagnose_gives_remedies_only_for_failures():
    model = lm("length ~ supplement + dose", datasets.load("teeth"))
    table = model.diagnose()
    assert {"levene", "lack_of_fit", "outlier_test"} <= set(table.index)
    assert table.result["lack_of_fit"] == "rejected" and table.result["outlier_test"] == "not rejected"
    assert list(table.remedy != "") == list(table.result.isin(["rejected", "high"]))


def test_diagnose_suggests_a_power_only_where_one_helps(wages):
    assert "boxcox" in str(lm(FORMULA, wages).diagnose())
    assert "boxcox" not in str(lm("length ~ supplement*C(dose)", datasets.load("teeth")).diagnose())


def test_diagnose_prints_no_heading_over_no_remedies():
    assert "remedy" not in str(lm("length ~ supplement*C(dose)", datasets.load("teeth")).diagnose())


def test_small_blocks_are_not_taken_for_serial_correlation():
    table = lm("yield ~ block + N*P*K", datasets.load("npk")).diagnose()
    assert table.result["breusch_godfrey"] == "rejected"
    assert "durbin_watson allows for the design" in table.remedy["breusch_godfrey"]
    wave = {"y": np.sin(np.arange(40) / 3), "g": list("abcde") * 8}
    assert "HAC" in lm("y ~ g", wave).diagnose().remedy["breusch_godfrey"]
