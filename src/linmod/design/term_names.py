"""Finding terms by the names of their variables, so that "rel" can stand for `treated:C(rel, ref=-1)`."""

import itertools

from linmod.design.design import Design
from linmod.formula.syntax import Node, label_of, quote_name


def names_of_variable(design: Design, node: Node) -> list[str]:
    """What a variable of the formula answers to: its own text, and each of the data's columns that it reads."""
    columns = design.env.columns_in(node)
    return list(dict.fromkeys([*columns, *map(quote_name, columns), label_of(node), node.text]))


def names_of_variables(design: Design) -> list[str]:
    """One spelling of each name that `terms_reading` knows, to offer in an error."""
    return list(dict.fromkeys([*design.env.columns_in(*design.formula.variables), *design.formula.term_labels]))


def terms_reading(design: Design, name: str) -> list[int]:
    """The terms that read a variable. Names joined by ":", as in "treated:rel", mean the interaction of just those."""
    known = [names_of_variable(design, node) for node in design.formula.variables]
    terms = design.formula.terms
    found = [position for position, term in enumerate(terms) if any(name in known[variable] for variable in term)]
    if found or ":" not in name:
        return found
    parts = [part.strip() for part in name.split(":")]
    return [position for position, term in enumerate(terms) if _pair_off(parts, [known[variable] for variable in term])]


def _pair_off(parts: list[str], variables: list[list[str]]) -> bool:
    """Whether each part names a different one of the variables, and none is left over."""
    if len(parts) != len(variables):
        return False
    choices = [[place for place, names in enumerate(variables) if part in names] for part in parts]
    return any(len(set(places)) == len(parts) for places in itertools.product(*choices))
