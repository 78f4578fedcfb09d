"""From one fitted model to the next: with another formula, other options, or more rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from linmod.data.memory import MemorySource
from linmod.data.opening import open_source
from linmod.data.source import AbsentSource
from linmod.errors import LinmodError
from linmod.estimation.driver import estimate
from linmod.estimation.options import Estimate, Options, refuse_unknown
from linmod.fit.extending import NO_EXTENDING, extend_fit
from linmod.fit.result import Fit
from linmod.formula.groups import GroupTerm
from linmod.formula.syntax import Node
from linmod.formula.terms import update_formula
from linmod.inference.covariances.choice import CLUSTERED, ONE_WAY_ONLY, WITH_LAGS, estimate_covariance
from linmod.inference.covariances.covariance import Choice
from linmod.inference.inference import Inference
from linmod.sample.batch import Batch
from linmod.sample.binding import bind_recipe, is_array_option
from linmod.sample.side_columns import cluster_title

_COVARIANCE_OPTIONS = {"vcov", "cluster", "lags"}


def update(old: Estimate, formula_change: str | None, changes: dict[str, Any]) -> Estimate:
    """The model with changes. One that concerns only the covariance reuses the solution."""
    check_changes(changes)
    fit, data = old.inference.fit, changes.pop("data", None)
    keeps_solution = formula_change is None and data is None and changes.keys() <= _COVARIANCE_OPTIONS
    changes = completed(changes, old.options)
    options = old.options._replace(**changes)

    if keeps_solution:
        same_rows = _recluster(fit, options) if "cluster" in changes else fit
        if same_rows is not None:
            choice = options.choice(len(same_rows.sample.side_columns.clusters))
            inference = Inference(same_rows, estimate_covariance(same_rows, choice))
            return Estimate.of(inference, options.missing, options.env)

    formula, source = fit.design.formula, fit.sample.source.unmatched
    text = formula.text if formula_change is None else update_formula(formula, formula_change)
    if data is not None:
        clusters = () if "cluster" in changes else fit.sample.side_columns.clusters
        check_no_old_arrays(options, clusters)
        return estimate(text, data, options._replace(required=()))
    if "env" in changes and isinstance(source, MemorySource):
        # Arrays from the old `env` were attached as columns, and would hide the new ones of the same name.
        source = source.with_attached({name: v for name, v in source.attached.items() if name not in options.env})
    return estimate(text, source, options, dot=formula.dot)


def check_changes(changes: dict[str, Any]) -> None:
    if "by" in changes:
        raise TypeError("update() takes no by=. Write lm(model.formula, data, by=…).")
    refuse_unknown("update", changes, "data")


def check_no_old_arrays(options: Options, terms: Sequence[GroupTerm]) -> None:
    """Refuse other data where an option, or one of these terms, was an array for the old rows."""
    terms = [*terms, options.panel] if isinstance(options.panel, GroupTerm) else terms
    inherited = [options.weights, options.subset, options.time, *(node for term in terms for node in term.variables)]
    if any(isinstance(node, Node) and is_array_option(node) for node in inherited):
        raise LinmodError(
            "This fit's weights, subset, clusters, panel or time were arrays for the old rows. Pass them for the new."
        )


def completed(changes: dict[str, Any], old: Options) -> dict[str, Any]:
    """Choosing one covariance lets go of the options that belonged to another."""
    if "vcov" in changes:
        kind = str(changes["vcov"]).upper()
        if kind not in CLUSTERED and changes["vcov"] is not None:
            changes.setdefault("cluster", None)
        if kind not in WITH_LAGS or kind != old.vcov:
            changes.setdefault("lags", None)
    elif "cluster" in changes and (old.cluster if changes["cluster"] is None else old.vcov not in ONE_WAY_ONLY):
        changes.update({"vcov": None, "lags": None} | changes)
    if "weights" in changes and changes["weights"] is None:
        changes.setdefault("weight_type", "precision")
    if "weight_type" in changes and old.vcov == old.default_vcov:
        changes.setdefault("vcov", None)
    if "env" in changes:
        changes["env"] = {**old.env, **(changes["env"] or {})}
    return changes


def _recluster(fit: Fit, options: Options) -> Fit | None:
    """The same fit under other clusters; None if they could change its rows, as a missing cluster does."""
    sample = fit.sample
    if not sample.side_columns.clusters and options.cluster is None:
        return fit
    if options.cluster is not None and isinstance(sample.source, AbsentSource):
        sample.source.refuse()
    if any(cluster_title(term) in fit.dropped.by_variable for term in sample.side_columns.clusters):
        return None
    recipe, source = bind_recipe(fit.design.formula, sample.source.unmatched, options.for_rows())
    env = replace(recipe.env, column_types=fit.design.env.column_types, is_untyped=fit.design.env.is_untyped)
    learned = {**fit.design.expressions.learned, **sample.side_columns.expressions.learned}
    expressions = recipe.side_columns.expressions._replace(env=env, learned=learned)
    if not expressions.has_learned_all or env.user_calls(*expressions.roots) or env.lag_calls(*expressions.roots):
        return None

    def lacks_cluster(batch: Batch) -> bool:
        evaluator = expressions.evaluator(batch.observed.block)
        return any(batch.observed.used(evaluator.identifiers(node).is_missing()).any() for node in expressions.roots)

    rebound = replace(sample, source=sample.source.matched_like(source), plan=recipe.plan)
    if recipe.side_columns.clusters:
        is_lacking: bool = rebound.reading(sample.plan.columns).reduce(lacks_cluster, max)
        if is_lacking:
            return None
    # All of a sample's expressions share one environment, which no longer holds names that only the old clusters used.
    renamed = sample.recipe.with_parts(lambda _, part: part._replace(env=env))
    design = replace(fit.design, expressions=renamed.variables)
    side_columns = sample.side_columns._replace(expressions=expressions, clusters=recipe.side_columns.clusters)
    return replace(
        fit,
        sample=replace(
            rebound, design=design, row_filter=renamed.row_filter, side_columns=side_columns, timing=renamed.timing
        ),
    )


def extend(old: Estimate, data: object, weights: object, subset: object) -> Estimate:
    """The model with more rows. `weights` and `subset` are arrays for those rows, if the fit's were arrays."""
    fit, choice, options = old.inference.fit, old.inference.covariance.choice, old.options
    row_filter, plan = fit.sample.row_filter, fit.sample.plan
    if fit.sample.absorbed is not None:
        raise LinmodError(NO_EXTENDING)
    timing = fit.sample.timing
    if timing is not None and timing.has_lags:
        raise LinmodError("Lags need the old rows, which extend does not read. Fit the joined data instead.")
    if choice.kind != "classical":
        raise LinmodError(
            "A robust covariance needs the old rows' new residuals, and extend does not read those rows. "
            + _robust_extension(fit, choice)
        )
    for part in fit.sample.recipe.parts.values():
        part.check_applies_to_other_values(*part.roots)
    source = open_source(data, lambda: plan.columns, fit.design.env.column_types)
    for name, node, values in (("weights", row_filter.weights, weights), ("subset", row_filter.subset, subset)):
        if is_array_option(node) != (values is not None):
            raise LinmodError(
                f"extend takes {name}= when, and only when, the fit's {name} was an array. Expressions carry over."
            )
        source = source if values is None else source.attach(f"({name})", values)
    extended = extend_fit(fit, source, options.missing)
    return Estimate(Inference(extended, estimate_covariance(extended, choice)), options)


def _robust_extension(fit: Fit, choice: Choice) -> str:
    """How to come to the same covariance on the old and new rows. It names each option, since update drops them."""
    clusters = fit.sample.side_columns.clusters
    has_array = any(is_array_option(node) for term in clusters for node in term.variables)
    if has_array or isinstance(fit.sample.source, AbsentSource):
        return "Fit the joined data."
    options = [f"vcov={choice.kind!r}"]
    if clusters:
        options.append(f"cluster={' + '.join(term.text for term in clusters)!r}")
    if choice.lags is not None:
        options.append(f"lags={choice.lags}")
    return f"Write model.update(vcov='classical').extend(rows).update({', '.join(options)})."
