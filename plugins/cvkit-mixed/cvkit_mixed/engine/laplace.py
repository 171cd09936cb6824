"""The Laplace approximation to the deviance of a generalised linear mixed model.

It is ``-2 loglik(eta) + |u|^2 + log det M`` at the modes ``u``, where ``eta = offset + X beta +
Z L u`` and ``M`` holds the expected curvatures there. Parameters are those of ``L``, then ``beta``.
"""

from typing import NamedTuple

import numpy as np

from cvkit.kit import Array
from cvkit_mixed.engine.bfgs import Start, descend
from cvkit_mixed.engine.design import RandomDesign
from cvkit_mixed.engine.linear import CrossProducts, eliminate, weighted_grams
from cvkit_mixed.engine.links import Likelihood, PoissonLog
from cvkit_mixed.engine.objective import Evaluate, Objective, Profiled, positive_inverse
from cvkit_mixed.engine.stacks import inverse_of
from cvkit_mixed.engine.system import System, factorise

_MOST_STEPS = 100
_ROUGH = 0.05  # standard errors: near enough for a start
_SLOW_STEPS = 6  # a good start needs fewer
_SAFE_STEP = 1.0  # a Newton step that moves no linear predictor further than this descends


class Observations(NamedTuple):
    """The fixed part of a generalised model. ``y`` and ``offset`` are (n, 1)."""

    X: Array
    y: Array
    offset: Array | None
    likelihood: type[Likelihood]

    def predictor(self, coefficients: Array) -> Array:
        """``offset + X beta``, (n, m)."""
        eta = self.X @ coefficients.T
        return eta if self.offset is None else eta + self.offset

    def saturated(self) -> Array:
        """Linear predictors that nearly reproduce the responses, (n, 1)."""
        mean = self.y + 0.1 if self.likelihood is PoissonLog else (self.y + 0.5) / 2
        return self.likelihood.link(mean)

    def take(self, rows: Array) -> "Observations":
        """Some of the rows."""
        offset = None if self.offset is None else self.offset[rows]
        return Observations(self.X[rows], self.y[rows], offset, self.likelihood)


def _total(weights: Array, values: Array) -> Array:
    return np.einsum("nm,nm->m", weights, values)


def _largest(change: Array, used: Array) -> float:
    """The largest change in a training row's predictor, ignoring training sets that failed."""
    moved = change * used
    return max(np.fmax.reduce(moved, axis=None), -np.fmin.reduce(moved, axis=None))


def fit_glm(rows: Observations, weights: Array, start: Array | None = None) -> Array:
    """The coefficients without random effects, (m, p), for (n, m) weights."""
    X, y, m = rows.X, rows.y, weights.shape[1]
    if start is None:
        eta = rows.saturated()
        working = weights * rows.likelihood(eta).weight
        target = eta if rows.offset is None else eta - rows.offset
        start = _solve(weighted_grams(X, working), (working * target).T @ X)
    coefficients = np.broadcast_to(start, (m, X.shape[1])).copy()
    used = weights > 0
    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            point = rows.likelihood(rows.predictor(coefficients), y)
            score = (weights * point.score).T @ X
            step = np.nan_to_num(_solve(weighted_grams(X, weights * point.curvature), score))
            if _largest(X @ step.T, used) > _SAFE_STEP:
                before = _total(weights, point.log_likelihood)
                for _ in range(40):
                    trial = rows.likelihood(rows.predictor(coefficients + step), y)
                    if not (
                        worse := ~(_total(weights, trial.log_likelihood) >= before - 1e-9)
                    ).any():
                        break
                    step[worse] /= 2
            coefficients += step
            if np.einsum("mp,mp->m", step, score).max() < 1e-9:
                break
    return coefficients


def _solve(matrices: Array, vectors: Array) -> Array:
    return np.einsum("mij,mj->mi", inverse_of(matrices), vectors)


