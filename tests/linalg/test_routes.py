"""Every route through the solver gives the same fit, and the fit does not depend on what should not matter."""

import itertools
import tracemalloc
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, assert_same_fit, random_terms, sample_frame

from linmod import lm
from linmod.linalg import cells, planner, reduction, triangle
from linmod.sample import binding

FRAME = sample_frame(400)
weights = st.sampled_from([None, "w"])


def least_squares(model, frame, weight):
    root = np.sqrt(frame[weight].to_numpy()) if weight else np.ones(len(frame))
    matrix = model.design_matrix().drop(columns=model.aliased).to_numpy()
    return np.linalg.lstsq(matrix * root[:, None], frame.y * root, rcond=None)[0]


@given(random_terms(contrasts=True), weights)
def test_every_grouping_gives_the_same_fit(terms, weight):
    expected = lm(f"y ~ {terms}", FRAME, weights=weight)
    assert_close(expected.coef.dropna(), least_squares(expected, FRAME, weight), 1e-7)
    factors = range(len(expected._inference.fit.design.factors))
    for grouped in itertools.chain.from_iterable(itertools.combinations(factors, n) for n in range(len(factors) + 1)):
        with mock.patch.object(reduction, "best_factors", return_value=grouped):
            assert_same_fit(lm(f"y ~ {terms}", FRAME, weights=weight), expected, 1e-8)


@given(
    random_terms(contrasts=True), weights, st.integers(7, 399), st.sampled_from([0, 256]), st.sampled_from([8, 4096])
)
def test_block_and_panel_sizes_do_not_matter(terms, weight, height, condensed_cells, panel):
    expected = lm(f"y ~ {terms}", FRAME, weights=weight)
    with (
        mock.patch.object(binding, "block_height_for", return_value=height),
        mock.patch.object(planner, "_ALWAYS_CONDENSED_CELLS", condensed_cells),
        mock.patch.object(triangle, "PANEL", panel),
        mock.patch.object(cells, "PANEL", panel),
    ):
        assert_same_fit(lm(f"y ~ {terms}", FRAME, weights=weight), expected, 1e-8)


@pytest.mark.parametrize("change", ["none", "collinear", "outlier", "rare", "aliased"])
def test_preconditioned_cholesky_matches_householder_or_steps_aside(change):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(20_000, 16))).add_prefix("v")
    frame["v1"] = {
        "none": frame.v1,
        "collinear": frame.v2 + 0.01 * frame.v1,
        "outlier": frame.v1.mask(frame.index == 77, 1e7),
        "rare": (frame.index == 77) * 1.0,
        "aliased": frame.v2,
    }[change]
    accepted, real = [], triangle._preconditioned_cholesky

    def watched(*arguments):
        accepted.append((factor := real(*arguments)) is not None)
        return factor

    with mock.patch.object(triangle, "_preconditioned_cholesky", watched):
        model = lm("v0 ~ .", frame)
    with mock.patch.object(triangle, "_preconditioned_cholesky", return_value=None):
        assert_same_fit(model, lm("v0 ~ .", frame), 1e-10)
    assert accepted == [change in ("none", "collinear")]


@given(random_terms(), weights, st.integers(0, 1000))
def test_row_order_does_not_matter(terms, weight, seed):
    shuffled = FRAME.sample(frac=1, random_state=seed)
    assert_same_fit(lm(f"y ~ {terms}", shuffled, weights=weight), lm(f"y ~ {terms}", FRAME, weights=weight), 1e-8)


@given(random_terms(), st.integers(-14, 14), st.integers(-14, 14))
def test_units_do_not_matter(terms, x_power, y_power):
    rescaled = FRAME.assign(x=FRAME.x * 10.0**x_power, y=FRAME.y * 10.0**y_power)
    assert_close(lm(f"y ~ {terms}", rescaled).t_values, lm(f"y ~ {terms}", FRAME).t_values, 1e-7)


@given(random_terms(), st.permutations(["north", "south", "west"]))
def test_the_baseline_does_not_matter(terms, levels):
    reordered = FRAME.assign(g=pd.Categorical(FRAME.g, levels))
    assert_close(lm(f"y ~ {terms}", reordered).fitted, lm(f"y ~ {terms}", FRAME).fitted, 1e-8)


@pytest.mark.skipif(int(pd.__version__[0]) < 3, reason="before pandas 3 a frame must be copied to be kept safe")
def test_a_large_fit_allocates_less_than_half_the_frame(monkeypatch):
    monkeypatch.setenv("LINMOD_NUM_THREADS", "2")  # each thread works on a block of its own
    rng, rows = np.random.default_rng(0), 2_000_000
    frame = pd.DataFrame({name: rng.normal(size=rows) for name in ("y", "x0", "x1", "x2")})
    for name, count in (("g", 20), ("h", 5)):
        frame[name] = pd.Categorical.from_codes(rng.integers(count, size=rows), range(count))
    tracemalloc.start()
    lm("y ~ g*x0 + h*x1 + x2", frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frame.memory_usage().sum() / 2
