"""The errors and the warning that linmod raises, and the phrases that their messages share."""

import difflib
import importlib.util
import sys
import warnings
from collections.abc import Collection, Hashable, Iterable, Mapping
from types import FrameType, ModuleType

from linmod import elsewhere
from linmod.slips import is_slip

_LONGEST_COMPARED = 200
"""Finding a near match takes time quadratic in the length, so only this much of a name is compared."""

# A message should stay readable however many values it could quote, and however long they are.
_MOST_VALUES = 5
_MOST_CHOICES = 12
_LONGEST_VALUE = 80
_LONGEST_OPTION = 60


class LinmodError(ValueError):
    """The root of every error that linmod raises for bad input."""


class FormulaError(LinmodError):
    """The text of a formula, expression or hypothesis cannot be used."""


class DataError(LinmodError):
    """The data cannot be used as the formula asks."""


class InvalidValuesError(DataError):
    """Some values are at fault. Among many models this is never put down to one of them having too few rows."""


class NoSuchModelError(LinmodError, KeyError):
    """Many models were asked for one that they do not have."""

    __str__ = LinmodError.__str__  # a KeyError would print its message in quotes


class MissingExtraError(LinmodError, ImportError):
    """An optional dependency is not installed."""


class LinmodWarning(UserWarning):
    """A result exists, but part of it is NaN or needs care."""


def warn(message: str) -> None:
    """Warn, blaming the first caller outside linmod."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "linmod":
        frame = frame.f_back
        level += 1
    warnings.warn(message, LinmodWarning, stacklevel=level)


def nearest(name: str, candidates: Iterable[str]) -> str | None:
    """The candidate that this name is a slip for, if there is just one.

    A name that is only similar is no slip. To offer "wage" for "age", or "x1" for "x3", would lead to another model.
    """
    by_folded = {_folded(candidate): candidate for candidate in candidates}
    wanted = _folded(name)
    if wanted in by_folded:
        return by_folded[wanted]
    # A letter more or less at the start makes another word, unless the first two are swapped.
    starts = (wanted[:1], wanted[1::-1])
    slips = [own for folded, own in by_folded.items() if folded.startswith(starts) and is_slip(wanted, folded)]
    return slips[0] if len(slips) == 1 else None


def _folded(name: str) -> str:
    return " ".join(name[:_LONGEST_COMPARED].casefold().replace("_", " ").split())


def suggestion(name: str, candidates: Iterable[str]) -> str:
    """A sentence that offers the candidate that this name is a slip for, or else lists some."""
    known = list(candidates)
    if (near := nearest(name, known)) is not None:
        return f"Did you mean {near!r}?"
    if not known:
        return "There are none to choose from."
    if len(known) > _MOST_CHOICES:
        # Of many choices, those that are like the name are the most use.
        known = list(dict.fromkeys([*difflib.get_close_matches(name[:_LONGEST_COMPARED], known), *known]))
    return f"The choices are {listing(known, _MOST_CHOICES)}."


def no_such_member(owner: object, name: str, spellings: Mapping[str, str] = elsewhere.MEMBERS) -> AttributeError:
    advice = ""
    if not name.startswith("_"):
        members = [member for member in dir(owner) if not member.startswith("_")]
        advice = spellings.get(name) or suggestion(name, members)
    return AttributeError(f"{type(owner).__name__} has no attribute {name!r}. {advice}".rstrip())


def listing(values: Collection[object], most: int = _MOST_VALUES) -> str:
    """The first few values, quoted, and how many more there are."""
    shown = ", ".join(repr(value)[:_LONGEST_VALUE] for value in list(values)[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def counted(number: int, noun: str) -> str:
    """A number and its noun, as in "1 row" and "2,000 rows"."""
    if number == 1:
        return f"{number:,} {noun}"
    return f"{number:,} {noun}s"


def check_choice(option: str, value: object, choices: Collection[object]) -> None:
    if not isinstance(value, Hashable) or value not in choices:
        shown = repr(value)[:_LONGEST_OPTION]
        ours = elsewhere.VALUES.get(option, {}).get(value.lower()) if isinstance(value, str) else None
        if ours is not None and ours in choices:
            raise LinmodError(f"{option}={shown} is not an option. Write {option}={ours!r}.")
        raise LinmodError(f"{option}={shown} is not an option. Choose from {listing(choices, _MOST_CHOICES)}.")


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
