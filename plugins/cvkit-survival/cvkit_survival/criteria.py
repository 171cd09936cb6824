"""The named criteria. Their functions are imported on first use, since numba is slow to load."""

import importlib
from typing import TYPE_CHECKING, Any

import numpy as np

from cvkit import Criterion
from cvkit_survival.kinds import EXPECTED, LOG_HAZARD, RISK

if TYPE_CHECKING:
    from cvkit.kit import Array


class _Lazy:
    """A function of one of this package's modules. `inspect.signature` sees through it."""

    def __init__(self, module: str, name: str) -> None:
        self._module, self._name = module, name

    @property
    def __wrapped__(self) -> Any:
        return getattr(importlib.import_module(f"cvkit_survival.{self._module}"), self._name)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.__wrapped__(*arguments, **named)


def _oe_ratio(y: "Array", yhat: "Array", weights: "Array") -> "Array":
    """The mean of ``y`` is the Kaplan-Meier risk. Every prediction counts, censored or not."""
    return weights @ y / np.vecdot(weights, yhat)


def _oe_influence(y: "Array", yhat: "Array", weights: "Array", value: float) -> "Array":
    return (y - value * yhat) / np.average(yhat, weights=weights)


CRITERIA = (
    Criterion(
        "c_index",
        score=_Lazy("concordance", "c_index"),
        kind=RISK,
        better="higher",
        responses=("survival",),
        within_folds=True,
        influence=_Lazy("concordance", "c_index_influence"),
        bounds=(0, 1),
        no_information=0.5,
        batch=_Lazy("concordance", "c_index_batch"),
    ),
    Criterion(
        "partial_likelihood",
        score=_Lazy("likelihoods", "partial_likelihood"),
        kind=LOG_HAZARD,
        responses=("survival",),
        within_folds=True,
        batch=_Lazy("likelihoods", "partial_likelihood_batch"),
        combine=_Lazy("likelihoods", "cross_validated_likelihood"),
    ),
    Criterion(
        "calibration_slope",
        score=_Lazy("likelihoods", "calibration_slope"),
        kind=LOG_HAZARD,
        better=1.0,
        responses=("survival",),
        within_folds=True,
        influence=_Lazy("likelihoods", "slope_influence"),
        batch=_Lazy("likelihoods", "slope_batch"),
    ),
    Criterion(
        "oe_ratio",
        score=_oe_ratio,
        kind=EXPECTED,
        better=1.0,
        responses=("horizon",),
        influence=_oe_influence,
        bounds=(0, np.inf),
        of_probabilities=True,
        batch=_oe_ratio,
    ),
)
