"""Every public member, as a call beside the answer that it must give.

A name is the member's, then after a space the variant if there are several. An answer is a function of the textbook's
fit. It returns numbers, some columns of a table, or a function that checks the result itself.
"""

import copy
import pickle
import warnings
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from contract import answers, checks, figures
from contract.kinds import KINDS, Case, contained, new_rows
from contract.textbook import Textbook
from support import assert_close

import linmod
from linmod import diagnostics


class Given(NamedTuple):
    """What a call may need besides the model."""

    case: Case
    folder: Path
    new: Any
    """The new rows, in the case's own kind of container."""

    @property
    def name(self):
        return self.case.name_among_many

    @property
    def next_year(self):
        rows = new_rows()
        return rows[rows.year == rows.year.min()]

    @property
    def other_rows(self):
        return contained(self.case.other_rows, self.case.source, self.folder / "other")


class Member(NamedTuple):
    call: Callable[[Any, Given], Any]
    answer: Callable[[Textbook], Any]


def attribute(name, answer):
    return Member(lambda model, _: getattr(model, name), answer)


def method(name, answer, *arguments, **options):
    return Member(lambda model, _: getattr(model, name)(*arguments, **options), answer)


def check(name, answer=None, **options):
    return Member(lambda model, _: getattr(diagnostics, name)(model, **options), answer or getattr(checks, name))


def printed(call):
    """Text must show every estimate and standard error, to the digits that it has."""
    return Member(lambda model, _: call(model), answers.printed_coefficients)


def statistic(name):
    return attribute(name, lambda book: answers.statistics(book)[name])


def equals(expected):
    def same(actual):
        assert actual == expected

    return same


def saved_and_loaded(model, given):
    model.save(given.folder / "again.json")
    return linmod.load(given.folder / "again.json").tidy()


def unpickled(model):
    return pickle.loads(pickle.dumps(model))


def forward(model):
    return model.step("useful + noise", direction="forward")


def dropped(book):
    rows = book.case.rows.query(book.kind.options.get("subset", "year > 0"))
    return equals(rows.index.difference(book.data.index).tolist())


def diagnosis(book):
    """The table has RESET under the model's covariance, and whatever else it has is the separate check's number."""

    def same(table):
        assert "reset" in table.index
        for own in checks.IN_DIAGNOSE:
            if own.__name__ in table.index:
                assert_close(table.loc[own.__name__, ["statistic", "p_value"]], own(book)[:2], 1e-6)

    return same


def covariance_kind(book):
    return equals("error strata" if book.kind.strata else book.covariance.replace("two-way", "CR1"))


def boxcox(book):
    return lambda result: assert_close(result.estimate, checks.boxcox(book), 1e-5)


def computed(result):
    return result.compute() if hasattr(result, "compute") else result


def joint_test(book):
    first, second = book.pick(answers.names_of_g(book))
    return book.wald([first - second, *book.pick(["x"])], [0, 0.4])


def joint_restrictions(given):
    prefix = "x:" if "x:g" in KINDS[given.case.kind].terms else ""
    return f"{prefix}g[T.south] = {prefix}g[T.west]", "x = 0.4"


def levels_of_g(model, given):
    table = model.level_effects()
    return table.loc["x:g" if "x:g" in KINDS[given.case.kind].terms else "g"].iloc[1:].to_numpy()


def new_interval(interval):
    return Member(
        lambda model, given: model.predict(given.new, interval=interval),
        lambda book: answers.predictions(book, answers.NEW, interval),
    )


def refitted(covariance):
    return lambda book: replace(book, covariance=covariance).tidy


_STATISTICS = "nobs df_model df_resid sigma sigma_ml r_squared r_squared_within adj_r_squared"
_STATISTICS += " ss_model ss_resid ss_total loglik aic bic"
_TIDY_COLUMNS = {"coef": "estimate", "stderr": "stderr", "t_values": "statistic", "p_values": "p_value"}
tidy = attrgetter("tidy")


def tidy_column(name):
    return lambda book: book.tidy[_TIDY_COLUMNS[name]]


def fitted(book):
    return book.once(answers.predicted(book, book.data))


def residuals(book):
    return book.once(book.e)


def own_intervals(book):
    return {name: book.once(values) for name, values in answers.predictions(book, book.data).items()}


def new_predictions(book):
    return answers.predicted(book, answers.NEW)


