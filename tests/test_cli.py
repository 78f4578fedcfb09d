"""The command prints what the library computes, and a mistake gives a message."""

import json
import os
import subprocess
import sys

import pandas as pd
import pytest
from support import assert_close

from linmod import datasets, lm
from linmod.cli import main

FORMULA = "y ~ x + g"


@pytest.fixture(autouse=True)
def folder(frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame.to_csv("data.csv", index=False)


@pytest.fixture
def printed(capsys):
    def run(*arguments):
        assert main(arguments) == 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def result(printed):
    return lambda *arguments: json.loads(printed(*arguments, "--json"))


def assert_table(records, label, expected):
    table = pd.DataFrame(records).set_index(label)
    assert table.index.tolist() == expected.index.tolist()
    assert table.columns.tolist() == expected.columns.tolist()
    assert_close(table, expected)


def command(*arguments, **options):
    return subprocess.run([sys.executable, "-m", "linmod", *arguments], capture_output=True, timeout=60, **options)


def test_a_bundled_data_set(printed, wages):
    formula = "wage ~ educ + C(sex)*educ"
    assert printed(formula, "wages") == lm(formula, wages).summary().to_text() + "\n"


def test_style_level_and_anova_as_text(printed, frame):
    model = lm(FORMULA, frame)
    expected = f"{model.summary(0.9, 'eviews').to_text()}\n\n{model.anova().to_text()}\n"
    assert printed(FORMULA, "data.csv", "--style", "eviews", "--level", "0.9", "--anova") == expected


def test_json(result, frame):
    frame.loc[3, "x"] = None
    frame.to_csv("data.csv")
    formula = "y ~ x + I(2*x) + g"
    output, model = result(formula, "data.csv", "--level", "0.8"), lm(formula, frame)
    assert (output["formula"], output["covariance"], output["dropped_rows"]) == (formula, "classical", 1)
    assert_close(list(output["statistics"].values()), model.glance().iloc[0])
    assert_table(output["coefficients"], "name", model.tidy(0.8))
    assert output["coefficients"][2]["estimate"] is None


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (["--weights", "1/w", "--subset", "k > 5"], {"weights": "1/w", "subset": "k > 5"}),
        (["--vcov", "HC3"], {"vcov": "HC3"}),
        (["--vcov", "HAC", "--lags", "2"], {"vcov": "HAC", "lags": 2}),
        (["--vcov", "DK", "--panel", "g", "--time", "row()"], {"vcov": "DK", "panel": "g", "time": "row()"}),
        (["--vcov", "CR2", "--cluster", "firm"], {"vcov": "CR2", "cluster": "firm"}),
        (["--cluster", "firm", "--cluster", "k"], {"cluster": ["firm", "k"]}),
    ],
)
def test_fitting_options(result, frame, arguments, options):
    assert_table(result(FORMULA, "data.csv", *arguments)["coefficients"], "name", lm(FORMULA, frame, **options).tidy())


@pytest.mark.parametrize("kind", [1, 2, 3, "overall"])
def test_anova(result, frame, kind):
    assert_table(result("y ~ x*g", "data.csv", "--anova", str(kind))["anova"], "term", lm("y ~ x*g", frame).anova(kind))


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
def test_predictions(result, printed, frame, interval):
    new = pd.DataFrame({"g": ["west", "north", "south"], "x": [1, None, 3]})
    new.to_csv("new.csv", index=False)
    arguments = FORMULA, "data.csv", "--predict", "new.csv", "--interval", interval
    expected = lm(FORMULA, frame).predict(new, interval=interval)
    assert_table(result(*arguments)["predictions"], "row", expected)
    assert expected.to_text() in printed(*arguments)


def test_every_prediction_is_printed(printed, frame):
    lines = printed(FORMULA, "data.csv", "--predict", "data.csv").partition("Predictions")[2].splitlines()
    assert [line.split()[0] for line in lines if line[:1].isdigit()] == [str(row) for row in frame.index]


def test_plot(printed, tmp_path):
    printed(FORMULA, "data.csv", "--plot", "fit.png")
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


def test_reading_options(result, frame):
    frame = frame.assign(day=pd.Timestamp(0) + pd.to_timedelta(frame.k, "D"), g=frame.g + "é", k=1000 * frame.k**2)
    frame.loc[4, "x"] = None
    written = frame.assign(k=[f"{k:,}".replace(",", ".") for k in frame.k])
    written.to_csv("data.csv", sep="!", decimal=",", encoding="cp1252", date_format="%d.%m.%Y", na_rep="?")
    options = "--separator ! --decimal , --thousands . --encoding cp1252 --date-format %d.%m.%Y --na ?"
    formula = "y ~ x + g + day + k"
    assert_table(result(formula, "data.csv", *options.split())["coefficients"], "name", lm(formula, frame).tidy())


def test_sheets_tabs_and_several_files(result, frame):
    with pd.ExcelWriter("book.xlsx") as book:
        frame[:50].to_excel(book, sheet_name="Some")
        frame.to_excel(book, sheet_name="All")
    frame[:50].to_csv("a.tsv", sep="\t")
    frame[50:].to_csv("b.tsv", sep="\t")
    for arguments in (["book.xlsx", "--sheet", "All"], ["a.tsv", "b.tsv"], ["*.tsv", "--separator", "tab"]):
        assert_table(result(FORMULA, *arguments)["coefficients"], "name", lm(FORMULA, frame).tidy())


