"""Reading a model, trusting nothing in the file."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.data.columns.column_types import ColumnType, Kind
from linmod.data.frames.frames import DatedIndex
from linmod.data.source import AbsentSource
from linmod.design.design import Design
from linmod.design.screening import Dropped, RowList
from linmod.errors import DataError, LinmodError, check_choice, listing
from linmod.expression.bound import Expressions
from linmod.fit.nesting import Occupied
from linmod.fit.result import Fit
from linmod.formula.groups import GroupTerm
from linmod.formula.parser import parse_expression
from linmod.formula.syntax import Name
from linmod.formula.terms import Formula, parse_formula
from linmod.inference.covariances.choice import CLUSTERED, choose_covariance
from linmod.inference.covariances.covariance import Covariance
from linmod.inference.covariances.strata import strata_covariance
from linmod.inference.inference import Inference
from linmod.linalg.factorisation import Factorisation
from linmod.linalg.solution import Solution
from linmod.linalg.triangle import Triangle, norms
from linmod.sample.binding import RowOptions, bind_recipe
from linmod.sample.recipe import Recipe
from linmod.sample.row_filter import WeightTotals
from linmod.sample.sample import Sample
from linmod.sample.time.periods import Period, Tick
from linmod.storage import fields
from linmod.storage.absorbed import restore_absorbed
from linmod.storage.design import restore_design, restore_matrices
from linmod.storage.format import FORMAT, LEARNED_SECTIONS, VERSION, decode, digest, is_sound, starts_like_a_model
from linmod.storage.migration import from_version_1
from linmod.storage.strata import restore_strata

_Section = dict[str, Any]
"""A JSON object from the file, whose values have not been checked yet."""
_SAME_DIRECTION = 1e-12
"""Unit vectors that differ by no more than this in any entry differ only by rounding."""


class Loaded(NamedTuple):
    """What a saved model's file holds."""

    inference: Inference
    missing: str
    """The option `missing` that the model was fitted with."""


def load_model(path: str | os.PathLike[str], env: Mapping[str, object]) -> Loaded:
    if not isinstance(env, Mapping):
        raise LinmodError("env must be a mapping of names to functions, such as {'f': my_function}.")
    file = Path(path).expanduser()
    damaged = f"{path} is damaged or is not a linmod model"
    try:
        if not starts_like_a_model(file):
            raise ValueError("it does not start as one does")
        saved = json.loads(file.read_bytes())
        if saved["format"] != FORMAT or type(saved["version"]) is not int or saved["version"] < 1:
            raise ValueError("its format is not recognised")
        if saved["version"] > VERSION:
            raise _UnusableError(
                f"{path} has format version {saved['version']}, and this linmod reads up to {VERSION}. Upgrade linmod."
            )
        if saved["sha256"] != digest(saved["model"]):
            raise ValueError("its contents do not match its checksum")
        model = decode(saved["model"])
        return _restore(from_version_1(model) if saved["version"] == 1 else model, env)
    except _UnusableError:
        raise
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0][:200]
        raise DataError(f"{damaged}: {cause}. Restore it from a copy, or fit and save the model again.") from error


class _UnusableError(LinmodError):
    """The file is sound, but something else is needed to load it."""


def _restore(model: dict[str, _Section], env: Mapping[str, object]) -> Loaded:
    recipe = _recipe(model["expressions"], model.get("time"), env)
    design = restore_design(model["design"], recipe)
    fit = _fit(model["sample"], model.get("absorbed"), recipe, design, _solution(model["solution"], design))
    check_choice("missing", model["sample"]["on_missing"], ("drop", "raise"))
    if ("strata" in model) != bool(design.formula.strata):
        raise ValueError("its error strata do not fit its formula")
    if "strata" in model:
        fit = fit.with_strata(restore_strata(model["strata"], fit))
    covariance = _covariance(model["covariance"], fit) if fit.strata is None else strata_covariance(fit)
    return Loaded(Inference(fit, covariance), model["sample"]["on_missing"])