OF_MODEL = {
    # The fit
    "formula": Member(lambda model, _: model.formula.partition(" ~ ")[2], lambda book: equals(book.kind.right_side)),
    **{name: attribute(name, tidy_column(name)) for name in _TIDY_COLUMNS},
    **{name: statistic(name) for name in _STATISTICS.split()},
    "vcov": attribute("vcov", answers.vcov),
    "aliased": attribute("aliased", lambda book: equals(list(book.kind.aliased))),
    "fitted": attribute("fitted", fitted),
    "residuals": attribute("residuals", residuals),
    "dropped": Member(lambda model, _: computed(model.dropped).index.tolist(), dropped),
    "f_test": attribute("f_test", answers.f_test),
    "tidy": method("tidy", tidy),
    "confint": method("confint", lambda book: book.tidy[["lower", "upper"]]),
    "confint bootstrap": method("confint", answers.bootstrap_interval, bootstrap=9999),
    "glance": method("glance", answers.glance),
    "fixed_effects": Member(
        lambda model, _: [effect for term in model.fixed_effects().values() for effect in term], answers.fixed_effects
    ),
    "standardized": method("standardized", answers.standardized),
    "alias": Member(lambda model, _: model.alias().to_numpy().ravel(), answers.alias),
    "level_effects": Member(levels_of_g, answers.effects_of_g),
    "design_matrix": method("design_matrix", lambda book: {name: book.once(book.column(name)) for name in book.names}),
    "design_matrix new": Member(
        lambda model, given: computed(model.design_matrix(given.new))["x:h[T.yes]"].iloc[3:].to_numpy(),
        lambda book: book.matrix(answers.NEW, ["x:h[T.yes]"])[3:, 0],
    ),
    # Predictions
    "predict": method("predict", fitted),
    "predict own interval": method("predict", own_intervals, interval="confidence"),
    "predict new": Member(lambda model, given: model.predict(given.new), new_predictions),
    "predict confidence": new_interval("confidence"),
    "predict prediction": new_interval("prediction"),
    "predict response": Member(lambda model, given: model.predict(given.new, scale="response"), answers.smeared),
    "predict_terms": Member(
        lambda model, given: computed(model.predict_terms(given.new, stderr=True)).iloc[3:],
        lambda book: {name: values[3:] for name, values in answers.term_of_x(book).items()},
    ),
    "predict_terms sum": Member(
        lambda model, given: computed(model.predict_terms(given.new)).sum(axis=1, skipna=False), new_predictions
    ),
    "forecast": Member(lambda model, given: model.forecast(given.new), answers.forecasts),
    "forecast interval": Member(
        lambda model, given: model.forecast(given.next_year, interval="prediction"),
        lambda book: answers.predictions(book, answers.NEXT_YEAR, "prediction"),
    ),
    "inverse": Member(
        lambda model, given: model.inverse(answers.READING, at=answers.calibration_settings(KINDS[given.case.kind])),
        answers.calibration,
    ),
    # Tests
    "anova 1": method("anova", answers.sequential_anova),
    "anova 2": method("anova", answers.marginal_anova, 2),
    "anova 3": method("anova", answers.sum_to_zero_anova, 3),
    "anova overall": method("anova", answers.overall_anova, "overall"),
    "anova by": Member(lambda model, _: model.anova(by="h").xs("g", level="term"), answers.simple_effects_of_g),
    "test": Member(lambda model, given: model.test(*joint_restrictions(given)), joint_test),
    "test one-sided": method("test", answers.one_sided, "x = 0.35", alternative="greater"),
    "test bootstrap": method("test", answers.bootstrap_test, "x = 0.35", bootstrap=9999),
    "estimate": method("estimate", answers.ratio, "x:h[T.yes] / x"),
    # Means and effects
    "means": method("means", answers.means, "g"),
    "means response": method("means", answers.geometric_means, "g", scale="response"),
    "pairwise": method("pairwise", lambda book: answers.with_df(book, [1, -1] @ answers.marginals(book, "h")), "h"),
    "pairwise ref": method("pairwise", answers.against_north, "g", ref="north", adjust="bonferroni"),
    "pairwise slope": method("pairwise", answers.slope_difference, "h", slope="x"),
    "contrast": method(
        "contrast",
        lambda book: answers.with_df(book, [2, -1, -1] @ answers.marginals(book, "g")),
        "g",
        {"c": [2, -1, -1]},
    ),
    "slopes": method("slopes", lambda book: answers.average_change(book, {"x": 0}, {"x": 1}), "x"),
    "slopes by": method("slopes", answers.slopes_by_h, "x", by="h"),
    "slopes elasticity": method(
        "slopes",
        lambda book: answers.average_change(book, {"x": 0}, {"x": 1}, times=book.data.x.to_numpy()),
        "x",
        elasticity=True,
    ),
    "effect": method(
        "effect", lambda book: answers.average_change(book, {"h": "no"}, {"h": "yes"}), {"h": ("no", "yes")}
    ),
    # Other models
    "drop1": method("drop1", answers.drop1),
    "add1": method("add1", answers.add1, "useful + noise"),
    "step": Member(lambda model, _: forward(model).tidy(), lambda book: answers.forward_search(book)[-1].tidy),
    "path": Member(
        lambda model, _: forward(model).path,
        lambda book: {"aic": [answers.aic(own) for own in answers.forward_search(book)]},
    ),
    "press": attribute("press", checks.press),
    "cross_validate": method("cross_validate", answers.cross_validation, "fold"),
    "update formula": Member(
        lambda model, _: model.update(". ~ . - x:h").tidy(),
        lambda book: book.with_terms({term: own for term, own in book.kind.terms.items() if term != "x:h"}).tidy,
    ),
    "update data": Member(
        lambda model, given: model.update(data=given.other_rows).tidy(),
        lambda book: Textbook.of(book.case, "other").tidy,
    ),
    "update classical": Member(lambda model, _: model.update(vcov="classical").tidy(), refitted("classical")),
    "update cluster": Member(lambda model, _: model.update(vcov="CR1", cluster="firm").tidy(), refitted("CR1")),
    "extend": Member(
        lambda model, given: model.extend(given.new).tidy(), lambda book: Textbook.of(book.case, "new").tidy
    ),
    "save": Member(saved_and_loaded, tidy),
    "__reduce__": Member(lambda model, _: unpickled(model).tidy(), tidy),
    "__reduce__ rows": Member(lambda model, _: unpickled(model).residuals, residuals),
    "__copy__": Member(lambda model, _: copy.copy(model).stderr, tidy_column("stderr")),
    "__deepcopy__": Member(lambda model, _: copy.deepcopy(model).stderr, tidy_column("stderr")),
    "influence": method("influence", checks.influence, dfbetas=True),
    "diagnose": method("diagnose", diagnosis),
    # Text
    "summary": printed(lambda model: str(model.summary())),
    "summary eviews": printed(lambda model: str(model.summary(style="eviews"))),
    "summary html": printed(lambda model: model.summary().to_html()),
    "summary markdown": printed(lambda model: model.summary().to_markdown()),
    "summary latex": printed(lambda model: model.summary().to_latex()),
    "equation": Member(lambda model, _: model.equation(), lambda book: abs(answers.printed_coefficients(book))),
    "__repr__": printed(repr),
    "_repr_html_": printed(lambda model: model._repr_html_()),
    "__maketables_coef_table__": attribute(
        "__maketables_coef_table__", lambda book: {"b": book.tidy.estimate, "se": book.tidy.stderr}
    ),
    "__maketables_stat__": method("__maketables_stat__", lambda book: answers.f_test(book).statistic, "fvalue"),
    "__maketables_depvar__": attribute("__maketables_depvar__", lambda _: equals("log(y)")),
    "__maketables_vcov_info__": Member(lambda model, _: model.__maketables_vcov_info__["vcov_type"], covariance_kind),
    "__maketables_fixef_string__": attribute(
        "__maketables_fixef_string__", lambda book: equals("+".join(book.kind.absorbed) or None)
    ),
    # Figures
    "plot": method("plot", figures.band, "x", by=[]),
    "plot factor": method("plot", figures.error_bars, "g", by=[]),
    "plot_added": method("plot_added", figures.added_variable, "x"),
    "plot_coefficients": method("plot_coefficients", figures.coefficient_intervals),
    "plot_diagnostics": method("plot_diagnostics", figures.residual_panels),
    "plot_effects": Member(
        lambda model, _: model.update(". ~ . - x:h + a + b + a:b").plot_effects(), figures.half_normal
    ),
}

