"""Maximum likelihood for a model of classes, on whichever classes the rows hold."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cvkit import FoldSolver
from cvkit.kit import (
    Array,
    Basis,
    Effects,
    Estimate,
    Estimator,
    Kind,
    Optimum,
    made_positive,
    maximise,
    whiten,
)
from cvkit_multinomial.folds import ClassFolds
from cvkit_multinomial.likelihood import Likelihood

# At a finite maximum, the last Newton step moves no linear predictor by nearly this much.
_STILL_MOVING = 1e-2
# If the linear predictors' variances sum to more than this, the fit may be far along a ridge.
_FLAT = 1e7


class FitState(NamedTuple):
    """The state of an estimate.

    Attributes:
        seen: The classes that the training rows hold. The parameters are for these alone.
        information: At the maximum.
    """

    seen: Array
    information: Array | None = None


@dataclass(frozen=True, eq=False)
class Classifier(Estimator):
    """``y`` numbers the ``classes``. Coefficients are (columns, equations).

    A class that the training rows lack has probability zero, which is where the likelihood
    has its supremum.
    """

    classes: tuple[Any, ...]

    kinds, penalised = ("probability",), False

    @abstractmethod
    def likelihood(self, X: Array, y: Array, count: int) -> Likelihood:
        """The likelihood of rows whose ``y`` numbers ``count`` classes."""

    @abstractmethod
    def report(self, coefficients: Array, others: Array) -> Array:
        """Parameters as statsmodels has them, from (m, equations, p) and (m, others)."""

    def _likelihood_of(self, seen: Array, X: Array) -> Likelihood:
        return self.likelihood(X, seen.searchsorted(self.y), len(seen))

    def fit(self, basis: Basis, start: Estimate | None) -> Estimate:
        X, seen = basis.matrix, np.bincount(self.y).nonzero()[0]
        likelihood = self._likelihood_of(seen, X)
        if len(seen) == 1 or not basis.rank:
            return Estimate(np.zeros((basis.rank, likelihood.equations)), state=FitState(seen))
        constant = basis.whitener @ (X.sum(axis=0) @ basis.whitener)
        self.check_design(X, constant)
        if self.concave and start is not None and np.array_equal(start.state.seen, seen):
            found = _estimate(likelihood, _maximise(likelihood, _packed(start)), seen)
            # A start far along a ridge has no slope left by which to show the separation.
            if found.converged and found.diverging is None and not _is_flat(found, basis):
                return found
        optimum = _maximise(likelihood, self.fresh_start(likelihood, constant))
        return _estimate(likelihood, optimum, seen)

    @property
    def concave(self) -> bool:
        """Whether the log-likelihood is concave. Only then may a fold start from another fit."""
        return True

    def fresh_start(self, likelihood: Likelihood, constant: Array) -> Array:
        """Where Newton's method starts, knowing only these rows."""
        return likelihood.starting_values(constant)

    def check_design(self, X: Array, constant: Array) -> None:
        """Refuse a design that does not suit. ``X @ constant`` is its nearest to a constant."""

    def predict(self, X: Array, estimate: Estimate, kind: Kind, effects: Effects) -> Array:
        seen = estimate.state.seen
        probabilities = np.zeros((len(self.classes), len(X))).T
        if len(seen) == 1:
            probabilities[:, seen] = 1
        else:
            likelihood = self.likelihood(X, np.empty(0), len(seen))
            with np.errstate(all="ignore"):
                probabilities[:, seen] = likelihood.predict(_packed(estimate)[None])[0]
        return probabilities

    def log_likelihood(self, X: Array, estimate: Estimate) -> float:
        seen = estimate.state.seen
        with np.errstate(all="ignore"):
            return (
                0.0
                if len(seen) == 1
                else self._likelihood_of(seen, X).log_likelihood(_packed(estimate))
            )

    def solver(
        self, basis: Basis, estimate: Estimate, approximate: bool, effects: Effects
    ) -> FoldSolver | None:
        seen, information = estimate.state
        if not self.concave or len(seen) < len(self.classes):
            return None
        if information is None or whiten(information) is None:
            return None
        likelihood, report = self._likelihood_of(seen, basis.matrix), replace(self, cases={}).report
        return ClassFolds(likelihood, basis, _packed(estimate), information, report, approximate)


def _packed(estimate: Estimate) -> Array:
    return np.concatenate([estimate.coefficients.T.ravel(), estimate.others])


def _maximise(likelihood: Likelihood, start: Array) -> Optimum:
    def derivatives(parameters: Array) -> tuple[Array, Array]:
        score, information = likelihood.total_derivatives(parameters)
        return score, made_positive(information)

    return maximise(likelihood.log_likelihood, derivatives, start)


def _estimate(likelihood: Likelihood, optimum: Optimum, seen: Array) -> Estimate:
    coefficients, others = likelihood.unpack(np.array([optimum.parameters, optimum.step]))
    found, step = coefficients.transpose(1, 2, 0)
    # If predictors still move when the likelihood has stopped rising, its maximum is at infinity.
    separated = optimum.converged and abs(likelihood.X @ step).max() > _STILL_MOVING
    state = FitState(seen, optimum.information)
    return Estimate(found, others[:, 0], state, optimum.converged, step if separated else None)


def _is_flat(estimate: Estimate, basis: Basis) -> bool:
    whitener = whiten(estimate.state.information)
    if whitener is None:
        return True
    roots = whitener[: estimate.coefficients.size].reshape(-1, basis.rank, len(whitener))
    return not np.sum(roots * (basis.gram @ roots)) < _FLAT
