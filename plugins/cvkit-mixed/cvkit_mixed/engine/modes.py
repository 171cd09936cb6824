"""Finding the conditional modes ``u``, which maximise ``loglik(eta) - |u|^2 / 2``."""

from typing import NamedTuple

import numpy as np

from cvkit.kit import Array
from cvkit_mixed.engine.design import RandomDesign
from cvkit_mixed.engine.glm import MOST_STEPS, SAFE_STEP, largest_move, weighted_sum
from cvkit_mixed.engine.links import Likelihood
from cvkit_mixed.engine.observations import Observations
from cvkit_mixed.engine.rival_modes import RivalModes
from cvkit_mixed.engine.system import System, factorise

_FAR = 3.0  # a longer Newton step is replaced by one in which no row asks to move further
_MOST_UNSAFE_STEPS = 30  # with more, a mode is about to vanish, and the approximation fails
_SHORT_STEP = 0.1  # in the linear predictor; over it, curvatures change by about a tenth
_SLOW_STEPS = 6  # a good start needs fewer


class Modes(NamedTuple):
    """The last Newton step towards the modes.

    Attributes:
        spherical: ``u`` after the step, (m, 1, Q); NaN if the steps did not settle.
        change: What the step adds to the linear predictor, (n, m).
        point: The likelihood before it.
        system: ``M`` with the observed curvatures there.
        weights: The prior weights of these training sets.
        score: The weighted scores there.
        curvature: The weighted curvatures there.
        tied: (m,): whether some level has another mode that is nearly as high.
    """

    spherical: Array
    change: Array
    point: Likelihood
    system: System
    weights: Array
    score: Array
    curvature: Array
    tied: Array

    @property
    def effects(self) -> Array:
        """``L u``."""
        return self.system.to_effects(self.spherical)


class ModeFinder:
    """Newton's method, for (n, m) prior weights that are zero outside a training set.

    Attributes:
        starts: Each training set's latest modes, (m, 1, Q), from which its next search begins.
    """

    def __init__(
        self, design: RandomDesign, rows: Observations, weights: Array, spherical: Array | None
    ) -> None:
        self.design, self.rows, self._all_weights = design, rows, weights
        self._folds = np.arange(0)
        self._last_system: System | None = None
        self.starts = np.zeros((weights.shape[1], 1, design.size))
        if spherical is not None:
            self.starts[...] = spherical

    def _select(self, folds: Array) -> None:
        if not np.array_equal(folds, self._folds):
            self._folds, self._weights = folds, self._all_weights.take(folds, axis=1)
            self._used, self._last_system = self._weights > 0, None
            self._y = self.rows.y.repeat(len(folds), axis=1)  # numpy broadcasts short rows slowly
            if self.rows.inflation is not None:
                self._rivals = RivalModes(self.design, self.rows, self._weights)

    def __call__(self, parameters: Array, folds: Array, tolerance: float = 1e-4) -> Modes:
        """Take Newton steps until the last moves no linear predictor by more than ``tolerance``."""
        self._select(folds)
        design, rows, weights = self.design, self.rows, self._weights
        roots, spherical = design.roots(parameters), self.starts[folds]
        nuisance, coefficients = np.hsplit(parameters[:, design.n_parameters :], [rows.n_nuisance])
        tied = np.zeros(len(folds), dtype=bool)
        self._likelihood = rows.given(nuisance)
        eta = rows.predictor(coefficients)
        eta += design.on_rows(design.scale(roots, spherical))
        is_refined = self._step_with_last_system(roots, eta, spherical)
        for count in range(MOST_STEPS if rows.inflation is None else _MOST_UNSAFE_STEPS):
            if count == _SLOW_STEPS:
                self._restart(roots, nuisance, eta, spherical)
            point = self._likelihood(eta, self._y)
            score, curvature = weights * point.score, weights * point.curvature
            system, step, change = self._newton(roots, spherical, score, curvature)
            unsafe = np.zeros(len(folds), dtype=bool)
            if rows.n_nuisance:  # far from a mode, curvatures vanish or turn negative
                far = abs(change * self._used).max(axis=0) > _FAR
                unsafe = (far | np.isnan(system.log_determinant)) & np.isfinite(score).all(axis=0)
            if unsafe.any():
                damped = np.where(unsafe, np.maximum(curvature, abs(score) / _FAR), curvature)
                _, step, change = self._newton(roots, spherical, score, damped)
            size = largest_move(change, self._used)
            if size > SAFE_STEP:
                self._shorten(point, eta, spherical, step, change)
            spherical = spherical + step
            # A first step is as large as the parameters' own, and its error would mislead BFGS.
            if size > tolerance * (1 if count or is_refined else 1e-3):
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
        self._last_system = system if point.concave and settled.all() else None
        self.starts[folds[settled]] = spherical[settled]
        return Modes(spherical, change, point, system, weights, score, curvature, tied)

    def _step_with_last_system(self, roots: list[Array], eta: Array, spherical: Array) -> bool:
        """Take a first step, in place, with the last call's ``M``, if that step is short.

        Its error is of the second order, like Newton's, and it spares a factorisation.
        """
        if self._last_system is None:
            return False
        design, score = self.design, self._weights * self._likelihood(eta, self._y).score
        gradient = design.scale([root.mT for root in roots], design.totals(score)) - spherical
        step = self._last_system.solve(gradient)
        change = design.on_rows(design.scale(roots, step))
        if not (np.isfinite(step).all() and largest_move(change, self._used) < _SHORT_STEP):
            return False
        eta += change
        spherical += step
        return True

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
        return (
            weighted_sum(self._weights, point.log_likelihood) - (spherical**2).sum(axis=(1, 2)) / 2
        )

    def _restart(self, roots: list[Array], nuisance: Array, eta: Array, spherical: Array) -> None:
        """Move, in place, to the effects that best fit the responses, where those are better.

        From far above a count, Newton's method lowers its linear predictor by only one per step.
        """
        design, likelihood, target = self.design, self._likelihood, self.rows.saturated()
        fixed = eta - design.on_rows(design.scale(roots, spherical))
        weights = self._weights * self.rows.uninflated(nuisance)(target, self._y).weight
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
