"""Telling a slip of the fingers from another word."""

import re

_IDENTIFYING = re.compile(r"\d+|\b\w\b")
"""Numbers and lone letters: "site 1" and "site 2", or "arm A" and "arm B", differ on purpose."""
_SHORTEST_WITH_A_SLIP = 4
"""Shorter labels, such as "cat" and "car", often differ by one letter on purpose."""
_SHORTEST_WITH_TWO = 9
"""From this length, labels that differ by two letters are still more likely a slip than two different words."""


def is_slip(first: str, second: str) -> bool:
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
