"""Data and assertions that several test files share."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st
from numpy.testing import assert_allclose

TREND = "C(g, poly, levels=['north', 'south', 'west'])"


def sample_frame(rows=120, seed=0):
    """Numbers x (positive), z and k (whole), factors g, h and firm, weights w, and a response y."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "x": rng.uniform(1, 9, rows),
            "z": rng.normal(size=rows),
            "k": rng.integers(0, 30, rows),
            "g": rng.choice(["north", "south", "west"], rows),
            "h": rng.choice(["no", "yes"], rows),
            "firm": rng.choice([f"f{number}" for number in range(15)], rows),
            "w": rng.uniform(0.5, 3, rows),
        }
    )
    return frame.assign(y=5 + frame.x + 0.5 * frame.z + 2 * (frame.g == "west") + rng.normal(size=rows))


@st.composite
def random_terms(draw, contrasts=False):
    """A right-hand side over `sample_frame`'s columns, hierarchical or not, with or without an intercept."""
    g = draw(st.sampled_from(["g", "C(g, sum)", "C(g, helmert)", TREND])) if contrasts else "g"
    names = st.lists(st.sampled_from(["x", "z", "k", g, "h", "firm"]), min_size=1, max_size=3, unique=True)
    terms = draw(st.lists(st.builds(str.join, st.sampled_from(":*"), names), min_size=1, max_size=3))
    return " + ".join([draw(st.sampled_from("110")), *terms])


def assert_close(actual, expected, rtol=1e-9):
    """Equal shapes, NaN in the same places, and the rest close relative to each value or to the largest."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.shape == expected.shape
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    assert_allclose(actual, expected, rtol=rtol, atol=1e-3 * rtol * largest)


def assert_same_fit(actual, expected, rtol=1e-9):
    assert list(actual.coef.index) == list(expected.coef.index)
    assert actual.nobs == expected.nobs
    assert_close(actual.coef, expected.coef, rtol)
    assert_close(actual.stderr, expected.stderr, rtol)
    assert_close(actual.sigma, expected.sigma, rtol)
