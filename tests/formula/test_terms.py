import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from linmod import FormulaError
from linmod.formula.terms import parse_formula, update_formula


# The terms are those of R's terms(), in its order.
@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("a*b*c", "a b c a:b a:c b:c a:b:c"),
        ("(a + b + c)^2", "a b c a:b a:c b:c"),
        ("(a + b + c + d)**3", "a b c d a:b a:c a:d b:c b:d c:d a:b:c a:b:d a:c:d b:c:d"),
        ("a/b/c", "a a:b a:b:c"),
        ("(a + b)/c", "a b a:b:c"),
        ("a/(b + c)", "a a:b a:c"),
        ("(a + b) %in% (c + d)", "a:c:d b:c:d"),
        ("a*b %in% c", "a b:c a:b:c"),
        ("b:a + a + b", "a b b:a"),
        ("(a + b):(c + d)", "a:c a:d b:c b:d"),
        ("(a + b)*(c + d)", "a b c d a:c a:d b:c b:d"),
        ("a*b - a", "b a:b"),
        ("a*b/c", "a b a:b a:b:c"),
        ("a/b*c", "a c a:b a:c a:b:c"),
        ("a*b*c - a*b", "c a:c b:c a:b:c"),
        ("a + b - a + a", "b a"),
        ("(a + b)^2:c", "a:c b:c a:b:c"),
        ("(a:b + c)^2", "c a:b a:b:c"),
        ("a +\n b + a:a", "a b"),
        (". - b", "a c"),
        (".^2", "a b c a:b a:c b:c"),
        ("a + offset(b)", "a"),
    ],
)
def test_algebra(right, terms):
    assert parse_formula(f"y ~ {right}", "aybc").term_labels == tuple(terms.split())


@pytest.mark.parametrize(
    ("right", "intercept"),
    [("a", True), ("0 + a", False), ("-1 + a", False), ("a - 1 + 1", True), ("a - 0", True), ("a + (b - 1)", False)],
)
def test_intercept(right, intercept):
    assert parse_formula(f"y ~ {right}").intercept is intercept


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        ("y ~ a + b", ". ~ . - a", "y ~ b"),
        ("y ~ a + b", "~ .*c", "y ~ a + b + c + a:c + b:c"),
        ("y ~ a", "log(.) ~ .", "log(y) ~ a"),
        ("y - b ~ a", "2*. ~ .", "2*(y - b) ~ a"),
        ("y ~ 0 + a", ". ~ . + b", "y ~ 0 + a + b"),
        ("y ~ a + offset(b)", ". ~ . - a", "y ~ offset(b)"),
        ("y ~ `a\nb`", ". ~ . + c", "y ~ `a\nb` + c"),
    ],
)
def test_update(old, change, new):
    assert update_formula(parse_formula(old), change) == new


def _joined(parts):
    operators = st.sampled_from(["+", "+", "*", ":", "/", "%in%"])
    return st.builds("({} {} {})".format, parts, operators, parts)


_VARIABLES = ["a", "b", "工资", "`a b`", "`a\nb`", r"`a\`b`", "Q('c d')", "log(a +\n 1)", "C(b, ref='x')"]


@given(st.recursive(st.sampled_from(_VARIABLES), _joined, max_leaves=8), st.sampled_from(["", " - 1", " + offset(o)"]))
def test_printing_and_parsing_again_gives_the_same_formula(right, ending):
    def meaning(formula):
        terms = [[formula.variables[position].key for position in term] for term in formula.terms]
        return formula.response, terms, formula.intercept, formula.offsets

    formula = parse_formula(f"y ~ {right}{ending}")
    assert meaning(parse_formula(str(formula))) == meaning(formula)


@given(st.text() | st.text("ab01.+-*:^()[]`'\\,= \n", max_size=8).map("y ~ {}".format))
def test_any_text_parses_or_is_refused_with_a_caret(text):
    assume(len(text) < 1000)
    try:
        formula = parse_formula(text, "aby")
    except FormulaError as error:
        assert str(error).endswith("^")
    else:
        assert formula.terms or formula.intercept
