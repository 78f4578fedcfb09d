"""`keep=` and `drop=`, and the layout of a table of models."""

import numpy as np
import pytest
from support import assert_close, sample_frame

from linmod import LinmodError, compare, lm

G = ["C(g)[T.south]", "C(g)[T.west]"]
GX = ["x:C(g)[T.south]", "x:C(g)[T.west]"]


@pytest.fixture
def model(frame):
    return lm("y ~ x*C(g) + log(w)", frame)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"keep": "x"}, ["x"]),
        ({"keep": "C(g)"}, G),
        ({"keep": "g"}, G + GX),
        ({"keep": "g:x"}, GX),
        ({"keep": ["w", "Intercept", G[1], "log(w)"]}, ["log(w)", "Intercept", G[1]]),
        ({"drop": ["g", "Intercept"]}, ["x", "log(w)"]),
        ({"keep": "g", "drop": "C(g)"}, GX),
    ],
)
def test_every_output_shows_the_same_coefficients(model, options, names):
    assert list(model.tidy(**options).index) == names
    assert_close(model.tidy(**options), model.tidy().loc[names])
    for shown in (model.summary(**options), model.summary(style="eviews", **options), compare(model, **options)):
        firsts = [line.split()[0] for line in shown.to_text().splitlines() if line]
        assert [word for word in firsts if word in model.coef.index] == names
    assert f"{7 - len(names)} coefficients not shown" in str(model.summary(**options))
    assert [label.get_text() for label in model.plot_coefficients(**options).axes[0].get_yticklabels()] == names


@pytest.mark.parametrize("option", ["keep", "drop"])
def test_a_name_that_matches_nothing(model, option):
    for show in (model.tidy, model.summary, model.plot_coefficients, lambda **given: compare(model, **given)):
        with pytest.raises(LinmodError, match=rf"{option}= names 'log\(v\)'.*The choices are .*'log\(w\)'"):
            show(**{option: ["x", "log(v)"]})
    with pytest.raises(LinmodError, match="a list of names"):
        model.tidy(**{option: 3})


def test_a_long_selection_is_abridged_by_term():
    frame = sample_frame(400).assign(many=lambda d: d.index % 80)
    text = str(lm("y ~ x + z + C(many)", frame).summary(keep=["many", "z"]))
    assert text.index("C(many)[T.5]") < text.index("74 more") < text.index("\nz ") and "\nx " not in text


def test_compare_takes_a_list_or_a_mapping(model):
    small = model.update(". ~ x")
    assert str(compare([small, model])) == str(compare(small, model))
    assert str(compare({"A": small, 2: model})) == str(compare(small, model, names=["A", "2"]))
    with pytest.raises(LinmodError, match="one or more models"):
        compare([])


def test_rows_and_notes_in_every_format(model):
    rows = {"Controls": [False, np.True_], "R&D <b>": ["5%", None]}
    table = compare({"a|b": model, "c_d": model}, keep="x", rows=rows, notes=["10. Costs in $,\n  *net*.", "Second."])
    lines = [" ".join(line.split()) for line in table.to_text().splitlines()]
    assert lines.index("Controls No Yes") + 1 == lines.index("R&D <b> 5%") < lines.index("Observations 120 120")
    assert lines[-2:] == ["10. Costs in $, *net*.", "Second."]
    for part in ("| Controls | No | Yes |", r"a\|b | c\_d", "R&amp;D &lt;b&gt;", r"10\. Costs in \$, \*net\*."):
        assert part in table.to_markdown()
    for part in ("\\hline\nControls & No & Yes \\\\", r"R\&D \textless{}b\textgreater{} & 5\% &  \\", r"in \$, {*}net"):
        assert part in table.to_latex()
    assert "R&amp;D &lt;b&gt;" in table.to_html() and ">Second.</p>" in table.to_html()
    assert str(compare(model, notes="One note.")).endswith("\nOne note.")


@pytest.mark.parametrize(
    ("rows", "message"),
    [({"Controls": [True]}, "'Controls' 1 value for 2 models"), ({"Controls": "No"}, "a list"), (["a"], "a mapping")],
)
def test_bad_rows(model, rows, message):
    with pytest.raises(LinmodError, match=message):
        compare(model, model, rows=rows)