def test_types_quotes_and_totals(result, frame):
    frame = frame.assign(code=["1.1", "1.10"] * 60, firm='"open')
    pd.concat([frame, frame[["y"]].sum().to_frame().T]).to_csv("data.csv", quoting=3)
    output = result("y ~ C(code)", "data.csv", "--type", "code=text", "--quote", "", "--totals", "last")
    assert_table(output["coefficients"], "name", lm("y ~ C(code)", frame).tidy())


def test_a_warning_goes_to_standard_error(capsys):
    assert main(["I(0*y) ~ x", "data.csv", "--json"]) == 0
    output = capsys.readouterr()
    assert output.err.startswith("linmod: warning: The response is constant")
    assert json.loads(output.out)["statistics"]["r_squared"] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["y ~ frm", "data.csv"], "Did you mean 'firm'"),
        (["y ~ (x", "data.csv"], "^"),
        ([FORMULA, "wage"], "Did you mean 'wages'"),
        ([FORMULA, "dta.csv"], "Did you mean 'data.csv'"),
        (["y ~ lag(x)", "data.csv", "--time", "row()", "--missing", "raise"], "missing in 1 row"),
        (["y ~ lag(x)", "data.csv"], "needs a time"),
        ([FORMULA, "data.csv", "--vcov", "HC9"], "HC9"),
        ([FORMULA, "data.csv", "--level", "95"], "level"),
        ([FORMULA, "data.csv", "--encoding", "utf-9"], "utf-9"),
        ([FORMULA, "data.csv", "--predict", "wages"], "'x'"),
        ([FORMULA, "data.csv", "--plot", "fit.doc"], "fit.doc"),
        ([FORMULA, "data.csv", "--plot", "absent/fit.png"], "fit.png"),
    ],
)
def test_mistakes(capsys, arguments, message):
    assert main(arguments) == 1
    output = capsys.readouterr()
    assert output.out == ""
    assert output.err.startswith("linmod: ") and message in output.err


@pytest.mark.parametrize(("arguments", "status"), [(["--help"], 0), ([FORMULA], 2), ([FORMULA, "data.csv", "-q"], 2)])
def test_usage(capsys, arguments, status):
    with pytest.raises(SystemExit) as stopped:
        main(arguments)
    assert stopped.value.code == status
    assert "usage: linmod" in "".join(capsys.readouterr())


def test_ctrl_c(monkeypatch):
    def interrupted(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr("linmod.cli.lm", interrupted)
    assert main([FORMULA, "data.csv"]) == 130


def test_a_real_process_fails_without_a_traceback():
    done = command("y ~ log(z)", "data.csv", "data.csv")
    assert done.returncode == 1
    assert done.stderr.startswith(b"linmod: ") and b"Traceback" not in done.stderr


def test_a_terminal_that_shows_only_ascii():
    done = command(FORMULA, "data.csv", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"g[T.west]" in done.stdout


def test_many_models(result, printed, frame):
    options = ["--by", "h", "--adjust", "holm", "--keep", "x", "--test", "x = 1", "--manova", "wilks", "--anova", "2"]
    found = result("cbind(y, z) ~ x + g", "data.csv", *options)
    models = lm("cbind(y, z) ~ x + g", frame, by="h")
    assert_table(found["coefficients"], ["h", "response", "term"], models.tidy(keep="x", adjust="holm"))
    assert_table(found["statistics"], ["h", "response"], models.glance(adjust="holm"))
    assert_table(found["anova"], ["h", "response", "term"], models.anova(2, adjust="holm"))
    assert_table(found["test"], ["h", "response"], models.test("x = 1", adjust="holm"))
    assert_table(found["manova"], ["h", "term"], models.manova(2, "wilks"))
    assert found["failures"] == []
    assert models.manova(2, "wilks").to_text() in printed("cbind(y, z) ~ x + g", "data.csv", *options)


def test_groups_that_are_too_small_are_listed(result, frame):
    sizes = frame.k.value_counts()
    failures = result("y ~ x + z", "data.csv", "--by", "k")["failures"]
    assert [row["k"] for row in failures] == sorted(sizes.index[sizes < 3]) != []


@pytest.mark.parametrize("folds", [5, "h"])
def test_a_bootstrap_test_and_cross_validation(result, frame, folds):
    options = ["--cluster", "firm", "--test", "x = 1", "--bootstrap", "99", "--keep", "g"]
    found = result(FORMULA, "data.csv", *options, "--cross-validate", str(folds))
    model = lm(FORMULA, frame, cluster="firm")
    assert found["test"][0]["p_value"] == model.test("x = 1", bootstrap=99).p_value
    assert_table(found["coefficients"], "name", model.tidy(keep="g"))
    assert_table(found["cross_validation"], "row", model.cross_validate(folds))


@pytest.mark.parametrize("option", ["--anova", "--sphericity"])
def test_error_strata_in_json(result, option):
    formula = "log_size ~ treatment*C(day) + Error(tree/C(day))"
    expected = lm(formula, datasets.load("spruce")).anova(sphericity=option == "--sphericity")
    assert_table(result(formula, "spruce", option)["anova"], ["stratum", "term"], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--manova"], "for many models"),
        (["--adjust", "fdr"], "for many models"),
        (["--bootstrap", "99"], "needs a hypothesis"),
        (["--by", "h", "--cross-validate"], "for one model"),
        (["--by", "h", "--manova"], "from 2 to"),
    ],
)
def test_options_that_do_not_go_together(capsys, options, message):
    assert main([FORMULA, "data.csv", *options]) == 1
    assert message in capsys.readouterr().err
