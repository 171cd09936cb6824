"""The generalised linear mixed model, by the Laplace approximation."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from cvkit import Folds, note
from cvkit.kit import Array
from cvkit_mixed.engine.design import Grouping
from cvkit_mixed.engine.laplace import LaplaceObjective, Modes, Observations
from cvkit_mixed.engine.search import Minima, Start, hessian_at, lifted, positive_inverse, search
from cvkit_mixed.engine.stacks import diagonals
from cvkit_mixed.families import Family, Outcome
from cvkit_mixed.problems import Fits, FullFit, Problem, training_rows

_FIRST = np.zeros(1, dtype=int)
# A standardised coefficient with a larger variance than this is running off to infinity.
_UNBOUNDED = 1e4


class GeneralisedProblem(Problem):
    """What all estimators of a binomial or Poisson mixed model share.

    Attributes:
        rows: The fixed part of the model.
        weights: The prior weights, (n, 1).
    """

    def __init__(
        self, X: Array, groupings: Sequence[Grouping], outcome: Outcome, family: Family
    ) -> None:
        super().__init__(X, groupings, outcome, family)
        y, offset = outcome.y[:, None], outcome.offset[:, None]
        if not y.any() or (family.name == "Binomial" and (y == 1).all()):
            raise ValueError(
                f"The response is {y[0, 0]:g} in every row, so no coefficient has a finite "
                "estimate. Check how it is coded, or stratify the folds."
            )
        self.rows = Observations(self.X, y, offset if offset.any() else None, family.likelihood)
        self.weights = outcome.weights[:, None]

    @staticmethod
    def is_bounded(total_variance: Array) -> Array:
        """Whether folds whose coefficients have this total variance are far from separation."""
        return total_variance < _UNBOUNDED / 10

    def note_separation(self, covariance: Array, names: Sequence[str]) -> None:
        """Name the coefficients that have no finite estimate, if there are any."""
        if not np.trace(covariance) < _UNBOUNDED:
            direction = self.transform @ np.linalg.eigh(np.nan_to_num(covariance))[1][:, -1]
            shares = abs(direction) * np.linalg.norm(np.linalg.pinv(self.transform), axis=0)
            involved = [name for name, s in zip(names, shares, strict=True) if s > shares.max() / 5]
            note(
                f"The response is separated by {', '.join(involved)}, so those coefficients have "
                "no finite estimate. Some predictions are at their limit, which makes log_score "
                "and deviance arbitrary.",
                warn=True,
            )


class LaplaceProblem(GeneralisedProblem):
    """Coefficients and covariance parameters are found together."""

    has_scale = False

    @cached_property
    def _optimum(self) -> tuple[Minima, Modes, Array]:
        """The full fit, its modes, and the information on its coefficients."""
        objective = LaplaceObjective(self.design, self.rows, self.weights)
        minima = search(objective)
        with np.errstate(all="ignore"):
            modes = objective.modes(minima.parameters, _FIRST)
            return minima, modes, objective.information(modes)[0]

    def _hessian(self, parameters: Array, central: bool) -> Array:
        _, modes, information = self._optimum
        errors = 1 / np.sqrt(np.maximum(information.diagonal(), 1))
        steps = 1e-3 * np.concatenate([1 / np.sqrt(self.design.levels), errors])
        objective = LaplaceObjective(self.design, self.rows, self.weights, modes.spherical)
        return hessian_at(objective, parameters, steps, central)

    def _fits(self, minima: Minima, modes: Modes, converged: Array) -> Fits:
        effects = modes.system.to_effects(modes.spherical)
        converged = converged & np.isfinite(effects).all(axis=(1, 2))
        coefficients = minima.parameters[:, self.design.n_parameters :]
        return Fits(coefficients, minima.parameters, np.ones(len(effects)), converged, effects.copy)

    def fit(self) -> FullFit:
        minima, modes, information = self._optimum
        if not np.isfinite(minima.deviance[0]):
            raise ValueError(
                "The likelihood overflows at every start, so the model cannot be fitted. "
                "Check the size of the response, the weights and the offset."
            )
        repeats = self.outcome.weights / self.outcome.trials
        height = repeats @ self.family.log_constant(self.outcome) - minima.deviance[0] / 2
        values, vectors = np.linalg.eigh(information)
        conditional = vectors / np.maximum(values, 1e-16) @ vectors.T
        return FullFit(self._fits(minima, modes, minima.converged), conditional, height)

    def covariance(self) -> Array:
        """From the Hessian in all parameters, so it allows for the estimated variances."""
        hessian = self._hessian(self.full.fits.parameters[0], central=True) / 2
        k = self.design.n_parameters
        held = np.linalg.pinv(hessian[:k, :k], rtol=1e-7, hermitian=True)
        information = hessian[k:, k:] - hessian[k:, :k] @ held @ hessian[:k, k:]
        if not (np.isfinite(information).all() and (np.linalg.eigvalsh(information) > 0).all()):
            return self.full.covariance
        return np.linalg.inv(information)

    @cached_property
    def _start(self) -> tuple[Array, Array]:
        parameters = lifted(self.design, self.full.fits.parameters)[0]
        return parameters, self._hessian(parameters, central=False)

    def fit_folds(self, folds: Folds) -> Fits:
        (parameters, hessian), (_, modes, information) = self._start, self._optimum
        m, k, mask = len(folds), self.design.n_parameters, training_rows(folds)
        objective = LaplaceObjective(self.design, self.rows, mask * self.weights, modes.spherical)
        start, every = np.tile(parameters, (m, 1)), np.arange(m)

        # Each fold starts from the full Hessian, less the information in the rows it lacks.
        share = 1 - folds.held.sizes[:, None, None] / self.n
        hessians = hessian * share
        own = objective.information(objective.modes(start, every, tolerance=np.inf))
        hessians[:, k:, k:] += 2 * (own - information * share)
        minima = search(objective, Start(start, positive_inverse(hessians)))
        bounded = self.is_bounded(2 * diagonals(minima.inverse)[:, k:].sum(axis=1))
        modes = objective.modes(minima.parameters, every)
        return self._fits(minima, modes, minima.converged & bounded)
