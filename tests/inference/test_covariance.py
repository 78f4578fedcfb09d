import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import assert_close, sample_frame

from linmod import LinmodError, anova, compare, diagnostics, lm

ROBUST = [{"vcov": "HC3"}, {"vcov": "HAC", "lags": 2}, {"cluster": "firm"}, {"vcov": "CR2", "cluster": "firm"}]


@pytest.mark.parametrize("options", ROBUST)
def test_the_covariance_flows_into_everything(frame, options):
    model = lm("y ~ x + h", frame, **options)
    row, slope = model.tidy().loc["h[T.yes]"], model.tidy().loc["x"]
    tables = [model.anova(kind).loc["h"] for kind in (1, 2, 3)]
    tables += [
        model.drop1().loc["h"],
        model.update(". ~ x").add1("h").loc["h"],
        anova(model.update(". ~ x"), model).iloc[1],
    ]
    for table in tables:
        assert_close(table[["statistic", "p_value"]], [row["statistic"] ** 2, row["p_value"]])
    assert_close(model.test("h").p_value, row["p_value"])
    for table in (model.estimate("h[T.yes]"), model.effect({"h": ("no", "yes")})):
        assert_close(table.iloc[0], row)
    assert_close(model.pairwise("h")[["stderr", "p_value"]].iloc[0], row[["stderr", "p_value"]])
    assert_close(model.slopes("x").iloc[0], slope, 1e-7)
    at_zero = model.predict({"x": 0, "h": "no"}, interval="confidence").iloc[0]
    assert_close(at_zero, model.tidy().loc["Intercept", ["estimate", "stderr", "lower", "upper"]])
    assert_close(np.sqrt(np.diag(model.vcov)), model.stderr)
    powers = frame.assign(f=model.fitted)
    assert_close(
        diagnostics.reset(model, 2).p_value, lm("y ~ x + h + I(f^2)", powers, **options).p_values.iloc[-1], 1e-7
    )
    assert model._inference.covariance.description in " ".join(str(model.summary()).split())


@pytest.mark.parametrize("levels", [3, 60])
def test_sparse_and_dense_rows_give_the_textbook_sandwich(levels):
    frame = sample_frame(3000).assign(many=lambda d: pd.Categorical(d.index % levels))
    model = lm("y ~ x + C(many, sum)", frame, weights="w")
    matrix = model.design_matrix().to_numpy() * np.sqrt(frame[["w"]].to_numpy())
    bread, residuals = np.linalg.inv(matrix.T @ matrix), (model.residuals * np.sqrt(frame.w)).to_numpy()
    pulls = matrix @ bread * residuals[:, None]
    leverage = (matrix @ bread * matrix).sum(axis=1, keepdims=True)
    assert_close(model.update(vcov="HC3").stderr, np.linalg.norm(pulls / (1 - leverage), axis=0))
    sums = pd.DataFrame(pulls).groupby(frame.firm).sum().to_numpy()
    assert_close(model.update(cluster="firm").vcov, sums.T @ sums * 15 / 14 * 2999 / model.df_resid)


@pytest.mark.parametrize("vcov", ["HC0", "HC2"])
def test_a_row_of_leverage_one_spoils_only_what_depends_on_it(frame, vcov):
    frame.loc[0, "g"] = "zone"
    model = lm("y ~ x + g", frame, vcov=vcov)
    assert_close(model.stderr, [*lm("y ~ x + g", frame[1:], vcov=vcov).stderr, np.nan])
    assert model.anova(2)["p_value"].isna().tolist() == [False, True, True]


