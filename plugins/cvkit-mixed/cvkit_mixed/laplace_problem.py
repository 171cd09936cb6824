"""The generalised linear mixed model, by the Laplace approximation."""

from functools import cache, cached_property

import numpy as np

from cvkit import Folds, kit
from cvkit.kit import Array
from cvkit_mixed.engine.bfgs import Minima, Start, descend, distances
from cvkit_mixed.engine.expansion import Expansion, TouchedGroups
from cvkit_mixed.engine.laplace import LaplaceObjective, Modes
from cvkit_mixed.engine.objective import BATCH_CELLS, hessian_at, positive_inverse
from cvkit_mixed.engine.pooled import touched_levels
from cvkit_mixed.engine.search import CERTIFIED, lifted, search, tolerance_for
from cvkit_mixed.engine.stacks import diagonals, inverse_of
from cvkit_mixed.generalised_problem import GeneralisedProblem
from cvkit_mixed.problems import Fits, FullFit, subset, training_rows

_MANY_GROUPS = 500


class LaplaceProblem(GeneralisedProblem):
    """Coefficients and covariance parameters are found together."""

    has_scale = False

    @cached_property
    def _optimum(self) -> tuple[Minima, Modes, Array]:
        """The full fit, its modes, and the information on its coefficients."""
        objective = LaplaceObjective(self.design, self.rows, self.weights)
        minima = search(objective)
        with np.errstate(all="ignore"):
            return minima, objective.latest, objective.precise_information(objective.latest)

    def _hessian(self, parameters: Array, central: bool) -> Array:
        _, modes, information = self._optimum
        errors = 1 / np.sqrt(np.maximum(information.diagonal(), 1))
        steps = 1e-3 * np.concatenate([1 / np.sqrt(self.design.levels), errors])
        objective = LaplaceObjective(self.design, self.rows, self.weights, modes.spherical)
        return hessian_at(objective, parameters, steps, central)

    def _fits(self, minima: Minima, modes: Modes, converged: Array) -> Fits:
        effects = modes.effects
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
        repeats = self.responses.weights / self.responses.trials
        log_likelihood = repeats @ self.family.log_constant(self.responses) - minima.deviance[0] / 2
        values, vectors = np.linalg.eigh(information)
        conditional = vectors / np.maximum(values, 1e-16) @ vectors.T
        fits = self._fits(minima, modes, minima.converged)
        return FullFit(fits, conditional, log_likelihood, unimodal=minima.unimodal[0])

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

    @property
    def on_rows(self) -> bool:
        parameters = self.design.n_parameters + self.X.shape[1]
        many = self.design.leader.levels >= max(_MANY_GROUPS, parameters**2)
        return bool(self.design.others) or not many

    def _is_local(self, folds: Folds) -> bool:
        """Whether each split touches so few groups that `Expansion` is worth trying."""
        if self.on_rows or not folds.held.sizes.all():
            return False
        return np.bincount(touched_levels(self.design, folds.held)[0]).max() <= 4

    def batch_size(self, folds: Folds) -> int:
        if self._is_local(folds):  # a batch's arrays are its folds by all the rows they touch
            return max(1, int(np.sqrt(BATCH_CELLS / 4 * self.design.leader.levels / self.n)))
        return super().batch_size(folds)

    def _objective(self, folds: Folds) -> LaplaceObjective:
        weights = training_rows(folds) * self.weights
        return LaplaceObjective(self.design, self.rows, weights, self._optimum[1].spherical)

    def fit_folds(self, folds: Folds) -> Fits:
        if self._is_local(folds):
            return self._fit_locally(folds)
        return self._fit_on_rows(folds)

    def _fit_on_rows(self, folds: Folds) -> Fits:
        (parameters, hessian), information = self._start, self._optimum[2]
        m, k, objective = len(folds), self.design.n_parameters, self._objective(folds)
        start, every = np.tile(parameters, (m, 1)), np.arange(m)

        # Each fold starts from the full Hessian, less the information in the rows it lacks.
        fraction = 1 - folds.held.sizes[:, None, None] / self.n
        hessians = hessian * fraction
        own = objective.information(objective.modes(start, every, tolerance=np.inf))
        hessians[:, k:, k:] += 2 * (own - information * fraction)
        warm = Start(start, positive_inverse(hessians))
        minima = search(objective, warm, self.unimodal_folds(folds))
        bounded = self.is_bounded(2 * diagonals(minima.inverse)[:, k:].sum(axis=1))
        if not minima.unimodal.all():  # a restarted search has not learned how flat it lies
            covariances = inverse_of(objective.information(objective.latest))
            bounded &= self.is_bounded(abs(diagonals(covariances)).sum(axis=1))
        return self._fits(minima, objective.latest, minima.converged & bounded)

    @cached_property
    def _expansion(self) -> Expansion | None:
        """None if the full fit is on or near the boundary, where folds may move far."""
        (parameters, hessian), (minima, modes, _) = self._start, self._optimum
        interior = np.array_equal(parameters, minima.parameters[0]) and minima.converged[0]
        if not (interior and np.isfinite(hessian).all() and np.linalg.eigvalsh(hessian)[0] > 1):
            return None
        objective = LaplaceObjective(self.design, self.rows, self.weights, modes.spherical)
        return Expansion(objective, parameters, hessian)

    def _fit_locally(self, folds: Folds) -> Fits:
        m, expansion, (centre, hessian) = len(folds), self._expansion, self._start
        spherical = self._optimum[1].spherical
        touched = TouchedGroups(self.design, self.rows, self.weights, spherical, folds.held)
        parameters, converged = np.tile(centre, (m, 1)), np.zeros(m, dtype=bool)
        if expansion is not None:

            def evaluate(parameters: Array, folds: Array) -> tuple[Array, Array]:
                whole, change = expansion(parameters), touched(parameters, folds)
                return whole[0] + change[0], whole[1] + change[1]

            start = Start(parameters, np.tile(np.linalg.inv(hessian), (m, 1, 1)))
            parameters, _, _, converged, _ = descend(evaluate, start, tolerance_for(self.design))
            gradient = evaluate(parameters, np.arange(m))[1]
            converged &= distances(gradient, start.inverse) < CERTIFIED
            converged &= expansion.covers(parameters) & self.unimodal_folds(folds)
        rest = np.flatnonzero(~converged)
        for part in kit.blocks(len(rest), self.n, BATCH_CELLS):
            fits = self._fit_on_rows(subset(folds, rest[part]))
            parameters[rest[part]], converged[rest[part]] = fits.parameters, fits.converged

        @cache
        def effects() -> Array:
            parts = [np.arange(m)[part] for part in kit.blocks(m, self.n, BATCH_CELLS)]
            modes = (
                self._objective(subset(folds, part)).modes(parameters[part], part - part[0])
                for part in parts
            )
            return np.concatenate([each.effects for each in modes])

        coefficients, held = (
            parameters[:, self.design.n_parameters :],
            touched.held_effects(parameters),
        )
        return Fits(coefficients, parameters, np.ones(m), converged, effects, held)
