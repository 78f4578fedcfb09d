"""A scikit-learn estimator that takes the right-hand side of a formula."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linmod.arrays import Floats
from linmod.data.memory import MemorySource, snapshot
from linmod.errors import FormulaError, require
from linmod.formula.terms import parse_formula
from linmod.inference.estimation import Options, estimate_on
from linmod.model import Model

if not TYPE_CHECKING:
    require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

_RESPONSE = "(y)"


class FormulaRegressor(RegressorMixin, BaseEstimator):
    """Least squares on a formula's right-hand side, such as "sex*educ"; with no formula, on all columns.

    A frame's columns keep their names, and an array's are x0, x1 and so on. `env` is as for `linmod.lm`.
    After `fit`, `model_` is the `linmod.Model`, and `coef_` and `intercept_` hold its coefficients.
    """

    def __init__(self, formula: str | None = None, *, env: Mapping[str, Any] | None = None) -> None:
        self.formula = formula
        self.env = env

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "FormulaRegressor":
        """Fit to X and y. As elsewhere in scikit-learn, missing values are refused."""
        if y is None:
            raise ValueError("FormulaRegressor requires y to be passed, but the target y is None.")
        table = self._table(X, reset=True)
        response = column_or_1d(
            check_array(y, ensure_2d=False, dtype=np.float64, ensure_min_samples=2, input_name="y"), warn=True
        )
        check_consistent_length(table, response)
        right = "." if self.formula is None else self.formula.strip().removeprefix("~")
        if "~" in right:
            raise FormulaError("FormulaRegressor takes only a right-hand side, such as 'sex*educ'. Pass y to fit.")
        frame = snapshot(table)
        assert frame is not None
        weights = None if sample_weight is None else np.asarray(sample_weight)
        options = Options(weights, None, "raise", "classical", None, None, self.env or {})
        formula = parse_formula(f"`{_RESPONSE}` ~ {right}", frame.names)
        self.model_ = Model(*estimate_on(formula, MemorySource(frame).attach(_RESPONSE, response), options))
        coef = self.model_.coef.to_numpy()
        self.intercept_, self.coef_ = float(coef[0]) if formula.intercept else 0.0, coef[int(formula.intercept) :]
        return self

    def predict(self, X: Any) -> Floats:
        """A prediction for each row; NaN where a frame's row is incomplete, or the fit cannot estimate it."""
        check_is_fitted(self)
        return self.model_.predict(self._table(X, reset=False)).to_numpy(copy=True)

    def _table(self, X: Any, reset: bool) -> Any:
        if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        array = validate_data(self, X, reset=reset, dtype=np.float64)
        return pd.DataFrame(array, columns=getattr(self, "feature_names_in_", [f"x{n}" for n in range(array.shape[1])]))
