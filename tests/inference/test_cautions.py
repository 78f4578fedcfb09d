"""A number that is right but would mislead comes with the reason."""

import numpy as np
import pandas as pd
import pytest

from linmod import LinmodError, LinmodWarning, datasets, lm


def test_infinite_prediction_limits(wages):
    model = lm("wage ~ educ", wages, weights="tenure")
    with pytest.warns(LinmodWarning, match="infinite for 1 row of weight zero"):
        table = model.predict({"educ": 12, "tenure": [0, 2]}, interval="prediction")
    assert np.isinf(table.upper).tolist() == [True, False]


def test_a_trend_along_weeks_in_alphabetical_order():
    weeks = ["Week 4", "Week 8", "Week 12"]
    model = lm("y ~ visit", {"visit": weeks * 2, "y": [0, 1, 2, 1, 2, 3]})
    assert f"at={{'visit': {weeks}}}" in " ".join(model.contrast("visit", "poly").to_text().split())
    in_order = model.contrast("visit", "poly", at={"visit": weeks})
    assert in_order.estimate.tolist() == pytest.approx([2, 0]) and "alphabetical" not in in_order.to_text()


def test_a_trend_along_words_says_their_order():
    model = lm("y ~ dose", {"dose": ["low", "mid", "high"] * 2, "y": [0, 1, 2, 1, 2, 3]})
    assert "'high', 'low', 'mid'" in model.contrast("dose", "poly").to_text()


def test_a_slope_in_a_logarithm_is_not_sent_to_the_slope_in_the_column(wages):
    with pytest.raises(LinmodError, match=r"another quantity.*tidy\(keep='log\(exper\)'\)"):
        lm("wage ~ log(exper)*sex", wages).pairwise("sex", slope="log(exper)")


def test_blank_coefficients_and_functions_say_why():
    wages = datasets.load("wages")
    assert "too few clusters" in " ".join(str(lm("wage ~ 0 + region", wages, cluster="region").tidy()).split())
    doubled = lm("wage ~ educ + I(2*educ)", wages)
    assert "so not estimated): I(2*educ)" in " ".join(str(doubled.tidy()).split())
    assert "Aliased" not in str(doubled.tidy(keep="Intercept"))
    assert "aliased coefficient" in str(doubled.estimate("I(2*educ)"))
    assert "its column is aliased" in str(doubled.standardized())


def test_a_summary_and_intervals_say_why_they_have_blanks():
    frame = pd.DataFrame({"g": list("aaabbb"), "x": [1, 2, 4, 3, 1, 2], "y": [1, 1, 1, 2, 3, 5]})
    # The first group has no residuals, so a robust covariance knows nothing of its mean's variance.
    robust = lm("y ~ 0 + g", frame, vcov="HC1")
    assert robust.stderr.isna().tolist() == [True, False]
    for output in (robust.summary(), robust.confint()):
        assert "too few rows" in " ".join(str(output).split())
    assert "so not estimated): I(2*x)" in " ".join(str(lm("y ~ x + I(2*x)", frame).confint()).split())
