"""The Laplace approximation to the deviance of a generalised linear mixed model.

It is ``-2 loglik(eta) + |u|^2 + log det M`` at the modes ``u``, where ``eta = offset + X beta +
Z L u`` and ``M`` holds the curvatures there. Parameters are those of ``L``, then the nuisance
parameters of `Observations`, then ``beta``.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from cvkit.kit import Array
from cvkit_mixed.engine.bfgs import Minima, Start, descend
from cvkit_mixed.engine.design import RandomDesign
from cvkit_mixed.engine.dispersed import Slopes
from cvkit_mixed.engine.linear import CrossProducts, eliminate, weighted_grams
from cvkit_mixed.engine.links import Likelihood
from cvkit_mixed.engine.objective import (
    FEW_LEVELS,
    LIFT,
    Evaluate,
    Objective,
    Profiled,
    positive_inverse,
)
from cvkit_mixed.engine.observations import (
    MOST_STEPS,
    SAFE_STEP,
    Observations,
    fit_glm,
    largest,
    total,
)
from cvkit_mixed.engine.rival_modes import RivalModes
from cvkit_mixed.engine.scan import working_deviance
from cvkit_mixed.engine.stacks import diagonals
from cvkit_mixed.engine.system import System, factorise

VAGUE = 0.5  # with this standard error, a dispersion or an inflation may have several optima
_FAR = 3.0  # a longer Newton step is replaced by one in which no row asks to move further
_ROUGH = 0.05  # standard errors: near enough for a start
_MOST_UNSAFE_STEPS = 30  # with more, a mode is about to vanish, and the approximation fails
_SLOW_STEPS = 6  # a good start needs fewer


class Modes(NamedTuple):
    """The last Newton step towards the modes.

    Attributes:
        spherical: ``u`` after the step, (m, 1, Q); NaN if the steps did not settle.
        change: What the step adds to the linear predictor, (n, m).
        point: The likelihood before it.
        system: ``M`` with the observed curvatures there.
        score: The weighted scores there.
        curvature: The weighted curvatures there.
        tied: (m,): whether some level has another mode that is nearly as high.
    """

    spherical: Array
    change: Array
    point: Likelihood
    system: System
    score: Array
    curvature: Array
    tied: Array

    @property
    def effects(self) -> Array:
        """``L u``."""
        return self.system.to_effects(self.spherical)


class LaplaceObjective(Objective):
    """The deviance for (n, m) prior weights, which are zero outside a training set.

    It keeps each training set's last modes, only as the next start; ``spherical`` is the first.

    Attributes:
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
        self._nuisance = slice(design.n_parameters, design.n_parameters + rows.n_nuisance)
        self._folds = np.arange(0)
        self._glm: Array | None = None  # for one training set, a start for the scan's GLM
        self._spherical = np.zeros((self.m, 1, design.size))
        if spherical is not None:
            self._spherical[...] = spherical

    def typical_weight(self, parameters: Array) -> float:
        rows, weights = self.rows, self._all_weights
        typical = np.median(abs(parameters[:, self._nuisance]), axis=0, keepdims=True)
        information = weights * rows.counted(typical)(rows.saturated(), rows.y).weight
        return float(information.sum() / np.count_nonzero(weights))

    def _select(self, folds: Array) -> None:
        if not np.array_equal(folds, self._folds):
            self._folds, self._weights = folds, self._all_weights.take(folds, axis=1)
            self._used = self._weights > 0
            self._y = self.rows.y.repeat(len(folds), axis=1)  # numpy broadcasts short rows slowly
            if self.rows.inflation is not None:
                self._rivals = RivalModes(self.design, self.rows, self._weights)

    def modes(self, parameters: Array, folds: Array, tolerance: float = 1e-4) -> Modes:
        """Take Newton steps until the last moves no linear predictor by more than ``tolerance``."""
        self._select(folds)
        design, weights = self.design, self._weights
        roots, spherical = design.roots(parameters), self._spherical[folds]
        nuisance, tied = parameters[:, self._nuisance], np.zeros(len(folds), dtype=bool)
        self._likelihood = self.rows.given(nuisance)
        eta = self.rows.predictor(parameters[:, self._nuisance.stop :])
        eta += design.on_rows(design.scale(roots, spherical))
        for count in range(MOST_STEPS if self.is_smooth else _MOST_UNSAFE_STEPS):
            if count == _SLOW_STEPS:
                self._restart(roots, nuisance, eta, spherical)
            point = self._likelihood(eta, self._y)
            score, curvature = weights * point.score, weights * point.curvature
            system, step, change = self._newton(roots, spherical, score, curvature)
            unsafe = np.zeros(len(folds), dtype=bool)
            if self.rows.n_nuisance:  # far from a mode, curvatures vanish or turn negative
                far = abs(change * self._used).max(axis=0) > _FAR
                unsafe = (far | np.isnan(system.log_determinant)) & np.isfinite(score).all(axis=0)
            if unsafe.any():
                damped = np.where(unsafe, np.maximum(curvature, abs(score) / _FAR), curvature)
                _, step, change = self._newton(roots, spherical, score, damped)
            size = largest(change, self._used)
            if size > SAFE_STEP:
                self._shorten(point, eta, spherical, step, change)
            spherical = spherical + step
            # A first step is as large as the parameters' own, and its error would mislead BFGS.
            if size > tolerance * (1 if count else 1e-3):
                eta = eta + change
                continue
            moved = np.zeros(len(folds), dtype=bool)
            if not point.concave:
                eta = eta + change
                moved, tied = self._rivals.move(roots, nuisance, eta, spherical)
            if not moved.any() and (point.concave or not unsafe.any()):
                break
        else:
            spherical[unsafe | (abs(change * self._used).max(axis=0) > tolerance)] = np.nan
        settled = np.isfinite(spherical).all(axis=(1, 2))
        self._spherical[folds[settled]] = spherical[settled]
        return Modes(spherical, change, point, system, score, curvature, tied)

    def _newton(
        self, roots: list[Array], spherical: Array, score: Array, curvature: Array
    ) -> tuple[System, Array, Array]:
        """``M``, the step in ``u``, and what that adds to the linear predictor."""
        design = self.design
        system = factorise(design, design.products(curvature), roots)
        step = system.solve(system.to_spherical(design.totals(score)) - spherical)
        return system, step, design.on_rows(system.to_effects(step))

    def _penalised(self, point: Likelihood, spherical: Array) -> Array:
        """``loglik(eta) - |u|^2 / 2``, which the modes maximise."""
        return total(self._weights, point.log_likelihood) - (spherical**2).sum(axis=(1, 2)) / 2

    def _restart(self, roots: list[Array], nuisance: Array, eta: Array, spherical: Array) -> None:
        """Move, in place, to the effects that best fit the responses, where those are better.

        From far above a count, Newton's method lowers its linear predictor by only one per step.
        """
        design, likelihood, target = self.design, self._likelihood, self.rows.saturated()
        fixed = eta - design.on_rows(design.scale(roots, spherical))
        weights = self._weights * self.rows.counted(nuisance)(target, self._y).weight
        system = factorise(design, design.products(weights), roots)
        other = system.solve(system.to_spherical(design.totals(weights * (target - fixed))))
        other_eta = fixed + design.on_rows(system.to_effects(other))
        now = self._penalised(likelihood(eta, self._y), spherical)
        better = ~(self._penalised(likelihood(other_eta, self._y), other) <= now)
        eta[:, better], spherical[better] = other_eta[:, better], other[better]

    def _shorten(
        self, point: Likelihood, eta: Array, spherical: Array, step: Array, change: Array
    ) -> None:
        """Halve, in place, each step that does not raise the penalised likelihood."""
        before = self._penalised(point, spherical)
        for _ in range(40):
            trial = self._likelihood(eta + change, self._y)
            worse = self._penalised(trial, spherical + step) < before
            worse &= abs(change * self._used).max(axis=0) > SAFE_STEP
            if not worse.any():
                break
            step[worse] /= 2
            change[:, worse] /= 2

    def _expected(self, modes: Modes) -> tuple[Array, System]:
        """The expected curvatures, and ``M`` with them."""
        if modes.point.canonical:
            return modes.curvature, modes.system
        weight = self._weights * modes.point.weight
        return weight, factorise(self.design, self.design.products(weight), modes.system.roots)

    def __call__(self, parameters: Array, folds: Array) -> tuple[Array, Array]:
        design, modes = self.design, self.modes(parameters, folds)
        self.latest = modes
        observed, point, nuisance = modes.system, modes.point, parameters[:, self._nuisance]
        laplace = observed if point.observed else self._expected(modes)[1]

        # The gradient of log det M in each linear predictor, directly and then through the modes.
        variances = laplace.variances()
        variances *= self._weights
        in_eta = point.determinant_slope * variances
        adjoint = observed.solve(observed.to_spherical(design.totals(in_eta)))
        # The last Newton step enters as a correction, which spares a pass over the rows.
        score = modes.score - modes.curvature * modes.change
        deviance = (
            -2 * total(self._weights, point.log_likelihood)
            + total(in_eta - modes.score - score, modes.change)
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
            own = through_modes * slopes.score - 2 * stepped
            return self._weights * own + variances * slopes.curvature

        left = np.hstack([design.totals(in_eta), design.totals(score)])
        through_rows = design.outer(left, np.hstack([modes.spherical, adjoint]))
        roots = [own + rest for own, rest in zip(laplace.gradient(), through_rows, strict=True)]
        in_nuisance = self.rows.nuisance_gradient(nuisance, point, in_rows)
        in_roots = design.parameter_gradient(roots, parameters)
        return deviance, np.hstack([in_roots, in_nuisance, in_eta.T @ self.rows.X])

    def nuisance_doubts(self, minima: Minima) -> Array:
        """Whether a dispersion is near zero, or it or the inflation is weakly determined."""
        own = minima.parameters[:, self._nuisance]
        errors = np.sqrt(2 * diagonals(minima.inverse)[:, self._nuisance])
        doubts = ~(errors < VAGUE).all(axis=1)
        if self.rows.has_dispersion:
            doubts |= abs(own[:, 0]) < np.maximum(LIFT / 10, 2 * errors[:, 0])
            doubts |= self.design.leader.levels < FEW_LEVELS  # a scan is too rough to tell then
        return doubts

    def profiles(self, parameters: Array, folds: Array) -> list[Profiled]:
        """Quadratic approximations about the modes, and about the fit without random effects."""
        modes, rows = self.modes(parameters, folds, tolerance=np.inf), self.rows
        coefficients = fit_glm(rows, self._weights, self._glm, self._likelihood)
        glm = self._likelihood(rows.predictor(coefficients), self._y)
        effects = self.design.on_rows(modes.effects) - modes.change
        working = partial(working_deviance, self.design, rows.X, self._weights)
        profiles = [working(modes.point, effects), working(glm, 0.0)]
        if rows.has_dispersion:  # a larger variance may go with a much smaller dispersion
            eta, nuisance = rows.saturated(), parameters[:, self._nuisance]
            point = rows.counted(nuisance)(eta, self._y)
            profiles.append(working(point, eta - rows.predictor(coefficients), True))
        return profiles

    def information(self, modes: Modes) -> Array:
        """The information on ``beta`` with the covariance held fixed, for the latest modes."""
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
        return weighted_grams(unexplained, weight)[0] + spherical[0] @ spherical[0].T

    def _cold_nuisance(self, weights: Array, usual: Array) -> Array:
        """Starts that share what the GLM leaves unexplained with the random effects.

        The usual start gives a tenth of the zeros to the inflation, and the others half.
        """
        rows, count = self.rows, weights.sum(axis=0)
        dispersion = np.ones(len(count))
        if rows.has_dispersion:
            mean = np.exp(rows.predictor(fit_glm(rows, weights)))
            dispersion = total(weights, (rows.y / mean - 1) ** 2) / count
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
            self._spherical = fresh._spherical  # so that the modes it finds are at hand later
        return fresh, Start(parameters, inverse)
