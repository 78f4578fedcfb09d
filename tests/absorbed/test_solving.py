"""Large and hard designs, on which the exact answer is known by construction."""

import numpy as np
import pandas as pd
import pytest
from panels import Case
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from support import assert_close

from linmod import DataError, LinmodError, lm
from linmod.linalg.absorbing import iterative, rank

SLOPES = [0.75, -2.5]


def pairs_of_levels(design, rng, units=30_000):
    """Each unit is seen at three places. The last design joins two well connected halves by one unit."""
    a, visit = np.divmod(np.arange(3 * units), 3)
    places = units // 8
    if design == "random":
        return a, rng.integers(0, places, len(a))
    if design == "chain":
        return a, a // 8 + visit // 2
    if design == "grid":
        side = int(np.sqrt(places))
        return a, a % (side * (side - 1)) + np.array([0, 1, side])[visit]
    if design == "hubs":
        return np.where(a % 50, a, a // 2500 * 50), a // 8 + visit // 2
    b = 2 * rng.integers(0, places // 2, len(a)) + a % 2
    b[0] += 1
    return a, b


def known_answer(design, weights=None, seed=0):
    """Every cell has two rows, and the columns' own parts are opposite in them, so no effect can fit any of those."""
    rng = np.random.default_rng(seed)
    a, b = (codes.repeat(2) for codes in pairs_of_levels(design, rng))
    t = rng.integers(0, 6, len(a) // 2).repeat(2)
    w = np.ones(len(a)) if weights is None else weights(rng, len(a) // 2).repeat(2)
    own = rng.normal(size=(len(a) // 2, 3)).repeat(2, axis=0) * np.resize([1, -1], len(a))[:, None]
    root = np.sqrt(w)[:, None]
    residuals = own[:, 2] - own[:, :2] @ np.linalg.lstsq(own[:, :2] * root, own[:, 2] * root[:, 0], rcond=None)[0]

    def effects():
        return rng.normal(size=a.max() + 1)[a] + rng.normal(size=b.max() + 1)[b] + 3 * b / b.max() + b % 2 / 20 + t / 4

    frame = pd.DataFrame({"a": a, "b": b, "t": t, "w": w, "x": 100 + own[:, 0] + effects(), "z": own[:, 1] + effects()})
    frame["y"] = frame[["x", "z"]] @ SLOPES + effects() + residuals
    return frame.assign(residuals=residuals, explained=effects()), own[:, :2]


def rank_of_two(frame):
    a, b = pd.factorize(frame.a)[0], pd.factorize(frame.b)[0]
    size = a.max() + b.max() + 2
    graph = sparse.coo_array((np.ones(len(a)), (a, a.max() + 1 + b)), shape=(size, size))
    return size - connected_components(graph, directed=False)[0]


@pytest.mark.parametrize("design", ["random", "chain", "grid", "hubs", "bridge"])
@pytest.mark.parametrize(
    "weights", [None, lambda rng, n: rng.lognormal(size=n), lambda rng, n: 10 ** rng.uniform(-4, 4, n)]
)
def test_coefficients_keep_ten_digits(design, weights):
    frame, own = known_answer(design, weights)
    model = lm("y ~ x + z | a + b + t", frame, weights=None if weights is None else "w")
    assert_close(model.coef, SLOPES, 1e-11)
    df = len(frame) - rank_of_two(frame) - 5 - 2
    assert model.df_resid == df
    variance = frame.w @ frame.residuals**2 / df
    assert_close(model.vcov, variance * np.linalg.inv(own.T * frame.w.to_numpy() @ own), 1e-10)
    assert np.abs(model.residuals - frame.residuals).max() < 1e-4


@pytest.mark.parametrize("design", ["random", "chain", "bridge"])
def test_what_three_factors_explain_together_is_aliased(design):
    frame, _ = known_answer(design)
    model = lm("y ~ x + explained + z + I(x - 2*z + explained) | a + b + t", frame)
    assert model.aliased == ["explained", "I(x - 2*z + explained)"]
    assert_close(model.coef.dropna(), SLOPES, 1e-11)
    assert_close(model.predict(frame.iloc[:50]), (frame.y - frame.residuals).iloc[:50])


@pytest.mark.parametrize("change", ["I(1e7 + y)", "I(1e4*x + y)", "I(1e150*y)", "I(1e-150*y)"])
def test_close_fits_and_extreme_units(change):
    frame, _ = known_answer("chain")
    model = lm(f"{change} ~ x + z | a + b + t", frame)
    scale = {"I(1e150*y)": 1e150, "I(1e-150*y)": 1e-150}.get(change, 1)
    assert_close(model.coef / scale, np.add(SLOPES, [1e4 * ("1e4" in change), 0]), 1e-10)
    assert np.abs(model.residuals / scale - frame.residuals).max() < 1e-4


def test_a_solve_that_does_not_converge_is_an_error(monkeypatch):
    monkeypatch.setattr(iterative, "_MULTIGRID_STEPS", 1)
    monkeypatch.setattr(iterative, "_MOST_STEPS", 1)
    with pytest.raises(DataError, match="did not converge"):
        lm("y ~ x | a + b", known_answer("chain")[0])


def test_factors_that_nearly_repeat_each_other():
    rng = np.random.default_rng(0)
    a, t = rng.integers(700, size=8000), rng.integers(10, size=8000)
    frame = pd.DataFrame({"a": a, "p": a + t, "c": 2 * a + t, "x": rng.normal(size=8000), "y": rng.normal(size=8000)})
    model = lm("y ~ x | a + p + c", frame)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("linmod.linalg.absorbing.equations._ALL_DENSE", 10**4)
        directly = lm("y ~ x | a + p + c", frame)
    assert model.df_resid == directly.df_resid
    assert_close(model.tidy(), directly.tidy())


@pytest.mark.parametrize("spread", [0, 3])
def test_a_path(spread):
    # On a tree the effects fit every cell's mean, and the variance of a sum of effects adds up along the path.
    rng, units = np.random.default_rng(1), 20_000
    cell = np.arange(2 * units).repeat(2)
    frame = pd.DataFrame({"a": cell // 2, "b": (cell + 1) // 2, "cell": cell, "x": rng.normal(size=len(cell))})
    frame = frame.assign(y=rng.normal(size=len(cell)), w=(10 ** rng.uniform(-spread, spread, 2 * units)).repeat(2))
    model, by_cell = lm("y ~ x | a + b", frame, weights="w"), lm("y ~ x | cell", frame, weights="w")
    assert_close(model.tidy(), by_cell.tidy())
    if not spread:
        alone = lm("y ~ 1 | a + b", frame)
        stderr = alone.predict({"a": [0], "b": [units]}, interval="confidence").stderr.item()
        assert_close(stderr, alone.sigma * np.sqrt((2 * units - 1) / 2), 1e-7)


def trade(countries=22, years=14):
    exporter, importer, year = np.indices((countries, countries, years)).reshape(3, -1)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"exporter": exporter, "importer": importer, "year": year})
    return frame.assign(x=rng.normal(size=len(frame)), y=rng.normal(size=len(frame)))


GRAVITY = "y ~ x | exporter:importer + exporter:year + importer:year"


def test_the_rank_of_three_overlapping_factors_is_exact():
    # The effects of a complete three-way table leave only its highest interaction.
    model = lm(GRAVITY, trade())
    assert model.df_resid == 21 * 21 * 13 - 1
    assert "lower bound" not in str(model.summary())


def test_a_rank_that_costs_too_much_is_a_marked_bound(monkeypatch):
    exact = lm(GRAVITY, trade())
    monkeypatch.setattr(rank, "_MOST_PROBES", 8)
    model = lm(GRAVITY, trade())
    assert exact.df_resid - 14 < model.df_resid < exact.df_resid
    assert "lower bound" in str(model.summary())
    assert_close(model.coef, exact.coef)


@pytest.fixture
def without_dense_inverse(monkeypatch):
    monkeypatch.setattr("linmod.sample.absorbed.MOST_DENSE_LEVELS", 3)


@pytest.mark.parametrize("kind", ["crossed", "chain", "cohorts"])
def test_intervals_are_exact_with_several_large_factors(without_dense_inverse, kind):
    case = Case(kind, "x + z", "a + b + t", "w", units=800)
    model = case.absorbed()
    new = case.frame().loc[model.fitted.index[:20]]
    assert_close(model.predict(new, interval="prediction"), case.dummies().predict(new, interval="prediction"), 1e-8)


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.influence(),
        lambda model: model.update(vcov="HC3"),
        lambda model: model.update(vcov="CR2", cluster="c"),
        lambda model: model.update(vcov="CR3", cluster="c"),
        lambda model: model.update(cluster="c").test("x", bootstrap=99),
    ],
)
def test_leverage_is_refused_and_never_approximated(without_dense_inverse, call):
    with pytest.raises(LinmodError, match="exact leverage"):
        call(Case("crossed", "x", "a + b").absorbed())


@pytest.mark.parametrize("is_large", [False, True])
def test_a_row_with_its_own_column_has_no_robust_error(request, is_large):
    if is_large:
        request.getfixturevalue("without_dense_inverse")
    frame = Case("crossed", "", "").frame()
    row = frame.index[frame.groupby("a").a.transform("size") > 5][0]
    model = lm("y ~ x + outlier | a + t", frame.assign(outlier=1.0 * (frame.index == row)), vcov="HC1")
    assert model.stderr.isna().tolist() == [False, True]
