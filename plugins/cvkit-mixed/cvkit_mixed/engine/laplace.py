"""The Laplace approximation to the deviance of a generalised linear mixed model.

It is ``-2 loglik(eta) + |u|^2 + log det M`` at the modes ``u``, where ``eta = offset + X beta +
Z L u`` and ``M`` holds the curvatures there. Parameters are those of ``L``, then the nuisance
parameters of `Observations`, then ``beta``.
"""

from functools import partial

import numpy as np
from scipy import special

from cvkit.kit import Array, gram
from cvkit_mixed.engine.bfgs import Minima, Start, descend
from cvkit_mixed.engine.design import RandomDesign
from cvkit_mixed.engine.dispersed import Slopes
from cvkit_mixed.engine.glm import fit_glm, weighted_sum
from cvkit_mixed.engine.linear import CrossProducts, eliminate
from cvkit_mixed.engine.modes import ModeFinder, Modes
from cvkit_mixed.engine.objective import (
    FEW_LEVELS,
    LIFT,
    Evaluate,
    Objective,
    Profiled,
    positive_inverse,
)
from cvkit_mixed.engine.observations import Observations
from cvkit_mixed.engine.scan import working_deviance
from cvkit_mixed.engine.stacks import diagonals
from cvkit_mixed.engine.system import System, factorise

VAGUE = 0.5  # with this standard error, a dispersion or an inflation may have several optima
_FEW_ZEROS = 25  # extra zeros; this few may be explained as well by the random effects
_ROUGH = 0.05  # standard errors: near enough for a start


