"""Extending a fit by data that comes in several blocks equals fitting all the rows."""

import ast

import dask.dataframe as dd
import numpy as np
import pytest
from support import assert_close, assert_same_fit, sample_frame

from linmod import DataError, LinmodError, diagnostics, lm, scan


@pytest.fixture
def holed():
    """The third block of the new rows has no complete row, and the level "west" is absent from the second."""
    frame = sample_frame(500)
    frame.loc[180:259, "g"] = frame.g[180:260].replace("west", "north")
    frame.loc[260:339, "z"] = np.nan
    return frame


def in_blocks(frame, container, folder):
    if container == "dask":
        return dd.from_pandas(frame, chunksize=80)
    path = folder / f"rows from {frame.index[0]}.{container}"
    getattr(frame, f"to_{container}")(path, index=False)
    return scan(path, batch_rows=80)


@pytest.mark.parametrize("container", ["csv", "parquet", "dask"])
@pytest.mark.parametrize("terms", ["x + z", "0 + g*x + z", "C(g, sum)*h + z + I(2*z)"])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "subset": "k != 3"}], ids=["plain", "weighted"])
def test_it_equals_the_refit(holed, tmp_path, container, terms, options):
    whole = lm(f"y ~ {terms}", holed, **options)
    extended = lm(whole.formula, holed[:100], **options).extend(in_blocks(holed[100:], container, tmp_path))
    assert_same_fit(extended, whole)
    assert_close(extended.anova(), whole.anova())
    assert_close(extended.loglik, whole.loglik)


@pytest.mark.parametrize("container", ["csv", "dask"])
def test_later_passes_run_along_the_rows_across_every_join(holed, tmp_path, container):
    whole = lm("y ~ g*x + z", holed)
    extended = lm(whole.formula, holed[:100]).extend(in_blocks(holed[100:420], container, tmp_path)).extend(holed[420:])
    assert_close(extended.update(vcov="HAC", lags=5).stderr, whole.update(vcov="HAC", lags=5).stderr)
    assert_close(diagnostics.breusch_godfrey(extended, 3).statistic, diagnostics.breusch_godfrey(whole, 3).statistic)
    assert_close(diagnostics.durbin_watson(extended).statistic, diagnostics.durbin_watson(whole).statistic)


@pytest.mark.parametrize(
    "options", [{"vcov": "HAC", "lags": 1}, {"cluster": "firm + k"}, {"vcov": "CR2", "cluster": "g:h"}], ids=str
)
def test_the_remedy_for_a_robust_model_keeps_its_covariance(frame, options):
    model = lm("y ~ x", frame[:70], **options)
    with pytest.raises(LinmodError, match=r"extend\(rows\)\.update") as refusal:
        model.extend(frame[70:])
    call = ast.parse(str(refusal.value).partition("Write ")[2].rstrip("."), mode="eval").body
    advised = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    extended = model.update(vcov="classical").extend(frame[70:]).update(**advised)
    assert_same_fit(extended, lm("y ~ x", frame, **options))


@pytest.mark.parametrize("column", ["x", "y"])
def test_new_rows_that_overflow_are_refused_as_in_a_fit(frame, column):
    with pytest.raises(DataError, match="too large for float64"):
        lm("y ~ x + g", frame).extend(frame.assign(**{column: 1e308}))
