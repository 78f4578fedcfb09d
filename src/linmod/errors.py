"""The errors and the warning that linmod raises, and the pieces their messages share."""

import difflib
import importlib.util
import sys
import warnings
from collections.abc import Collection, Hashable, Iterable
from types import FrameType, ModuleType


class LinmodError(ValueError):
    """The root of every error that linmod raises for bad input."""


class FormulaError(LinmodError):
    """The text of a formula, expression or hypothesis cannot be used."""


class DataError(LinmodError):
    """The data cannot be used as the formula asks."""


class MissingExtraError(LinmodError, ImportError):
    """An optional dependency is not installed."""


class LinmodWarning(UserWarning):
    """A result exists, but part of it is NaN or needs care."""


def warn(message: str) -> None:
    """Warn, blaming the first caller outside linmod."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "linmod":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, LinmodWarning, stacklevel=level)


def nearest(name: str, candidates: Iterable[str]) -> str | None:
    """The candidate that this name is most likely a slip for, if any is near."""
    by_folded = {candidate.strip().casefold(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name[:200].casefold(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None


def suggestion(name: str, candidates: Iterable[str]) -> str:
    """A sentence that offers the nearest candidate, or lists a few when none is near."""
    known = list(candidates)
    if (near := nearest(name, known)) is not None:
        return f"Did you mean {near!r}?"
    return f"The choices are {listing(known, 12)}." if known else "There are none to choose from."


def listing(values: Collection[object], most: int = 5) -> str:
    """The first few values, quoted, and how many more there are."""
    shown = ", ".join(repr(value)[:80] for value in list(values)[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def check_choice(option: str, value: object, choices: Collection[object]) -> None:
    if not isinstance(value, Hashable) or value not in choices:
        raise LinmodError(f"{option}={value!r:.60} is not an option. Choose from {listing(choices, 12)}.")


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module.partition('.')[0]}, which comes with the extra linmod[{extra}]. "
            f'In linmod\'s source folder, run: pip install ".[{extra}]"'
        ) from error


def require_package(package: str, purpose: str) -> None:
    """For a package that pandas needs only for some of its own features, and that no extra of linmod's brings."""
    if importlib.util.find_spec(package) is None:
        raise MissingExtraError(f"{purpose} need the package {package}. Leave them out, or run: pip install {package}")
