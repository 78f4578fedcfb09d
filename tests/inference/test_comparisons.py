"""Comparisons of means, against identities: their distributions, letters, notes, refusals and plots."""

import itertools
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats
from scipy.linalg import block_diag
from support import assert_close

from linmod import LinmodError, datasets, lm
from linmod.inference.distributions import StudentizedRange
from linmod.inference.effects.contrasts import polynomial_weights
from linmod.inference.largest_t import LargestT


def words(table):
    return " ".join(table.to_text().split())


@pytest.mark.parametrize("sides", [1, 2])
def test_the_largest_of_independent_normals(sides):
    bounds = np.array([0.3, 1, 2.5, 5])
    expected = 1 - (1 - sides * stats.norm.sf(bounds)) ** 6
    assert_close(LargestT(np.eye(6), sides).tail(bounds, 1e9), expected, 1e-6)


def test_two_independent_blocks_multiply_and_repeat_to_the_bit():
    block, bounds = 0.5 + 0.5 * np.eye(3), np.array([0.5, 1.5, 2.5, 3.5])
    both = [LargestT(np.kron(np.eye(2), block), 2).tail(bounds, 1e9) for _ in range(2)]
    assert np.abs(both[0] - (1 - (1 - LargestT(block, 2).tail(bounds, 1e9)) ** 2)).max() < 5e-5
    assert both[0].tobytes() == both[1].tobytes()


@pytest.mark.parametrize("sides", [1, 2])
def test_four_decimals_are_good_where_no_common_factor_fits(sides):
    """Four independent families, each of which takes only a single integral."""
    blocks = [np.outer(own, own) + np.diag(1 - own**2) for own in np.linspace(0.9, 0.97, 20).reshape(4, 5)]
    bounds = np.linspace(0.2, 4, 20)
    largest = LargestT(block_diag(*blocks), sides)
    exact = 1 - np.prod([1 - LargestT(block, sides).tail(bounds, 1e9) for block in blocks], axis=0)
    assert largest.error < 5e-5
    assert np.abs(largest.tail(bounds, 1e9) - exact).max() < 5e-5


def test_the_largest_of_all_pairs_is_the_studentized_range():
    pairs = np.array([first - second for first, second in itertools.combinations(np.eye(4), 2)])
    largest = LargestT(pairs @ pairs.T / 2, 2)
    assert abs(largest.critical(0.95, 12) - StudentizedRange(4).critical(0.95, 12) / np.sqrt(2)) < 1e-4


@pytest.mark.parametrize("alternative", ["two-sided", "greater"])
def test_dunnetts_interval_ends_at_zero_at_the_level_of_its_p_value(frame, alternative):
    model = lm("y ~ g + x", frame.assign(y=frame.z + 0.3 * (frame.g == "west")))
    row = model.pairwise("g", ref="north", alternative=alternative).loc["west - north"]
    again = model.pairwise("g", ref="north", alternative=alternative, level=1 - row.p_value).loc["west - north"]
    assert min(abs(again.lower), abs(again.upper)) < 1e-8


def test_polynomial_weights_are_small_whole_orthogonal_numbers():
    assert polynomial_weights(4, 3).tolist() == [[-3, -1, 1, 3], [1, -1, -1, 1], [-1, 3, -3, 1]]
    weights = polynomial_weights(20, 6)
    assert not np.triu(weights @ weights.T, 1).any() and not weights.sum(axis=1).any()


def test_means_share_a_letter_just_when_tukeys_test_keeps_them_together(frame):
    model = lm("y ~ firm*h", frame.assign(y=frame.z + frame.firm.str[1:].astype(int) / 2))
    letters, p_values = model.means("firm | h", letters=True).letters, model.pairwise("firm", by="h").p_value.dropna()
    assert (p_values < 0.05).any()
    for (h, pair), p_value in p_values.items():
        first, second = pair.split(" - ")
        assert bool(set(letters[h, first]) & set(letters[h, second])) == (p_value >= 0.05)


def test_specifications(frame):
    model = lm("y ~ g*h + `g:h`", frame.assign(**{"g:h": frame.k > 9}))
    assert model.means("g*h").equals(model.means(["g", "h"])) and model.means("h:g").equals(model.means(["h", "g"]))
    assert model.pairwise("g | h").equals(model.pairwise("g", by="h"))
    assert model.means("g:h").index.name == "g:h" and model.means("`g:h` | g").index.names == ["g", "g:h"]
    assert model.pairwise("g*h", ref=("west", "no"), adjust="none").index[0] == "north no - west no"