class Modes(NamedTuple):
    """The last Newton step towards the modes.

    Attributes:
        spherical: ``u`` after the step, (m, 1, Q); NaN if the steps did not settle.
        change: What the step adds to the linear predictor, (n, m).
        point: The likelihood before it.
        system: ``M`` with the observed curvatures there.
        score: The weighted scores there.
        curvature: The weighted curvatures there.
    """

    spherical: Array
    change: Array
    point: Likelihood
    system: System
    score: Array
    curvature: Array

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
        self._all_weights = weights
        self._folds = np.arange(0)
        self._spherical = np.zeros((self.m, 1, design.size))
        if spherical is not None:
            self._spherical[...] = spherical

    @property
    def typical_weight(self) -> float:  # type: ignore[override]
        weights = self._all_weights
        information = weights * self.rows.likelihood(self.rows.saturated()).weight
        return float(information.sum() / np.count_nonzero(weights))

    def _select(self, folds: Array) -> None:
        if not np.array_equal(folds, self._folds):
            self._folds, self._weights = folds, self._all_weights.take(folds, axis=1)
            self._used = self._weights > 0
            self._y = self.rows.y.repeat(len(folds), axis=1)  # numpy broadcasts short rows slowly

    def modes(self, parameters: Array, folds: Array, tolerance: float = 1e-4) -> Modes:
        """Take Newton steps until the last moves no linear predictor by more than ``tolerance``."""
        self._select(folds)
        design, weights = self.design, self._weights
        roots, spherical = design.roots(parameters), self._spherical[folds]
        eta = self.rows.predictor(parameters[:, design.n_parameters :])
        eta += design.on_rows(design.scale(roots, spherical))
        for count in range(_MOST_STEPS):
            if count == _SLOW_STEPS:
                self._restart(roots, eta, spherical)
            point = self.rows.likelihood(eta, self._y)
            score, curvature = weights * point.score, weights * point.curvature
            system = factorise(design, design.products(curvature), roots)
            step = system.solve(system.to_spherical(design.totals(score)) - spherical)
            change = design.on_rows(system.to_effects(step))
            size = _largest(change, self._used)
            if size > _SAFE_STEP:
                self._shorten(point, eta, spherical, step, change)
            spherical = spherical + step
            # A first step is as large as the parameters' own, and its error would mislead BFGS.
            if not size > tolerance * (1 if count else 1e-3):
                break
            eta = eta + change
        else:
            spherical[abs(change * self._used).max(axis=0) > tolerance] = np.nan
        settled = np.isfinite(spherical).all(axis=(1, 2))
        self._spherical[folds[settled]] = spherical[settled]
        return Modes(spherical, change, point, system, score, curvature)

    def _penalised(self, point: Likelihood, spherical: Array) -> Array:
        """``loglik(eta) - |u|^2 / 2``, which the modes maximise."""
        return _total(self._weights, point.log_likelihood) - (spherical**2).sum(axis=(1, 2)) / 2

    def _restart(self, roots: list[Array], eta: Array, spherical: Array) -> None:
        """Move, in place, to the effects that best fit the responses, where those are better.

        From far above a count, Newton's method lowers its linear predictor by only one per step.
        """
        design, likelihood, target = self.design, self.rows.likelihood, self.rows.saturated()
        fixed = eta - design.on_rows(design.scale(roots, spherical))
        weights = self._weights * likelihood(target).weight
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
            trial = self.rows.likelihood(eta + change, self._y)
            worse = self._penalised(trial, spherical + step) < before
            worse &= abs(change * self._used).max(axis=0) > _SAFE_STEP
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
        weight, expected = self._expected(modes)
        observed, point = modes.system, modes.point

        # The gradient of log det M in each linear predictor, directly and then through the modes.
        in_eta = expected.variances()
        in_eta *= weight
        in_eta *= point.weight_slope
        adjoint = observed.solve(observed.to_spherical(design.totals(in_eta)))
        # The last Newton step enters as a correction, which spares a pass over the rows.
        score = modes.score - modes.curvature * modes.change
        deviance = (
            -2 * _total(self._weights, point.log_likelihood)
            + _total(in_eta - modes.score - score, modes.change)
            + (modes.spherical**2).sum(axis=(1, 2))
            + expected.log_determinant
        )
        in_eta -= modes.curvature * design.on_rows(observed.to_effects(adjoint))
        in_eta -= 2 * score

        left = np.hstack([design.totals(in_eta), design.totals(score)])
        through_rows = design.outer(left, np.hstack([modes.spherical, adjoint]))
        roots = [own + rest for own, rest in zip(expected.gradient(), through_rows, strict=True)]
        return deviance, np.hstack(
            [design.parameter_gradient(roots, parameters), in_eta.T @ self.rows.X]
        )

    def profiles(self, parameters: Array, folds: Array) -> list[Profiled]:
        """Quadratic approximations about the modes, and about the fit without random effects."""
        modes, rows = self.modes(parameters, folds, tolerance=np.inf), self.rows
        glm = rows.likelihood(rows.predictor(fit_glm(rows, self._weights)), self._y)
        effects = self.design.on_rows(modes.effects) - modes.change
        return [self._working_deviance(modes.point, effects), self._working_deviance(glm, 0.0)]

    def _working_deviance(self, point: Likelihood, effects: Array | float) -> Profiled:
        """``log det M + r`` of the linear model for the working response at a point."""
        design, weight = self.design, np.maximum(point.weight, np.finfo(float).eps)
        residuals = point.score / weight + effects
        products = CrossProducts.of(design, self.rows.X, residuals, self._weights * weight)

        def deviances(points: Array, places: Array) -> Array:
            own = products.take(places)
            system = factorise(design, own.random, design.roots(points))
            reduced = eliminate(system, own)[1]
            coefficients = _solve(reduced[:, :-1, :-1], reduced[:, -1, :-1])
            explained = np.einsum("mp,mp->m", coefficients, reduced[:, -1, :-1])
            return system.log_determinant + reduced[:, -1, -1] - explained

        return deviances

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

    def start_at(self, own: Array, folds: Array) -> tuple[Evaluate, Start]:
        weights, k = self._all_weights.take(folds, axis=1), self.design.n_parameters
        fresh = LaplaceObjective(self.design, self.rows, weights)
        parameters = np.hstack([own, fit_glm(self.rows, weights)])
        information = fresh.information(fresh.modes(parameters, np.arange(len(folds))))
        inverse = np.zeros((len(folds), parameters.shape[1], parameters.shape[1]))
        inverse[:, k:, k:] = positive_inverse(2 * information)
        # A large variance moves the best coefficients far from the GLM's, so they go there first.
        if (own != self.design.starts[0]).any():
            parameters = descend(fresh, Start(parameters, inverse), _ROUGH).parameters
            information = fresh.information(fresh.modes(parameters, np.arange(len(folds))))
            inverse[:, k:, k:] = positive_inverse(2 * information)
        inverse[:, :k, :k] = super().start_at(own, folds)[1].inverse
        if np.array_equal(folds, np.arange(self.m)):
            self._spherical = fresh._spherical  # so that the modes it finds are at hand later
        return fresh, Start(parameters, inverse)
