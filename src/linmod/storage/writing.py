"""Writing a model, atomically."""

import json
import os
import uuid
from pathlib import Path
from typing import Any

from linmod.arrays import Floats
from linmod.errors import DataError
from linmod.inference.inference import Inference
from linmod.storage.format import FORMAT, VERSION, digest, encode, is_sound


def save_model(inference: Inference, path: str | os.PathLike[str]) -> None:
    if not is_sound(inference.fit.solution):
        raise DataError("The model's numbers overflow float64, so it would not load. Rescale the data and fit again.")
    model = _describe(inference)
    text = json.dumps({"format": FORMAT, "version": VERSION, "sha256": digest(model), "model": model}, allow_nan=False)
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


def _describe(inference: Inference) -> dict[str, Any]:
    fit, covariance, solution = inference.fit, inference.covariance, inference.fit.solution
    design, recipe = fit.design, fit.design.recipe
    return encode({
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
