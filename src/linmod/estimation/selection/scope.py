"""The terms that may be chosen: reading them, and fitting the model with all of them or with some."""

from collections.abc import Collection, Sequence
from typing import cast

from linmod.errors import LinmodError, warn
from linmod.estimation.driver import estimate
from linmod.estimation.options import Estimate, Options
from linmod.estimation.selection.criterion import unit
from linmod.fit.result import Fit
from linmod.formula.syntax import label_of
from linmod.formula.terms import parse_formula, update_formula
from linmod.inference.effects.settings import Names
from linmod.inference.inference import FittedModel, Inference, inference_of
from linmod.inference.tests.submodels import Positions, Submodels

Scope = Names | FittedModel
"""Terms as text, or a model that stands for its own."""


def enlarged(inference: Inference, options: Options, *extras: str) -> Inference:
    """The model with more terms, among which `.` stands for its own. No robust covariance is estimated for it."""
    fit = inference.fit
    fit.check_one_stratum("Selecting terms")
    texts = [f"({extra})" for extra in extras if extra]
    if not texts:
        return inference
    current = fit.design.formula
    text = update_formula(current, f". ~ . + {' + '.join(texts)}")
    formula = parse_formula(text)
    if formula.intercept != current.intercept or formula.offsets != current.offsets or formula.strata:
        raise LinmodError("Candidate terms cannot change the intercept, offsets or Error(). Use update() for that.")
    largest = estimate(text, fit.sample.source, options, dot=(), infer=False).inference
    if largest.fit.nobs < fit.nobs:
        warn(f"Candidates have missing values, so all models use {largest.fit.nobs:,} of {fit.nobs:,} {unit(fit)}s.")
    return largest


def _model_in(scope: Scope) -> FittedModel | None:
    if scope is None or isinstance(scope, str):
        return None
    if hasattr(scope, "_inference"):
        return cast(FittedModel, scope)
    if isinstance(scope, Collection) and all(isinstance(term, str) for term in scope):
        return None
    raise LinmodError("Give terms as text, such as 'a + b', as a list of such texts, or as one fitted model.")


def with_names_of(options: Options, *scopes: Scope) -> Options:
    """A model's terms may need what was in its `env`."""
    for model in map(_model_in, scopes):
        if model is not None:
            options = options._replace(env={**model._options.env, **options.env})
    return options


def terms_text(fit: Fit, terms: Scope) -> str:
    """Terms as the right side of a formula. R's spellings, `~ a + b` and `. ~ a + b`, are accepted too."""
    if (model := _model_in(terms)) is not None:
        formula = inference_of(model).fit.design.formula
        for term in formula.absorbed:
            if term not in fit.design.formula.absorbed:
                raise LinmodError(
                    f"The other model absorbs {term.text}, and absorbed terms cannot be candidates. "
                    "Absorb the same terms in both, or write it before the '|' as a factor."
                )
        return " + ".join(map(formula.term_text, formula.terms))
    text = terms if isinstance(terms, str) else " + ".join(cast(Sequence[str] | None, terms) or ())
    return text.partition("~")[2] if text.lstrip(". ").startswith("~") else text


def scope_text(fit: Fit, scope: Scope) -> str:
    """A scope's terms. Where the model's own terms would offer nothing, `.` stands for the data's other columns."""
    text, formula = terms_text(fit, scope), fit.design.formula
    if not text or (formula.terms and text.strip() != "."):
        return text
    absorbed = fit.sample.side_columns.absorbed_columns
    others = [name for name in fit.sample.source.dot_names if name not in absorbed]
    expanded = parse_formula(f"{formula.response.text} ~ {text}", others)
    return expanded.right_side() if expanded.terms or expanded.offsets else ""


def refit(submodels: Submodels, positions: Positions, options: Options) -> Estimate:
    """The model with only these terms, on the rows that are complete for all."""
    largest = submodels.formula
    right = largest.right_side(submodels.terms[position] for position in sorted(positions))
    text = f"{largest.response.text} ~ {right}"
    formula = parse_formula(text)
    incomplete = [node for node in largest.variables if label_of(node) in submodels.fit.dropped.by_variable]
    required = (*options.required, *(node for node in incomplete if node not in formula.variables))
    return estimate(text, submodels.fit.sample.source, options._replace(required=required), dot=())
