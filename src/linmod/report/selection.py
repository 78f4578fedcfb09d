"""Which coefficients a table or a plot shows: the meaning of `keep=` and `drop=`."""

from collections.abc import Iterable, Sequence

from linmod.design.design import Design
from linmod.design.term_names import names_of_variables, terms_reading
from linmod.errors import LinmodError, suggestion
from linmod.inference.effects.settings import Names


def select(designs: Sequence[Design], keep: Names, drop: Names) -> list[str]:
    """The names of the coefficients that `keep` asks for, in its order, less those that `drop` names."""
    known = list(dict.fromkeys(name for design in designs for name in design.coding.names))
    kept = known if keep is None else _named("keep", keep, designs, known)
    dropped = set() if drop is None else set(_named("drop", drop, designs, known))
    return [name for name in kept if name not in dropped]


def select_columns(design: Design, keep: Names, drop: Names) -> list[int]:
    """The same for one model, as positions among its columns."""
    if keep is None and drop is None:
        return list(range(len(design.coding.names)))
    column_of = {name: column for column, name in enumerate(design.coding.names)}
    return [column_of[name] for name in select([design], keep, drop)]


def _named(option: str, names: str | Sequence[str], designs: Sequence[Design], known: list[str]) -> list[str]:
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    chosen = []
    for name in listed:
        if not isinstance(name, str):
            raise LinmodError(f"{option}= takes a name or a list of names, but got a {type(name).__name__}.")
        found = _coefficients_of(name, designs, known)
        if not found:
            variables = [variable for design in designs for variable in names_of_variables(design)]
            hint = suggestion(name, dict.fromkeys([*variables, *known]))
            owner = "the model" if len(designs) == 1 else "any model"
            raise LinmodError(f"{option}= names {name!r}, which is no coefficient, term or variable of {owner}. {hint}")
        chosen += found
    return list(dict.fromkeys(chosen))


def _coefficients_of(name: str, designs: Sequence[Design], known: list[str]) -> list[str]:
    """A coefficient's or a term's own name comes first, so that "educ" can be had without `educ:sex`."""
    found = [name] if name in known else []
    for design in designs:
        if name in design.formula.term_labels:
            found += _in_term(design, design.formula.term_labels.index(name))
    if found:
        return found
    return [own for design in designs for term in terms_reading(design, name) for own in _in_term(design, term)]


def _in_term(design: Design, term: int) -> list[str]:
    columns = design.coding.term_columns[term]
    return design.coding.names[columns.start : columns.stop].tolist()