class LaplaceObjective(Objective):
    """The deviance for (n, m) prior weights, which are zero outside a training set.

    ``spherical`` is where the first search for the modes begins.

    Attributes:
        modes: Finds the modes at any parameters.
        latest: The modes of the latest evaluation.
    """

    widest = 3.0
    has_exact_profile = False
    latest: Modes

    def __init__(
        self,
        design: RandomDesign,
        rows: Observations,
        weights: Array,
        spherical: Array | None = None,
    ) -> None:
        self.design, self.rows, self.m = design, rows, weights.shape[1]
        self._all_weights, self.is_smooth = weights, rows.inflation is None
        self.modes = ModeFinder(design, rows, weights, spherical)
        self._nuisance = slice(design.n_parameters, design.n_parameters + rows.n_nuisance)
        self._glm: Array | None = None  # for one training set, a start for the scan's GLM

    def typical_weight(self, parameters: Array) -> float:
        rows, weights = self.rows, self._all_weights
        typical = np.median(abs(parameters[:, self._nuisance]), axis=0, keepdims=True)
        information = weights * rows.uninflated(typical)(rows.saturated(), rows.y).weight
        return float(information.sum() / np.count_nonzero(weights))

    def _expected(self, modes: Modes) -> tuple[Array, System]:
        """The expected curvatures, and ``M`` with them."""
        if modes.point.canonical:
            return modes.curvature, modes.system
        weight = modes.weights * modes.point.weight
        return weight, factorise(self.design, self.design.products(weight), modes.system.roots)

    def __call__(self, parameters: Array, folds: Array) -> tuple[Array, Array]:
        design, modes = self.design, self.modes(parameters, folds)
        self.latest = modes
        observed, point, nuisance = modes.system, modes.point, parameters[:, self._nuisance]
        laplace = observed if point.observed else self._expected(modes)[1]

        # The gradient of log det M in each linear predictor, directly and then through the modes.
        variances = laplace.variances()
        variances *= modes.weights
        in_eta = point.determinant_slope * variances
        adjoint = observed.solve(observed.to_spherical(design.totals(in_eta)))
        # The last Newton step enters as a correction, which spares a pass over the rows.
        score = modes.score - modes.curvature * modes.change
        deviance = (
            -2 * weighted_sum(modes.weights, point.log_likelihood)
            + weighted_sum(in_eta - modes.score - score, modes.change)
            + (modes.spherical**2).sum(axis=(1, 2))
            + laplace.log_determinant
            + self.rows.penalty(nuisance)
        )
        through_modes = design.on_rows(observed.to_effects(adjoint))
        in_eta -= modes.curvature * through_modes
        in_eta -= 2 * score

        def in_rows(slopes: Slopes) -> Array:
            change = modes.change
            stepped = slopes.log_likelihood + change * (
                slopes.score - change * slopes.curvature / 2
            )
            in_likelihood = through_modes * slopes.score - 2 * stepped
            return modes.weights * in_likelihood + variances * slopes.curvature

        left = np.hstack([design.totals(in_eta), design.totals(score)])
        through_rows = design.outer(left, np.hstack([modes.spherical, adjoint]))
        roots = [
            direct + rest for direct, rest in zip(laplace.gradient(), through_rows, strict=True)
        ]
        in_nuisance = self.rows.nuisance_gradient(nuisance, point, in_rows)
        in_roots = design.parameter_gradient(roots, parameters)
        return deviance, np.hstack([in_roots, in_nuisance, in_eta.T @ self.rows.X])

    def nuisance_doubts(self, minima: Minima) -> Array:
        """Whether a dispersion or an inflation is near zero or vague, or a level has two modes."""
        nuisance, errors = minima.parameters[:, self._nuisance], minima.errors[:, self._nuisance]
        doubts = np.asarray(~(errors < VAGUE).all(axis=1))
        if self.rows.has_dispersion:
            doubts |= abs(nuisance[:, 0]) < np.maximum(LIFT / 10, 2 * errors[:, 0])
        if self.rows.n_nuisance:
            doubts |= self.design.leader.levels < FEW_LEVELS  # a scan is too rough to tell then
        if self.rows.inflation is not None:
            logits = self.rows.inflation @ self.rows.inflation_coefficients(nuisance).T
            doubts |= (special.expit(logits) * (self._all_weights > 0)).sum(axis=0) < _FEW_ZEROS
            # Each choice between a level's modes has a minimum of its own.
            doubts |= self.modes(minima.parameters, np.arange(self.m)).tied
        return doubts

    def profiles(self, parameters: Array, folds: Array) -> list[Profiled]:
        """Quadratic approximations about the modes, and about the fit without random effects."""
        modes, rows = self.modes(parameters, folds, tolerance=np.inf), self.rows
        nuisance = parameters[:, self._nuisance]
        likelihood = rows.given(nuisance)
        glm_eta = rows.predictor(fit_glm(rows, modes.weights, self._glm, likelihood))
        effects = self.design.on_rows(modes.effects) - modes.change
        working = partial(working_deviance, self.design, rows.X, modes.weights)
        profiles = [working(modes.point, effects), working(likelihood(glm_eta, rows.y), 0.0)]
        if rows.has_dispersion:  # a larger variance may go with a much smaller dispersion
            point = rows.uninflated(nuisance)(rows.saturated(), rows.y)
            profiles.append(working(point, point.eta - glm_eta, free_scale=True))
        return profiles

    def information(self, modes: Modes) -> Array:
        """The information on ``beta`` with the covariance held fixed."""
        weight, system = self._expected(modes)
        products = CrossProducts.of(self.design, self.rows.X, np.zeros((1, 1)), weight)
        return eliminate(system, products)[1][:, :-1, :-1]

    def precise_information(self, modes: Modes) -> Array:
        """The same for one training set, as a sum of squares: huge counts ruin the difference."""
        (weight, system), X = self._expected(modes), self.rows.X
        if not X.size:
            return np.zeros((0, 0))
        spherical = system.solve(
            system.to_spherical((self.design.transposed @ (weight * X)).T[None])
        )
        unexplained = X - self.design.matrix @ system.to_effects(spherical)[0].T
        return gram(unexplained, weight[:, 0]) + spherical[0] @ spherical[0].T

    def _cold_nuisance(self, weights: Array, usual: Array) -> Array:
        """Starts that share what the GLM leaves unexplained with the random effects.

        The usual start gives a tenth of the zeros to the inflation, and the others half.
        """
        rows, count = self.rows, weights.sum(axis=0)
        dispersion = np.ones(len(count))
        if rows.has_dispersion:
            mean = np.exp(rows.predictor(fit_glm(rows, weights)))
            dispersion = weighted_sum(weights, (rows.y / mean - 1) ** 2) / count
            dispersion = np.minimum(np.nan_to_num(dispersion, nan=1) / 2, 1)
        zeros = ((rows.y == 0).T @ weights + 0.5)[0] / (count + 1)
        return rows.nuisance_at(dispersion, zeros * np.where(usual, 0.1, 0.5))

    def start_at(self, own: Array, folds: Array) -> tuple[Evaluate, Start]:
        weights, k = self._all_weights.take(folds, axis=1), self.design.n_parameters
        fresh = LaplaceObjective(self.design, self.rows, weights)
        usual, first = (own == self.design.starts[0]).all(axis=1), self._nuisance.stop
        nuisance = self._cold_nuisance(weights, usual)
        coefficients = fit_glm(self.rows, weights, likelihood=self.rows.given(nuisance))
        if self.m == 1:
            self._glm = coefficients[0]
        parameters = np.hstack([own, nuisance, coefficients])
        information = fresh.information(fresh.modes(parameters, np.arange(len(folds))))
        inverse = np.zeros((len(folds), parameters.shape[1], parameters.shape[1]))
        inverse[:, first:, first:] = positive_inverse(2 * information)
        # Each row holds about one unit of information on the dispersion, and less on the inflation.
        guesses = np.where(np.arange(first - k) < self.rows.has_dispersion, 0.5, 5.0)
        diagonals(inverse)[:, k:first] = guesses / weights.sum(axis=0)[:, None]
        # A large variance moves the best coefficients far from the GLM's, so they go there first.
        if not usual.all():
            parameters = descend(fresh, Start(parameters, inverse), _ROUGH).parameters
            information = fresh.information(fresh.modes(parameters, np.arange(len(folds))))
            inverse[:, first:, first:] = positive_inverse(2 * information)
        inverse[:, :k, :k] = super().start_at(own, folds)[1].inverse
        if np.array_equal(folds, np.arange(self.m)):
            self.modes.starts = fresh.modes.starts  # so that the modes it finds are at hand later
        return fresh, Start(parameters, inverse)
