"""The absorbed effects themselves."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.data.columns.column_types import conform
from linmod.data.columns.labels import Labels
from linmod.errors import LinmodError, counted
from linmod.expression.environment import Environment
from linmod.fit.result import Fit
from linmod.formula.groups import GroupTerm
from linmod.formula.syntax import Name, Node, label_of
from linmod.inference.effects.settings import setting_values
from linmod.linalg.absorbing.crossings import by_rows
from linmod.linalg.absorbing.graphs import components_of_columns
from linmod.sample.absorbed import Absorbed
from linmod.sample.absorbed_levels import Levels


class FixedEffects(dict[str, pd.Series]):
    """For each absorbed term, a Series with the effect of each of its levels.

    normalisation: only sums of effects are determined, so this says which of the equivalent solutions these are.
    """

    normalisation: str

    def __repr__(self) -> str:
        return "\n\n".join(
            [*(series.to_string(max_rows=10, name=True, length=True) for series in self.values()), self.normalisation]
        )


def fixed_effects(fit: Fit) -> FixedEffects:
    absorbed, terms = fit.sample.absorbed, fit.design.formula.absorbed
    if absorbed is None:
        raise LinmodError("The model absorbs no effects. Write them after a bar, as in 'y ~ x | firm', or see coef.")
    weights = np.delete(fit.solution.residual_weights(fit.solution.coef), fit.qr.roles.constant)
    effects = [weights @ own for own in absorbed.effects]
    # A model that was saved without its crossings was normalised before it lost them.
    if absorbed.crossings is not None:
        effects = [own[0] for own in normalised(absorbed, [own[None] for own in effects])]

    result = FixedEffects()
    for term, levels, values in zip(terms, absorbed.levels, effects):
        order = levels.order()
        result[term.label] = pd.Series(
            values[order], levels_index(fit.design.env, term, levels.only(order)), name=term.label
        )
    result.normalisation = _describe(terms, absorbed, effects)
    for series in result.values():
        series.attrs["normalisation"] = result.normalisation
    return result


def normalised(absorbed: Absorbed, effects: Sequence[Floats]) -> list[Floats]:
    """Each later term's first level is set to zero, in each set of its levels that the first term connects."""
    crossings = absorbed.crossings
    assert crossings is not None
    first, *others = (own.copy() for own in effects)
    for term, own in enumerate(others, 1):
        table = by_rows(crossings.table([0], [term]))
        components = components_of_columns(table)
        ranks = absorbed.levels[term].order().argsort()
        references = own[:, components.heaviest(-ranks.astype(float))][:, components.labels]
        own -= references
        first += references[:, table.indices[table.indptr[:-1]]]
    return [first, *others]


def levels_index(env: Environment, term: GroupTerm, levels: Levels) -> pd.Index:
    names = [label_of(node) for node in term.variables]
    indexes = [_as_in_the_data(env, node, own) for node, own in zip(term.variables, levels.labels)]
    return indexes[0].rename(names[0]) if len(names) == 1 else pd.MultiIndex.from_arrays(indexes, names=names)


def _as_in_the_data(env: Environment, node: Node, labels: np.ndarray) -> pd.Index:
    """Levels are held as they print. Dates become dates again, so that the effects can be joined to the data."""
    if labels.dtype != object:
        return pd.Index(labels)
    plain = [str(label) if isinstance(label, str) else label for label in labels]
    node = env.unwrapped(node, through_factors=True)
    column_type = env.column_types.get(node.name) if isinstance(node, Name) else None
    if column_type is None or not column_type.is_time:
        return pd.Index(plain)
    codes, distinct = pd.factorize(np.array(plain, object))
    return pd.Index(setting_values(conform(Labels(codes, tuple(distinct)), column_type, node.text)))


def _describe(terms: Sequence[GroupTerm], absorbed: Absorbed, effects: Sequence[Floats]) -> str:
    first = terms[0].label
    constant = f"The effects of {first} include the constant."
    if len(terms) == 1:
        return constant
    others = " and of ".join(term.label for term in terms[1:])
    open_count = sum(map(len, effects)) - absorbed.rank.value
    if open_count < len(terms) and absorbed.rank.is_exact:
        return f"{constant} The first level of {others} is zero."
    return (
        f"{constant} The first level of {others} is zero, within each set of levels that {first} connects. "
        f"The data leave {counted(open_count, 'combination')} of the effects open, so two levels can be compared only "
        "if predict gives a number for both."
    )
