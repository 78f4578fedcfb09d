"""Many fitted models as users see them. The members hold the reference text, and only delegate to the layers below."""

from collections.abc import Hashable, ItemsView, Iterator, Mapping, Sequence, ValuesView
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
import pandas as pd

from linmod import elsewhere
from linmod.arguments import AdjustAcross, Alternative, By, Changes, Data, Interval
from linmod.display.estimates import EstimateTable
from linmod.display.markup import to_html
from linmod.display.table import Table
from linmod.display.text import to_text
from linmod.errors import NoSuchModelError, no_such_member, suggestion
from linmod.estimation.options import Estimate
from linmod.inference.effects.settings import Names
from linmod.keywords import methods_explain_keywords
from linmod.many import prediction, tests, updating
from linmod.many.coefficients import Coefficients
from linmod.many.fitting import Fits
from linmod.many.manova import manova
from linmod.many.notes import failed_members
from linmod.many.overview import overview
from linmod.many.own_rows import own_rows
from linmod.model import Model

ByRow = pd.DataFrame | pd.Series
"""A column for each response, or a Series if there are only groups."""
_MOST_REMEMBERED = 16
_MOST_SUGGESTED_FROM = 10_000


@methods_explain_keywords
class Models(Mapping[Any, Model]):
    """A linear model for each response, for each group, or for each pair of a group and a response. `lm` makes it.

    `models[name]` is an ordinary `Model`: the separate fit, on its own complete rows and its own levels. The other
    members give the results of all the models in one table, and are much quicker than a loop. A model that has too
    little data to be fitted is a row of NaN there, and `values()` and `items()` pass over it.

    Where a member takes `adjust`, each coefficient's or term's p-values across the models are one family.
    """

    def __init__(self, fits: Fits) -> None:
        self._fits = fits
        self._coefficients = Coefficients(fits)
        self._remembered: dict[int, Model] = {}

    @property
    def formula(self) -> str:
        """The formula's text."""
        return self._fits.request.text

    @property
    def coef(self) -> Table:
        """A row for each model and a column for each coefficient; NaN where that is aliased or not the model's."""
        return self._coefficients.wide("estimate")

    @property
    def stderr(self) -> Table:
        """The standard errors of `coef`, under the chosen covariance."""
        return self._coefficients.wide("stderr")

    @property
    def t_values(self) -> Table:
        """Each coefficient over its standard error."""
        return self._coefficients.wide("statistic")

    @property
    def p_values(self) -> Table:
        """Two-sided p-values for each coefficient being zero. They are not adjusted: see `tidy`."""
        return self._coefficients.wide("p_value")

    @property
    def failures(self) -> pd.Series:
        """For each model that could not be fitted, the reason."""
        fits = self._fits
        reasons = np.empty(len(self), object)
        for reason, members in fits.failures.items():
            reasons[members] = reason
        failed = failed_members(fits)
        return pd.Series(reasons[failed], fits.request.index[failed], name="reason")

    @property
    def fitted(self) -> ByRow:
        """The fitted values, shaped as `predict` gives them, of the rows that any model used."""
        return own_rows(self._fits, "fitted")

    @property
    def residuals(self) -> ByRow:
        """The responses less their fitted values, unweighted; NaN where a model did not use the row."""
        return own_rows(self._fits, "residuals")

    def tidy(
        self, level: float = 0.95, *, keep: Names = None, drop: Names = None, adjust: AdjustAcross = "none"
    ) -> EstimateTable:
        """A row for each model and coefficient: estimate, stderr, statistic, p_value, lower, upper.

        keep, drop: the coefficients to show or to leave out. A name is a coefficient's, a term's or a variable's.
        adjust: "fdr", "holm" or "bonferroni" adjusts p_value, but not the intervals.

        The table's `plot()` draws the estimates with their intervals, and `plot.volcano()` against their p-values.
        """
        return self._coefficients.tidy(level, keep, drop, adjust)

    def glance(self, *, adjust: AdjustAcross = "none") -> Table:
        """A row of fit statistics for each model, as `Model.glance` has them."""
        return tests.glance(self._fits, adjust)

    def anova(self, type: Literal[1, 2, 3] = 1, *, sphericity: bool = False, adjust: AdjustAcross = "none") -> Table:
        """Each model's analysis of variance, as `Model.anova` has it, with a row for each model and term."""
        return tests.anova(self._fits, type, sphericity, adjust)

    def test(
        self, *restrictions: str | Sequence[str], alternative: Alternative = "two-sided", adjust: AdjustAcross = "none"
    ) -> Table:
        """Test the same restrictions in every model. They are written as for `Model.test`.

        Returns df, df_resid, statistic and p_value for each model. The statistic is F, or t for a one-sided test.
        """
        return tests.test(self._fits, restrictions, alternative, adjust)

    def manova(
        self, type: Literal[1, 2, 3] = 1, test: Literal["pillai", "wilks", "hotelling", "roy"] = "pillai"
    ) -> Table:
        """Test each term on all the responses together, on the rows that have every one.

        type: as for `anova`.
        test: the criterion: Pillai's trace, Wilks's lambda, the Hotelling-Lawley trace or Roy's largest root.

        Returns df, the criterion's value, its approximate F as statistic, and p_value for each term, in each group.
        """
        return manova(self._fits, type, test)

    def predict(self, newdata: Data | None = None, *, interval: Interval | None = None, level: float = 0.95) -> ByRow:
        """A prediction for each row, by its own group's model; NaN where that cannot give one.

        newdata: any data that `lm` takes, with the columns of `by`. By default the rows used.
        interval: "confidence" or "prediction" gives fit, stderr, lower and upper in place of each prediction.

        Returns a frame with a column for each response, or a Series if there are only groups.
        """
        return prediction.predict_many(self._fits, newdata, interval, level)

    def update(self, formula: str | None = None, *, by: By | None = None, **options: Unpack[Changes]) -> "Models":
        """New models, fitted with changes, as `Model.update` makes them. `by=[]` takes the groups away."""
        return Models(updating.update(self._fits.request, formula, dict(options), by))

    def __getitem__(self, name: Hashable) -> Model:
        member = self._member(name)
        if member is None:
            raise NoSuchModelError(f"There is no model {name!r}. {self._advice(name)}")
        if (reason := self._fits.reason_for(member)) is not None:
            raise NoSuchModelError(f"The model {name!r} could not be fitted ({reason.rstrip('.')}). See failures.")
        model = self._remembered.get(member)
        if model is None:
            if len(self._remembered) >= _MOST_REMEMBERED:
                self._remembered = {}
            model = self._remembered[member] = next(_made(self._fits, [member]))
        return model

    def _advice(self, name: object) -> str:
        index = self._fits.request.index
        if index.nlevels > 1:
            return f"A name is a tuple ({', '.join(map(str, index.names))}), such as {index[:1].tolist()[0]!r}."
        known = index[:_MOST_SUGGESTED_FROM].tolist()
        for label in known:
            if str(label) == str(name):
                return f"Did you mean {label!r}?"
        return suggestion(str(name), map(str, known))

    def _member(self, name: object) -> int | None:
        index = self._fits.request.index
        if not isinstance(name, Hashable) or (
            index.nlevels > 1 and (not isinstance(name, tuple) or len(name) != index.nlevels)
        ):
            return None
        try:
            place = index.get_loc(name)
        except (KeyError, TypeError):
            return None
        return int(place) if isinstance(place, int | np.integer) else None

    def items(self) -> ItemsView[Hashable, Model]:
        """Each name and its model, made as they are asked for. Those that could not be fitted are passed over."""
        return _FittedItems(self)

    def values(self) -> ValuesView[Model]:
        """The models of `items`."""
        return _FittedValues(self)

    def __contains__(self, name: object) -> bool:
        return self._member(name) is not None

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fits.request.index)

    def __len__(self) -> int:
        return len(self._fits.request)

    if not TYPE_CHECKING:  # a type checker would take this to mean that every attribute exists

        def __getattr__(self, name):
            if name in elsewhere.MEMBERS_OF_MANY:
                raise no_such_member(self, name, elsewhere.MEMBERS_OF_MANY)
            if not name.startswith("_") and hasattr(Model, name):
                advice = f"Take one model, as in models[name].{name}, or use tidy() or glance()."
                raise AttributeError(f"Models has no attribute {name!r}. {advice}")
            raise no_such_member(self, name, elsewhere.for_many_models(dir(self)))

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[type["Models"], tuple[Fits]]:
        """A pickle carries the columns that the fits read, and no others."""
        return Models, (self._fits.with_used_columns(),)

    def __repr__(self) -> str:
        return to_text(overview(self._fits, self.coef))

    def _repr_html_(self) -> str:
        return to_html(overview(self._fits, self.coef))


def _made(fits: Fits, members: list[int]) -> Iterator[Model]:
    for outcome in fits.request.fit_each(members, may_gather=len(members) > 1):
        if not isinstance(outcome.result, Estimate):
            raise outcome.result
        yield Model(outcome.result)


class _FittedValues(ValuesView[Model]):
    """A mapping's usual views would look each name up, and so read a stream once for every group."""

    def __init__(self, models: Models) -> None:
        super().__init__(models)
        self._fits = models._fits
        self.members: list[int] = np.setdiff1d(np.arange(len(models)), failed_members(self._fits)).tolist()

    def __iter__(self) -> Iterator[Model]:
        return _made(self._fits, self.members)

    def __len__(self) -> int:
        return len(self.members)


class _FittedItems(ItemsView[Hashable, Model]):
    def __init__(self, models: Models) -> None:
        super().__init__(models)
        self._values = _FittedValues(models)
        self._names = models._fits.request.index[self._values.members]

    def __iter__(self) -> Iterator[tuple[Hashable, Model]]:
        return zip(self._names, self._values)

    def __len__(self) -> int:
        return len(self._values)