def _recipe(saved: _Section, time: _Section | None, env: Mapping[str, object]) -> Recipe:
    if absent := [name for name in fields.list_of(saved["functions"], str) if not callable(env.get(name))]:
        raise _UnusableError(
            f"The model calls your function {listing(absent)}, and code is never saved. "
            f"Pass it again: linmod.load(path, env={{{absent[0]!r}: {absent[0]}}})."
        )
    weights, subset = (None if saved[key] is None else parse_expression(saved[key]) for key in ("weights", "subset"))
    clusters = [
        GroupTerm(tuple(map(parse_expression, fields.list_of(texts, str)))) for texts in saved["clusters"] if texts
    ]
    required = tuple(map(parse_expression, fields.list_of(saved["required"], str)))
    functions = {name: env[name] for name in saved["functions"]}
    values = {**restore_matrices(saved["matrices"]), **dict(saved["constants"]), **functions}
    formula = parse_formula(saved["formula"], fields.list_of(saved["dot"], str))
    options = RowOptions(weights, subset, clusters, values, required, weight_type=saved["weight_type"])
    source = AbsentSource(fields.list_of(saved["columns"], str))
    if time is None:
        return _with_learned(saved, bind_recipe(formula, source, options).recipe)
    return _with_learned(saved, _with_time(time, formula, source, options))


def _with_learned(saved: _Section, recipe: Recipe) -> Recipe:
    """The recipe with what the fit's passes found: the columns' types, and what each function learned."""
    types = {fields.one(name, str): _column_type(*rest) for name, *rest in saved["types"]}
    typed = replace(recipe.env, column_types=types, is_untyped=fields.one(saved["untyped"], bool))
    whole_column_calls = frozenset(fields.list_of(saved["whole_column_calls"], str))

    def restored(name: str, part: Expressions) -> Expressions:
        states = saved["learned"][LEARNED_SECTIONS[name]]
        learned = {call.key: learner.state.restore(states[call.key]) for call, learner in part.learners().items()}
        return Expressions(part.roots, typed, learned, whole_column_calls)

    return recipe.with_parts(restored)


def _with_time(saved: _Section, formula: Formula, source: AbsentSource, options: RowOptions) -> Recipe:
    time = None if saved["time"] is None else parse_expression(fields.one(saved["time"], str))
    units = tuple(map(parse_expression, fields.list_of(saved["panel"], str)))
    if fields.one(saved["time_is_index"], bool):
        levels = units if fields.one(saved["panel_is_index"], bool) else ()
        source.dated_index = DatedIndex(fields.one(time, Name).name, tuple(fields.one(n, Name).name for n in levels))
    else:
        options = options._replace(time=time)
    if units and not saved["panel_is_index"]:
        options = options._replace(panel=GroupTerm(units))
    recipe = bind_recipe(formula, source, options).recipe
    if recipe.timing is None or recipe.timing.has_lags != (saved["period"] is not None):
        raise ValueError("its time does not fit its formula")
    if saved["period"] is None:
        return recipe
    tick, length = saved["period"]
    check_choice("a period's unit", tick, get_args(Tick))
    if fields.one(length, int) < 1:
        raise ValueError("its period has no length")
    return recipe._replace(timing=recipe.timing._replace(period=Period(tick, length)))


def _column_type(kind: Kind, zone: str | None, period: str | None, scale: object, value_labels: Any) -> ColumnType:
    check_choice("a column's type", kind, get_args(Kind))
    return ColumnType(
        kind,
        None if zone is None else pd.DatetimeTZDtype(tz=fields.one(zone, str)).tz,
        None if period is None else pd.Period("2000-01-01", fields.one(period, str)).freqstr,
        None if scale is None else tuple(fields.list_of(scale, str)),
        None if value_labels is None else tuple((float(code), fields.one(text, str)) for code, text in value_labels),
    )


def _solution(saved: _Section, design: Design) -> Solution:
    width = design.coding.layout.width
    count = len(design.coding.names)
    kept = np.array(fields.list_of(saved["kept"], int), np.intp)
    if kept.tolist() != sorted(set(kept.tolist()) & set(range(count))):
        raise ValueError("its kept columns do not fit its design")
    factor = fields.square(saved["triangle"], width)
    # The design's columns have at most rounding error in the later rows. More would give an aliased one a rank.
    factor[count:, :count] = 0
    shift = fields.array(saved["shift"], width)
    if shift[0] or (shift.any() and not design.roles.has_intercept):
        raise ValueError("its columns are shifted with no intercept to make up for it")
    qr = Factorisation(
        Triangle(factor, shift),
        design.roles,
        kept,
        fields.one(saved["spans_constant"], bool),
        fields.square(saved["inverse"], len(kept)),
        None if saved["rounding"] is None else fields.square(saved["rounding"], width),
    )
    coef = fields.array(saved["shifted_coef"], len(kept))
    residual_norm = abs(float(saved["residual_norm"]))
    solution = Solution(qr, qr.roles.first_response, coef, float(saved["intercept"]), residual_norm)
    is_triangular = not any(np.tril(part, -1).any() for part in (solution.qr.inverse, solution.qr.coordinates[:, kept]))
    if not is_triangular or not is_sound(solution):
        raise ValueError("its solution does not fit its triangle")
    return solution


