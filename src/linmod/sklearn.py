"""A scikit-learn estimator that takes the right-hand side of a formula."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from linmod.arguments import Env, Frame
from linmod.arrays import Floats
from linmod.data.memory import MemorySource, snapshot
from linmod.errors import FormulaError, require
from linmod.estimation.driver import estimate
from linmod.estimation.options import Options
from linmod.formula.syntax import Name
from linmod.formula.terms import parse_formula
from linmod.model import Model

if not TYPE_CHECKING:
    require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

_RESPONSE = "(y)"
"""The name under which y joins the features. The brackets keep it apart from a feature called y."""


class FormulaRegressor(RegressorMixin, BaseEstimator):
    """Least squares on a formula's right-hand side, such as "sex*educ"; with no formula, on all columns.

    A frame's columns keep their names, and an array's are x0, x1 and so on. `env` is as for `linmod.lm`.
    After `fit`, `model_` is the `linmod.Model`. A pickle of the estimator holds no rows of data.
    """

    def __init__(self, formula: str | None = None, *, env: Env | None = None) -> None:
        self.formula = formula
        self.env = env

    def fit(self, X: Frame | ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> "FormulaRegressor":
        """Fit the model, and return this estimator. As elsewhere in scikit-learn, missing values are refused.

        X: a frame or a two-dimensional array of features.
        y, sample_weight: the response and the weight of each row of X, in order.
        """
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
        source = MemorySource(frame)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        options = Options(
            weights, subset=None, missing="raise", vcov="classical", cluster=None, lags=None, env=self.env or {}
        )
        formula = parse_formula(f"`{_RESPONSE}` ~ {right}", source.dot_names)
        self.model_ = Model(estimate(formula.text, source.attach(_RESPONSE, response), options, dot=formula.dot))
        self.intercept_ = float(self.model_.coef.iloc[0]) if formula.intercept else 0.0
        self._feature_columns = source.dot_names
        return self

    @property
    def coef_(self) -> Floats:
        """One slope for each feature, in the order of X's columns; 0 for a feature that is unused or aliased.

        It exists only if every term is a plain numeric feature. `model_.coef` has the coefficients of any model.
        """
        if not hasattr(self, "model_"):
            raise AttributeError("coef_ exists only after fit.")
        design = self.model_._inference.fit.design
        coef = self.model_.coef.fillna(0.0)
        slopes = dict.fromkeys(self._feature_columns, 0.0)
        for term, columns in zip(design.formula.terms, design.coding.term_columns):
            node = design.formula.variables[term[0]]
            if len(term) > 1 or not isinstance(node, Name) or node.name not in slopes or design.is_factor[term[0]]:
                raise AttributeError(
                    f"coef_ has one slope for each feature, and {design.formula.term_text(term)} is not a plain "
                    "numeric feature. Use model_.coef."
                )
            slopes[node.name] = float(coef.iloc[columns.start])
        return np.array(list(slopes.values()))

    def __getstate__(self) -> dict[str, Any]:
        """Estimators are pickled to be shared and deployed, so the training set stays behind."""
        state = dict(super().__getstate__())
        if "model_" in state:
            state["model_"] = Model(self.model_._estimate.without_rows())
        return state

    def predict(self, X: Frame | ArrayLike) -> Floats:
        """A prediction for each row; NaN where a frame's row is incomplete, or the fit cannot estimate it."""
        check_is_fitted(self)
        return self.model_.predict(self._table(X, reset=False)).to_numpy(copy=True)

    def _table(self, X: Any, reset: bool) -> Frame:
        """X with named columns. A frame passes unconverted, so that its text and categories can be factors."""
        if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        array = validate_data(self, X, reset=reset, dtype=np.float64)
        return pd.DataFrame(array, columns=getattr(self, "feature_names_in_", [f"x{n}" for n in range(array.shape[1])]))
