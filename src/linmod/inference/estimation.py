"""From `lm`'s arguments to a fit with its covariance, and from one such fit to the next."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from linmod.data.memory import MemorySource
from linmod.data.opening import open_source
from linmod.data.source import Source
from linmod.design.learning import RowOptions, bind_recipe, cluster_terms, is_array_option, learners
from linmod.design.recipe import SCOPES
from linmod.errors import LinmodError, check_choice, suggestion, warn
from linmod.expression.names import column_candidates
from linmod.fit import Batch, Fit, extend_fit, fit_formula
from linmod.formula.parser import parse_sides
from linmod.formula.syntax import Node
from linmod.formula.terms import Formula, parse_formula, update_formula
from linmod.inference.covariance import CLUSTERED, Choice, choose_covariance, estimate_covariance
from linmod.inference.inference import Inference


class Options(NamedTuple):
    weights: Any
    subset: Any
    missing: str
    vcov: str
    cluster: Any
    lags: int | None
    env: Mapping[str, Any]
    required: tuple[Node, ...] = ()

    def for_rows(self) -> RowOptions:
        return RowOptions(self.weights, self.subset, self.cluster, self.env, self.required)

    def choice(self, cluster_count: int) -> Choice:
        check_choice("missing", self.missing, ("drop", "raise"))
        return choose_covariance(self.vcov, cluster_count, self.lags)


def options_of(inference: Inference, missing: str, env: Mapping[str, Any]) -> Options:
    """The options that would give this fit again from its own source. They share nothing with the user's arrays."""
    recipe, (kind, lags) = inference.fit.design.recipe, inference.covariance.choice
    values = {name: copy.copy(value) if hasattr(value, "__len__") else value for name, value in env.items()}
    return Options(recipe.weights, recipe.subset, missing, kind, recipe.clusters, lags, values, recipe.required)


def estimate(text: str, data: Any, options: Options) -> tuple[Inference, Options]:
    source = open_source(data, lambda: column_candidates(filter(None, parse_sides(text)), options.env))
    return estimate_on(parse_formula(text, source.dot_names), source, options)


def estimate_on(formula: Formula, source: Source, options: Options) -> tuple[Inference, Options]:
    clusters, source = cluster_terms(options.cluster, source)
    choice, options = options.choice(len(clusters)), options._replace(cluster=clusters)
    fit = fit_formula(formula, source, options.for_rows(), options.missing)
    if not fit.is_testable:
        warn(fit.untestable_reason)
    return _with_covariance(fit, choice, options)


def _with_covariance(fit: Fit, choice: Choice, options: Options) -> tuple[Inference, Options]:
    inference = Inference(fit, estimate_covariance(fit, choice))
    return inference, options_of(inference, options.missing, options.env)


def reestimate(
    old: Inference, options: Options, change: str | None, changes: dict[str, Any]
) -> tuple[Inference, Options]:
    known = ("data", *Options._fields[:-1])
    for name in changes.keys() - set(known):
        raise TypeError(f"update() got an unexpected keyword argument {name!r}. {suggestion(name, known)}")
    fit, data = old.fit, changes.pop("data", None)
    refits = change is not None or data is not None or not changes.keys() <= {"vcov", "cluster", "lags"}
    changes = _completed(changes, options)
    options = options._replace(**changes)
    if not refits and (same_rows := _recluster(fit, options) if "cluster" in changes else fit):
        return _with_covariance(same_rows, options.choice(len(same_rows.design.recipe.clusters)), options)
    formula, source = fit.design.formula, fit.sample.source
    text = formula.text if change is None else update_formula(formula, change)
    if data is not None:
        clusters = () if "cluster" in changes else fit.design.recipe.clusters
        inherited = [options.weights, options.subset, *(term.variables[0] for term in clusters)]
        if any(isinstance(node, Node) and is_array_option(node) for node in inherited):
            raise LinmodError(
                "This fit's weights, subset or clusters were arrays for the old rows. Pass them for the new."
            )
        return estimate(text, data, options._replace(required=()))
    if "env" in changes and isinstance(source, MemorySource):
        source = source.with_attached({name: v for name, v in source.attached.items() if name not in options.env})
    return estimate_on(parse_formula(text, formula.dot), source, options)


def _completed(changes: dict[str, Any], old: Options) -> dict[str, Any]:
    """Choosing one covariance lets go of the options that belonged to another."""
    if "vcov" in changes:
        kind = str(changes["vcov"]).upper()
        if kind not in CLUSTERED:
            changes.setdefault("cluster", None)
        if kind != "HAC":
            changes.setdefault("lags", None)
    elif "cluster" in changes and (old.cluster if changes["cluster"] is None else old.vcov != "CR2"):
        changes.update({"vcov": "classical", "lags": None} | changes)
    if "env" in changes:
        changes["env"] = {**old.env, **(changes["env"] or {})}
    return changes


def _recluster(fit: Fit, options: Options) -> Fit | None:
    """The same fit under other clusters; None if that changes its rows, as a missing cluster does."""
    old = fit.design.recipe
    if not old.clusters and options.cluster is None:
        return fit
    if any(f"cluster {term.label}" in fit.dropped.by_variable for term in old.clusters):
        return None
    recipe, source, _ = bind_recipe(old.formula, fit.sample.source, options.for_rows())
    env = replace(recipe.env, column_types=old.env.column_types, is_untyped=old.env.is_untyped)
    recipe = replace(recipe, env=env, learned=old.learned, whole_column_calls=old.whole_column_calls)
    nodes = [node for term in recipe.clusters for node in term.variables]
    if any(call.key not in old.learned["model"] for call in learners(recipe, "model")) or env.user_calls(*nodes):
        return None

    def lacks_cluster(batch: Batch) -> bool:
        evaluator = recipe.evaluator(batch.observed.block)
        return any(batch.observed.used(evaluator.labels(node).codes).min() < 0 for node in nodes)

    sample = replace(fit.sample, source=source)
    checked = sample.needing(**recipe.needs._asdict()).reading(old.needs.columns)
    if len(recipe.clusters) > 0 and checked.reduce(lacks_cluster, max):
        return None
    return replace(fit, sample=replace(sample, design=replace(fit.design, recipe=recipe)))


def extend(old: Inference, options: Options, data: Any, weights: Any, subset: Any) -> Inference:
    fit, recipe = old.fit, old.fit.design.recipe
    if old.covariance.choice.kind != "classical":
        raise LinmodError(
            "A robust covariance needs the old rows' new residuals, and extend does not read those rows. "
            f"Write model.update(vcov='classical').extend(rows), then update that to vcov={options.vcov!r}."
        )
    if recipe.needs.lookback:
        raise LinmodError(
            "lag() and diff() need the old rows, which extend does not read. Fit the joined data instead."
        )
    recipe.check_applies_to_other_values(*(node for scope in SCOPES for node in recipe.roots(scope)))
    source = open_source(data, lambda: recipe.needs.columns, recipe.env.column_types)
    for name, node, values in (("weights", recipe.weights, weights), ("subset", recipe.subset, subset)):
        if is_array_option(node) != (values is not None):
            raise LinmodError(
                f"extend takes {name}= when, and only when, the fit's {name} was an array. Expressions carry over."
            )
        source = source if values is None else source.attach(f"({name})", values)
    extended = extend_fit(fit, source, options.missing)
    return Inference(extended, estimate_covariance(extended, old.covariance.choice))
