"""Work that cannot fit in memory, or that could only waste minutes, is refused before it starts."""

import subprocess
import sys

import numpy as np
import pytest

from linmod import DataError, lm, memory


def test_a_design_too_wide_for_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 10**9)
    data = {"y": np.arange(18_000.0), "firm": np.arange(18_000) // 2}
    with pytest.raises(DataError, match=r"9,000 columns needs about 2.6 GB of memory, and 1.0 GB is free.*absorb"):
        lm("y ~ C(firm)", data)
    assert lm("y ~ 1 | firm", data).df_resid == 9000


def test_an_identifier_is_not_fitted_as_a_factor():
    data = {"y": np.arange(9000.0), "x": np.arange(9000) % 7, "id": [f"p{number}" for number in range(9000)]}
    with pytest.raises(DataError, match="id has a level for each of the 9,000 rows"):
        lm("y ~ .", data)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce this limit")
def test_the_limit_of_the_process_counts():
    program = (
        "import psutil, resource; from linmod.memory import available_bytes; "
        "limit = psutil.Process().memory_info().vms + 10**8; "
        "resource.setrlimit(resource.RLIMIT_AS, (limit, limit)); print(available_bytes())"
    )
    assert 0 < int(subprocess.check_output([sys.executable, "-c", program])) <= 10**8
