"""What tables say of their blanks, and how they are laid out."""

import pandas as pd
import pytest

from linmod import LinmodWarning, anova, datasets, lm


def words(table):
    return " ".join(str(table).split())


def test_the_statistic_prints_as_f_and_keeps_its_key():
    small, large = (lm(formula, datasets.load("npk")) for formula in ("yield ~ N", "yield ~ N + P"))
    for table in (large.anova(), large.anova("overall"), anova(small, large)):
        assert "statistic" in table.columns and " F p_value" in words(table)
        assert ">F<" in table.to_html() and "| F |" in table.to_markdown() and "& F &" in table.to_latex()


def test_blanks_say_why():
    npk = datasets.load("npk")
    confounded, small = lm("yield ~ block + N*P*K", npk), lm("yield ~ N", npk)
    assert "Left out as wholly aliased (confounded with earlier terms): 'N:P:K'" in words(confounded.anova())
    for kind in (2, 3):
        assert "Not estimable, so no test: 'N:P:K'" in words(confounded.anova(kind))
    assert "'block', with too few clusters (2 clusters" in words(lm("yield ~ block", npk, cluster="N").anova())
    with pytest.warns(LinmodWarning):
        saturated = lm("yield ~ block*N*P", npk)
    assert "no residual degrees of freedom" in words(saturated.anova())
    assert "no test: 'model 2'" in words(anova(small, lm("yield ~ 0 + N", npk)))
    assert "no column that varies" in words(lm("yield ~ 1", npk).anova("overall"))
    assert str(small.anova()).splitlines()[-1].startswith("Residuals")


@pytest.mark.parametrize(
    ("formula", "data"),
    [
        ("wage ~ educ + C(sex)*educ", "wages"),
        ("bill_length_mm ~ species*body_mass_g", "penguins"),
        ("body_mass_g ~ species*sex", "penguins"),
        ("yield ~ block + N*P*K", "npk"),
        ("yield ~ variety*C(nitrogen)", "oats"),
    ],
)
def test_coefficients_print_in_one_block(formula, data):
    model = lm(formula, datasets.load(data))
    for text in (str(model.summary()), str(model.tidy())):
        assert text.count("Intercept") == 1 and max(map(len, text.splitlines())) <= 80


def test_a_table_exports_the_html_of_a_summary_unless_given_options(tmp_path):
    model = lm("yield ~ N", datasets.load("npk"))
    table = model.tidy()
    assert table.to_html().splitlines()[0] == model.summary().to_html().splitlines()[0]
    assert table.to_html(tmp_path / "table.html") is None
    assert (tmp_path / "table.html").read_text(encoding="utf-8") == table._repr_html_()
    assert table.to_html(index=False) == pd.DataFrame(table).to_html(index=False)
