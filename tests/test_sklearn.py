import pickle

import polars as pl
import pytest
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from support import assert_close

from linmod import FormulaError, lm
from linmod.sklearn import FormulaRegressor


# Some checks fit more columns than rows, or a constant response, and linmod rightly says so.
@pytest.mark.filterwarnings("ignore::linmod.LinmodWarning")
def test_check_estimator():
    outcomes = [result["status"] for result in check_estimator(FormulaRegressor(), on_skip=None)]
    assert outcomes.count("passed") > 50 and "failed" not in outcomes


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas])
def test_it_is_lm(frame, convert):
    features, expected = convert(frame.drop(columns="y")), lm("y ~ g*x", frame, weights="w")
    fitted = FormulaRegressor("g*x").fit(features, frame.y, sample_weight=frame.w)
    assert_close(fitted.model_.coef, expected.coef)
    assert_close(fitted.predict(features), expected.fitted)


def test_pipelines_and_cross_validation(frame):
    features = frame[["x", "z"]]
    scores = cross_val_score(make_pipeline(StandardScaler(), FormulaRegressor("x0 + x1")), features, frame.y)
    assert_close(scores, cross_val_score(LinearRegression(), features, frame.y))


def test_grid_search_over_formulas(frame):
    search = GridSearchCV(FormulaRegressor(), {"formula": ["x", "x + z + g", "poly(k, 2)"]})
    assert search.fit(frame.drop(columns="y"), frame.y).best_params_ == {"formula": "x + z + g"}


def test_a_left_side_is_refused(frame):
    with pytest.raises(FormulaError, match="right-hand side"):
        FormulaRegressor("y ~ x").fit(frame, frame.y)


def test_coef_is_in_the_order_of_the_features(frame):
    features, expected = frame[["z", "w", "x"]], LinearRegression().fit(frame[["z", "x"]], frame.y)
    fitted = FormulaRegressor("x + z").fit(features, frame.y)
    assert_close([fitted.intercept_, *fitted.coef_], [expected.intercept_, expected.coef_[0], 0, expected.coef_[1]])
    selector = SelectFromModel(FormulaRegressor("x + z"), max_features=1).fit(features, frame.y)
    assert list(selector.get_feature_names_out()) == ["x"]


@pytest.mark.parametrize("formula", ["x*z", "log(x)", "g"])
def test_there_is_no_coef_where_a_feature_has_no_one_slope(frame, formula):
    with pytest.raises(AttributeError, match="model_.coef"):
        FormulaRegressor(formula).fit(frame[["x", "z", "g"]], frame.y).coef_  # noqa: B018


def test_a_pickle_holds_no_training_rows(frame):
    features = frame[["x", "g"]].set_axis([f"person{number}" for number in frame.index])
    fitted = FormulaRegressor().fit(features, frame.y)
    pickled = pickle.dumps(fitted)
    assert b"person" not in pickled
    assert not any(value.tobytes() in pickled for value in frame[["x", "y"]].to_numpy().flat)
    assert_close(pickle.loads(pickled).predict(features), fitted.model_.fitted)
