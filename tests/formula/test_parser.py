import builtins
import pickle

import pytest
from support import assert_close

from linmod import FormulaError, lm
from linmod.formula.terms import parse_formula


@pytest.mark.parametrize(
    ("name", "spelling"),
    [(name, name) for name in ("Sepal.Length", "工资", "वेतन", "อายุ", "größe", "C", "log", "Intercept", "lambda")]
    + [("a b", "`a b`"), ("a b", 'Q("a b")'), ("a`b", r"`a\`b`"), ("TRUE", "`TRUE`"), ("a\nb", "`a\nb`")],
)
def test_names(frame, name, spelling):
    model = lm(f"y ~ {spelling}", frame.rename(columns={"x": name})).update(f". ~ . + log({spelling})")
    assert_close(model.design_matrix().iloc[:, 1], frame.x)


@pytest.mark.parametrize(
    ("text", "culprit", "advice"),
    [
        ("y ~ x + frim", "frim", "Did you mean 'firm'"),
        ("y ~ sqr(x)", "sqr(x)", "Did you mean 'sqrt'"),
        ("y ~ poly(x, degre=2)", "poly(x, degre=2)", "Did you mean 'degree'"),
        ("y ~ x^2", "x^2", "I(x^2)"),
        ("y ~ x + y", "y", "is the response"),
        ("(y) ~ x + y", "y", "is the response"),
        ("y ~ I(g == '\ud800')", " ", "not a character"),
        ("y ~ x - z", "z", "Cannot remove z"),
        ("y ~ x z", "z", "Join terms with '+'"),
        ("y = x", "=", "Write '~'"),
        ("y ~ x ＋ z", "＋", "Type '+'"),
        ("y ~ (x + z", "", "never closed"),
        ("y ~ 'x'", "'x'", "backticks"),
        ("y ~ z + (x | g)", "x | g", "outside any parentheses"),
        ("y ~ x:offset(z)", "offset(z)", "on its own"),
    ],
)
def test_errors_point_at_the_cause(frame, text, culprit, advice):
    with pytest.raises(FormulaError) as caught:
        lm(text, frame)
    message, shown, carets = str(caught.value).splitlines()
    assert advice in message
    assert shown[carets.index("^") :].startswith(culprit)
    assert carets.count("^") == max(1 + (culprit == "＋"), len(culprit))


@pytest.mark.parametrize("opening", ["(", "abs(", "I(0 + ", "abs(0 + 1*"])
def test_nesting_of_100_works_and_101_does_not(frame, opening):
    model = pickle.loads(pickle.dumps(lm(f"y ~ {opening * 100}x{')' * 100}", frame)))
    assert_close(model.predict(frame), lm("y ~ x", frame).fitted)
    with pytest.raises(FormulaError, match="more than 100 deep"):
        lm(f"y ~ {opening * 101}x{')' * 101}", frame)


@pytest.mark.parametrize("right", ["-" * 5000 + "x", "x^" * 5000 + "x", "(" * 100_000], ids=["signs", "powers", "open"])
def test_other_deep_text_is_refused(right):
    with pytest.raises(FormulaError, match="more than 100 deep"):
        parse_formula(f"y ~ {right}")


@pytest.mark.parametrize(("count", "right"), [(10_001, "."), (60, ".^60"), (200, ".:.")])
def test_over_10000_terms_are_refused(count, right):
    with pytest.raises(FormulaError, match="10,000 terms"):
        parse_formula(f"y ~ {right}", [f"x{number}" for number in range(count)])


def test_2000_terms():
    names = tuple(f"x{number}" for number in range(2000))
    assert parse_formula("y ~ " + " + ".join(names)).term_labels == names


@pytest.mark.parametrize(
    "right", ["open('made', 'w')", "I(x + eval('1'))", "x.__class__", "np.save('made', x)", "I((lambda: x)())"]
)
def test_python_is_not_in_the_language(frame, right, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FormulaError):
        lm(f"y ~ {right}", frame)
    assert not list(tmp_path.iterdir())


def test_formula_text_never_reaches_python(frame, monkeypatch):
    lm("y ~ g*log(x)", frame)  # lazy imports do run code
    seen = []
    for name in ("eval", "exec", "compile"):
        real = getattr(builtins, name)
        monkeypatch.setattr(builtins, name, lambda code, *a, _f=real, **k: seen.append(code) or _f(code, *a, **k))
    lm("y ~ C(h):I(marker^2) + k", frame.assign(marker=frame.x), subset="marker > 2")
    assert not [code for code in seen if "marker" in str(getattr(code, "co_names", code))]
