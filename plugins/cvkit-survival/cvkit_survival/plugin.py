"""The entry points. They import nothing heavy until they meet a survival model."""

import sys
from typing import TYPE_CHECKING, Any

import pandas as pd

import cvkit
from cvkit_survival.criteria import CRITERIA
from cvkit_survival.wrapper import AtHorizon

if TYPE_CHECKING:
    from cvkit.kit import Array, Kind
    from cvkit_survival.fitters import FitterFit, Recipe
    from cvkit_survival.horizon import HorizonFit, HorizonModel


def _imported(module: str, name: str) -> Any:
    """A library's class; if the library is not loaded, nothing can be an instance of it."""
    return getattr(sys.modules.get(module), name, ())


class CoxPlugin(cvkit.MatrixPlugin):
    """statsmodels' PHReg, the criteria, and responses of a time and an event."""

    @cvkit.hookimpl
    def cvkit_describe(self, model: Any, data: pd.DataFrame | None) -> cvkit.ModelInfo | None:
        phreg = _imported("statsmodels.duration.hazard_regression", "PHReg")
        is_result = type(model).__module__.startswith("statsmodels.")
        if not is_result or type(getattr(model, "model", None)) is not phreg:
            return None
        from cvkit_survival.phreg import describe

        return describe(model, data)

    @cvkit.hookimpl
    def cvkit_criteria(self) -> dict[str, cvkit.Criterion]:
        return {criterion.name: criterion for criterion in CRITERIA}

    @cvkit.hookimpl(trylast=True)  # it takes any pair of names, so others look first
    def cvkit_read_response(self, response: Any, data: pd.DataFrame) -> cvkit.Response | None:
        if len(response) not in (2, 3):
            return None
        from cvkit_survival.response import Columns, SurvivalResponse

        found = SurvivalResponse.read(data, Columns.named(response), is_bare=True)
        found.check_events()
        return found


class FittersPlugin:
    """lifelines and scikit-survival, through their own fits."""

    @cvkit.hookimpl(tryfirst=True)  # scikit-survival's estimators are also scikit-learn's
    def cvkit_describe(
        self, model: Any, data: pd.DataFrame | None, response: Any, reserved: tuple[str, ...]
    ) -> cvkit.ModelInfo | None:
        if isinstance(model, _imported("lifelines.fitters", "BaseFitter")):
            from cvkit_survival.lifelines_fitters import Lifelines

            return Lifelines.of(model).describe(data, response, reserved)
        if "sksurv.base" in sys.modules:
            from cvkit_survival.sksurv_estimators import ScikitSurvival, is_survival_estimator

            if is_survival_estimator(model):
                return ScikitSurvival(model).describe(data, response, reserved)
        return None

    @cvkit.hookimpl
    def cvkit_response(self, model: "Recipe", data: pd.DataFrame) -> cvkit.Response:
        return model.response.take(data.index.to_numpy())

    @cvkit.hookimpl
    def cvkit_refit(self, model: "Recipe", data: pd.DataFrame) -> "FitterFit":
        return model.fit(data)

    @cvkit.hookimpl
    def cvkit_predict(self, model: "FitterFit", data: pd.DataFrame, kind: "Kind") -> "Array":
        return model.predict(data, kind)

    @cvkit.hookimpl
    def cvkit_estimates(self, model: "FitterFit") -> cvkit.Estimates | None:
        return model.estimates()


class HorizonPlugin:
    """`at_horizon`. Each hook passes the call on to the owner of the model of times."""

    @cvkit.hookimpl
    def cvkit_describe(
        self, model: Any, data: pd.DataFrame | None, response: Any, reserved: tuple[str, ...]
    ) -> cvkit.ModelInfo | None:
        if not isinstance(model, AtHorizon):
            return None
        from cvkit_survival.horizon import describe

        return describe(model, data, response, reserved)

    @cvkit.hookimpl
    def cvkit_response(self, model: "HorizonModel", data: pd.DataFrame) -> cvkit.Response:
        return model.response.take(data.index.to_numpy())

    @cvkit.hookimpl
    def cvkit_refit(
        self,
        model: "HorizonModel",
        data: pd.DataFrame,
        formula: str | None,
        columns: tuple[str, ...] | None,
        edited: tuple[str, ...],
        clusters: "Array | None",
        coefficients: "Array | None",
    ) -> "HorizonFit":
        from cvkit_survival.horizon import HorizonFit

        binding, template = model.inner.binding, model.inner.template
        fit = binding.refit(template, data, formula, columns, edited, clusters, None, coefficients)
        return HorizonFit(model, fit)

    @cvkit.hookimpl
    def cvkit_predict(
        self, model: "HorizonFit", data: pd.DataFrame, kind: "Kind", edited: tuple[str, ...]
    ) -> "Array":
        binding = model.model.inner.binding
        return binding.predict(model.fit, data, model.model.inner_kind(kind), edited=edited)

    @cvkit.hookimpl
    def cvkit_estimates(self, model: "HorizonFit") -> cvkit.Estimates | None:
        return model.model.inner.binding.estimates(model.fit)

    @cvkit.hookimpl
    def cvkit_design(
        self,
        model: "HorizonModel",
        data: pd.DataFrame,
        formula: str | None,
        edited: tuple[str, ...],
    ) -> cvkit.Design | None:
        return model.inner.binding.design(model.inner.template, data, formula, edited)

    @cvkit.hookimpl
    def cvkit_fold_solver(
        self, model: "HorizonModel", data: pd.DataFrame, approximate: bool, clusters: "Array | None"
    ) -> cvkit.FoldSolver | None:
        from cvkit_survival.horizon import HorizonFolds

        binding, template = model.inner.binding, model.inner.template
        solver = binding.fold_solver(template, data, approximate, True, "average", clusters)
        return solver and HorizonFolds(solver, model.response.horizon)


cox, fitters, horizons = CoxPlugin(), FittersPlugin(), HorizonPlugin()
