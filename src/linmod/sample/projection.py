"""The step between reading a sample's rows and reducing them, where effects can be taken out instead of estimated."""

from linmod.arrays import Floats
from linmod.design.variables import Observed
from linmod.linalg.rows import Rows


class Projection:
    """Replaces every column by its residual on some effects that are not in the design. This one has no effects.

    The effects are taken about their mean, so the constant stays as it is and the design keeps its intercept.
    By the Frisch-Waugh-Lovell theorem, the projected rows give the coefficients and residuals of the model that has
    those effects. They do not give its degrees of freedom or its leverages, so the projection supplies its share of
    both. It travels to workers with every pass, and so must hold no rows.
    """

    rank = 0
    """How many degrees of freedom the effects use, beyond the constant's."""

    def apply(self, rows: Rows, observed: Observed) -> Rows:
        return rows

    def leverage(self, observed: Observed) -> Floats | None:
        """What the effects add to each row's leverage; None if there are no effects."""
        return None


NO_PROJECTION = Projection()
