"""Saving and restoring a design: its factors, their contrasts, and the widths of its variables."""

from typing import Any

from linmod.data.columns.contrasts import CONTRASTS, CUSTOM, POLYNOMIAL, Contrast, ContrastMatrix
from linmod.data.columns.labels import label_text
from linmod.design.custom_contrasts import contrast_for
from linmod.design.design import Design, surface_degrees
from linmod.design.levels import Factor
from linmod.design.products import FACTOR, MAX_COLUMNS, VECTOR
from linmod.expression.environment import Environment
from linmod.formula.syntax import Call, Node
from linmod.sample.recipe import Recipe
from linmod.storage import fields

_Section = dict[str, Any]
"""A JSON object from the file, whose values have not been checked yet."""
_VARIABLES_DO_NOT_FIT = "its variables do not fit its formula"


def saved_design(design: Design) -> dict[str, object]:
    return {
        "widths": design.widths,
        "factors": [_saved_factor(factor) for factor in design.factors],
        "names": design.coding.names.tolist(),
    }


def _saved_factor(factor: Factor) -> dict[str, object]:
    contrast = factor.contrast
    options = {
        "matrix": None if contrast.matrix is None else _saved_matrix(contrast.matrix),
        "scores": contrast.scores,
        "how_many": contrast.how_many,
    }
    return {
        "levels": factor.levels,
        "contrast": contrast.name,
        "stated_reference": factor.has_stated_reference,
        "in_full": factor.is_coded_in_full,
        **{name: value for name, value in options.items() if value is not None},
    }


def saved_matrices(env: Environment) -> list[object]:
    """The contrast matrices as the user gave them, which a refit needs."""
    return [[name, _saved_matrix(matrix)] for name, matrix in env.matrices.items()]


def _saved_matrix(matrix: ContrastMatrix) -> dict[str, object]:
    return {"rows": matrix.rows, "names": matrix.names, "levels": matrix.levels}


def restore_matrices(saved: Any) -> dict[str, ContrastMatrix]:
    return {fields.one(name, str): _matrix(matrix) for name, matrix in fields.one(saved, list)}


def _matrix(saved: _Section) -> ContrastMatrix:
    height, width = len(saved["rows"]), len(saved["rows"][0])
    rows = tuple(map(tuple, fields.array(saved["rows"], height, width).tolist()))
    return ContrastMatrix(rows, _texts(saved["names"], width), _texts(saved["levels"], height))


def _texts(saved: object, count: int) -> tuple[str, ...] | None:
    if saved is None:
        return None
    texts = tuple(fields.list_of(saved, str))
    if len(texts) != count:
        raise ValueError("a contrast matrix does not fit its labels")
    return texts


def _contrast(saved: _Section) -> Contrast:
    if saved["contrast"] == CUSTOM.name:
        contrast = CUSTOM._replace(matrix=_matrix(saved["matrix"]))
    # The name is compared rather than looked up, since a damaged file may have a list here, which cannot be hashed.
    elif saved["contrast"] in list(CONTRASTS):
        contrast = CONTRASTS[saved["contrast"]]
    else:
        raise ValueError(_VARIABLES_DO_NOT_FIT)
    if "scores" in saved and contrast == POLYNOMIAL:
        contrast = contrast._replace(scores=tuple(fields.array(saved["scores"], len(saved["levels"])).tolist()))
    if "how_many" in saved:
        contrast = contrast._replace(how_many=fields.one(saved["how_many"], int))
    return contrast


def _factor(saved: _Section) -> Factor:
    levels = tuple(map(fields.level, fields.one(saved["levels"], list)))
    labels = tuple(map(label_text, levels))
    if len(levels) < 2 or len(set(labels)) < len(levels):
        raise ValueError(_VARIABLES_DO_NOT_FIT)
    contrast = contrast_for(_contrast(saved), labels)
    return Factor(levels, contrast, fields.one(saved["stated_reference"], bool), fields.one(saved["in_full"], bool))


def restore_design(saved: _Section, recipe: Recipe) -> Design:
    factors = tuple(map(_factor, saved["factors"]))
    widths = tuple(fields.list_of(saved["widths"], int))
    variables = recipe.formula.variables
    if (
        len(widths) != len(variables)
        or widths.count(FACTOR) != len(factors)
        or not all(_can_have_width(node, width, recipe) for node, width in zip(variables, widths))
    ):
        raise ValueError(_VARIABLES_DO_NOT_FIT)
    design = Design.of(recipe.formula, recipe.variables, widths, factors)
    if design.coding.names.tolist() != saved["names"]:
        raise ValueError("its column names do not fit its formula")
    return design


def _can_have_width(node: Node, width: int, recipe: Recipe) -> bool:
    node = recipe.env.unwrapped(node)
    if isinstance(node, Call) and node.function in recipe.env.functions:
        return FACTOR <= width <= MAX_COLUMNS
    lags = recipe.variables.evaluator(None).lags(node)
    if lags is not None and lags.is_matrix:
        return width == len(lags.periods)
    if (degrees := surface_degrees(node, recipe.variables)) is not None:
        return width == len(degrees)
    state = recipe.variables.learned.get(node.key)
    if state is not None and state.width:
        return width == state.width
    return width in (FACTOR, VECTOR)
