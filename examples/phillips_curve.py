"""A study from estimate through diagnostics to forecast: US inflation and unemployment."""

from linmod import compare, datasets, diagnostics, lm

years = datasets.load("phillips").set_index("year", drop=False)

static = lm("inflation ~ unemployment", years, subset="year <= 1996", time="year")
print(static.summary(style="eviews"), end="\n\n")
print(diagnostics.breusch_godfrey(static), end="\n\n")

# The errors are serially correlated, so let last year's inflation in.
dynamic = static.update(". ~ . + lag(inflation)")
print(dynamic.diagnose(), end="\n\n")
print(diagnostics.chow(dynamic, "year >= 1974"), end="\n\n")
print(compare(static.update(vcov="HAC", lags=2), dynamic.update(vcov="HAC", lags=2)), end="\n\n")

# Each forecast feeds the next, so the intervals widen.
print(dynamic.forecast(years.loc[1997:], interval="prediction").join(years["inflation"]), end="\n\n")

# This test is of forecasts one year ahead. The first row of the new data only supplies the lag.
print(diagnostics.forecast_test(dynamic, years.loc[1996:]))
dynamic.plot_diagnostics().savefig("phillips.png")
