"""Bringing the contents of an older file to the present format."""

import re
from typing import Any

from linmod.formula.parser import parse_expression, parse_sides
from linmod.formula.syntax import Call

_CLUSTER_COUNTS = re.compile(r"\((\d[\d,]*)(?: and (\d[\d,]*))? clusters; CR")
_LONG_NUMBER = re.compile(r"(?<![\w.])\d{16,}(?![\w.])")


def from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had one flat object. The labels of dropped rows that it holds are left behind."""

    def picked(*keys: str) -> dict[str, Any]:
        return {key: old[key] for key in keys}

    covariance = dict(old["covariance"])
    model = {
        "expressions": {
            **picked("formula", "dot", "weights", "subset", "required", "columns", "constants", "functions"),
            "clusters": [[text] for text in old["clusters"]],
            "learned": _learned(old),
            "types": [],
            "untyped": True,
            "whole_column_calls": [],
            "matrices": [],
            "weight_type": "precision",
        },
        "design": {
            **picked("widths", "names"),
            "factors": [factor | {"stated_reference": False, "in_full": False} for factor in old["factors"]],
        },
        "sample": {
            **picked("nobs", "log_weight", "incomplete", "weightless"),
            "missing": [entry[:2] for entry in old["missing"]],
            "on_missing": "drop",
            "occupied": [],
            "repeats": 0,
            "singletons": 0,
        },
        "solution": {
            **picked("triangle", "shift", "kept", "spans_constant", "inverse", "shifted_coef", "intercept"),
            "residual_norm": old["residual_norm"],
            "rounding": None,
        },
        "covariance": {
            **covariance,
            "leverage_one": covariance["blind"],
            "one_way_meats": [],
            "cluster_counts": _cluster_counts(covariance["description"]),
        },
    }
    if any(call.function in ("lag", "diff") and call.function not in old["functions"] for call in _calls(old)):
        # Lags went by the order of the rows.
        no_panel = {"panel": [], "time_is_index": False, "panel_is_index": False}
        model["time"] = {"time": "row()", "period": ["number", 1], **no_panel}
    return model


def _calls(old: dict[str, Any]) -> list[Call]:
    texts = [old["weights"], old["subset"], *old["required"], *old["clusters"]]
    roots = [*parse_sides(old["formula"]), *(parse_expression(text) for text in texts if text is not None)]
    return [node for root in roots if root is not None for node in root.walk() if isinstance(node, Call)]


def _cluster_counts(description: str) -> list[int]:
    """Version 1 had them only in its description, as in "clustered by a and b (1,200 and 9 clusters; CR1, …)"."""
    found = _CLUSTER_COUNTS.findall(description)
    return [int(count.replace(",", "")) for count in found[-1] if count] if found else []


def _learned(old: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The states under today's keys, which spell a long whole number in full where version 1 rounded it."""
    calls = _calls(old)
    learned: dict[str, dict[str, Any]] = {}
    for scope, states in old["learned"].items():
        learned[scope] = {}
        for call in calls:
            rounded = _LONG_NUMBER.sub(lambda number: repr(float(number[0])).removesuffix(".0"), call.key)
            if (state := states.get(call.key, states.get(rounded))) is not None:
                learned[scope][call.key] = _state(state)
    return learned


def _state(state: Any) -> Any:
    if isinstance(state, dict) and "edges" in state:
        return state | {"breaks": [float(edge) for edge in state["edges"]]}
    if isinstance(state, dict) and "knots" in state and state["ends"][1] in state["knots"]:
        return state | {"zero_at_top": True}
    return state
