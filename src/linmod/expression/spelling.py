"""Catching a comparison with a misspelt label, which would otherwise match no row and say nothing."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from linmod.data.columns.labels import Labels, clean_text, normalised_spelling
from linmod.errors import DataError
from linmod.slips import is_slip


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
        if other.replace(" ", "") == plain.replace(" ", "") or is_slip(plain, other):
            return label
    # "M" for "male", or "male" for "M", where the data is written in the other style throughout.
    if all((len(label) == 1) != (len(wanted) == 1) for label in labels):
        return next((label for label in labels if _plain(label)[:1] == plain[:1] and plain[:1].isalpha()), None)
    return None


def _plain(text: str) -> str:
    """Lower case, without accents, and with spaces in place of hyphens and underscores."""
    letters = unicodedata.normalize("NFKD", normalised_spelling(text))
    return re.sub(r"[-_]", " ", "".join(letter for letter in letters if not unicodedata.combining(letter)))
