"""The fixed part of a generalised model, and its parameters besides the coefficients."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from cvkit.kit import Array
from cvkit_mixed.engine.dispersed import (
    Dispersed,
    NegativeBinomial,
    Slopes,
    ZeroInflated,
    count_terms,
)
from cvkit_mixed.engine.links import Likelihood

_LEAST_DISPERSION = 1e-12  # in its own unit; it keeps the formulas finite on the boundary
_LOGIT_UNIT = 4.0
# The likelihood can rise for ever as an inflation vanishes. This ridge gives the search a point to
# stop at, where the probability is about 1e-9. It moves a finite estimate by 1e-8 of its variance.
_RIDGE = 1e-8

AtPredictor: TypeAlias = Callable[[Array, Array], Likelihood]


@dataclass(frozen=True, eq=False)
class Observations:
    """The rows of a generalised model. ``y`` and ``offset`` are (n, 1).

    Its nuisance parameters, (m, `n_nuisance`), have no bounds. The dispersion comes first, as
    ``unit * sinh(parameter)^2``, so that zero is an ordinary point. The inflation's coefficients
    follow, as ``4 sinh(parameter / 4)``, so that one which runs off gets there in few steps.

    Attributes:
        likelihood: That of a response which is not an extra zero.
        inflation: The standardised design of an extra zero's logit, if the model has one.
        unit: The scale of the dispersion.
    """

    X: Array
    y: Array
    offset: Array | None
    likelihood: type[Likelihood]
    inflation: Array | None = None
    unit: float = 1.0

    @property
    def has_dispersion(self) -> bool:
        """Whether the first nuisance parameter gives a dispersion."""
        return issubclass(self.likelihood, Dispersed)

    @property
    def n_nuisance(self) -> int:
        """The number of nuisance parameters."""
        return self.has_dispersion + (0 if self.inflation is None else self.inflation.shape[1])

    def predictor(self, coefficients: Array) -> Array:
        """``offset + X beta``, (n, m)."""
        eta = self.X @ coefficients.T
        return eta if self.offset is None else eta + self.offset

    def saturated(self) -> Array:
        """Linear predictors that nearly reproduce the responses, (n, 1)."""
        return self.likelihood.link(self.likelihood.smoothed(self.y))

    def take(self, rows: Array) -> "Observations":
        """Some of the rows."""
        parts = {name: getattr(self, name) for name in ("X", "y", "offset", "inflation")}
        return replace(self, **{k: v[rows] for k, v in parts.items() if v is not None})

    def dispersion(self, nuisance: Array) -> Array:
        """(m,)."""
        return self.unit * (np.sinh(nuisance[:, 0]) ** 2 + _LEAST_DISPERSION)

    def inflation_coefficients(self, nuisance: Array) -> Array:
        """On the columns of `inflation`."""
        return _LOGIT_UNIT * np.sinh(nuisance[:, self.has_dispersion :] / _LOGIT_UNIT)

    def inflation_slopes(self, nuisance: Array) -> Array:
        """The derivatives of `inflation_coefficients`."""
        return np.cosh(nuisance[:, self.has_dispersion :] / _LOGIT_UNIT)

    def nuisance_at(self, dispersion: Array, probability: Array) -> Array:
        """The parameters nearest to these dispersions and probabilities of an extra zero, (m,)."""
        parts = [np.empty((len(dispersion), 0))]
        if self.has_dispersion:
            parts.append(np.arcsinh(np.sqrt(dispersion / self.unit))[:, None])
        if self.inflation is not None:
            coefficients = np.outer(special.logit(probability), self.inflation.mean(axis=0))
            parts.append(_LOGIT_UNIT * np.arcsinh(coefficients / _LOGIT_UNIT))
        return np.hstack(parts)

    @cached_property
    def _distinct(self) -> tuple[Array, Array]:
        values, places = np.unique(self.y[:, 0], return_inverse=True)
        return values[:, None], places

    def uninflated(self, nuisance: Array) -> AtPredictor:
        """``(eta, y) -> likelihood`` on all rows, of a response that is not an extra zero."""
        settings: dict[str, Any] = {}
        if self.has_dispersion:
            settings["dispersion"] = dispersion = self.dispersion(nuisance)
        if self.likelihood is NegativeBinomial:  # the costly terms are the same for equal counts
            values, places = self._distinct
            settings["terms"] = [each[places] for each in count_terms(values, dispersion)]
        return partial(self.likelihood, **settings)

    def given(self, nuisance: Array) -> AtPredictor:
        """The same for the response itself."""
        uninflated = self.uninflated(nuisance)
        if self.inflation is None:
            return uninflated
        logit = self.inflation @ self.inflation_coefficients(nuisance).T
        log_complement = special.log_expit(-logit)
        return lambda eta, y: ZeroInflated(uninflated(eta, y), logit, log_complement)

    def penalty(self, nuisance: Array) -> Array:
        """What the ridge adds to the deviance."""
        return _RIDGE * (self.inflation_coefficients(nuisance) ** 2).sum(axis=1)

    def nuisance_gradient(
        self, nuisance: Array, point: Any, in_rows: Callable[[Slopes], Array]
    ) -> Array:
        """The deviance's gradient. ``in_rows`` gives it in each row's own copy of a parameter."""
        parts = [nuisance[:, :0]]
        if self.has_dispersion:
            slope = in_rows(point.dispersion_slopes).sum(axis=0)[:, None]
            parts.append(slope * self.unit * np.sinh(2 * nuisance[:, :1]))
        if self.inflation is not None:
            slopes = in_rows(point.logit_slopes).T @ self.inflation
            slopes += 2 * _RIDGE * self.inflation_coefficients(nuisance)
            parts.append(slopes * self.inflation_slopes(nuisance))
        return np.hstack(parts)