OF_LINMOD = {
    "anova": Member(lambda model, _: linmod.anova(model.update(". ~ . + useful + noise"), model), answers.nested),
    "compare": printed(lambda model: str(linmod.compare(model, digits=5))),
    "compare html": printed(lambda model: linmod.compare(model, digits=5).to_html()),
    "compare markdown": printed(lambda model: linmod.compare(model, digits=5).to_markdown()),
    "compare latex": printed(lambda model: linmod.compare(model, digits=5).to_latex()),
}

_PLAIN_CHECKS = "breusch_pagan white breusch_godfrey jarque_bera shapiro_wilk lack_of_fit reset outlier_test vif"
OF_DIAGNOSTICS = {
    **{name: check(name) for name in [*_PLAIN_CHECKS.split(), "condition_number"]},
    "white special": check("white", checks.special_white, special=True),
    "levene": check("levene", by="g"),
    "chow": check("chow", split="noise > 0"),
    "boxcox": check("boxcox", boxcox),
    "durbin_watson": Member(lambda model, _: diagnostics.durbin_watson(model).statistic, checks.durbin_watson),
    "forecast_test": Member(lambda model, given: diagnostics.forecast_test(model, given.new), checks.forecast_test),
}


def own_rows(result, given):
    """The part of a result with a row for each row of the data that belongs to the model under test."""
    result = computed(result)
    if given.case.route == "by-group":
        return result[result.index < len(given.case.rows)]
    return result[given.name]


