"""A design: everything frozen at the fit that turns a block of data into rows of the model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lstsq

from linmod.arrays import Floats
from linmod.data.frames import Stored
from linmod.data.source import Block, Needs, Source
from linmod.design.coding import Coding, code_design
from linmod.design.levels import Factor
from linmod.design.names import columns_in
from linmod.design.products import FACTOR, Widths, plan_products
from linmod.design.recipe import Observed, Recipe
from linmod.design.values import Value
from linmod.errors import DataError, suggestion
from linmod.formula.algebra import Term
from linmod.formula.syntax import Node
from linmod.formula.terms import Formula
from linmod.linalg.rows import Rows


@dataclass(frozen=True, eq=False)
class Design:
    recipe: Recipe
    widths: Widths
    factors: tuple[Factor, ...]
    coding: Coding

    @classmethod
    def of(cls, recipe: Recipe, widths: Widths, factors: tuple[Factor, ...]) -> "Design":
        keys = tuple((factor.labels, factor.contrast) for factor in factors)
        return cls(recipe, widths, factors, code_design(recipe.formula, widths, keys))

    @property
    def formula(self) -> Formula:
        return self.recipe.formula

    @cached_property
    def is_factor(self) -> list[bool]:
        return [width == FACTOR for width in self.widths]

    @cached_property
    def factor_nodes(self) -> list[Node]:
        return [node for node, is_factor in zip(self.formula.variables, self.is_factor) if is_factor]

    @cached_property
    def predictors(self) -> list[str]:
        """The raw columns that the right-hand side reads."""
        nodes = (*self.formula.variables, *self.formula.offsets)
        return list(dict.fromkeys(name for node in nodes for name in columns_in(node, self.recipe.env)))

    def observe(self, block: Block) -> Observed:
        return self.recipe.observe(block, self.is_factor)

    def observe_new(self, block: Block, weights: Node | None = None) -> Observed:
        return self.recipe.observe_new(block, self.is_factor, weights)

    def rows(self, observed: Observed) -> Rows:
        values = [value for value, is_factor in zip(observed.variables, self.is_factor) if is_factor]
        codes = [factor.encode(value, node) for factor, value, node in zip(self.factors, values, self.factor_nodes)]
        return Rows(plan_products(self.formula, self.widths).columns(observed), codes, observed.weights)

    def restate(
        self, observed: Observed, changes: Mapping[str, Stored] | None = None, hold_steps: bool = False
    ) -> Observed:
        """The right-hand side on rows already chosen: all of it, or only what some changed columns feed.

        With `hold_steps`, whatever is a step function of the data keeps its value, as a derivative needs.
        """
        block = observed.block.overridden(changes or {})
        evaluator, env = self.recipe.evaluator(block), self.recipe.env
        evaluator.steps_from = self.recipe.evaluator(observed.block) if hold_steps else None

        def evaluate(node: Node, is_factor: bool) -> Value:
            value = observed.used(evaluator.variable(node, is_factor))
            if not (value.codes >= 0 if is_factor else np.isfinite(value)).all():
                cause = "other rows of the data" if changes is None else f"the values given to {', '.join(changes)}"
                raise DataError(
                    node.span.annotate(f"{node.text} is missing or undefined for {cause}. Stay where it is defined.")
                )
            return value

        variables = list(observed.variables) if changes is not None else [None] * len(self.widths)
        with np.errstate(all="ignore"):
            for position, (node, is_factor) in enumerate(zip(self.formula.variables, self.is_factor)):
                is_changed = changes is None or not changes.keys().isdisjoint(columns_in(node, env))
                if is_changed and not (is_factor and hold_steps):
                    variables[position] = evaluate(node, is_factor)
            offsets = [evaluate(node, False) for node in self.formula.offsets]
        return replace(observed, block=block, variables=variables, offset=np.sum(offsets, axis=0) if offsets else None)

    def needs_of_new(self, source: Source, columns: list[str]) -> Needs:
        """What a pass over new data reads, once it is sure that the columns are there."""
        available = [*source.names, *source.attached]
        for name in columns:
            if name not in available:
                hint = suggestion(name, available)
                raise DataError(f"The new data has no column {name!r}. {hint if 'mean' in hint else 'Add it.'}")
        return self.recipe.needs._replace(columns=tuple(dict.fromkeys(columns)))

    def express(self, terms: tuple[Term, ...], contrast: str | None = None) -> tuple[Floats, Coding]:
        """Another coding, of terms that this design spans, and the matrix A for which its columns are X·A."""
        keys = tuple((factor.labels, contrast or factor.contrast) for factor in self.factors)
        other, probes = code_design(self.formula, self.widths, keys, terms), self.coding.layout.probes()
        ours = self.coding.layout.matrix(probes)[:, : len(self.coding.names)]
        weights = lstsq(ours, other.layout.matrix(probes)[:, : len(other.names)], lapack_driver="gelsy")[0]
        return np.where(np.abs(weights) < 1e-11, 0.0, weights), other
