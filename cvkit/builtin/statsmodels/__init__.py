"""Support for statsmodels fits."""

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import pandas as pd

from cvkit import MatrixPlugin, ModelInfo, UnsupportedModelError, hookimpl
from cvkit.kit import StatsmodelsFit

# By exact class: GEE and GLMGam subclass GLM, GLSAR subclasses GLS, and none fits like its parent.
_RECIPES = {
    "OLS": "linear",
    "WLS": "linear",
    "GLS": "gls",
    "GLM": "glm",
    "Logit": "discrete",
    "Probit": "discrete",
    "Poisson": "discrete",
    "NegativeBinomial": "likelihoods",
    "NegativeBinomialP": "likelihoods",
    "GeneralizedPoisson": "likelihoods",
    "ZeroInflatedPoisson": "likelihoods",
    "ZeroInflatedNegativeBinomialP": "likelihoods",
    "ZeroInflatedGeneralizedPoisson": "likelihoods",
    "BetaModel": "likelihoods",
    "RLM": "robust",
    "QuantReg": "quantile",
    "GEE": "gee",
    "GLMGam": "gam",
    "MixedLM": "mixed",
}


def _is_from_statsmodels(thing: Any) -> bool:
    return type(thing).__module__.startswith("statsmodels.")


class StatsmodelsPlugin(MatrixPlugin):
    @hookimpl(trylast=True)
    def cvkit_describe(self, model: Any, data: pd.DataFrame | None) -> ModelInfo | None:
        if not _is_from_statsmodels(model):
            return None
        if hasattr(model, "fit") and not hasattr(model, "params"):
            raise UnsupportedModelError(
                f"This {type(model).__name__} model is not fitted. Call .fit() on it, and pass "
                "the result."
            )
        inner = getattr(model, "model", None)
        recipe = _RECIPES.get(type(inner).__name__) if _is_from_statsmodels(inner) else None
        if recipe is None:
            return None
        StatsmodelsFit.refuse_if_cleared(model)
        return importlib.import_module(f"{__name__}.{recipe}").describe(model, data)

    @hookimpl
    def cvkit_worker_settings(self) -> Callable[[], AbstractContextManager[None]] | None:
        formulas = sys.modules.get("statsmodels.formula")
        if formulas is None:
            return None
        return partial(_formula_engine, formulas.options.formula_engine)


@contextmanager
def _formula_engine(engine: str) -> Iterator[None]:
    from statsmodels.formula import options

    before, options.formula_engine = options.formula_engine, engine
    try:
        yield
    finally:
        options.formula_engine = before


plugin = StatsmodelsPlugin()
