"""The jackknife and the wild bootstrap equal what refitting by brute force gives."""

import itertools

import numpy as np
import pytest
from support import assert_close, sample_frame

import linmod
from linmod import LinmodError, lm


@pytest.fixture
def frame():
    frame = sample_frame(90)
    return frame.assign(state=frame.k % 7)


def weighted_design(model, frame, weights):
    root = np.sqrt(frame[weights].to_numpy()) if weights else np.ones(len(frame))
    return model.design_matrix().to_numpy() * root[:, None], frame.y.to_numpy() * root


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cluster", ["state", "k"])
def test_the_jackknife(frame, weights, cluster):
    model = lm("y ~ x + g*z", frame, weights=weights, cluster=cluster, vcov="CR3")
    groups = frame[cluster].unique()
    changes = np.array(
        [lm(model.formula, frame[frame[cluster] != g], weights=weights).coef - model.coef for g in groups]
    )
    assert_close(model.vcov, (len(groups) - 1) / len(groups) * changes.T @ changes)
    assert model.test("x").df == (1, len(groups) - 1)


def test_what_one_cluster_decides_has_no_jackknife_error(frame):
    frame["treated"] = frame.z * (frame.state == 3)
    model = lm("y ~ x + treated", frame, cluster="state", vcov="CR3")
    assert model.stderr.isna().tolist() == [False, False, True]
    assert "single cluster" in str(model.summary())


def draws_by_refitting(x, y, clusters, restrictions, values):
    """The Wald statistic of the data and of every choice of signs, without the factor that they share."""
    bread = np.linalg.inv(x.T @ x)

    def statistic(response):
        coef = bread @ x.T @ response
        scores = np.array([x[clusters == g].T @ (response - x @ coef)[clusters == g] for g in np.unique(clusters)])
        variance = restrictions @ bread @ scores.T @ scores @ bread @ restrictions.T
        gap = restrictions @ coef - values
        return gap @ np.linalg.solve(variance, gap) * np.sign(gap[0])

    coef = bread @ x.T @ y
    towards = (
        bread @ restrictions.T @ np.linalg.solve(restrictions @ bread @ restrictions.T, restrictions @ coef - values)
    )
    fitted = x @ (coef - towards)
    signs = itertools.product([-1, 1], repeat=clusters.max() + 1)
    return statistic(y), np.array([statistic(fitted + (y - fitted) * np.array(own)[clusters]) for own in signs])


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("texts", "restrictions", "values"),
    [
        (["x = 0.95"], [[0, 1, 0]], [0.95]),
        (["x - z = 0.6"], [[0, 1, -1]], [0.6]),
        (["x = 1", "z = 0.4"], [[0, 1, 0], [0, 0, 1]], [1, 0.4]),
    ],
)
def test_the_bootstrap_takes_every_choice_of_signs(frame, weights, texts, restrictions, values):
    model = lm("y ~ x + z", frame, weights=weights, cluster="state")
    x, y = weighted_design(model, frame, weights)
    observed, draws = draws_by_refitting(x, y, frame.state.to_numpy(), np.array(restrictions), np.array(values))
    result = model.test(texts, bootstrap=9999)
    assert result.p_value == np.mean(np.abs(draws) >= abs(observed) * (1 - 1e-9))
    assert_close(result.statistic, model.test(texts).statistic)
    assert "all 128 draws" in result.method
    if len(texts) == 1:
        slack = 1e-9 * abs(observed)
        assert model.test(texts, alternative="greater", bootstrap=128).p_value == np.mean(draws >= observed - slack)
        assert model.test(texts, alternative="less", bootstrap=128).p_value == np.mean(draws <= observed + slack)


def test_random_draws_come_near_all_of_them(frame):
    model = lm("y ~ x + z", frame, cluster="firm")
    exact = model.test("x = 0.95", bootstrap=2**15).p_value
    first, again, other = (model.test("x = 0.95", bootstrap=9999, seed=seed).p_value for seed in (0, 0, 1))
    assert first == again != other
    assert abs(first - exact) < 4 * np.sqrt(exact * (1 - exact) / 9999)


