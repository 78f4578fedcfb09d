"""Writing a model, atomically."""

import datetime
import json
import os
import uuid
from pathlib import Path

import numpy as np

from linmod.arrays import Floats
from linmod.data.files.scan import DATA_SUFFIXES
from linmod.errors import DataError
from linmod.fit.result import Fit
from linmod.inference.inference import Inference
from linmod.linalg.solution import Solution
from linmod.sample.recipe import Recipe
from linmod.sample.time.timing import Timing
from linmod.storage.absorbed import saved_absorbed
from linmod.storage.design import saved_design, saved_matrices
from linmod.storage.format import FORMAT, LEARNED_SECTIONS, VERSION, digest, encode, is_sound, starts_like_a_model
from linmod.storage.strata import saved_strata


def save_model(inference: Inference, missing: str, path: str | os.PathLike[str]) -> None:
    if not is_sound(inference.fit.solution):
        raise DataError("The model's numbers overflow float64, so it would not load. Rescale the data and fit again.")
    target = Path(os.path.realpath(Path(path).expanduser()))
    if _holds_data(target, inference.fit):
        raise DataError(f"{path} holds data, which saving would destroy. Choose another name, such as 'model.json'.")
    model = encode(_sections(inference, missing))
    text = json.dumps({"format": FORMAT, "version": VERSION, "sha256": digest(model), "model": model}, allow_nan=False)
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


def _holds_data(target: Path, fit: Fit) -> bool:
    """A frame does not say which file it was read from, so any file that is named like data is spared."""
    if not target.is_file() or not target.stat().st_size:
        return False
    if any(own.exists() and target.samefile(own) for own in fit.sample.source.paths):
        return True
    return target.suffix.lower() in DATA_SUFFIXES and not starts_like_a_model(target)


def _sections(inference: Inference, missing: str) -> dict[str, object]:
    fit = inference.fit
    sections: dict[str, object] = {
        "expressions": _expressions(fit.sample.recipe),
        "design": saved_design(fit.design),
        "sample": _sample(fit, missing),
        "solution": _solution(fit.solution),
        "covariance": _covariance(inference),
    }
    if fit.sample.absorbed is not None:
        sections["absorbed"] = saved_absorbed(fit.sample.absorbed)
    if fit.strata is not None:
        sections["strata"] = saved_strata(fit.strata.strata)
    timing = fit.sample.timing
    if timing is not None and timing.is_read:
        sections["time"] = _time(timing)
    return sections


def _time(timing: Timing) -> dict[str, object]:
    terms = timing.terms
    return {
        "time": None if terms.time is None else terms.time.text,
        "panel": [node.text for node in terms.units],
        "time_is_index": terms.time_is_index,
        "panel_is_index": terms.panel_is_index,
        "period": timing.period,
    }


def _expressions(recipe: Recipe) -> dict[str, object]:
    types, row_filter = recipe.env.column_types, recipe.row_filter
    learned: dict[str, dict[str, object]] = {section: {} for section in LEARNED_SECTIONS.values()}
    for name, part in recipe.parts.items():
        learned[LEARNED_SECTIONS[name]] |= {key: state.saved() for key, state in part.learned.items()}
    return {
        "formula": recipe.formula.text,
        "dot": recipe.formula.dot,
        "weights": None if row_filter.weights is None else row_filter.weights.text,
        "weight_type": row_filter.weight_type,
        "subset": None if row_filter.subset is None else row_filter.subset.text,
        "clusters": [[node.text for node in term.variables] for term in recipe.side_columns.clusters],
        "required": [node.text for node in row_filter.required.roots],
        "columns": recipe.plan.columns,
        "types": [
            [name, own.kind, _zone_name(own.zone), own.period, own.scale, own.value_labels]
            for name, own in types.items()
        ],
        "untyped": recipe.env.is_untyped,
        "constants": list(recipe.env.constants.items()),
        "matrices": saved_matrices(recipe.env),
        "functions": list(recipe.env.functions),
        "whole_column_calls": sorted(recipe.variables.whole_column_calls),
        "learned": learned,
    }


def _zone_name(zone: datetime.tzinfo | None) -> str | None:
    """A name that pandas reads back. dateutil's zones print as the path of their file."""
    if zone is None:
        return None
    if (offset := zone.utcoffset(None)) is not None:
        return str(datetime.timezone(offset))
    return str(zone).rpartition("zoneinfo/")[2].removesuffix("')")


def _sample(fit: Fit, missing: str) -> dict[str, object]:
    return {
        "nobs": fit.sample.nobs,
        "log_weight": fit.weights.log_sum,
        "repeats": fit.weights.repeats,
        "singletons": fit.dropped.singletons,
        "on_missing": missing,
        "incomplete": fit.dropped.incomplete,
        "weightless": fit.dropped.zero_weight,
        "missing": [[name, rows.size] for name, rows in fit.dropped.by_variable.items()],
        "occupied": [{"factors": table.factors, "cells": table.cells} for table in fit.occupied],
    }


def _solution(solution: Solution) -> dict[str, object]:
    return {
        "triangle": _without_leading_zeros(solution.qr.triangle.factor),
        "shift": solution.qr.shift,
        "kept": solution.qr.kept,
        "spans_constant": bool(solution.qr.spans_constant),
        "inverse": _without_leading_zeros(solution.qr.inverse),
        "shifted_coef": solution.shifted_coef,
        "intercept": solution.intercept,
        "residual_norm": solution.residual_norm,
        "rounding": None if solution.qr.rounding is None else _without_leading_zeros(solution.qr.rounding),
    }


def _covariance(inference: Inference) -> dict[str, object]:
    covariance = inference.covariance
    return {
        "kind": covariance.choice.kind,
        "lags": covariance.choice.lags,
        "description": covariance.description,
        "df": covariance.df,
        "cluster_counts": covariance.cluster_counts,
        "meat": covariance.meat,
        "one_way_meats": covariance.one_way_meats,
        "leverage_one": covariance.leverage_one,
        "coef_df": None if covariance.df_of is None else inference.coef_df[inference.fit.qr.kept],
    }


def _without_leading_zeros(matrix: Floats) -> list[Floats]:
    """Each row from its diagonal on, or from further left where an aliased column has an entry there."""
    rows = []
    for diagonal, row in enumerate(matrix):
        left_of_diagonal = np.flatnonzero(row[:diagonal])
        start = left_of_diagonal[0] if len(left_of_diagonal) else diagonal
        rows.append(row[start:])
    return rows
