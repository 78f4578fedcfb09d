"""Summaries and tables, as text and in each markup."""

import shutil
import subprocess
import sys
from html.parser import HTMLParser

import maketables
import numpy as np
import pandas as pd
import pytest
from support import assert_close, sample_frame
from wcwidth import wcswidth

from linmod import LinmodError, compare, datasets, lm

AWKWARD = ["<b>R&D</b>", "p|q_50%", "$x^2$ {#1} ~\\", "[*a*]--`"]


@pytest.fixture
def awkward(frame):
    data = frame.assign(**{"<i>g": pd.Categorical.from_codes(frame.k % 5, ["base", *AWKWARD])})
    model = lm("y ~ x + `<i>g`", data)
    return [
        model.summary(),
        model.summary(style="eviews"),
        compare(model, title="a_b"),
        model.tidy(),
        model.means("<i>g"),
    ]


def test_the_summary_says_what_happened(frame):
    frame.loc[[4, 8], "x"] = np.nan
    model = lm("y ~ x + I(2*x)", frame, weights="w*(k > 0)", vcov="HC1")
    text = " ".join(str(model.summary()).split())
    for phrase in (
        "Dropped 2 rows with missing values: x in 2",
        "not estimated): I(2*x)",
        "(HC1)",
        "weight zero",
    ):
        assert phrase in text
    assert model.dropped.to_dict() == {"x": {4: True, 8: True}, "I(2*x)": {4: True, 8: True}}
    assert "nan" not in (text + repr(model) + repr(model.anova()) + repr(model.tidy())).lower()


def test_the_eviews_layout(wages):
    text = " ".join(str(lm("wage ~ educ", wages).summary(style="eviews")).split())
    for phrase in ("criterion 5.276470", "Schwarz criterion 5.292688", "Watson stat 1.823686", "likelihood -1385.712"):
        assert phrase in text


def test_the_equation(wages):
    top, bottom = lm("wage ~ educ", wages).equation().splitlines()
    assert top.split() == ["wage", "=", "-0.904852", "+", "0.541359", "educ"]
    assert bottom.index("(0.0532480)") == top.index("0.541359") - 1


def test_columns_line_up_under_chinese_names(frame):
    model = lm("工资 ~ 教育*性别 + z", frame.rename(columns={"y": "工资", "x": "教育", "h": "性别"}))
    rows = str(model.summary()).splitlines()[4:9]
    assert len({wcswidth(row[: row.index(".", 14)]) for row in rows}) == 1


def test_everything_fits_80_columns():
    long = "a_very_long_variable_name_" * 4
    frame = sample_frame(900).assign(**{long: lambda d: d.z, "many": lambda d: pd.Categorical(d.index % 200)})
    model = lm(f"y ~ {long}*g + many + I(x*1e-9)", frame, cluster="firm")
    shown = [
        model,
        model.summary(),
        model.summary(style="eviews"),
        model.tidy(),
        model.anova(3),
        model.glance(),
        model.pairwise("g"),
        model.diagnose(),
        model.influence(),
        model.f_test,
        compare(*[model] * 9, keep="g"),
    ]
    assert max(wcswidth(line) for value in shown for line in repr(value).splitlines()) <= 80
    assert "194 more" in str(model.summary()) and "many[T.199]" in model.summary().to_text()


def test_text_stays_text_in_html(awkward):
    class Reader(HTMLParser):
        text, tags = "", frozenset()

        def handle_starttag(self, tag, attributes):
            self.tags |= {tag}

        def handle_data(self, data):
            self.text += data

    for value in awkward:
        reader = Reader()
        reader.feed(value._repr_html_())
        assert all(level in reader.text for level in AWKWARD) and "i" not in reader.tags


def test_text_stays_text_in_markdown_and_latex(awkward):
    for value in awkward:
        assert "&lt;b&gt;R&amp;D&lt;/b&gt;" in value.to_markdown() and r"p\|q\_50%" in value.to_markdown()
        assert r"p\textbar{}q\_50\%" in value.to_latex() and r"\$x\textasciicircum{}2\$ \{\#1\}" in value.to_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(awkward, frame, tmp_path):
    body = "\n".join(value.to_latex() for value in [*awkward, lm("y ~ x", frame).diagnose(), lm("y ~ x", frame).f_test])
    (tmp_path / "tables.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}")
    run = subprocess.run(["pdflatex", "-halt-on-error", "tables.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert run.returncode == 0, run.stdout[-800:]


def test_compare(wages):
    small, large = lm("wage ~ educ", wages), lm("wage ~ educ + region", wages, vcov="HC1")
    table = compare(small, large, names=["A", "B"], labels={"educ": "Schooling"}, keep=["educ", "region"],
                    stats=["nobs", "aic"], stars=[0.5], digits=2)  # fmt: skip
    lines = [line.split() for line in str(table).splitlines()]
    assert ["Schooling", "0.54*", f"{large.coef['educ']:.2f}*"] in lines and ["Observations", "526", "526"] in lines
    assert "Intercept" not in str(table) and "HC1" in str(table) and "*" not in str(compare(small, stars=False))
    with pytest.raises(LinmodError, match="Did you mean 'educ'"):
        compare(small, labels={"edu": "Schooling"})


def test_tables_are_data_frames(frame):
    table = lm("y ~ x", frame).anova()
    assert isinstance(table, pd.DataFrame) and type(table[["df"]]) is pd.DataFrame
    assert repr(table).startswith("Analysis of variance of y")


def test_maketables(wages):
    model = lm("wage ~ educ", wages, cluster="tenure")
    extractor = maketables.get_extractor(model)
    assert_close(extractor.coef_table(model)[["b", "se", "t", "p", "ci95l", "ci95u"]], model.tidy())
    cells = maketables.ETable([model], model_stats=["N", "r2", "se_type"]).df.to_string()
    assert all(part in cells for part in ("0.541", "526", "0.165", "tenure", "wage"))


@pytest.mark.parametrize("export", ["to_latex", "to_markdown"])
def test_an_export_to_a_path_needs_no_other_package(frame, tmp_path, monkeypatch, export):
    for package in ("jinja2", "tabulate"):
        monkeypatch.setitem(sys.modules, package, None)
    model = lm("y ~ x", frame)
    for shown in (model.tidy(), model.summary()):
        getattr(shown, export)(tmp_path / "table")
        assert (tmp_path / "table").read_text(encoding="utf-8") == getattr(shown, export)()
    with pytest.raises(LinmodError, match="pip install"):
        getattr(model.tidy(), export)(index=False)


def test_a_comparison_says_which_models_have_which_errors_and_weights():
    plain = lm("wage ~ educ", datasets.load("wages"))
    weighted = plain.update(weights="exper")
    text = " ".join(str(compare(plain, weighted, weighted.update(vcov="HC3"))).split())
    assert "classical in (1), (2); heteroskedasticity-robust (HC3) in (3)." in text
    assert "Weights: exper (precision) in (2), (3)." in text
    assert "Weights" not in str(compare(plain, plain))
