"""Nested factors give the same means and tests whether their labels are unique or reused."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support import assert_close

import linmod
from linmod import LinmodError, lm


def trial(seed=0):
    """Unequal numbers of subjects in each arm and sex, and of samples from each. Unique names are in random order."""
    rng = np.random.default_rng(seed)
    units = [
        (arm, sex, f"n{number}", f"v{vial}", time)
        for arm in "abc"
        for sex in "fm"
        for number in range(rng.integers(2, 5))
        for vial in range(rng.integers(1, 4))
        for time in ("early", "late")
        for _ in range(rng.integers(1, 3))
    ]
    d = pd.DataFrame(units, columns=["arm", "sex", "number", "vial", "time"])
    for name, parts in {"subject": ["arm", "sex", "number"], "sample": ["subject", "vial"]}.items():
        codes = d.groupby(parts).ngroup()
        d[name] = [f"{name}{code}" for code in rng.permutation(codes.max() + 1)[codes]]
    d = d.assign(in_arm=d.sex + d.number, male=(d.sex == "m") * 1, x=rng.normal(size=len(d)))
    return d.assign(y=d.x + rng.normal(size=len(d)) + d.subject.str[-1].astype(int) / 3)


def by_size(table):
    """A table's values in an order that does not depend on labels."""
    return table.sort_values(list(table.columns[:2]), key=lambda values: values.round(8))


SAME_MODELS = [
    ("arm/subject + x", "arm/in_arm + x"),
    ("subject + arm + x", "arm/in_arm + x"),
    ("0 + arm + subject", "arm/in_arm"),
    ("arm*time + subject", "arm*time + arm:in_arm"),
    ("arm*time + subject*time", "(arm/in_arm)*time"),
    ("(arm + subject)*x", "(arm/in_arm)*x"),
    ("arm + subject:x", "arm + arm:in_arm:x"),
    ("arm*sex*time + subject", "arm*sex*time + arm:sex:number"),
    ("arm + subject + sample", "arm/in_arm/vial"),
    ("arm + subject/vial", "arm/in_arm/vial"),
    ("arm/in_arm + sample", "arm/in_arm/vial"),
]


@pytest.mark.parametrize(("unique", "reused"), SAME_MODELS)
@pytest.mark.parametrize("seed", [0, 1])
def test_unique_labels_give_what_reused_ones_do(unique, reused, seed):
    first, second = (lm(f"y ~ {terms}", trial(seed)) for terms in (unique, reused))
    for table in (first.means("arm"), first.anova(3)[:-1]):
        assert table.notna().all(axis=None)
    assert_close(first.means("arm"), second.means("arm"))
    assert_close(first.pairwise("arm"), second.pairwise("arm"))
    assert_close(by_size(first.anova(3)), by_size(second.anova(3)))


def test_a_mean_is_the_average_of_its_childrens_means():
    d = trial()
    samples = d.groupby(["arm", "subject", "sample"]).y.mean()
    subjects = samples.groupby(["arm", "subject"]).mean()
    model = lm("y ~ arm + subject + sample", d)
    assert_close(model.means("arm").estimate, subjects.groupby("arm").mean())
    assert_close(model.means("subject").estimate, subjects.droplevel("arm").sort_index())
    within = model.means("subject", by="arm")
    assert within.index.equals(subjects.index)
    assert_close(within.estimate, subjects)
    assert "Nested: subject in arm; sample in subject." in " ".join(str(within).split())


def test_a_reused_label_comes_with_its_parent():
    d = trial()
    means, expected = lm("y ~ arm/in_arm", d).means("in_arm").estimate, d.groupby(["arm", "in_arm"]).y.mean()
    assert means.index.equals(expected.index.swaplevel())
    assert_close(means, expected)


