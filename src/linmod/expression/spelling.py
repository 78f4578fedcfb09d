"""Catching a comparison with a misspelt label, which would otherwise match no row and say nothing."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from linmod.data.columns.labels import Labels, clean_text, normalised_spelling
from linmod.errors import DataError

_IDENTIFYING = re.compile(r"\d+|\b\w\b")
"""Numbers and lone letters: "site 1" and "site 2", or "arm A" and "arm B", differ on purpose."""
_SHORTEST_WITH_A_SLIP = 4
"""Shorter labels, such as "cat" and "car", often differ by one letter on purpose."""
_SHORTEST_WITH_TWO = 9
"""From this length, labels that differ by two letters are still more likely a slip than two different words."""


def refuse_other_spellings(labels: Labels, wanted: Iterable[str]) -> None:
    """Text that differs from a wanted label only as "Male" does from "male" was meant to match it."""
    if labels.rules.is_declared:
        return
    exact = set(map(clean_text, wanted))
    by_spelling = {normalised_spelling(text): text for text in exact}
    for text in labels.texts:
        if text not in exact and (twin := by_spelling.get(normalised_spelling(text))) is not None:
            raise DataError(
                f"The data has {text!r}, which does not match {twin!r}. Spell them alike; "
                "if they are distinct, make the column categorical."
            )


def near_spelling(wanted: str, labels: Sequence[str]) -> str | None:
    """A label that this one is likely to be a slip for."""
    plain = _plain(wanted)
    for label in labels:
        other = _plain(label)
        if other.replace(" ", "") == plain.replace(" ", "") or _is_slip(plain, other):
            return label
    # "M" for "male", or "male" for "M", where the data is written in the other style throughout.
    if all((len(label) == 1) != (len(wanted) == 1) for label in labels):
        return next((label for label in labels if _plain(label)[:1] == plain[:1] and plain[:1].isalpha()), None)
    return None


def _plain(text: str) -> str:
    """Lower case, without accents, and with spaces in place of hyphens and underscores."""
    letters = unicodedata.normalize("NFKD", normalised_spelling(text))
    return re.sub(r"[-_]", " ", "".join(letter for letter in letters if not unicodedata.combining(letter)))


def _is_slip(first: str, second: str) -> bool:
    longest = max(len(first), len(second))
    if longest < _SHORTEST_WITH_A_SLIP or _IDENTIFYING.findall(first) != _IDENTIFYING.findall(second):
        return False
    return _within_edits(first, second, 2 if longest >= _SHORTEST_WITH_TWO else 1)


def _within_edits(first: str, second: str, edits: int) -> bool:
    """Whether so many letters changed, added, removed or swapped with the next can turn one into the other."""
    if first == second:
        return True
    if not edits or abs(len(first) - len(second)) > edits:
        return False
    start = next((place for place, (a, b) in enumerate(zip(first, second)) if a != b), min(len(first), len(second)))
    first, second = first[start:], second[start:]
    rests = [(first[1:], second[1:]), (first[1:], second), (first, second[1:])]
    if first[:2] == second[1::-1]:
        rests.append((first[2:], second[2:]))
    return any(_within_edits(*rest, edits - 1) for rest in rests)
