"""The rows of a GLM: what its fit, its fast paths and its searches all compute from."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cvkit.builtin.statsmodels.normal import weighted
from cvkit.kit import Array, Effects, Estimate, Estimator, Family, Kind, Rows, at_quantiles


class GLMState(NamedTuple):
    """The state of a GLM's estimate."""

    dispersion: float
    eta: Array | None = None
    information: Array | None = None  # observed, if that is positive definite
    regular: bool = True  # whether it is an interior maximum that Newton's method found


@dataclass(frozen=True, eq=False)
class GLMRows(Estimator):
    """Besides the usual cases: ``"precision"``, the variance weights, and ``"trials"``.

    Attributes:
        scale: How the dispersion is found: ``"x2"``, ``"dev"``, or a fixed number.
    """

    family: Family
    scale: str | float = "x2"

    penalised: ClassVar[bool] = False

    @property
    def kinds(self) -> tuple[Kind, ...]:  # type: ignore[override]
        if not self.family.has_density:
            return ("mean",)
        return (
            "mean",
            "log_density",
            "deviance",
            *(["quantile"] if self.family.has_quantiles else []),
        )

    @property
    def measures(self) -> dict[str, str]:
        return self.family.measures

    def per_row(self, name: str, rows: Rows = slice(None), default: float = 1.0) -> Any:
        return self.cases[name][rows] if name in self.cases else default

    def weigh(self, values: Array) -> Array:
        return weighted(values, self.weights)

    def etas(self, coefficients: Array, X: Array, block: slice) -> Array:
        """(models, rows of the block)."""
        eta = coefficients @ X[block].T
        if "offset" in self.cases:
            eta += self.cases["offset"][block]
        return eta

    def scores(self, eta: Array, block: Rows) -> Array:
        """Each row's weighted score. ``eta`` may be overwritten."""
        scores = self.family.score(eta, self.y[block])
        if self.weights is not None:
            scores *= self.weights[block]
        return scores

    def predict(self, X: Array, estimate: Estimate, kind: Kind, effects: Effects) -> Array:
        return self.from_linear(
            kind, self.linear(X, estimate), slice(None), estimate.state.dispersion
        )

    def from_linear(self, kind: Kind, eta: Array, rows: Rows, dispersion: Any) -> Array:
        """Predictions from linear predictors, whose last axis runs over ``rows``."""
        if kind == "mean":
            return self.family.mean(eta)
        trials = self.per_row("trials", rows)
        if kind == "deviance":
            values, impossible = self.family.deviance(eta, self.y[rows]) * trials, np.inf
        else:
            own = (
                dispersion / self.per_row("precision", rows) if self.family.free_dispersion else 1.0
            )
            if kind != "log_density":
                return at_quantiles(kind, lambda q: self.family.quantile(q, eta, own, trials))
            values, impossible = self.family.log_density(eta, self.y[rows], own, trials), -np.inf
        if not self.family.canonical:  # some links can predict a mean that the family forbids
            values[~self.family.allows(self.family.mean(eta)) & np.isfinite(eta)] = impossible
        return values

    def resolution(self, estimate: Estimate) -> float:
        return 10 * float(np.mean(self.family.step(estimate.state.eta[:999])))

    def misfit(self, eta: Array, rows: Rows) -> Array:
        """Each row's part in the estimate of the dispersion."""
        y = self.y[rows]
        if self.scale == "dev":
            return self.family.deviance(eta, y) * self.per_row("weights", rows)
        mean = self.family.mean(eta)
        return (y - mean) ** 2 / self.family.variance(mean) * self.per_row("weights", rows)

    @property
    def known_dispersion(self) -> float | None:
        if not self.family.free_dispersion:
            return 1.0
        return None if isinstance(self.scale, str) else self.scale

    @property
    def count(self) -> float:
        """The number of cases."""
        return self.cases["frequencies"].sum() if "frequencies" in self.cases else len(self.y)

    def dispersion(self, eta: Array, rank: float) -> float:
        if (known := self.known_dispersion) is not None:
            return known
        return (
            self.misfit(eta, slice(None)).sum() / (self.count - rank)
            if self.count > rank
            else np.nan
        )

    def precision_scale(self, eta: Array) -> float:
        """The dispersion by which an iteration should judge that a step is small."""
        if self.weights is None and not self.family.free_dispersion:
            return 1.0
        # A typical row sets the scale: one huge weight must not loosen the test for the others.
        rows = slice(None, None, len(eta) // 1000 + 1)
        weights = np.broadcast_to(self.per_row("weights", rows), eta[rows].shape)
        if not weights.any():
            return 1.0
        counted = weights > 0
        weight = _middle(weights[counted])
        if not self.family.free_dispersion:
            precision = np.broadcast_to(self.per_row("precision", rows), weights.shape)
            return min(weight, _middle(precision[counted]))
        mean = self.family.mean(eta[rows])
        errors = ((self.y[rows] - mean) ** 2 + 1e-12 * mean**2) / self.family.variance(mean)
        return weight * _middle(errors[counted]) or 1.0

    def profile_log_likelihood(self, eta: Array) -> Any:
        """The log-likelihood, with any dispersion at its estimate from the deviance."""
        dispersion: Any = 1.0
        if self.family.free_dispersion:
            dispersion = (
                self.weigh(self.family.deviance(eta, self.y)).sum(axis=-1, keepdims=True)
                / self.count
            )
            densities = self.from_linear("log_density", eta, slice(None), dispersion)
            return (densities * self.per_row("frequencies")).sum(axis=-1)
        return -self.weigh(self.family.deviance(eta, self.y)).sum(axis=-1) / 2


def _middle(values: Array) -> float:
    """A median that costs a tenth of numpy's on a short array."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])
