"""The sentences around a summary or a comparison: which rows were used, and what a reader should beware of."""

from collections.abc import Mapping, Sequence

import numpy as np

from linmod.display import numbers
from linmod.errors import counted
from linmod.fit.aliasing import Aliasing, reference_columns
from linmod.fit.result import Fit
from linmod.inference.blanks import why_no_stderr
from linmod.inference.inference import Inference
from linmod.report.coefficients import MOST_NAMES, aliased_note, first_few
from linmod.sample.binding import is_array_option

_WEIGHTED = {"precision": "weighted", "frequency": "counted", "sampling": "with sampling weights"}


def rows_used(fit: Fit) -> list[str]:
    row_filter, dropped = fit.sample.row_filter, fit.dropped
    used = counted(fit.nobs, "observation")
    if row_filter.has_frequencies:
        used += f" in {counted(fit.sample.nobs, 'row')}"
    if (subset := row_filter.subset) is not None:
        used += ", in a subset" if is_array_option(subset) else f", where {subset.text}"
    if (weights := row_filter.weights) is not None:
        used += f", {_WEIGHTED[row_filter.weight_type]}"
        if not is_array_option(weights):
            used += f" {weights.text}" if row_filter.weight_type == "sampling" else f" by {weights.text}"
    lines = [used]
    if fit.sample.time_description:
        lines.append(fit.sample.time_description)
    if (absorbed := fit.sample.absorbed) is not None:
        terms = zip(fit.design.formula.absorbed, absorbed.levels)
        sizes = [f"{term.label} ({counted(len(levels.keys), 'level')})" for term, levels in terms]
        lines.append(f"Absorbed effects: {', '.join(sizes)}")
    if dropped.incomplete:
        lines.append(f"Dropped {counted(dropped.incomplete, 'row')} with missing values: {dropped.causes()}")
    if dropped.singletons:
        lines.append(f"Dropped {counted(dropped.singletons, 'singleton')} (a row that is alone in an absorbed level)")
    if dropped.zero_weight:
        lines.append(f"Left out {counted(dropped.zero_weight, 'row')} of weight zero")
    return lines


def caveats(inference: Inference) -> list[str]:
    fit, covariance = inference.fit, inference.covariance
    notes = _collinearity_notes(fit)
    if fit.sample.absorbed is not None and not fit.sample.absorbed.rank.is_exact:
        notes.append(
            "The residual degrees of freedom are a lower bound: the absorbed terms overlap in too many ways to count."
        )
    if inference.two_way_note:
        notes.append(inference.two_way_note)
    has_blank = np.isnan(inference.coef_stderr[fit.qr.kept]).any()
    if fit.is_testable and (has_blank or covariance.leverage_one is not None):
        notes.append(why_no_stderr(inference))
    if fit.is_testable and fit.is_perfect:
        notes.append("The fit is perfect to rounding error, so its tests mean little.")
    if not fit.is_testable:
        notes.append(fit.untestable_reason)
    return notes


def _absorbed_explanations(fit: Fit, references: set[int]) -> list[str]:
    """Which absorbed terms explain which aliased columns."""
    absorbed, names = fit.sample.absorbed, fit.design.coding.names
    if absorbed is None:
        return []
    explained: dict[tuple[int, ...], list[str]] = {}
    for column, terms in zip(fit.qr.aliased.tolist(), absorbed.explained_by):
        if terms and column not in references:
            explained.setdefault(terms, []).append(names[column])
    notes = []
    for terms, columns in explained.items():
        labels = " and ".join(fit.design.formula.absorbed[term].label for term in terms)
        together = " together" if len(terms) > 1 else ""
        notes.append(f"Explained by the absorbed effects of {labels}{together}: {first_few(columns)}")
    return notes


def _collinearity_notes(fit: Fit) -> list[str]:
    labels = fit.design.formula.term_labels
    notes = []
    references = reference_columns(fit.design, fit.qr)
    if aliased := [fit.design.coding.names[column] for column in fit.qr.aliased if column not in references]:
        notes.append(aliased_note(aliased))
        notes += _absorbed_explanations(fit, references)
        aliasing = Aliasing(fit.design, fit.qr)
        effects = " and the absorbed effects" if fit.sample.absorbed and any(fit.sample.absorbed.explained_by) else ""
        for term in aliasing.wholly_aliased[:MOST_NAMES]:
            if explaining := [labels[other] for other in aliasing.explaining(term)]:
                notes.append(
                    f"{labels[term]} has no coefficient: it is wholly explained by {first_few(explaining)}{effects}."
                )
        for term in aliasing.partly_aliased[:MOST_NAMES]:
            if explaining := [labels[other] for other in aliasing.explaining_part(term, ignoring=references)]:
                notes.append(
                    f"{labels[term]} is partly explained by {first_few(explaining)}{effects}, "
                    "so the meaning of their coefficients depends on which columns are aliased."
                )
    if nearly := fit.design.coding.names[fit.qr.nearly_aliased].tolist():
        notes.append(
            f"Collinear with earlier columns to 7 digits, but kept: {first_few(nearly)}. "
            "If the difference is only rounding in the data, drop the column; otherwise centring may help."
        )
    return notes


def comparison_notes(
    models: list[Inference], names: Sequence[str], marks: Mapping[float, str], shows_r_squared: bool
) -> list[str]:
    """What goes beneath models side by side. `names` head their columns, and `marks` are the stars."""
    errors = _by_model(names, [model.covariance.description for model in models])
    notes = [f"Standard errors in parentheses: {errors}."]
    if weights := _by_model(names, [_weights(model) for model in models]):
        notes.append(f"Weights: {weights}.")
    if legend := numbers.star_legend(marks):
        notes.append(legend)
    notes += [f"{name}: {model.two_way_note}" for name, model in zip(names, models) if model.two_way_note]
    if shows_r_squared:
        if uncentred := [name for name, model in zip(names, models) if not model.fit.spans_constant]:
            notes.append(f"R² is uncentred in {', '.join(uncentred)}.")
    return notes


def _weights(model: Inference) -> str:
    row_filter = model.fit.sample.row_filter
    if row_filter.weights is None:
        return ""
    given = "an array" if is_array_option(row_filter.weights) else row_filter.weights.text
    return f"{given} ({row_filter.weight_type})"


def _by_model(names: Sequence[str], descriptions: Sequence[str]) -> str:
    """The description that all the models share, or else each one with the names of the models that it is true of."""
    if len(set(descriptions)) == 1:
        return descriptions[0]
    sharing: dict[str, list[str]] = {}
    for name, description in zip(names, descriptions):
        if description:
            sharing.setdefault(description, []).append(name)
    return "; ".join(f"{description} in {', '.join(own)}" for description, own in sharing.items())
