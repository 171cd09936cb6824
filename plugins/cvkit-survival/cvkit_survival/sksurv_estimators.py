"""scikit-survival's estimators, alone or at the end of a pipeline or a search."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted
from sksurv.base import SurvivalAnalysisMixin

from cvkit import UnsupportedModelError, note
from cvkit.kit import Array, Kind, blocks, counted, listing
from cvkit_survival.fitters import Library, Recipe
from cvkit_survival.kinds import EVENT_BY, LOG_HAZARD, RISK
from cvkit_survival.response import EVENT, TIME, Columns

_COX = ("CoxPHSurvivalAnalysis", "CoxnetSurvivalAnalysis")
_CURVES_AT_ONCE = 1000  # each has a value at every training time
_HOLDERS = ("best_estimator_", "estimator_", "estimator")


def _last_step(estimator: Any) -> Any:
    """The estimator that predicts, inside any pipelines, searches and scoring wrappers."""
    if isinstance(estimator, Pipeline):
        return _last_step(estimator[-1])
    if isinstance(estimator, BaseEstimator) and not isinstance(estimator, SurvivalAnalysisMixin):
        for name in _HOLDERS:
            if vars(estimator).get(name) is not None:
                return _last_step(getattr(estimator, name))
    return estimator


@contextmanager
def _copies_together(estimator: Any, positions: Array) -> Iterator[None]:
    """While it is fitted, have a search split the distinct rows, with each copy beside its row."""
    search = estimator[-1] if isinstance(estimator, Pipeline) else estimator
    rows, distinct = np.unique(positions, return_inverse=True)
    if len(rows) == len(positions) or not hasattr(search, "cv"):
        yield
        return
    given = search.cv
    search.cv = [
        (np.flatnonzero(np.isin(distinct, train)), np.flatnonzero(np.isin(distinct, test)))
        for train, test in check_cv(given).split(rows)
    ]
    yield
    search.cv = given


def is_survival_estimator(model: Any) -> bool:
    return isinstance(_last_step(model), SurvivalAnalysisMixin)


@dataclass(frozen=True, eq=False)
class ScikitSurvival(Library):
    """``seed`` takes the place of each ``random_state`` that is None."""

    model: Any
    seed: int = 0

    @property
    def name(self) -> str:
        last = _last_step(self.model)
        name = type(last).__name__
        return name if last is self.model else f"{type(self.model).__name__} of {name}"

    @property
    def is_fitted(self) -> bool:
        try:
            check_is_fitted(self.model)
        except NotFittedError:
            return False
        # Its support vector machines start with fitted attributes that are None.
        own = vars(_last_step(self.model))
        return any(name.endswith("_") and value is not None for name, value in own.items())

    @property
    def kinds(self) -> tuple[Kind, ...]:
        last = _last_step(self.model)
        loss = getattr(last, "loss", None)  # of boosting
        is_cox = type(last).__name__ in _COX or loss == "coxph"
        has_curves = (
            hasattr(last, "predict_survival_function")
            and loss in (None, "coxph")
            and getattr(last, "fit_baseline_model", True)
            and not getattr(last, "low_memory", False)
        )
        return LOG_HAZARD if is_cox else RISK, *([EVENT_BY] if has_curves else [])

    @property
    def efron(self) -> bool:
        return getattr(_last_step(self.model), "ties", None) == "efron"

    def columns(self, response: Any) -> Columns:
        columns = Columns.named(response)
        if columns.entry is not None:
            raise ValueError(
                f"response names the entry times {columns.entry!r}, but scikit-survival does not "
                "allow for delayed entry. Use statsmodels' PHReg or lifelines."
            )
        return columns

    def features(self, offered: list[Any]) -> list[Any]:
        return list(getattr(self.model, "feature_names_in_", offered))

    def fit(self, recipe: Recipe, data: pd.DataFrame) -> Any:
        table = recipe.response.values[data.index]
        y = np.empty(len(data), dtype=[("event", bool), ("time", float)])
        y["event"], y["time"] = table[:, EVENT], table[:, TIME]
        estimator = clone(self.model).set_params(**dict.fromkeys(self._unseeded, self.seed))
        with _copies_together(estimator, data.index.to_numpy()):
            return estimator.fit(recipe.inputs(data), y)

    @property
    def _unseeded(self) -> list[str]:
        """The seeds that were left to chance. They are fixed, so that a result can be repeated."""
        settings = self.model.get_params()
        return [n for n, value in settings.items() if n.endswith("random_state") and value is None]

    def reseeded(self) -> Library | None:
        return replace(self, seed=self.seed + 1) if self._unseeded else None

    def not_reproduced(self) -> None:
        note(
            f"Fitting {self.name} again to the data does not give the fit that you passed, so that "
            "was fitted to other rows, or with weights. The result describes the new fit. To pass "
            "weights, give a function of the training rows.",
            warn=True,
        )

    def check_refittable(self) -> None:
        for name, value in self.model.get_params().items():
            if type(value).__name__ == "FrozenEstimator" or (name.endswith("prefit") and value):
                raise UnsupportedModelError(
                    f"The part {name!r} of {self.name} keeps what it has already learned, so no "
                    "row would be held out from it. Pass the unfitted estimator in its place, or "
                    "a function of the training rows."
                )

    def _readable(self, fitted: Any, X: pd.DataFrame) -> Any:
        if hasattr(fitted, "feature_names_in_") or not hasattr(fitted, "n_features_in_"):
            return X
        if X.shape[1] != fitted.n_features_in_:
            raise ValueError(
                f"{self.name} was fitted to {counted(fitted.n_features_in_, 'unnamed column')}, "
                f"but the data offers {X.shape[1]}: {listing(list(X.columns), 12)}. Fit it to a "
                "frame with named columns."
            )
        return X.to_numpy()

    def check_named_columns(self, features: list[Any]) -> None:
        if len(features) > 1 and not hasattr(self.model, "feature_names_in_"):
            raise ValueError(
                f"{self.name} does not know its columns by name, so there is no telling which of "
                f"{listing(features, 12)} it reads, or in what order. Fit it to a frame with "
                "named columns."
            )

    def scores(self, fitted: Any, X: pd.DataFrame) -> Any:
        scores = fitted.predict(self._readable(fitted, X))
        # Some estimators predict a time. This is how scikit-survival's own score() tells.
        return scores if getattr(_last_step(fitted), "_predict_risk_score", True) else -scores

    def survival(self, fitted: Any, X: pd.DataFrame, horizon: float) -> Any:
        fitted, found = getattr(fitted, "best_estimator_", fitted), np.ones(len(X))
        for block in blocks(len(X), 1, _CURVES_AT_ONCE):
            curves = fitted.predict_survival_function(self._readable(fitted, X.iloc[block]))
            # A curve refuses times past its last, and gives its first step for those before it.
            if (step := curves[0].x.searchsorted(horizon, "right") - 1) >= 0:
                found[block] = [curve.a * curve.y[step] + curve.b for curve in curves]
        return found

    def coefficients(self, fitted: Any) -> pd.Series | None:
        values: Any = getattr(fitted, "coef_", None)
        names = getattr(fitted, "feature_names_in_", ())
        return pd.Series(values, names) if np.shape(values) == (len(names),) else None
