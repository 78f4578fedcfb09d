"""Differences between marginal means or slopes: of all pairs, or of each level from a reference."""

from typing import Any

import numpy as np
import pandas as pd

from linmod.arrays import Bools, Ints
from linmod.data.columns.labels import label_text
from linmod.display.estimates import EstimateTable
from linmod.errors import LinmodError, suggestion
from linmod.inference.effects.families import Family, Procedure, comparison_table
from linmod.inference.effects.means import Means, marginal_means
from linmod.inference.effects.pairs import all_pairs, differences
from linmod.inference.effects.settings import At, Names, interacts, setting_texts, setting_values
from linmod.inference.inference import Inference
from linmod.inference.linear import Linear


def pairwise_table(
    inference: Inference,
    variables: Names,
    by: Names,
    at: At,
    ref: object,
    slope: str | None,
    adjust: str | None,
    alternative: str,
    level: float,
) -> EstimateTable:
    """The differences of each `by` group are one family, and are adjusted together."""
    procedure = Procedure(_default_adjustment(ref, alternative) if adjust is None else adjust, alternative, level)
    procedure.check(are_all_pairs=ref is None)
    design = inference.fit.design
    means = marginal_means(inference, variables, by, at, slope)
    means.check_comparable()
    notes = []
    if ref is None:
        pairs = all_pairs(means.groups())
    else:
        pairs = _pairs_with_reference(means, ref)
        if len(pairs) < len(means.groups()):
            notes.append("Groups in which the reference level does not occur have no rows.")
    labels = means.labels()
    families = [_family(inference, means, labels, own, ref is None) for own in pairs if own.size]
    if not families:
        raise LinmodError("No group has both the reference and another level, because of nesting. Change by= or ref=.")
    response = design.formula.response.text
    title = f"Differences between marginal means of {response}"
    if slope is not None:
        title = f"Differences between slopes of {response} with respect to {slope}"
        if not interacts(design, [slope], means.compared):
            notes.append(f"The model gives {slope} no interaction with {', '.join(means.compared)}.")
    return comparison_table(inference, means, families, procedure, title, notes)


def _default_adjustment(ref: object, alternative: str) -> str:
    if ref is not None:
        return "dunnett"
    # The studentized range has no one-sided form, and emmeans too falls back on Šidák's method.
    return "tukey" if alternative == "two-sided" else "sidak"


def _family(inference: Inference, means: Means, labels: list[str], pairs: Ints, are_all_pairs: bool) -> Family:
    def functions_at(positions: Ints) -> Linear:
        return means.functions.difference(pairs[0, positions], pairs[1, positions])

    def spanning(positions: Ints) -> Ints:
        """One pair for each mean, which joins it to the first mean that it can be compared with."""
        return positions[np.unique(pairs[1, positions], return_index=True)[1]]

    names = [f"{labels[first]} - {labels[second]}" for first, second in pairs.T]
    estimates = differences(inference, means.functions, pairs)
    return Family(names, estimates, functions_at, int(pairs[0, 0]), spanning if are_all_pairs else None)


def _pairs_with_reference(means: Means, ref: object) -> list[Ints]:
    """For each group that has the reference, every other mean paired with it."""
    is_reference = _is_reference(means, ref)
    pairs = []
    for group in means.groups():
        references, others = group[is_reference[group]], group[~is_reference[group]]
        if len(references):
            pairs.append(np.array([others, np.full(len(others), references[0])]))
    return pairs


def _is_reference(means: Means, ref: object) -> Bools:
    """The reference is a mean's label as it prints, or a level of each compared variable in the order named."""
    labels = means.labels()
    if isinstance(ref, str) and ref in labels:
        return np.array(labels) == ref
    names = means.compared[::-1]
    levels: list[Any] = list(ref) if isinstance(ref, tuple | list) else [ref]
    if len(levels) != len(names) or any(map(pd.api.types.is_list_like, levels)):
        raise LinmodError(f"ref= takes one level of each of {', '.join(names)}. {suggestion(str(ref), labels)}")
    is_reference = np.ones(len(labels), bool)
    for name, level in zip(names, levels):
        column, wanted = means.settings[name], label_text(level)
        texts = setting_texts(column)
        matches = [wanted in (text, label_text(value)) for text, value in zip(texts, setting_values(column))]
        if not any(matches):
            raise LinmodError(f"ref={level!r} is not among the levels of {name} compared. {suggestion(wanted, texts)}")
        is_reference &= np.array(matches)[means.positions[name]]
    return is_reference
