"""The design matrix and its names."""

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from support import assert_close, random_terms, sample_frame

from linmod import DataError, lm
from linmod.data.columns.contrasts import TREATMENT
from linmod.design.coding import FactorKey, code_design
from linmod.design.products import FACTOR
from linmod.formula.terms import parse_formula

FRAME = sample_frame(400).astype({"g": "category", "h": "category", "firm": "category"})


@given(random_terms(contrasts=True))
def test_the_matrix_is_formulaics(terms):
    expanded = parse_formula(f"y ~ {terms}").right_side().replace("(g, ", "(g, contr.")
    theirs = formulaic.model_matrix(formulaic.Formula(expanded, _ordering="none"), FRAME)
    ours = lm(f"y ~ {terms}", FRAME).design_matrix()
    names = [name.replace("(g, ", "(g, contr.") for name in ours.columns]
    assert sorted(names) == sorted(theirs.columns)
    assert_close(ours, theirs[names].astype(float), 1e-12)


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("x + C(h)*x", ["Intercept", "x", "C(h)[T.yes]", "C(h)[T.yes]:x"]),
        ("0 + h + g", ["h[no]", "h[yes]", "g[T.south]", "g[T.west]"]),
        ("C(g, ref='west')", ["Intercept", "C(g, ref='west')[T.north]", "C(g, ref='west')[T.south]"]),
        ("0 + poly(x, 2) + I(x^3)", ["poly(x, 2)[1]", "poly(x, 2)[2]", "I(x^3)"]),
        ("I(x > 5)", ["Intercept", "I(x > 5)[T.True]"]),
        ("factor(floor(x/6))", ["Intercept", "factor(floor(x/6))[T.1]"]),
        ("`my x` + Intercept", ["Intercept", "my x", "`Intercept`"]),
    ],
)
def test_column_names(frame, terms, names):
    assert list(lm(f"y ~ {terms}", frame.assign(**{"my x": frame.x, "Intercept": frame.z})).coef.index) == names


def test_the_worked_example_of_a_layout():
    factors = (FactorKey(("a", "b", "c"), TREATMENT), FactorKey(("no", "yes"), TREATMENT))
    coding = code_design(parse_formula("y ~ g*h"), (FACTOR, FACTOR), factors)
    assert list(coding.names) == ["Intercept", "g[T.b]", "g[T.c]", "h[T.yes]", "g[T.b]:h[T.yes]", "g[T.c]:h[T.yes]"]
    assert coding.layout.plain == ((0, 0), (1, 6))
    targets = [block.targets.tolist() for block in coding.layout.indicator_blocks]
    assert targets == [[-1, 1, 2], [-1, 3], [-1, -1, -1, 4, -1, 5]]
    assert coding.layout.recode is None


def test_polynomial_contrasts_stay_orthonormal_with_many_levels():
    frame = pd.DataFrame({"k": np.arange(120) % 60, "y": np.sin(np.arange(120))})
    matrix = lm("y ~ C(k, poly)", frame).design_matrix().to_numpy()[:60, 1:]
    assert np.abs(matrix.T @ matrix - np.eye(59)).max() < 1e-13
    assert_close(matrix[:, 0], (np.arange(60) - 29.5) / np.linalg.norm(np.arange(60) - 29.5))


def test_terms_without_margins_span_what_they_denote(frame):
    assert_close(lm("y ~ g:h", frame).fitted, frame.groupby(["g", "h"]).y.transform("mean"))
    assert lm("y ~ g:h", frame).aliased == []
    assert lm("y ~ x:z + g:x", frame).df_model == 4


@pytest.mark.parametrize("terms", ["id", "a:b", "a*b*c", "poly(x, 30):poly(z, 30):poly(w, 30)"])
def test_too_many_columns_are_refused(terms):
    frame = sample_frame(12_000)
    frame = frame.assign(id=[f"p{n}" for n in frame.index], a=frame.index % 101, b=frame.index % 103, c=frame.k)
    with pytest.raises(DataError, match="limit is 10,000"):
        lm(f"y ~ {terms}", frame.astype(dict.fromkeys("abc", "category")))
