"""Dropping and adding terms. Every candidate is a submodel of one triangle, so all share one set of rows."""

from linmod.estimation.selection.single_terms import add_terms, drop_terms
from linmod.estimation.selection.stepwise import path_table, step

__all__ = ["add_terms", "drop_terms", "path_table", "step"]
