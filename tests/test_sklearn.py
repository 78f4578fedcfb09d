import polars as pl
import pytest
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
    assert_close([fitted.intercept_, *fitted.coef_], expected.coef)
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