@pytest.mark.parametrize("response", ["log2(y + 1)", "I(y^(1/3))", "I(-100/y)", "I(1/sqrt(y))", "I(2 - log1p(y))"])
def test_a_mean_of_equal_values_goes_back_to_that_value(response):
    model = lm(f"{response} ~ g", {"g": list("aabb"), "y": [3, 3, 7, 7.0]})
    assert_close(model.means("g", scale="response").estimate, [3, 7])


def test_absorbed_effects_give_what_dummies_give(frame):
    absorbed, dummies = lm("y ~ g*h + g*x | firm", frame), lm("y ~ g*h + g*x + firm", frame)
    for call in (
        lambda model: model.contrast("g", {"sum": [1, 1, 0], "trend": [-1, 0, 1]}),
        lambda model: model.pairwise("g", ref="west", slope="x"),
        lambda model: model.anova(by="g").drop("firm", level="term", errors="ignore"),
    ):
        assert_close(call(absorbed), call(dummies), 1e-7)


def test_a_simple_effect_of_two_levels_is_a_squared_t(frame):
    model = lm("y ~ g*h", frame, cluster="firm", vcov="CR2")
    tests, pairs = model.anova(by="g"), model.pairwise("h", by="g")
    assert_close(tests[["df_resid", "p_value"]], pairs[["df", "p_value"]])


def test_simple_effects_of_a_nested_factor(frame):
    frame = frame.assign(arm=frame.firm.str.len())
    table = lm("y ~ C(arm) + firm", frame).anova(by="arm")
    assert table["df"].tolist() == [9, 4]


def test_blank_rows_say_why(frame):
    holed = lm("y ~ g*h", frame.query("g != 'west' or h != 'yes'"))
    assert "g:h has an empty cell" in words(holed.means("g", letters=True))
    assert holed.contrast("g", "consecutive").estimate.isna().tolist() == [False, True]
    assert "k is confounded with x" in words(lm("y ~ x + k", frame.assign(k=2 * frame.x)).slopes("x"))
    sized = lm("y ~ x + big | firm", frame.assign(big=frame.firm.str.len() > 2))
    assert "big is explained by the absorbed effects" in words(sized.pairwise("big"))
    assert "too few clusters" in words(lm("y ~ g", frame, cluster="g").means("g"))


def test_a_missing_interaction_is_noted(frame):
    model = lm("y ~ poly(x, 2)*h + g", frame)
    assert "no interaction with g" in words(model.slopes("x", by="g"))
    assert "no interaction with g" in words(model.effect({"x": (2, 3)}, by="g"))
    assert "no interaction" not in words(model.slopes("x", by="h"))
    same = model.pairwise("g", slope="x")
    assert not same.estimate.any() and same.p_value.isna().all() and "no interaction with g" in words(same)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.pairwise("g", ref="wets"), "Did you mean 'west'"),
        (lambda model: model.pairwise("g", ref="west", adjust="tukey"), "all pairs"),
        (lambda model: model.pairwise("g", alternative="less", adjust="scheffe"), "one-sided"),
        (lambda model: model.pairwise("g", slope="h"), "no slope"),
        (lambda model: model.contrast("g", {"a": [1, -1]}), "'north', 'south', 'west'"),
        (lambda model: model.contrast("g", {"a": "abc"}), "finite numbers"),
        (lambda model: model.contrast("g", [1, 0, -1]), "names with weights"),
        (lambda model: model.contrast("g:h", "poly"), "one variable"),
        (lambda model: model.means("g | h | x"), "more than one"),
        (lambda model: model.means("g", scale="response"), "can be undone"),
        (lambda model: model.anova(by="x"), r"C\(x\)"),
        (lambda model: model.anova(2, by="g"), "leave out type"),
    ],
)
def test_bad_requests(frame, call, message):
    with pytest.raises(LinmodError, match=message):
        call(lm("abs(y) ~ g*h + x", frame))


def test_the_plot_shows_levels_series_intervals_and_letters():
    model = lm("length ~ supplement*C(dose)", datasets.load("teeth"))
    table = pickle.loads(pickle.dumps(model.means(["dose", "supplement"], letters=True)))
    (axes,) = table.plot().axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["0.5", "1", "2"]
    assert_close(np.concatenate([line.get_ydata() for line in axes.lines]), table.estimate)
    ends = [segment[:, 1] for lines in axes.collections for segment in lines.get_segments()]
    assert_close(ends, table[["lower", "upper"]])
    assert [text.get_text() for text in axes.texts] == table.letters.tolist()
    assert list(model.pairwise("dose").plot().axes[0].lines[-1].get_xdata()) == [0, 0]
    panels = model.means("dose | supplement", letters=True).plot().axes
    assert [panel.get_title() for panel in panels] == ["supplement = OJ", "supplement = VC"]
    assert len(table.plot.bar(y="estimate").patches) == 6
    plt.close("all")
