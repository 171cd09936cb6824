"""lifelines' Cox and accelerated-failure-time fitters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter, LogLogisticAFTFitter, LogNormalAFTFitter, WeibullAFTFitter
from lifelines.utils import CensoringType

from cvkit import UnsupportedModelError
from cvkit.kit import Kind, is_numbers
from cvkit_survival.fitters import Library, Recipe
from cvkit_survival.kinds import EVENT_BY, LOG_HAZARD, RISK
from cvkit_survival.response import Columns

_OF_COX = ("baseline_estimation_method", "penalizer", "l1_ratio", "strata", "breakpoints", "alpha")
_OF_AFT = ("penalizer", "l1_ratio", "fit_intercept", "model_ancillary", "alpha")
# By exact class, the constructor's arguments that it keeps under their own names.
_SETTINGS = {
    CoxPHFitter: _OF_COX,
    WeibullAFTFitter: _OF_AFT,
    LogNormalAFTFitter: _OF_AFT,
    LogLogisticAFTFitter: _OF_AFT,
}
_OPTIMISER = ("_scipy_fit_method", "_scipy_fit_options")  # lifelines has its users set these


@dataclass(frozen=True, eq=False)
class Lifelines(Library):
    model: Any

    @classmethod
    def of(cls, model: Any) -> "Lifelines":
        if type(model) not in _SETTINGS:
            raise UnsupportedModelError(
                f"cvkit repeats lifelines' {', '.join(each.__name__ for each in _SETTINGS)}, but "
                f"not {type(model).__name__}. Pass a function of the training rows that returns a "
                "function of a frame, which gives a risk score."
            )
        library = cls(model)
        if library.is_fitted and not CensoringType.is_right_censoring(model):
            raise ValueError(
                f"This {library.name} was fitted to left- or interval-censored times, and cvkit's "
                "criteria are for right censoring only. Use a model that was made by fit()."
            )
        return library

    @property
    def name(self) -> str:
        return type(self.model).__name__

    @property
    def is_fitted(self) -> bool:
        return hasattr(self.model, "params_")

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return LOG_HAZARD if self._is_cox else RISK, EVENT_BY

    @property
    def efron(self) -> bool:
        return True

    @property
    def _is_cox(self) -> bool:
        return isinstance(self.model, CoxPHFitter)

    @property
    def _strata(self) -> tuple[Any, ...]:
        strata = self.model.strata if self._is_cox else None
        return () if strata is None else tuple(strata) if isinstance(strata, list) else (strata,)

    @property
    def _designs(self) -> list[Any]:
        """For each of a fit's parameters, a list of columns or formulaic's specification."""
        return list(self.model.regressors.mappings.values()) if self.is_fitted else []

    def columns(self, response: Any) -> Columns:
        model, entry = self.model, self.model.entry_col if self.is_fitted else None
        if response is None and self.is_fitted:
            return Columns(model.duration_col, model.event_col, entry, self._strata)
        named = Columns.named(response)
        return named._replace(entry=named.entry or entry, strata=self._strata)

    def features(self, offered: list[Any]) -> list[Any]:
        read = [name for design in self._designs for name in _columns_of(design)]
        return list(dict.fromkeys([*(read if self.is_fitted else offered), *self._strata]))

    def needed(self, features: list[Any]) -> list[Any]:
        return features

    def factors(self, data: pd.DataFrame) -> tuple[Any, ...]:
        found = list(self._strata)
        for design in self._designs:
            for factor in () if isinstance(design, list) else design.factor_contrasts:
                names = map(str, design.factor_variables[factor])
                own = [name for name in names if name in data.columns]
                found += [n for n in own if not is_numbers(data[n]) or f"C({n}" in factor.expr]
        return tuple(name for name in dict.fromkeys(found) if name in data.columns)

    def fit(self, recipe: Recipe, data: pd.DataFrame) -> Any:
        model, columns = self.model, recipe.columns
        weights = model.weights_col if self.is_fitted else None
        wanted = [*recipe.features, *columns.names, *([] if weights is None else [weights])]
        frame = data[list(dict.fromkeys(wanted))].reset_index(drop=True)
        for name in frame.select_dtypes("category"):  # an absent level would be a column of zeros
            frame[name] = frame[name].cat.remove_unused_categories()
        arguments = {"weights_col": weights, "entry_col": columns.entry}
        if self.is_fitted and self._is_cox:
            design = model.regressors.mappings["beta_"]
            arguments["formula"] = None if isinstance(design, list) else _text(design)
        elif self.is_fitted:
            primary, ancillary = self._designs
            is_listed = isinstance(ancillary, list)
            arguments["ancillary"] = (
                frame[_columns_of(ancillary)] if is_listed else _text(ancillary)
            )
            if isinstance(primary, list):  # lifelines reads every column that it is given
                unread = set(recipe.features) - set(primary)
                frame = frame.drop(columns=list(unread) if is_listed else [])
            else:
                arguments["formula"] = _text(primary)
        return self._unfitted().fit(frame, columns.time, columns.event, **arguments)

    def _unfitted(self) -> Any:
        model = self.model
        settings = {name: getattr(model, name) for name in _SETTINGS[type(model)]}
        if self._is_cox:  # knots that the user did not give are learned again
            name = "n_baseline_knots" if model.knots is None else "knots"
            settings[name] = getattr(model, name)
        fresh = type(model)(**settings)
        vars(fresh).update({name: vars(model)[name] for name in _OPTIMISER if name in vars(model)})
        return fresh

    def not_reproduced(self) -> None:
        raise ValueError(
            f"Fitting this {self.name} again to the data does not give the fit that you passed. It "
            "was fitted to other rows, or with an argument that lifelines does not keep, such as "
            "fit_options. Pass the frame that it was fitted to, or a function of the training rows."
        )

    def scores(self, fitted: Any, X: pd.DataFrame) -> Any:
        if self._is_cox and fitted.baseline_estimation_method == "breslow":
            return fitted.predict_log_partial_hazard(X).reindex(X.index)
        if self._is_cox:  # a parametric baseline has no method for this
            design = fitted.regressors.transform_df(X)["beta_"]
            return design @ fitted.params_["beta_"]
        return -np.log(fitted.predict_median(X))

    def survival(self, fitted: Any, X: pd.DataFrame, horizon: float) -> Any:
        if self._is_cox and fitted.baseline_estimation_method == "breslow":
            # Breslow's hazard is a step function, but lifelines interpolates between its steps.
            times = fitted.baseline_cumulative_hazard_.index
            if times.min() > horizon:
                return np.ones(len(X))
            horizon = times[times <= horizon].max()
        return fitted.predict_survival_function(X, times=[horizon]).iloc[0].reindex(X.index)

    def coefficients(self, fitted: Any) -> pd.Series:
        values = fitted.params_
        if isinstance(values.index, pd.MultiIndex):
            return values.set_axis([f"{parameter} {column}" for parameter, column in values.index])
        return values


def _columns_of(design: Any) -> list[Any]:
    if isinstance(design, list):
        return [name for name in design if name != "Intercept"]
    return sorted(map(str, design.variables_by_source.get("data", ())))


def _text(design: Any) -> str:
    """The formula of formulaic's specification."""
    terms = [
        ":".join(
            f"`{factor.expr}`" if factor.eval_method.value == "lookup" else _code(factor)
            for factor in term.factors
        )
        for term in design.formula
    ]
    return " + ".join(terms if "1" in terms else ["0", *terms])


def _code(factor: Any) -> str:
    return str(factor.expr) if factor.eval_method.value == "literal" else f"{{{factor.expr}}}"