def stacked(name, answer, *arguments):
    return Member(lambda models, given: getattr(models, name)(*arguments).loc[given.name], answer)


def wide(name):
    return Member(lambda models, given: getattr(models, name).loc[given.name], tidy_column(name))


def predict_among_many(models, given, interval=None):
    """The first new year has no lags, and groups warn of any row that they leave without a prediction."""
    warns = given.case.route == "by-group" and "lag(" in KINDS[given.case.kind].right_side
    with warnings.catch_warnings():
        if warns:
            warnings.filterwarnings("ignore", "Predictions are NaN for 3 rows", linmod.LinmodWarning)
        return own_rows(models.predict(given.new, interval=interval), given)


def among_many_interval(interval):
    return Member(
        lambda models, given: predict_among_many(models, given, interval),
        lambda book: answers.predictions(book, answers.NEW, interval),
    )


def names_among_many(book):
    return equals(["away", "here"] if book.case.route == "by-group" else ["log(y1)", "log(y2)", "log(y3)", "last"])


OF_MODELS = {
    "formula": OF_MODEL["formula"],
    **{name: wide(name) for name in _TIDY_COLUMNS},
    "failures": Member(lambda models, _: len(models.failures), lambda _: 0),
    "fitted": Member(lambda models, given: own_rows(models.fitted, given).dropna(), fitted),
    "residuals": Member(lambda models, given: own_rows(models.residuals, given).dropna(), residuals),
    "tidy": stacked("tidy", tidy),
    "glance": Member(lambda models, given: models.glance().loc[[given.name]], answers.glance),
    "anova 1": stacked("anova", answers.sequential_anova),
    "anova 2": stacked("anova", answers.marginal_anova, 2),
    "anova 3": stacked("anova", answers.sum_to_zero_anova, 3),
    "test": Member(
        lambda models, given: models.test(*joint_restrictions(given)).loc[[given.name]],
        lambda book: {name: [value] for name, value in joint_test(book)._asdict().items()},
    ),
    "manova": method("manova", answers.pillai),
    "predict": Member(lambda models, given: own_rows(models.predict(), given).dropna(), fitted),
    "predict own interval": Member(
        lambda models, given: own_rows(models.predict(interval="confidence"), given).dropna(how="all"), own_intervals
    ),
    "predict new": Member(predict_among_many, new_predictions),
    "predict confidence": among_many_interval("confidence"),
    "predict prediction": among_many_interval("prediction"),
    "update": Member(
        lambda models, given: models.update(". ~ . - x:h").tidy().loc[given.name], OF_MODEL["update formula"].answer
    ),
    "update cluster": Member(
        lambda models, given: models.update(vcov="CR1", cluster="firm").tidy().loc[given.name], refitted("CR1")
    ),
    "keys": Member(lambda models, _: list(models.keys()), names_among_many),
    "__iter__": Member(lambda models, _: list(models), names_among_many),
    "__len__": Member(lambda models, _: len(models), lambda book: 2 if book.case.route == "by-group" else 4),
    "__contains__": Member(lambda models, given: [given.name in models, "x" in models], lambda _: [True, False]),
    "__getitem__": Member(lambda models, given: models[given.name].tidy(), tidy),
    "get": Member(lambda models, given: models.get(given.name).tidy(), tidy),
    "items": Member(lambda models, given: dict(models.items())[given.name].tidy(), tidy),
    "values": Member(lambda models, _: list(models.values())[-1].tidy(), tidy),
    "__reduce__": Member(lambda models, given: unpickled(models)[given.name].tidy(), tidy),
    "__repr__": Member(lambda models, _: repr(models), lambda book: book.tidy.estimate[["x"]]),
    "_repr_html_": Member(lambda models, _: models._repr_html_(), lambda book: book.tidy.estimate[["x"]]),
    "compare": printed(lambda models: str(linmod.compare(models, digits=5))),
}
