"""From many models to the same with another formula, other options or other data."""

from typing import Any

from linmod.errors import LinmodError
from linmod.estimation.updating import check_changes, check_no_old_arrays, with_implied_changes
from linmod.formula.terms import update_formula
from linmod.many.fitting import Fits, fit_many
from linmod.many.request import Request, open_request
from linmod.many.responses import Matrix


def update(old: Request, formula_change: str | None, changes: dict[str, Any], by: Any) -> Fits:
    old_groups = [] if by is not None or old.groups is None else [old.groups.term]
    check_changes(changes)
    data = changes.pop("data", None)
    changes = with_implied_changes(changes, old.options)
    options = old.options._replace(**changes)
    if data is not None:
        old_clusters = () if "cluster" in changes else old.options.cluster
        check_no_old_arrays(options, [*old_clusters, *old_groups])
    if isinstance(old.responses, Matrix) and old.responses.holder.name not in options.env:
        name = old.responses.holder.name
        if data is not None:
            raise LinmodError(f"The matrix {name} has the old rows. Pass it for the new, as env={{{name!r}: …}}.")
        options = options._replace(env={**options.env, name: old.responses.as_frame(old.source)})
    text = old.text if formula_change is None else update_formula(old.formula, formula_change)
    return fit_many(open_request(text, old.source if data is None else data, options, old_groups if by is None else by))
