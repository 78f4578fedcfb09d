"""The sentences around the tables of many models."""

import numpy as np

from linmod.arrays import Ints
from linmod.errors import counted
from linmod.many.fitting import Fits
from linmod.many.request import Request

_MOST_NAMED = 5
_MOST_REASONS = 5


def names_of(request: Request, members: Ints) -> str:
    """The first few, and a count of the rest. Semicolons part them, since one name can be "north, sales"."""
    shown = "; ".join(request.name_of(member) for member in members[:_MOST_NAMED].tolist())
    return shown if len(members) <= _MOST_NAMED else f"{shown} and {len(members) - _MOST_NAMED:,} more"


def failed_members(fits: Fits) -> Ints:
    return np.sort(np.concatenate([np.zeros(0, np.intp), *fits.failures.values()]))


def failure_notes(fits: Fits) -> list[str]:
    reasons = sorted(fits.failures.items(), key=lambda pair: -len(pair[1]))
    notes = [
        f"Not fitted, and so blank: {names_of(fits.request, members)} ({reason.rstrip('.')})."
        for reason, members in reasons[:_MOST_REASONS]
    ]
    if others := sum(len(members) for _, members in reasons[_MOST_REASONS:]):
        notes.append(f"For other reasons, {counted(others, 'more model')} could not be fitted. See failures.")
    return notes


def test_notes(fits: Fits) -> list[str]:
    """For a table with errors or tests: which models have none, and the covariance."""
    parts = [stack.members[stack.is_valid & ~stack.is_testable] for stack in fits.stacks]
    parts.append(np.array([member for member, own in fits.separate.items() if not own.fit.is_testable], np.intp))
    notes = failure_notes(fits)
    if len(untestable := np.sort(np.concatenate(parts))):
        notes.append(
            f"No errors or tests for {names_of(fits.request, untestable)}: the response is constant, or no residual "
            "degrees of freedom are left."
        )
    return [*notes, covariance_note(fits.request)]


def covariance_note(request: Request) -> str:
    kind, clusters = request.choice.kind, request.options.cluster
    if request.formula.strata:
        return "Covariance: by error strata."
    if clusters:
        return f"Covariance: clustered by {' and '.join(term.label.strip('()') for term in clusters)} ({kind})."
    return "" if kind == "classical" else f"Covariance: {kind}."
