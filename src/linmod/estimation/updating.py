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
from linmod.expression.bound import Expressions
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
from linmod.sample.sample import Sample
from linmod.sample.side_columns import cluster_title

_COVARIANCE_OPTIONS = {"vcov", "cluster", "lags"}


def update(old: Estimate, formula_change: str | None, changes: dict[str, Any]) -> Estimate:
    """The model with changes. One that concerns only the covariance reuses the solution."""
    check_changes(changes)
    fit, data = old.inference.fit, changes.pop("data", None)
    keeps_solution = formula_change is None and data is None and changes.keys() <= _COVARIANCE_OPTIONS
    changes = with_implied_changes(changes, old.options)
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
    if isinstance(options.panel, GroupTerm):
        terms = [*terms, options.panel]
    inherited = [options.weights, options.subset, options.time, *(node for term in terms for node in term.variables)]
    if any(isinstance(node, Node) and is_array_option(node) for node in inherited):
        raise LinmodError(
            "This fit's weights, subset, clusters, panel or time were arrays for the old rows. Pass them for the new."
        )


def with_implied_changes(asked: dict[str, Any], old: Options) -> dict[str, Any]:
    """The changes that were asked for, and those that follow: an old option goes if it belonged to one that went."""
    implied: dict[str, Any] = {}
    if "vcov" in asked:
        kind = str(asked["vcov"]).upper()
        if kind not in CLUSTERED and asked["vcov"] is not None:
            implied["cluster"] = None
        if kind not in WITH_LAGS or kind != old.vcov:
            implied["lags"] = None
    elif "cluster" in asked and _needs_other_vcov(old, asked["cluster"]):
        implied["vcov"] = implied["lags"] = None
    if "weights" in asked and asked["weights"] is None:
        implied["weight_type"] = "precision"
    changes = implied | asked
    if "weight_type" in changes and old.vcov == old.default_vcov:
        changes.setdefault("vcov", None)
    if "env" in changes:
        changes["env"] = {**old.env, **(changes["env"] or {})}
    return changes


def _needs_other_vcov(old: Options, cluster: Any) -> bool:
    """Whether a change of clusters brings back the default covariance for them."""
    if cluster is None:
        return bool(old.cluster)
    # A covariance such as CR2 was chosen on purpose, and serves the new clusters as it did the old.
    return old.vcov not in ONE_WAY_ONLY


def _recluster(fit: Fit, options: Options) -> Fit | None:
    """The same fit under other clusters; None if they could change its rows, as a missing cluster does."""
    sample = fit.sample
    if not sample.side_columns.clusters and options.cluster is None:
        return fit
    if options.cluster is not None and isinstance(sample.source, AbsentSource):
        sample.source.refuse()
    # Rows that were dropped for lacking an old cluster may now come back.
    if any(cluster_title(term) in fit.dropped.by_variable for term in sample.side_columns.clusters):
        return None
    recipe, source = bind_recipe(fit.design.formula, sample.source.unmatched, options.for_rows())
    env = replace(recipe.env, column_types=fit.design.env.column_types, is_untyped=fit.design.env.is_untyped)
    learned = {**fit.design.expressions.learned, **sample.side_columns.expressions.learned}
    expressions = recipe.side_columns.expressions._replace(env=env, learned=learned)
    # Functions that learn or lag, and the user's own, need the passes that only a whole fit makes.
    if not expressions.has_learned_all or env.user_calls(*expressions.roots) or env.lag_calls(*expressions.roots):
        return None
    rebound = replace(sample, source=sample.source.matched_like(source), plan=recipe.plan)
    if recipe.side_columns.clusters and _any_row_lacks(expressions, rebound.reading(sample.plan.columns)):
        return None

    # All of a sample's expressions share one environment, which no longer holds names that only the old clusters used.
    renamed = sample.recipe.with_parts(lambda _, part: part._replace(env=env))
    reclustered = replace(
        rebound,
        design=replace(fit.design, expressions=renamed.variables),
        row_filter=renamed.row_filter,
        side_columns=sample.side_columns._replace(expressions=expressions, clusters=recipe.side_columns.clusters),
        timing=renamed.timing,
    )
    return replace(fit, sample=reclustered)


def _any_row_lacks(labels: Expressions, sample: Sample) -> bool:
    """Whether one of these labels is missing in a row that the sample uses. It takes a pass."""

    def in_batch(batch: Batch) -> bool:
        evaluator = labels.evaluator(batch.observed.block)
        return any(batch.observed.used(evaluator.identifiers(node).is_missing()).any() for node in labels.roots)

    is_lacking: bool = sample.reduce(in_batch, max)
    return is_lacking


def extend(old: Estimate, data: object, weights: object, subset: object) -> Estimate:
    """The model with more rows. `weights` and `subset` are arrays for those rows, if the fit's were arrays."""
    fit, choice, options = old.inference.fit, old.inference.covariance.choice, old.options
    row_filter, plan = fit.sample.row_filter, fit.sample.plan
    _check_can_extend(fit, choice)
    source = open_source(data, lambda: plan.columns, fit.design.env.column_types)
    for name, node, values in (("weights", row_filter.weights, weights), ("subset", row_filter.subset, subset)):
        if is_array_option(node) != (values is not None):
            raise LinmodError(
                f"extend takes {name}= when, and only when, the fit's {name} was an array. Expressions carry over."
            )
        if values is not None:
            source = source.attach(f"({name})", values)
    extended = extend_fit(fit, source, options.missing)
    return Estimate(Inference(extended, estimate_covariance(extended, choice)), options)


def _check_can_extend(fit: Fit, choice: Choice) -> None:
    """Refuse a model that would need its old rows again, since extending it has only their triangle."""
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
