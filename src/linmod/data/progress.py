"""A progress bar for long passes."""

import sys
from typing import Any

from linmod.errors import require

DELAY_SECONDS = 1.0


def progress_bar(total: int, unit: str, extra: str) -> Any:
    """A bar that shows only on a terminal or in a notebook, once the work has taken a while, and then clears."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    bar = require("tqdm", extra).tqdm
    return bar(total=total, unit=unit, unit_scale=unit == "B", desc="linmod", delay=DELAY_SECONDS, leave=False,
               disable=not watched)  # fmt: skip
