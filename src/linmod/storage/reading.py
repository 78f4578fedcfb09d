"""Reading a model, trusting nothing in the file."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from linmod.arrays import Floats
from linmod.data.columns import Level
from linmod.data.source import AbsentSource
from linmod.design.design import Design
from linmod.design.evaluate import is_users, unwrapped
from linmod.design.functions import CONTRASTS, FUNCTIONS
from linmod.design.learning import RowOptions, bind_recipe, learners
from linmod.design.levels import Factor
from linmod.design.products import FACTOR, MAX_COLUMNS, VECTOR
from linmod.design.recipe import SCOPES, Dropped, Recipe, RowList
from linmod.errors import DataError, LinmodError, listing
from linmod.fit import Fit, Sample
from linmod.formula.parser import parse_expression
from linmod.formula.syntax import Call, Node
from linmod.formula.terms import parse_formula
from linmod.inference.covariance import CLUSTERED, Covariance, choose_covariance
from linmod.inference.inference import Inference
from linmod.linalg.solution import Solution
from linmod.linalg.triangle import Triangle, norms
from linmod.storage.format import FORMAT, VERSION, decode, digest, is_sound


def load_model(path: str | os.PathLike[str], env: Mapping[str, Any]) -> Inference:
    if not isinstance(env, Mapping):
        raise LinmodError("env must be a mapping of names to functions, such as {'f': my_function}.")
    file = Path(path).expanduser()
    damaged = f"{path} is damaged or is not a linmod model"
    try:
        saved = json.loads(file.read_bytes())
        if saved["format"] != FORMAT or type(saved["version"]) is not int or saved["version"] < 1:
            raise ValueError("its format is not recognised")
        if saved["version"] > VERSION:
            raise _UnusableError(
                f"{path} has format version {saved['version']}, and this linmod reads up to {VERSION}. Upgrade linmod."
            )
        if saved["sha256"] != digest(saved["model"]):
            raise ValueError("its contents do not match its checksum")
        return _restore(decode(saved["model"]), env)
    except _UnusableError:
        raise
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0][:200]
        raise DataError(f"{damaged}: {cause}. Restore it from a copy, or fit and save the model again.") from error


class _UnusableError(LinmodError):
    """The file is sound, but something else is needed to load it."""


def _restore(model: dict[str, Any], env: Mapping[str, Any]) -> Inference:
    design = _restore_design(model, env)
    layout, count = design.coding.layout, len(design.coding.names)
    kept = np.array(_checked(model["kept"], int), np.intp)
    if kept.tolist() != sorted(set(kept.tolist()) & set(range(count))) or _one(model["nobs"], int) < max(1, len(kept)):
        raise ValueError("its kept columns do not fit its design")
    triangle = Triangle(_square(model["triangle"], layout.width), _array(model["shift"], layout.width))
    solution = Solution(
        triangle, kept, _one(model["spans_constant"], bool), _square(model["inverse"], len(kept)),
        _array(model["shifted_coef"], len(kept)), float(model["intercept"]), abs(float(model["residual_norm"])), count,
    )  # fmt: skip
    if not is_sound(solution):
        raise ValueError("its solution does not fit its triangle")
    causes = {
        _one(name, str): RowList(_one(size, int), tuple(_checked(first, str))) for name, size, first in model["missing"]
    }
    dropped = Dropped(_one(model["incomplete"], int), causes, _one(model["weightless"], int))
    sample = Sample(AbsentSource(model["columns"]), design, model["nobs"], layout)
    saved, rank = model["covariance"], len(kept)
    covariance = Covariance(
        choose_covariance(saved["kind"], len(design.recipe.clusters) * (saved["kind"] in CLUSTERED), saved["lags"]),
        _one(saved["description"], str),
        _one(saved["df"], int),
        None if saved["meat"] is None else _array(saved["meat"], rank, rank),
        None if saved["blind"] is None else _array(saved["blind"], len(saved["blind"]), rank),
        None
        if saved["coef_df"] is None
        else _CoefficientDf(solution.coef_directions, np.array(saved["coef_df"], float).reshape(rank)),
    )
    return Inference(Fit(sample, solution, dropped, float(model["log_weight"])), covariance)


def _restore_design(model: dict[str, Any], env: Mapping[str, Any]) -> Design:
    if absent := [name for name in _checked(model["functions"], str) if not callable(env.get(name))]:
        raise _UnusableError(
            f"The model calls your function {listing(absent)}, and code is never saved. "
            f"Pass it again: linmod.load(path, env={{{absent[0]!r}: {absent[0]}}})."
        )
    weights, subset = (None if model[key] is None else parse_expression(model[key]) for key in ("weights", "subset"))
    clusters, required = ([parse_expression(text) for text in model[key]] for key in ("clusters", "required"))
    values = dict(model["constants"]) | {name: env[name] for name in model["functions"]}
    formula = parse_formula(model["formula"], _checked(model["dot"], str))
    options = RowOptions(weights, subset, clusters, values, tuple(required))
    recipe, _, _ = bind_recipe(formula, AbsentSource(_checked(model["columns"], str)), options)
    for scope in SCOPES:
        for call in learners(recipe, scope):
            state = recipe.learned[scope][call.key] = model["learned"][scope][call.key]
            if _state_width(call, state) is None:
                raise ValueError(f"what {call.text} learned is unsound")
    factors = tuple(Factor(tuple(_checked(f["levels"], Level)), f["contrast"]) for f in model["factors"])
    for factor in factors:
        "".join(factor.labels).encode()  # JSON can spell half a character, which pandas cannot hold
    widths = tuple(_checked(model["widths"], int))
    if (
        len(widths) != len(formula.variables)
        or widths.count(FACTOR) != len(factors)
        or not all(_can_have_width(node, width, recipe) for node, width in zip(formula.variables, widths))
        or not all(f.contrast in CONTRASTS and len(set(f.labels)) == len(f.levels) > 1 for f in factors)
    ):
        raise ValueError("its variables do not fit its formula")
    design = Design.of(recipe, widths, factors)
    if design.coding.names.tolist() != model["names"]:
        raise ValueError("its column names do not fit its formula")
    return design


def _state_width(call: Call, state: Any) -> int | None:
    width = FUNCTIONS[call.function].width
    assert width is not None
    return width(state)


def _can_have_width(node: Node, width: int, recipe: Recipe) -> bool:
    node = unwrapped(node, recipe.env)
    if isinstance(node, Call) and is_users(node, recipe.env):
        return FACTOR <= width <= MAX_COLUMNS
    state = recipe.learned["model"].get(node.key)
    columns = _state_width(node, state) if isinstance(node, Call) and state is not None else None
    return width == columns if columns else width in (FACTOR, VECTOR)


def _one(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind) or (kind is int and not FACTOR <= value < 2**63):
        raise TypeError(f"{value!r:.40} is not of the expected type")
    return value


def _checked(values: Any, kind: Any) -> list[Any]:
    return [_one(value, kind) for value in _one(values, list)]


def _array(values: Any, *shape: int) -> Floats:
    array = np.array(values, np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError("an array has the wrong size or values")
    return array


def _square(rows: Any, size: int) -> Floats:
    if list(map(len, rows)) != list(range(size, 0, -1)):
        raise ValueError("a triangle has the wrong size")
    matrix = np.zeros((size, size), order="F")
    for position, row in enumerate(rows):
        matrix[position, position:] = _array(row, size - position)
    return matrix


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
        if not np.allclose(units, signs * own[nearest], rtol=0, atol=1e-12):
            AbsentSource.refuse()
        return self.df[nearest]
