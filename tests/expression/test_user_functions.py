"""Users' functions that are hard to differentiate, or to catch looking at other rows."""

import math

import numpy as np
import pytest
from support import assert_close, sample_frame

from linmod import LinmodError, lm, scan

N = np.arange(120)


def test_slope_of_a_function_that_raises_outside_its_domain():
    frame = sample_frame().assign(income=1000.0 * (N % 7) ** 3)
    model = lm("y ~ f(income)", frame, env={"f": np.vectorize(math.log1p)})
    assert_close(model.slopes("income").estimate.iloc[0], model.coef.iloc[1] * np.mean(1 / (1 + frame.income)), 1e-7)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda v: np.log(v.astype(np.float32)), "float32"),
        (np.vectorize({1: 2.0, 2: 3.0, 3: 7.0}.__getitem__), "jumps"),
    ],
)
def test_a_slope_that_cannot_be_measured_is_refused(function, message):
    with pytest.raises(LinmodError, match=message):
        lm("y ~ f(dose)", sample_frame().assign(dose=N % 3 + 1), env={"f": function}).slopes("dose")


@pytest.mark.parametrize("function", [lambda v: v - v.mean(), lambda v: v / v.max(), lambda v: np.roll(v, 1)])
def test_a_function_of_other_rows_is_caught_when_each_block_has_one_value(function, tmp_path):
    frame = sample_frame().assign(year=2000 + N // 20)
    frame.to_parquet(path := tmp_path / "data.parquet")
    with pytest.raises(LinmodError, match="other rows"):
        lm("y ~ f(year)", scan(path, batch_rows=20), env={"f": function})
    streamed = lm("y ~ f(year)", scan(path, batch_rows=20), env={"f": np.sin})
    assert_close(streamed.coef.to_numpy(), np.polyfit(np.sin(frame.year), frame.y, 1)[::-1])
