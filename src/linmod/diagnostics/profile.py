"""The profile likelihood of a family of transformations of the response, in few passes over the rows.

A transformed response is a smooth function of the family's parameter. So over a short stretch of the parameter, a
panel, it is a combination of its values at a few Chebyshev nodes, and its residuals are the same combination of theirs.
One triangle, with a response for each node, therefore gives the likelihood anywhere in the panel to rounding error.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import add
from typing import NamedTuple

import numpy as np
import scipy
from numpy.polynomial import chebyshev

from linmod.arrays import Floats
from linmod.diagnostics.auxiliary import augmented
from linmod.fit.absorbing import absorb_auxiliary
from linmod.fit.result import Fit
from linmod.linalg.rows import Rows
from linmod.linalg.triangle import householder
from linmod.sample.batch import Batch

_NODES = 24
"""With this many nodes, both families are interpolated to about 13 digits over the panels that they ask for."""
_STEPS_PER_PANEL = 40
"""The search walks in steps this fine, so that it does not stride over a peak."""
_SLOPE_STEP = 1e-4
"""The step of a central difference. Its error, from truncation and from rounding, moves a peak by about 1e-9."""
_SMALLEST_NORM = 1e-300
"""It keeps the logarithm finite where a transformation makes the fit perfect."""


class Family(NamedTuple):
    """Transformations of the response, indexed by a position that has no units and is usually near zero.

    Its functions are sent to workers, so they must not refer to the fit.
    """

    transform: Callable[[Floats, float], Floats]
    log_slope: Callable[[Floats, float], Floats] | None
    """The logarithm of the transformation's derivative in the response. None if its sum is the same at any position."""
    parameter: Callable[[float], float]
    """The parameter that users know, which rises with the position."""
    panel_width: float
    usual: float
    """The panels that reach this far from zero are scanned whole, since a likelihood can have several peaks."""
    farthest: float
    """No search goes further from zero than this."""


class _Panel(NamedTuple):
    """Chebyshev coefficients over one panel, with the degree along the last axis."""

    residuals: Floats
    """Of a vector that is as long as the residuals."""
    log_jacobian: Floats


@dataclass(frozen=True, eq=False)
class Profile:
    """The log-likelihood at each position, up to a constant. A panel is computed when it is first needed."""

    fit: Fit
    family: Family
    _panels: dict[int, _Panel] = field(default_factory=dict)

    def __call__(self, position: float) -> float:
        in_panels = position / self.family.panel_width
        number = round(in_panels)
        if number not in self._panels:
            self._panels[number] = self._panel(number)
        panel = self._panels[number]
        basis = chebyshev.chebvander(2 * (in_panels - number), _NODES - 1)[0]
        length = max(math.hypot(*(panel.residuals @ basis).tolist()), _SMALLEST_NORM)
        return float(panel.log_jacobian @ basis) - self.fit.nobs * math.log(length)

    def peak(self) -> float:
        """The maximum uphill from the best usual position; ±inf if the search ends still rising."""

        def slope(position: float) -> float:
            return self(position + _SLOPE_STEP) - self(position - _SLOPE_STEP)

        width = self.family.panel_width
        edge = (round(self.family.usual / width) + 0.5) * width
        step = width / _STEPS_PER_PANEL
        start = max(np.arange(step / 2 - edge, edge, step).tolist(), key=self)
        uphill = 1 if slope(start) > 0 else -1
        return self._first_root(lambda position: uphill * slope(position), start, uphill)

    def fallen_by(self, drop: float, peak: float, direction: int) -> float:
        """Where the likelihood is `drop` below its peak, on one side; ±inf if it is nowhere so low."""
        height = self(peak) - drop
        return self._first_root(lambda position: self(position) - height, peak, direction)

    def _first_root(self, function: Callable[[float], float], start: float, direction: int) -> float:
        """Walk from a position where the function is not negative to the first where it is zero."""
        step = direction * self.family.panel_width / _STEPS_PER_PANEL
        position = start
        while abs(position + step) < self.family.farthest:
            if function(position + step) <= 0:
                return float(scipy.optimize.brentq(function, position, position + step))
            position += step
        return direction * math.inf

    def _panel(self, number: int) -> _Panel:
        nodes = chebyshev.chebpts1(_NODES)
        positions = ((number + nodes / 2) * self.family.panel_width).tolist()
        to_coefficients = np.linalg.inv(chebyshev.chebvander(nodes, _NODES - 1)).T
        residuals = _residual_triangle(self.fit, self.family, positions)
        log_jacobians = _log_jacobians(self.fit, self.family, positions)
        return _Panel(residuals @ to_coefficients, log_jacobians @ to_coefficients)


def _residual_triangle(fit: Fit, family: Family, positions: list[float]) -> Floats:
    """The triangle of the residuals that the model's columns leave of the response, transformed at each position."""

    def make_rows(batch: Batch) -> Rows:
        response = np.asarray(batch.observed.response)
        return batch.rows.with_inputs(family.transform(response, position) for position in positions)

    sample = augmented(fit, len(positions), make_rows)
    triangle = sample.triangle() if sample.absorbed is None else absorb_auxiliary(sample).projected.triangle
    responses = fit.qr.roles.design_width + np.arange(len(positions))
    rank = fit.qr.rank
    return householder(triangle.factor[:, np.append(fit.qr.kept, responses)])[rank:, rank:]


def _log_jacobians(fit: Fit, family: Family, positions: list[float]) -> Floats:
    log_slope, least_squares = family.log_slope, fit.least_squares
    if log_slope is None:
        return np.zeros(len(positions))

    def totals(batch: Batch) -> Floats:
        response, frequencies = np.asarray(batch.observed.response), least_squares.frequencies(batch.rows)
        counts = 1.0 if frequencies is None else frequencies
        return np.array([np.sum(counts * log_slope(response, position)) for position in positions])

    return fit.sample.reduce(totals, add)
