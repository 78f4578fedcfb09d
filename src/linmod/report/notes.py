"""The sentences around a summary's table: which rows were used, and what a reader should beware of."""

import numpy as np

from linmod.errors import counted
from linmod.fit.aliasing import Aliasing, reference_columns
from linmod.fit.result import Fit
from linmod.inference.inference import Inference
from linmod.report.coefficients import MOST_NAMES, first_few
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
    if covariance.leverage_one is not None and fit.strata is not None:
        notes.append("An error is blank where the estimate draws on a stratum with no residuals to estimate its error.")
    elif covariance.leverage_one is not None and covariance.choice.kind == "CR3":
        notes.append("An error is blank where a single cluster decides the estimate, which is then lost without it.")
    elif covariance.leverage_one is not None:
        rows = counted(len(covariance.leverage_one), "row")
        notes.append(f"Leverage is 1 in {rows}, so the errors it affects are blank.")
    elif covariance.cluster_counts and np.isnan(inference.coef_stderr[fit.qr.kept]).any():
        notes.append("An error is blank where the clusters' residuals cannot vary the estimate: there are too few.")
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
        notes.append(f"Aliased (a combination of other columns, so not estimated): {first_few(aliased)}")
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
