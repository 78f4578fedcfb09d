"""The options of `lm`, and a fitted model together with the options that made it."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from linmod import elsewhere
from linmod.errors import check_choice, suggestion
from linmod.formula.syntax import Node
from linmod.inference.covariances.choice import choose_covariance
from linmod.inference.covariances.covariance import Choice
from linmod.inference.inference import Inference
from linmod.sample.binding import RowOptions
from linmod.sample.recipe import Recipe
from linmod.sample.time.timing import NO_TIME_TERMS


class Options(NamedTuple):
    """As `lm` takes them, and so not yet checked; or as expressions, when they come from an earlier fit."""

    weights: Any
    subset: Any
    missing: str
    vcov: str | None
    cluster: Any
    lags: int | None
    env: Mapping[str, Any]
    panel: Any = None
    time: Any = None
    weight_type: str = "precision"
    required: tuple[Node, ...] = ()
    """See `RowFilter.required`. Only stepwise selection sets it."""

    @classmethod
    def of(cls, recipe: Recipe, choice: Choice, missing: str, env: Mapping[str, Any]) -> "Options":
        """The options that give this recipe again from the source that it was bound to."""
        row_filter = recipe.row_filter
        own_env = {name: copy.copy(value) if hasattr(value, "__len__") else value for name, value in env.items()}
        # A shallow copy of nested lists would still share their rows with the user.
        own_env |= {name: matrix for name, matrix in recipe.env.matrices.items() if name not in recipe.env.constants}
        stated = NO_TIME_TERMS if recipe.timing is None else recipe.timing.terms.stated
        return cls(
            weights=row_filter.weights,
            subset=row_filter.subset,
            missing=missing,
            vcov=choice.kind,
            cluster=recipe.side_columns.clusters,
            lags=choice.lags,
            env=own_env,
            panel=stated.panel,
            time=stated.time,
            weight_type=row_filter.weight_type,
            required=row_filter.required.roots,
        )

    def for_rows(self) -> RowOptions:
        return RowOptions(
            self.weights, self.subset, self.cluster, self.env, self.required, self.panel, self.time, self.weight_type
        )

    def choice(self, cluster_count: int) -> Choice:
        check_choice("missing", self.missing, ("drop", "raise"))
        return choose_covariance(self.default_vcov if self.vcov is None else self.vcov, cluster_count, self.lags)

    @property
    def default_vcov(self) -> str:
        """The classical covariance takes weights for inverse variances, which sampling weights are not."""
        return "HC1" if self.weight_type == "sampling" else "classical"


class Step(NamedTuple):
    """A model that stepwise selection passed through."""

    change: str
    """The move that led to it, such as "- age"."""
    df_resid: int
    ss_resid: float
    score: float


class SearchPath(NamedTuple):
    """The models of a stepwise search, from the first to the chosen one."""

    criterion: str
    steps: tuple[Step, ...]


def refuse_unknown(function: str, names: Iterable[str], *others: str) -> None:
    """Refuse a keyword that is not an option of `lm`, nor among these others."""
    known = [*(name for name in Options._fields if name != "required"), *others]
    for name in names:
        if name not in known:
            advice = elsewhere.OPTIONS.get(name) or suggestion(name, known)
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}. {advice}")


class Estimate(NamedTuple):
    """All that a `Model` holds."""

    inference: Inference
    options: Options
    """The options that would give this fit again from its own source. They share nothing with the user's arrays."""
    path: SearchPath | None = None
    """How `step` came to this model, if it did."""

    @classmethod
    def of(cls, inference: Inference, missing: str, env: Mapping[str, Any]) -> "Estimate":
        return cls(inference, Options.of(inference.fit.sample.recipe, inference.covariance.choice, missing, env))

    def with_used_columns(self) -> "Estimate":
        """The same model, holding only those of the data's columns that the fit read."""
        sample = self.inference.fit.sample
        plan = sample.plan if sample.timing is None else sample.timing.added_to(sample.plan)
        fit = self.inference.fit.with_source(sample.source.only(plan.columns))
        options = self.options._replace(env=fit.design.env.as_given())
        return Estimate(Inference(fit, self.inference.covariance), options, self.path)

    def without_rows(self) -> "Estimate":
        """The same model, holding none of the data. It can still predict for new rows."""
        return Estimate(
            Inference(self.inference.fit.without_rows(), self.inference.covariance), self.options, self.path
        )
