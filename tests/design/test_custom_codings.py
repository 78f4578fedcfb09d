"""Contrast matrices, scores and polynomial surfaces: what must not depend on them, and what is refused."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support import assert_close

from linmod import LinmodError, lm

PLANNED = {"north - rest": [2, -1, -1], "south - west": [0, 1, -1]}
ROWS = [[2, 0], [-1, 1], [-1, -1]]


@pytest.mark.parametrize("matrix", [ROWS, PLANNED, [1, 5, 2], np.array(ROWS) * [1e12, 1e-6]])
@pytest.mark.parametrize("terms", ["{}*h + x", "{}:x + h", "{}:h"])
def test_tests_and_means_do_not_depend_on_the_matrix(frame, matrix, terms):
    coded, plain = lm(f"y ~ {terms.format('C(g, m)')}", frame, env={"m": matrix}), lm(f"y ~ {terms.format('g')}", frame)
    assert_close(coded.anova(3), plain.anova(3), 1e-8)
    assert_close(coded.means("g"), plain.means("g"), 1e-8)


def test_names_come_from_the_matrix(frame):
    assert list(lm("y ~ C(g, m)", frame, env={"m": PLANNED}).coef.index[1:]) == [f"C(g, m)[{n}]" for n in PLANNED]
    short = pd.Series({"west": 1, "north": -1, "south": 0}, name="ends")
    assert list(lm("y ~ C(g, m)", frame, env={"m": short}).coef.index[1:]) == ["C(g, m)[ends]", "C(g, m)[2]"]


def test_a_matrix_hides_no_column_and_a_column_no_contrast(frame):
    assert_close(lm("y ~ C(g, x) + x", frame, env={"x": ROWS}).fitted, lm("y ~ g + x", frame).fitted)
    assert_close(lm("y ~ C(g, treatment)", frame, env={"treatment": frame.x}).coef, lm("y ~ g", frame).coef)


def test_a_model_keeps_its_own_matrix(frame):
    rows = [list(row) for row in ROWS]
    model = lm("y ~ C(g, m)", frame, env={"m": rows})
    rows[0][0] = 50
    assert_close(model.update(". ~ .").coef, model.coef)
    assert_close(pickle.loads(pickle.dumps(model)).update(". ~ .").coef, model.coef)  # noqa: S301
    assert_close(lm("y ~ x", frame).add1(model), lm("y ~ x", frame).add1("g"))


@pytest.mark.parametrize("raw", ["TRUE", "FALSE"])
def test_a_surface_is_the_polynomial_written_out(frame, raw):
    frame = frame.assign(z=frame.z.mask(frame.k < 3))
    surface = lm(f"y ~ poly(log(x), z, degree=2, raw={raw})*h", frame)
    written = lm("y ~ (log(x)*z + I(log(x)^2) + I(z^2))*h", frame)
    assert_close(surface.slopes(), written.slopes())
    assert_close(surface.means("h"), written.means("h"))
    name = surface.coef.index[4]
    assert_close(surface.test(f"{name} = 0").p_value, surface.p_values[name])


@pytest.mark.parametrize(
    ("terms", "matrix", "message"),
    [
        ("C(g, m)", [[1], [-1]], "has 2 rows"),
        ("C(g, m)", np.eye(3), "allow 2 contrasts"),
        ("C(g, m)", [[1, 3], [2, 5], [3, 7]], "follows from the others"),
        ("C(g, m)", [0, 0, 0], "is constant"),
        ("C(g, m)", [[1, 2], [3]], "finite numbers"),
        ("C(g, m)", [1, np.nan, 0], "finite numbers"),
        ("C(g, m)", "sum", "finite numbers"),
        ("C(g, m)", pd.DataFrame(ROWS, ["north", "south", "east"]), "one row for each level"),
        ("C(g, m)", pd.DataFrame(ROWS, columns=["a", "a"]), "a name of its own"),
        ("C(g, m, ref='west')", ROWS, "no reference level"),
        ("C(g, other)", ROWS, "matrix of your own in env"),
        ("C(g, m, how.many=3)", ROWS, "from 1 to 2"),
        ("0 + C(g, m, how.many=1)", ROWS, "undo how.many"),
        ("C(g, sum, scores=m)", [1, 2, 4], "C\\(x, poly, scores"),
        ("C(k %% 3, poly, scores=m)", [1, 2], "3 different scores"),
        ("C(k %% 3, poly, scores=m)", [1, 2, 2], "3 different scores"),
        ("poly(x, z)", None, "name the degree"),
        ("poly(x, z, degree=2, row=TRUE)", None, "The choices are 'x', 'degree', 'raw'"),
        ("poly(x, z, k, w, degree=90, raw=TRUE)", None, "Lower the degree"),
    ],
)
def test_refusals(frame, terms, matrix, message):
    with pytest.raises(LinmodError, match=message):
        lm(f"y ~ {terms}", frame, env={"m": matrix})


def test_type_3_refuses_a_factor_with_only_some_contrasts(frame):
    with pytest.raises(LinmodError, match="keeps only some"):
        lm("y ~ C(g, sum, how.many=1)*h", frame).anova(3)
