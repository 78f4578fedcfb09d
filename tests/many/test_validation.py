"""How rows are dealt into folds, and what is left out of their errors."""

import dask.dataframe as dd
import numpy as np
import pytest
from support import assert_close, sample_frame

import linmod
from linmod import LinmodError, LinmodWarning, lm
from linmod.many.folds import DEALT_IN_ORDER

CASES = [("y ~ x + g", {}), ("y ~ x + g", {"cluster": "firm"}), ("y ~ x | g + h", {"weights": "w"})]


def held_out_errors(formula, frame, folds):
    return np.concatenate(
        [
            frame.y[folds == fold] - lm(formula, frame[folds != fold]).predict(frame[folds == fold])
            for fold in set(folds)
        ]
    )


@pytest.mark.parametrize(("formula", "options"), CASES)
def test_random_folds_ignore_the_order_the_labels_and_the_container(frame, as_source, formula, options):
    other = frame.sample(frac=1, random_state=1)
    other = other.assign(g=other.g.str[::-1], firm=other.firm.str[::-1])
    expected = lm(formula, frame, **options).cross_validate(4, seed=3)
    assert_close(lm(formula, as_source(other), **options).cross_validate(4, seed=3), expected, 1e-7)
    assert lm(formula, frame, **options).cross_validate(4, seed=4).rmse.item() != expected.rmse.item()


def test_clusters_stay_whole(frame):
    errors = held_out_errors("y ~ x", frame, frame.firm)
    table = lm("y ~ x", frame, cluster="firm").cross_validate(15)
    assert_close([table.rmse.item(), table.mae.item()], [np.sqrt(np.mean(errors**2)), np.abs(errors).mean()])


def test_clusters_with_effects_of_their_own_are_split(frame):
    table = lm("y ~ x | firm", frame, cluster="firm").cross_validate(5)
    assert "clusters are split" in table.to_text()
    assert_close(table, lm("y ~ x | firm", frame).cross_validate(5))


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x | g"])
def test_a_level_in_only_one_fold_is_left_out(frame, formula):
    folds = np.arange(len(frame)) % 4
    frame.loc[[0, 4], "g"] = "east"
    table = lm(formula, frame).cross_validate(folds)
    squares = []
    for fold in range(4):
        held_out = frame[(folds == fold) & (frame.g != "east")]
        squares += list((held_out.y - lm("y ~ x + g", frame[folds != fold]).predict(held_out)) ** 2)
    assert_close(table.rmse.item(), np.sqrt(np.mean(squares)))
    assert "Left out 2 rows" in table.to_text()


def test_press_leaves_out_one_of_a_rows_repeats(frame):
    frame["count"] = frame.k % 3 + 1
    repeated = frame.loc[frame.index.repeat(frame["count"])].reset_index(drop=True)
    counted = lm("y ~ x + g", frame, weights="count", weight_type="frequency")
    assert_close(counted.press, lm("y ~ x + g", repeated).press)


def test_press_says_why_it_is_nan(frame):
    frame.loc[0, "g"] = "east"
    with pytest.warns(LinmodWarning, match="leverage 1"):
        assert np.isnan(lm("y ~ g", frame).press)


def test_many_rows_are_dealt_as_they_are_read(tmp_path):
    frame = sample_frame(DEALT_IN_ORDER + 5_000)
    frame.to_parquet(tmp_path / "rows.parquet")
    model = lm("y ~ x + g", frame)
    streamed = lm("y ~ x + g", linmod.scan(tmp_path / "rows.parquet", batch_rows=30_000))
    assert_close(streamed.cross_validate(), model.cross_validate())
    # Dask's folds are others, but with so many rows any folds add about the same small excess to the fit's error.
    rmse = lm("y ~ x + g", dd.from_pandas(frame, npartitions=3)).cross_validate().rmse.item()
    assert model.sigma_ml < rmse == pytest.approx(np.sqrt(model.press / model.nobs), rel=1e-4)


@pytest.mark.parametrize(
    ("folds", "message"),
    [(1, "from 2"), (2.5, "from 2"), (121, "more than the 120"), ("nope", "no column"), ("x > 0", "one fold")],
)
def test_bad_folds_are_refused(frame, folds, message):
    for formula in ("y ~ z", "y ~ z | g"):
        with pytest.raises(LinmodError, match=message):
            lm(formula, frame).cross_validate(folds)


def test_a_loaded_model_has_no_rows_to_deal(frame, tmp_path):
    lm("y ~ x", frame).save(tmp_path / "model.json")
    loaded = linmod.load(tmp_path / "model.json")
    for call in (lambda: loaded.press, loaded.cross_validate, lambda: loaded.cross_validate("g")):
        with pytest.raises(LinmodError, match="rows"):
            call()


def test_a_constant_response_has_no_r_squared_even_through_the_origin(frame):
    table = lm("y ~ 0 + x", frame.assign(y=0.3)).cross_validate()
    assert np.isnan(table.r_squared[0])
    assert "the response is constant" in table.to_text()
