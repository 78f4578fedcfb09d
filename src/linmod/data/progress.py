"""A progress bar for long passes."""

import sys
from typing import Any

from linmod.errors import require

DELAY_SECONDS = 1.0


def progress_bar(total: int, unit: str, extra: str) -> Any:
    """A bar that shows only on a terminal or in a notebook, once the work has taken a while, and then clears."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    # tqdm's monitor is a thread that would outlive the pass; with miniters=0 it has nothing to do.
    bar = type("Bar", (require("tqdm", extra).tqdm,), {"monitor_interval": 0})
    return bar(total=total, unit=unit, unit_scale=unit == "B", desc="linmod", delay=DELAY_SECONDS, leave=False,
               miniters=0, disable=not watched)  # fmt: skip
