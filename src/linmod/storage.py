"""Saving and loading models as JSON. The format is described in docs/saving.md."""

import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from linmod.arrays import Floats
from linmod.data.columns import Level
from linmod.data.source import AbsentSource
from linmod.design.design import Design
from linmod.design.evaluate import is_users
from linmod.design.functions import CONTRASTS, FUNCTIONS
from linmod.design.learning import RowOptions, bind_recipe, learners
from linmod.design.levels import Factor
from linmod.design.products import FACTOR, MAX_COLUMNS, VECTOR
from linmod.design.recipe import SCOPES, Dropped, Recipe, RowList
from linmod.errors import DataError, LinmodError, listing
from linmod.fit import Fit, Sample
from linmod.formula.parser import parse_expression
from linmod.formula.syntax import Call, Group, Node
from linmod.formula.terms import parse_formula
from linmod.inference.covariance import CLUSTERED, Covariance, choose_covariance
from linmod.inference.inference import Inference
from linmod.linalg.solution import Solution
from linmod.linalg.triangle import Triangle, norms

FORMAT = "linmod model"
VERSION = 1
_IMPOSSIBLE = 1e30


def save_model(inference: Inference, path: str | os.PathLike[str]) -> None:
    if not _is_sound(inference.fit.solution):
        raise DataError("The model's numbers overflow float64, so it would not load. Rescale the data and fit again.")
    model = _describe(inference)
    text = json.dumps({"format": FORMAT, "version": VERSION, "sha256": _digest(model), "model": model}, allow_nan=False)
    target = Path(os.path.realpath(Path(path).expanduser()))
    temporary = target.with_name(f".{target.name}.{uuid.uuid4().hex}.tmp")
    try:
        with open(temporary, "x", encoding="utf-8") as file:
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            file.write(text + "\n")
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


def _digest(model: Any) -> str:
    return hashlib.sha256(json.dumps(model, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _describe(inference: Inference) -> dict[str, Any]:
    fit, covariance, solution = inference.fit, inference.covariance, inference.fit.solution
    design, recipe = fit.design, fit.design.recipe
    return _encode({
        "formula": design.formula.text,
        "dot": design.formula.dot,
        "columns": recipe.needs.columns,
        "weights": recipe.weights and recipe.weights.text,
        "subset": recipe.subset and recipe.subset.text,
        "clusters": [node.text for node in recipe.clusters],
        "required": [node.text for node in recipe.required],
        "constants": [[name, value] for name, value in recipe.env.items() if not callable(value)],
        "functions": [name.removesuffix("()") for name, value in recipe.env.items() if callable(value)],
        "learned": recipe.learned,
        "widths": design.widths,
        "factors": [{"levels": factor.levels, "contrast": factor.contrast} for factor in design.factors],
        "names": design.coding.names.tolist(),
        "nobs": fit.nobs,
        "log_weight": fit.log_weight,
        "incomplete": fit.dropped.incomplete,
        "weightless": fit.dropped.weightless,
        "missing": [[name, *rows] for name, rows in fit.dropped.by_variable.items()],
        "triangle": _upper(solution.triangle.factor),
        "shift": solution.shift,
        "kept": solution.kept,
        "spans_constant": bool(solution.spans_constant),
        "inverse": _upper(solution.inverse),
        "shifted_coef": solution.shifted_coef,
        "intercept": solution.intercept,
        "residual_norm": solution.residual_norm,
        "covariance": {
            "kind": covariance.choice.kind, "lags": covariance.choice.lags, "description": covariance.description,
            "df": covariance.df, "meat": covariance.meat, "blind": covariance.blind,
            "coef_df": covariance.df_of and inference.coef_df[solution.kept],
        },
    })  # fmt: skip


def _upper(matrix: Floats) -> list[Floats]:
    return [row[position:] for position, row in enumerate(matrix)]


def _encode(value: Any) -> Any:
    """Plain JSON values. JSON has no infinity or NaN, so those become {"float": "inf"}."""
    if isinstance(value, np.ndarray):
        return value.tolist() if np.isfinite(value).all() else _encode(value.tolist())
    if isinstance(value, Mapping):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encode(item) for item in value]
    return {"float": str(value)} if isinstance(value, float) and not np.isfinite(value) else value


def _decode(value: Any) -> Any:
    if isinstance(value, dict):
        return (
            float(value["float"]) if value.keys() == {"float"} else {key: _decode(item) for key, item in value.items()}
        )
    return [item if type(item) is float else _decode(item) for item in value] if isinstance(value, list) else value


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
        if saved["sha256"] != _digest(saved["model"]):
            raise ValueError("its contents do not match its checksum")
        return _restore(_decode(saved["model"]), env)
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
    if not _is_sound(solution):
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


def _is_sound(solution: Solution) -> bool:
    """False for numbers that the rank rule could not have let through, or that would overflow later."""
    kept, lengths = solution.kept, solution.column_norms
    with np.errstate(all="ignore"):
        uncentred = lengths + np.abs(solution.shift * solution.triangle.factor[0, 0])
        inflation = norms(solution.inverse, 1) * uncentred[kept]
        constant = solution.coordinates[:, solution.constant_column]
        return bool(
            np.isfinite([*uncentred, solution.intercept]).all()
            and ((inflation > 1 / _IMPOSSIBLE) & (inflation < _IMPOSSIBLE)).all()
            and (np.abs(solution.shifted_coef) / _IMPOSSIBLE * lengths[kept] <= uncentred[-1]).all()
            and (solution.has_intercept or not solution.spans_constant or 0 < constant @ constant < np.inf)
            and not solution.triangle.factor[solution.aliased].any()
            and solution.residual_norm / _IMPOSSIBLE <= uncentred[-1]
        )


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
    while isinstance(node, Group) or (
        isinstance(node, Call) and node.function == "I" and not is_users(node, recipe.env)
    ):
        node = node.children[0]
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