def _fit(saved: _Section, absorbed: _Section | None, recipe: Recipe, design: Design, solution: Solution) -> Fit:
    causes = {fields.one(name, str): RowList(fields.one(size, int)) for name, size in saved["missing"]}
    dropped = Dropped(
        fields.one(saved["incomplete"], int),
        causes,
        fields.one(saved["weightless"], int),
        fields.one(saved["singletons"], int),
    )
    sample = Sample.of(AbsentSource(list(recipe.plan.columns)), recipe, design, fields.one(saved["nobs"], int))
    has_effects = absorbed is not None
    if has_effects != bool(design.formula.absorbed) or (has_effects and solution.qr.rounding is None):
        raise ValueError("its absorbed effects do not fit its formula")
    if absorbed is not None:
        sample = sample.projecting(restore_absorbed(absorbed, design, len(solution.qr.aliased)))
    weights = WeightTotals(float(saved["log_weight"]), fields.one(saved["repeats"], int))
    if sample.nobs < max(1, solution.qr.rank + sample.absorbed_rank) or weights.repeats < 0:
        raise ValueError("it has fewer rows than coefficients")
    occupied = tuple(_occupied(table, design) for table in saved["occupied"])
    return Fit(sample, solution, dropped, weights, occupied)


def _occupied(saved: _Section, design: Design) -> Occupied:
    factors = tuple(fields.list_of(saved["factors"], int))
    cells = np.array([fields.list_of(cell, int) for cell in saved["cells"]], np.intp).reshape(-1, len(factors))
    sizes = [len(design.factors[factor].levels) for factor in factors]
    is_distinct = len(set(factors)) == len(factors) > 1 and min(factors) >= 0
    has_every_level = all(np.array_equal(np.unique(codes), np.arange(size)) for codes, size in zip(cells.T, sizes))
    if not is_distinct or not has_every_level:
        raise ValueError("its nested factors do not fit its design")
    return Occupied(factors, cells)


def _covariance(saved: _Section, fit: Fit) -> Covariance:
    rank = fit.qr.rank
    leverage_one = saved["leverage_one"]
    coef_df = saved["coef_df"]
    cluster_count = len(fit.sample.side_columns.clusters) if saved["kind"] in CLUSTERED else 0
    if len(saved["one_way_meats"]) not in (0, 2):
        raise ValueError("its two-way covariance is incomplete")
    return Covariance(
        choose_covariance(saved["kind"], cluster_count, saved["lags"]),
        fields.one(saved["description"], str),
        fields.one(saved["df"], int),
        None if saved["meat"] is None else fields.ratios(saved["meat"], rank, rank),
        None if leverage_one is None else fields.ratios(leverage_one, len(leverage_one), rank),
        None if coef_df is None else _CoefficientDf(fit.qr.coef_directions, np.array(coef_df, float).reshape(rank)),
        tuple(fields.ratios(meat, rank, rank) for meat in saved["one_way_meats"]),
        tuple(fields.list_of(saved["cluster_counts"], int)),
    )


@dataclass(frozen=True, eq=False)
class _CoefficientDf:
    """CR2's degrees of freedom for the coefficients. Those of other quantities would need rows, which are not saved."""

    directions: Floats
    df: Floats

    def __call__(self, directions: Floats) -> Floats:
        if not len(directions):
            return np.zeros(0)
        if not len(self.directions):
            AbsentSource.refuse()
        with np.errstate(all="ignore"):
            units, own = (matrix / norms(matrix, 1)[:, None] for matrix in (directions, self.directions))
        nearest = np.abs(units @ own.T).argmax(axis=1)
        signs = np.sign(np.einsum("ij,ij->i", units, own[nearest]))[:, None]
        if not np.allclose(units, signs * own[nearest], rtol=0, atol=_SAME_DIRECTION):
            AbsentSource.refuse()
        return self.df[nearest]