def test_each_family_of_pairs_has_its_own_size():
    d = trial()
    model = lm("y ~ arm + subject", d)
    pairs = model.pairwise("subject", by="arm")
    for arm, size in d.groupby("arm").subject.nunique().items():
        assert len(pairs.loc[arm]) == size * (size - 1) // 2
        assert_close(pairs.loc[arm], model.pairwise("subject", at={"arm": arm}))
    with pytest.raises(LinmodError, match="No group has two levels"):
        model.pairwise("arm", by="subject")


def test_at_chooses_among_the_children():
    d = trial()
    cells = d.groupby(["arm", "subject"]).y.mean()
    chosen = pd.concat([cells.loc[["a"]][:2], cells.loc[["c"]][:1]])
    model, subjects = lm("y ~ arm/subject", d), chosen.index.get_level_values("subject").tolist()
    means = model.means("arm", at={"subject": subjects}).estimate
    assert means.index.tolist() == ["a", "c"]
    assert_close(means, chosen.groupby("arm").mean())
    with pytest.raises(LinmodError, match="never occur together"):
        model.means("subject", at={"subject": subjects[0], "arm": "b"})


@pytest.mark.parametrize("terms", ["arm*sex + subject", "arm + sex + subject", "arm*sex + arm:sex:number"])
def test_a_cell_of_parents_that_never_occurs_is_nan(terms):
    model = lm(f"y ~ {terms}", trial(), subset="arm != 'b' | sex != 'm'")
    assert model.means("arm").estimate.isna().tolist() == [False, True, False]
    assert model.means("arm", by="sex").stderr.isna().tolist() == [False, False, False, False, True, False]


@pytest.mark.parametrize("terms", ["{}*time + subject", "subject + x + {}"])
def test_a_parent_may_be_a_zero_one_number(terms):
    d = trial()
    assert_close(*(lm(f"y ~ {terms.format(parent)}", d).means(parent) for parent in ("male", "sex")))


def test_one_factor_under_two_names():
    d = trial().assign(copy=lambda d: d.arm.str.upper())
    model = lm("y ~ arm + copy + x", d)
    for name in ("arm", "copy"):
        assert_close(model.means(name), lm("y ~ arm + x", d).means("arm"))
    assert model.anova(3).df.tolist()[:3] == [0, 0, 1]


def test_the_grid_holds_only_the_occupied_cells():
    unit = np.arange(1200) // 2
    d = pd.DataFrame({f"f{size}": unit // size for size in (1, 2, 4, 200)}).assign(y=np.sin(np.arange(1200)))
    means = lm("y ~ C(f200) + C(f4) + C(f2) + C(f1)", d).means("f200")
    assert_close(means.estimate, d.groupby("f200").y.mean())


@pytest.mark.parametrize("terms", ["arm*time + subject", "arm/in_arm/vial"])
def test_blocks_of_rows_find_the_same_nesting(terms, tmp_path):
    trial().to_parquet(tmp_path / "trial.parquet")
    streamed, whole = (
        lm(f"y ~ {terms}", linmod.scan(tmp_path / "trial.parquet", batch_rows=7)),
        lm(f"y ~ {terms}", trial()),
    )
    assert_close(streamed.means("arm"), whole.means("arm"))
    assert_close(streamed.anova(3), whole.anova(3))
    assert_close(pickle.loads(pickle.dumps(whole)).anova(3), whole.anova(3))


@pytest.mark.parametrize(
    ("terms", "change"),
    [
        ("arm + subject", {}),
        ("arm + subject", {"arm": "b"}),
        ("arm/subject", {"arm": "b"}),
        ("arm/in_arm/vial", {"vial": "v2"}),
    ],
)
def test_new_rows_can_add_cells_or_refute_a_nesting(terms, change):
    old, new = trial(), trial()[:12].assign(**change)
    extended, whole = lm(f"y ~ {terms}", old).extend(new), lm(f"y ~ {terms}", pd.concat([old, new]))
    assert_close(extended.anova(3), whole.anova(3))
    assert_close(extended.means("arm"), whole.means("arm"))
    assert_close(extended.extend(new.assign(y=np.nan)).anova(3), whole.anova(3))