def test_draws_depend_on_neither_labels_nor_order_nor_blocks(frame, tmp_path):
    frame.to_parquet(tmp_path / "d.parquet")
    others = [frame.iloc[::-1].assign(k=100 - frame.k), linmod.scan(tmp_path / "d.parquet", batch_rows=7)]
    first, *rest = (lm("y ~ x", d, cluster="k").test("x = 0.95", bootstrap=999).p_value for d in [frame, *others])
    assert rest == [first, first]


def test_many_clusters_need_no_square_matrix(frame, monkeypatch):
    model = lm("y ~ x + z | g + h", frame, cluster="k")
    expected = model.test("x = 0.95", bootstrap=999).p_value
    monkeypatch.setattr("linmod.inference.tests.bootstrap._FEW_CLUSTERS", 1)
    assert model.test("x = 0.95", bootstrap=999).p_value == expected


@pytest.mark.parametrize("cluster", ["state", "k"])
def test_the_interval_ends_where_the_test_rejects(frame, cluster):
    model = lm("y ~ x + z", frame, cluster=cluster)
    for name, (lower, upper) in model.confint(0.9, bootstrap=999, seed=4).iterrows():
        step = 1e-6 * (upper - lower)
        values = (lower - step, lower + step, upper - step, upper + step)
        rejects = [model.test(f"{name} = {value!r}", bootstrap=999, seed=4).p_value <= 0.1 for value in values]
        assert rejects == [True, False, False, True]


def test_too_few_clusters_give_an_endless_interval(frame):
    table = lm("y ~ x", frame, cluster="g").confint(bootstrap=9999)
    assert table.loc["x"].tolist() == [-np.inf, np.inf]
    assert "cannot reject any value" in " ".join(str(table).split())


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"bootstrap": 99}, "one cluster variable"),
        ({"cluster": "g + k"}, {"bootstrap": 99}, "one cluster variable"),
        ({"cluster": "k"}, {"bootstrap": True}, "number of draws"),
        ({"cluster": "k"}, {"bootstrap": 10**9}, "number of draws"),
        ({"cluster": "k"}, {"bootstrap": 99, "seed": "a"}, "seed="),
        ({"cluster": "h"}, {"bootstrap": 99}, "cannot test 2 restrictions"),
    ],
)
def test_refusals(frame, options, arguments, message):
    with pytest.raises(LinmodError, match=message):
        lm("y ~ x + z", frame, **options).test("x", "z", **arguments)


def test_the_draws_can_be_plotted(frame):
    result = lm("y ~ x", frame, cluster="k").test("x = 1", bootstrap=999)
    assert (result.statistic > result.critical_value(0.5)) == (result.p_value < 0.5)
    assert result.plot().axes[0].lines


@pytest.mark.parametrize("seed", range(4))
def test_a_draw_that_leaves_nothing_of_matched_pairs_is_not_extreme(seed):
    """Flipping one unit of every pair makes the errors constant within pairs, where the effects absorb them."""
    rng = np.random.default_rng(seed)
    pairs = {"pair": np.arange(8) // 2, "unit": np.arange(8), "x": rng.normal(size=8), "y": rng.normal(size=8)}
    model = lm("y ~ x | pair", pairs, cluster="unit")
    x, y = (np.diff(pairs[name])[::2] for name in "xy")

    def p_value(value):
        # A pair's difference is kept or negated if its two signs agree, and otherwise vanishes.
        draws = np.array(list(itertools.product([1, 0, 0, -1], repeat=4))) * (y - value * x)
        draws = draws[draws.any(axis=1)]
        slopes = draws @ x / (x @ x)
        t = abs(slopes) / np.linalg.norm((draws - np.outer(slopes, x)) * x, axis=1)
        return np.sum(t >= t[0] * (1 - 1e-9)) / 2**8

    for value in [-2, 0, 0.3, 5]:
        assert model.test(f"x = {value}", bootstrap=9999).p_value == p_value(value)
    lower, upper = model.confint(0.8, bootstrap=9999).loc["x"]
    assert max(p_value(lower - 1e-6), p_value(upper + 1e-6)) <= 0.2 < min(p_value(lower + 1e-6), p_value(upper - 1e-6))
