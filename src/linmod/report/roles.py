"""The part that each variable plays in a plot of the fit: the meaning of `x=` and `by=`."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from linmod.errors import LinmodError
from linmod.fit.result import Fit
from linmod.inference.effects.profiles import Profile
from linmod.inference.effects.settings import Names, Settings, variable_names
from linmod.report.default_view import DefaultView

Style = Literal["fit", "partial", "contour"]


class Roles(NamedTuple):
    """The variables along the axes, and those whose combinations each have a line."""

    across: list[str]
    groups: list[str]


def roles_of(fit: Fit, profiles: Mapping[str, Profile], x: Names, by: Names, fixed: Settings, style: Style) -> Roles:
    """The variables that `x` and `by` name, or else those of the default view. `fixed` is what `at` gives."""
    across = variable_names(fit.design, x)
    groups = variable_names(fit.design, by)
    view = DefaultView(fit.design, profiles, fit.nobs)
    free = [name for name in profiles if name not in groups and name not in fixed] or list(profiles)
    if not across and style == "contour":
        across = [name for name in free if profiles[name].moments][:2]
    elif not across:
        across = [view.across(free)]
    _check_across(profiles, across, groups, style)
    groups += [name for name, values in fixed.items() if len(values) > 1 and name not in across + groups]
    if by is None and not groups and len(across) == 1:
        groups = view.group(across[0], [name for name in free if name not in across], style == "partial")
    return Roles(across, groups)


def _check_across(profiles: Mapping[str, Profile], across: list[str], groups: list[str], style: Style) -> None:
    are_two_numbers = len(across) == 2 and not any(profiles[name].tally for name in across)
    if style == "contour" and not are_two_numbers:
        raise LinmodError("Contours need two numeric variables, as in plot(['x', 'z'], contour=True).")
    if style == "partial" and len(across) > 1:
        raise LinmodError("partial=True draws one variable at a time. Name one as x.")
    if set(across) & set(groups) or not (len(across) == 1 or are_two_numbers):
        raise LinmodError("x is one variable, or two numeric ones for a surface; by names other variables.")
