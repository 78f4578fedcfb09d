"""A fitted model as a function of rows."""

from dataclasses import dataclass

import numpy as np

from linmod.arrays import Bools, Floats
from linmod.linalg.factorisation import Factorisation
from linmod.linalg.layout import Layout
from linmod.linalg.rows import Rows
from linmod.linalg.solution import Solution

LEVERAGE_ONE = 1e-10
"""A leverage this close to 1 is 1."""


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """The quantities that a fit has for each row. It holds no rows itself, so a pass may send it to any worker."""

    layout: Layout
    solution: Solution
    sigma: float
    has_frequencies: bool = False
    """The weights count identical observations, each of which has a weight of 1."""

    @property
    def qr(self) -> Factorisation:
        return self.solution.qr

    def fitted(self, rows: Rows) -> Floats:
        """X·b, without any offset."""
        coef = self.qr.padded(self.solution.shifted_coef)
        return self.layout.times_vector(rows, coef, self.qr.shift) + self.solution.response_shift

    def residuals(self, rows: Rows) -> Floats:
        """y − X·b, unweighted."""
        weights = self.solution.residual_weights(self.solution.shifted_coef)
        return self.layout.times_vector(rows, weights, self.qr.shift)

    def scaled_residuals(self, rows: Rows) -> Floats:
        """√w·r/σ, which under the model all have about unit variance."""
        scaled = rows.weigh(self.residuals(rows))
        scaled /= self.sigma
        return scaled

    def observation_residuals(self, rows: Rows) -> Floats:
        """The scaled residual of one of each row's observations. Only with frequencies does a row have several."""
        return self.residuals(rows) / self.sigma if self.has_frequencies else self.scaled_residuals(rows)

    def frequencies(self, rows: Rows) -> Floats | None:
        """How many observations each row stands for; None if each is one."""
        return rows.weights if self.has_frequencies else None

    def kept_columns(self, rows: Rows) -> Floats:
        """The shifted design without its aliased columns, transposed: a row for each column."""
        return self.layout.matrix(rows, self.qr.shift).T[self.qr.kept]

    def directions(self, rows: Rows) -> Floats:
        """x·R⁻¹ for each row: the direction of its fitted value."""
        return self.layout.times(rows, self.qr.to_directions, self.qr.shift)

    def is_estimable(self, rows: Rows, slack: float | Floats = 0.0) -> Bools:
        """Whether each row's fitted value is the same whichever columns are aliased."""
        qr = self.qr
        picked = np.zeros((qr.roles.width, len(qr.aliased)))
        picked[qr.aliased, np.arange(len(qr.aliased))] = 1
        return np.concatenate(
            [
                qr.is_estimable(self.directions(block), self.layout.times(block, picked, qr.shift), slack)
                for block in rows.blocks(self.layout.width)
            ]
        )

    def q_rows(self, rows: Rows) -> Floats:
        """These rows of Q, which are √w·x·R⁻¹."""
        return rows.weigh(self.directions(rows))

    def scores(self, rows: Rows) -> Floats:
        """Each row's contribution to Qᵀy's error, in units of σ: its row of Q times its scaled residual."""
        return self.q_rows(rows) * self.scaled_residuals(rows)[:, None]

    def unscaled_variances(self, rows: Rows) -> Floats:
        """x·(XᵀWX)⁻¹·xᵀ for each row: the classical variance of its fitted value, over σ²."""
        return self.layout.squared_lengths(rows, self.qr.to_directions, self.qr.shift, self.qr.max_root_vif)

    def leverage(self, rows: Rows, of_effects: Floats | None = None) -> Floats:
        """The diagonal of the hat matrix. `of_effects` is what absorbed effects add to `unscaled_variances`."""
        leverage = self.unscaled_variances(rows)
        if of_effects is not None:
            leverage += of_effects
        if rows.weights is not None and not self.has_frequencies:
            leverage *= rows.weights
        return leverage