def test_cluster_text_is_terms(frame):
    model = lm("y ~ x", frame)
    two_way, cells = model.update(cluster=["firm", "k"]), model.update(cluster=frame.firm + frame.h)
    for text in ("firm + k", "~firm + k", "(k + firm + k)"):
        assert_close(model.update(cluster=text).vcov, two_way.vcov)
    for text in ("firm:h", "~ h^firm", "interaction(firm, h)"):
        assert_close(lm("y ~ x", frame, cluster=text).vcov, cells.vcov)
    assert_close(model.update(cluster="floor(k/10)").vcov, model.update(cluster=frame.k // 10).vcov)


@pytest.mark.parametrize(
    ("text", "message"),
    [("firm*h", r"firm \+ h.*firm:h"), ("k/10", r"I\(k/10\)"), ("k^2", r"I\(k\^2\)"), ("g + h + k", "one or two")],
)
def test_cluster_text_that_could_be_misread(frame, text, message):
    with pytest.raises(LinmodError, match=message):
        lm("y ~ x", frame, cluster=text)


def test_a_two_way_variance_that_is_not_positive_is_the_larger_one_way_one(frame):
    model = lm("y ~ x + z + k + w + firm", frame)
    first, second, cells = (model.update(cluster=text).vcov.to_numpy().diagonal() for text in ("g", "h", "g:h"))
    plain, two_way = first + second - cells, model.update(cluster="g + h")
    assert (plain < 0).any() and (plain > 0).any()
    assert_close(two_way.stderr**2, np.where(plain > 0, plain, np.maximum(first, second)))
    assert_close(two_way.vcov.to_numpy().diagonal(), two_way.stderr**2)
    replaced = model.coef.index[plain < 0][0]
    assert_close(two_way.test(f"{replaced} = 0").p_value, two_way.p_values[replaced])
    for shown in (two_way.summary(), two_way.tidy(), compare(two_way)):
        assert f"not positive, as for '{replaced}'" in " ".join(shown.to_text().split())


def test_a_joint_test_with_too_few_clusters_is_undefined(frame):
    assert np.isnan(lm("y ~ x + z + k", frame, cluster="g").f_test.statistic)
    assert lm("y ~ h", frame, cluster="h").stderr.isna().all()


def test_a_cluster_is_the_same_in_every_block_whatever_its_type():
    frame = sample_frame(300_000)
    ids = frame.k.astype(float).mask((frame.index > 200_000) & (frame.k == 3), 3.5)
    parts = frame.assign(c=frame.k)[:200_000], frame.assign(c=ids)[200_000:]
    joined = lm("y ~ x", parts[0]).extend(parts[1]).update(cluster="c")
    assert_close(joined.stderr, lm("y ~ x", frame, cluster=ids.astype(str)).stderr)


def test_very_many_clusters():
    frame = sample_frame(300_000).assign(row=lambda d: d.index)
    assert_close(lm("y ~ x*firm", frame, cluster="row").stderr, lm("y ~ x*firm", frame, vcov="HC1").stderr)


def test_cr2_copes_with_large_clusters():
    """With only an intercept and equal clusters, CR2 is the t test on the clusters' means."""
    frame = sample_frame(300_000).assign(cluster=lambda d: d.index % 6)
    model, means = lm("y ~ 1", frame, vcov="CR2", cluster="cluster"), frame.groupby("cluster").y.mean()
    assert_close(model.confint().iloc[0], stats.t.interval(0.95, 5, means.mean(), means.sem()))


def test_what_cannot_honour_the_covariance_refuses(frame):
    robust = lm("y ~ x", frame, vcov="HC1")
    for attempt in (lambda: diagnostics.forecast_test(robust, frame), lambda: anova(robust, lm("y ~ x + z", frame))):
        with pytest.raises(LinmodError, match="covariance|classical"):
            attempt()


def simulate(rng, errors, rows):
    groups = {"a": np.arange(rows) % 40, "b": np.arange(rows) // 40}

    def noise():
        if errors == "serial":
            return np.convolve(rng.normal(size=rows + 1), [1, 0.8], "valid")
        shared = {"clustered": "a", "two-way": "ab", "few clusters": "b"}.get(errors, "")
        return rng.normal(size=rows) + sum(rng.normal(size=rows)[groups[name]] for name in shared)

    x = noise()
    return pd.DataFrame(groups | {"x": x, "y": 2 * x + noise() * (np.abs(x) if errors == "uneven" else 1)})


@pytest.mark.parametrize(
    ("errors", "rows", "options"),
    [
        ("even", 20, {}),
        *[("uneven", 400, {"vcov": kind}) for kind in ("HC0", "HC1", "HC2", "HC3")],
        ("serial", 1200, {"vcov": "HAC", "lags": 12}),
        ("clustered", 400, {"cluster": "a"}),
        ("two-way", 1600, {"cluster": ["a", "b"]}),
        ("few clusters", 320, {"vcov": "CR2", "cluster": "b"}),
    ],
)
def test_intervals_cover_about_95_percent(errors, rows, options):
    """600 draws put the standard error of a coverage at 0.9 points. The classical interval must fail these designs."""
    rng, covered, naive = np.random.default_rng(11), [], []
    for _ in range(600):
        model = lm("y ~ x", simulate(rng, errors, rows))
        for record, fitted in ((covered, model.update(**options)), (naive, model)):
            columns = fitted._inference.coef_columns(0.95)
            record.append(columns["lower"][1] < 2 < columns["upper"][1])
    assert 0.92 < np.mean(covered) < 0.98
    assert np.mean(naive) < 0.92 or not options
