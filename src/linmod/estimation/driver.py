"""The one function that takes a formula's text to a fitted model. `docs/architecture.md` follows its numbered steps."""

from collections.abc import Sequence

import numpy as np

from linmod.data.opening import open_source
from linmod.data.source import AbsentSource
from linmod.design.design import Design
from linmod.errors import LinmodError, warn
from linmod.estimation.options import Estimate, Options
from linmod.expression.names import column_candidates
from linmod.fit.absorbing import absorb
from linmod.fit.fitting import fit_projected, fit_sample
from linmod.fit.strata.splitting import split_into_strata
from linmod.formula.parser import parse_sides
from linmod.formula.terms import parse_formula
from linmod.inference.covariances.choice import ONLY_STRATA, estimate_covariance
from linmod.inference.covariances.covariance import Choice
from linmod.inference.inference import Inference
from linmod.linalg.reduction import reduce_rows
from linmod.memory import check_memory
from linmod.sample.binding import bind_recipe, cluster_terms
from linmod.sample.findings import informed_recipe
from linmod.sample.learning import learn
from linmod.sample.sample import Sample
from linmod.sample.singletons import without_singletons
from linmod.sample.survey import check_rows, design_from, survey_source
from linmod.sample.time.matching import match_rows

# At its peak a fit holds about so many square matrices as wide as the design.
_MATRICES = 4
_MATRICES_IF_ROBUST = 8
_MATRICES_IF_ALIASED = 12


def estimate(
    text: str,
    data: object,
    options: Options,
    *,
    dot: Sequence[str] | None = None,
    infer: bool = True,
    warns: bool = True,
) -> Estimate:
    """Fit a model.

    data: what the user gave, or the `Source` of an earlier fit.
    dot: the columns that `.` in the formula draws on, if not all of the data's.
    infer: False for a fit that only serves to compare submodels, and needs no robust covariance.
    warns: False for one of many models, whose tables have a note on all those that cannot be tested.
    """
    # 1. Open the data. A file needs the formula's names to find its header.
    source = open_source(data, lambda: column_candidates(filter(None, parse_sides(text)), options.env))
    if isinstance(source, AbsentSource):
        # A loaded model knows only the columns that it read, so binding would blame any other name in its place.
        source.refuse()

    # 2. Parse the text, and expand it into terms.
    formula = parse_formula(text, source.dot_names if dot is None else dot)

    # 3. Check the options and bind every name, so that a mistake is refused before any row is read.
    clusters, source = cluster_terms(options.cluster, source)
    choice = options.choice(len(clusters))
    if formula.strata and (choice.kind != "classical" or options.weights is not None):
        raise LinmodError(ONLY_STRATA)
    recipe, source = bind_recipe(formula, source, options.for_rows()._replace(cluster=clusters))

    # 4. Match the rows by time if there are lags, and let functions such as poly() and scale() learn from the data.
    advice = ""
    if recipe.timing is not None and recipe.timing.has_lags:
        source, timing = match_rows(source, recipe.timing, recipe.reach, recipe.plan)
        recipe, advice = recipe._replace(timing=timing), timing.gap_advice
    recipe = learn(recipe, source)

    # Values that overflow are refused when the triangle is solved, so NumPy need not warn of them on the way.
    with np.errstate(over="ignore", invalid="ignore"):
        # 5. Survey the rows in one pass: drop the incomplete ones, tally the levels, and keep or condense the rest.
        survey = survey_source(recipe, source)
        recipe = informed_recipe(recipe, source, survey.findings)
        check_rows(survey.nobs, survey.dropped, options.missing, advice)
        if formula.absorbed:
            recipe, survey = without_singletons(recipe, source, survey)

        # 6. Code the terms as columns, now that the levels are known.
        design = design_from(recipe, survey)
        _check_memory(design, survey.nobs, choice)
        sample = Sample.of(source, recipe, design, survey.nobs, survey.function_totals)

        # 7. Reduce the rows to a triangle. That takes a second pass only if the survey could not keep them, or if
        #    absorbed effects must be taken out first.
        # 8. Find the aliased columns, and solve.
        if formula.absorbed:
            fit = fit_projected(absorb(sample, survey.absorbed, survey.whole), survey)
        else:
            rows = survey.coded_rows(design.factors)
            triangle = sample.triangle() if rows is None else reduce_rows(sample.layout, rows)
            fit = fit_sample(sample, triangle, survey)
        if formula.strata:
            fit = fit.with_strata(split_into_strata(fit.sample, fit.qr, bool(survey.dropped.incomplete)))

    # 9. Estimate the covariance.
    if infer and warns and not fit.is_testable:
        warn(fit.untestable_reason)
    covariance = estimate_covariance(fit, choice if infer else Choice("classical"))
    return Estimate.of(Inference(fit.without_held_rows(), covariance), options.missing, options.env)


def _check_memory(design: Design, nobs: int, choice: Choice) -> None:
    width = design.roles.width
    matrices = _MATRICES if choice.kind == "classical" else _MATRICES_IF_ROBUST
    if nobs < width:
        matrices = _MATRICES_IF_ALIASED
    remedy = "If a large factor's coefficients are of no interest, absorb it after a '|', as in 'y ~ x | firm'."
    check_memory(8 * matrices * width**2, f"A design of {design.roles.design_width:,} columns", remedy)
