"""Absorbed effects from files, on Dask, and through saving."""

import json
import pickle

import numpy as np
import pytest
from panels import Case
from support import assert_close, assert_same_fit

import linmod
from linmod import DataError, lm
from linmod.cli import main
from linmod.storage.format import digest

pytestmark = pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")
CASES = [
    Case("crossed", "x + g", "a"),
    Case("chain", "x*g + z", "a + b + t", "w", units=60),
    Case("unconnected", "x + I(a/3)", "b + a + region:t", units=90),
]


def computed(result):
    return result.compute() if hasattr(result, "compute") else result


@pytest.mark.parametrize("case", CASES)
def test_every_source_gives_the_same_model(as_source, case):
    frame = case.frame().reset_index(drop=True)
    frame.loc[::17, "b"] = None
    formula, options = f"y ~ {case.terms} | {case.effects}", {"weights": case.weights, "subset": "c != 3"}
    expected = lm(formula, frame, **options)
    covariances = [{"vcov": "HC1"}, {"vcov": "HC3"}, {"cluster": "region"}, {"cluster": "a + t"}]
    covariances += [{"vcov": kind, "cluster": "c"} for kind in ("CR2", "CR3")]
    errors = [expected.update(**changes).stderr for changes in covariances]
    p_value = expected.update(cluster="c").test("x = 0.5", bootstrap=999).p_value

    data = as_source(frame)
    model = lm(formula, data, **options)
    assert_same_fit(model, expected)
    assert str(model.summary()) == str(expected.summary())
    assert_close(computed(model.fitted), expected.fitted)
    assert computed(model.dropped).index.tolist() == expected.dropped.index.tolist()
    assert_close(computed(model.predict(data)), expected.predict(frame))
    for changes, stderr in zip(covariances, errors):
        assert_close(model.update(**changes).stderr, stderr, 1e-8)
    assert model.update(cluster="c").test("x = 0.5", bootstrap=999).p_value == p_value
    for term, effects in expected.fixed_effects().items():
        assert model.fixed_effects()[term].index.equals(effects.index)
        assert_close(1 + model.fixed_effects()[term], 1 + effects, 1e-8)


@pytest.mark.parametrize("vcov", ["CR2", "CR3"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_large_cells_are_condensed(tmp_path, vcov, weights):
    case = Case("crossed", "x + z", "t", weights, units=900)
    case.frame().to_parquet(tmp_path / "panel.parquet")
    options = {"vcov": vcov, "cluster": "I(c %% 3)"}
    model = lm("y ~ x + z | t", linmod.scan(tmp_path / "panel.parquet", batch_rows=1000), weights=weights, **options)
    assert_close(model.tidy(), case.dummies(**options).tidy().loc[["x", "z"]], 1e-8)


def test_identifiers_that_a_file_spells_in_two_ways_are_refused(tmp_path):
    (tmp_path / "d.csv").write_text("y,x,id\n1,2,1.1\n2,1,1.1\n4,4,1.10\n3,7,1.10\n5,1,2\n7,3,2\n")
    with pytest.raises(DataError, match="'id'"):
        lm("y ~ x | id", tmp_path / "d.csv")


def test_the_command_line(tmp_path, capsys):
    CASES[1].frame().to_csv(tmp_path / "d.csv", index=False)
    assert not main(["y ~ x | a + t", str(tmp_path / "d.csv"), "--cluster", "c", "--vcov", "CR3"])
    assert str(lm("y ~ x | a + t", CASES[1].frame(), cluster="c", vcov="CR3").summary()) in capsys.readouterr().out


def reloaded(model, tmp_path):
    model.save(tmp_path / "model.json")
    return linmod.load(tmp_path / "model.json")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("keeps_pairs", [True, False])
def test_a_saved_model_is_whole(tmp_path, monkeypatch, case, keeps_pairs):
    if not keeps_pairs:
        monkeypatch.setattr("linmod.storage.absorbed.MOST_SAVED_PAIRS", 0)
    model, frame = case.absorbed(), case.frame()
    new = frame.assign(t=np.roll(frame.t, 1), b=np.roll(frame.b, 1))
    loaded = reloaded(reloaded(model, tmp_path), tmp_path)
    assert str(loaded.summary()) == str(model.summary())
    assert_close(loaded.glance(), model.glance())
    assert_close(loaded.predict(new), model.predict(new))
    for term, effects in model.fixed_effects().items():
        assert loaded.fixed_effects()[term].index.equals(effects.index)
        assert_close(1 + loaded.fixed_effects()[term], 1 + effects, 1e-8)
    if keeps_pairs or case.effects == "a":
        assert_close(loaded.predict(new, interval="prediction"), model.predict(new, interval="prediction"), 1e-8)
    else:
        with pytest.raises(DataError, match="Fit it again"):
            loaded.predict(frame, interval="confidence")
    clustered = model.update(cluster="a")
    assert str(linmod.compare(reloaded(clustered, tmp_path))) == str(linmod.compare(clustered))


def test_a_pickle_keeps_the_rows():
    model = CASES[1].absorbed(cluster="a")
    copy = pickle.loads(pickle.dumps(model))
    assert_close(copy.residuals, model.residuals)
    assert_close(copy.update(vcov="HC3").stderr, model.update(vcov="HC3").stderr)


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: saved.pop("absorbed"),
        lambda saved: saved["absorbed"]["terms"].pop(),
        lambda saved: saved["absorbed"]["terms"][0]["labels"][0].pop(),
        lambda saved: saved["absorbed"]["terms"][2]["labels"][0].__setitem__(0, 2001),
        lambda saved: saved["absorbed"]["terms"][1]["effects"].pop(),
        lambda saved: saved["absorbed"].update(rank=1),
        lambda saved: saved["absorbed"].update(explained_by=[[7]]),
        lambda saved: saved["absorbed"]["pairs"][0]["first"].__setitem__(0, 10**9),
        lambda saved: saved["absorbed"]["pairs"][0]["weights"].__setitem__(0, 77.0),
        lambda saved: saved["absorbed"]["spread"].update(total_weight=0),
    ],
)
def test_damaged_effects_are_refused(tmp_path, damage):
    CASES[1].absorbed().save(tmp_path / "model.json")
    saved = json.loads((tmp_path / "model.json").read_text())
    damage(saved["model"])
    (tmp_path / "model.json").write_text(json.dumps(saved | {"sha256": digest(saved["model"])}))
    with pytest.raises(DataError, match="damaged"):
        linmod.load(tmp_path / "model.json")
