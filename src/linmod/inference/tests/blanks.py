"""The notes that say why a table of F tests has blank cells."""

import math
from collections.abc import Sequence

from linmod.errors import counted, listing
from linmod.inference.inference import Inference, Wald

CONFOUNDED = "It is wholly aliased: confounded with other terms or absorbed effects, or lost to empty cells."


def blank_notes(
    inference: Inference, labels: Sequence[str], tests: Sequence[Wald], without_df: str = CONFOUNDED
) -> list[str]:
    """A note for each cause of a missing F among these labelled tests.

    without_df: the sentence that explains a test with no degrees of freedom.
    """
    notes = []
    if empty := [label for label, test in zip(labels, tests) if not test.df]:
        notes.append(f"Not estimable, so no test: {listing(empty)}. {without_df}")
    undefined = [label for label, test in zip(labels, tests) if test.df and math.isnan(test.statistic)]
    if not inference.fit.is_testable:
        notes.append(inference.undefined_reason)
    elif undefined:
        cause = ""
        if counts := inference.covariance.cluster_counts:
            cause = f", with too few clusters ({counted(min(counts), 'cluster')} in all)"
        notes.append(f"No test of {listing(undefined)}{cause}. {inference.undefined_reason}".rstrip())
    return notes
