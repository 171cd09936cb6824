"""The generalised linear mixed model, by the Laplace approximation."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
from scipy import special

from cvkit import Folds, kit
from cvkit.kit import Array, Basis
from cvkit_mixed.engine.bfgs import Minima, Start, descend, distances
from cvkit_mixed.engine.expansion import Expansion, TouchedGroups
from cvkit_mixed.engine.grouping import Grouping
from cvkit_mixed.engine.laplace import VAGUE, LaplaceObjective
from cvkit_mixed.engine.links import Likelihood
from cvkit_mixed.engine.modes import Modes
from cvkit_mixed.engine.objective import BATCH_CELLS, LIFT, hessian_at, positive_inverse
from cvkit_mixed.engine.search import CERTIFIED, lifted, search, tolerance_for
from cvkit_mixed.engine.stacks import diagonals, inverse_of
from cvkit_mixed.engine.touched import most_touched
from cvkit_mixed.families import MixedFamily, Responses
from cvkit_mixed.generalised_problem import GeneralisedProblem
from cvkit_mixed.problems import Fits, FullFit, subset, training_rows

_MANY_GROUPS = 500
_NEGLIGIBLE = 1e-6  # a probability, or a dispersion in its own unit, that is zero for any purpose


class LaplaceProblem(GeneralisedProblem):
    """All parameters are found together. ``inflation`` must be standardised."""

    has_scale = False

    def __init__(
        self,
        basis: Basis,
        groupings: Sequence[Grouping],
        responses: Responses,
        family: MixedFamily,
        inflation: Array | None = None,
    ) -> None:
        super().__init__(basis, groupings, responses, family)
        # A negative binomial dispersion of 1 / mean doubles the Poisson variance.
        unit = 1 / responses.y.mean() if family.is_count else 1e-4
        self.rows = replace(self.rows, inflation=inflation, unit=unit)
        self.inflation, self.n_nuisance = inflation, self.rows.n_nuisance
        self._first_coefficient = self.design.n_parameters + self.n_nuisance
        self._nuisance = slice(self.design.n_parameters, self._first_coefficient)

    def dispersion(self, fits: Fits) -> Array:
        if not self.rows.has_dispersion:
            return fits.scale
        return self.rows.dispersion(fits.parameters[:, self._nuisance])

    def inflation_coefficients(self, fits: Fits) -> Array:
        return self.rows.inflation_coefficients(fits.parameters[:, self._nuisance])

    def _full_likelihood(self, eta: Array) -> Likelihood:
        return self.rows.given(self.full.fits.parameters[:, self._nuisance])(eta, self.rows.y)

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
        counts = np.append(self.design.levels, [self.n] * self.n_nuisance)
        steps = 1e-3 * np.concatenate([1 / np.sqrt(counts), errors])
        objective = LaplaceObjective(self.design, self.rows, self.weights, modes.spherical)
        return hessian_at(objective, parameters, steps, central)

    def _fits(self, minima: Minima, modes: Modes, converged: Array) -> Fits:
        effects = modes.effects
        converged = converged & np.isfinite(effects).all(axis=(1, 2))
        coefficients = minima.parameters[:, self._first_coefficient :]
        return Fits(coefficients, minima.parameters, np.ones(len(effects)), converged, effects.copy)

    def fit(self) -> FullFit:
        minima, modes, information = self._optimum
        if not np.isfinite(minima.deviance[0]):
            y, weight, _, offset = (abs(each).max() for each in self.responses)
            raise ValueError(
                "The likelihood overflows at every start, so the model cannot be fitted. The "
                f"response reaches {y:g}, the weights {weight:g} and the offset {offset:g}. "
                "Rescale whichever is too large; an offset belongs on the scale of the link."
            )
        repeats = self.responses.weights / self.responses.trials
        deviance = minima.deviance - self.rows.penalty(minima.parameters[:, self._nuisance])
        log_likelihood = repeats @ self.family.log_constant(self.responses) - deviance[0] / 2
        values, vectors = np.linalg.eigh(information)
        conditional = vectors / np.maximum(values, 1e-16) @ vectors.T
        fits = self._fits(minima, modes, minima.converged)
        details = {"dispersion": self.dispersion(fits)[0]} if self.rows.has_dispersion else {}
        unimodal, remarks = minima.unimodal[0], self._boundaries(fits)
        return FullFit(fits, conditional, log_likelihood, details, unimodal, remarks)

    def _boundaries(self, fits: Fits) -> list[str]:
        remarks = []
        if self.rows.has_dispersion and self.dispersion(fits)[0] < _NEGLIGIBLE * self.rows.unit:
            meaning = "counts are Poisson" if self.family.is_count else "responses do not vary"
            remarks.append(
                f"The dispersion is at its boundary of zero: given the random effects, {meaning}."
            )
        if self.inflation is not None:
            logits = self.inflation @ self.inflation_coefficients(fits)[0]
            if (logits < special.logit(_NEGLIGIBLE)).all():
                remarks.append("The zero inflation is at its boundary: there are no extra zeros.")
            elif count := int(np.sum(abs(logits) > -special.logit(_NEGLIGIBLE))):
                remarks.append(
                    f"The zero inflation is at its boundary in {kit.counted(count, 'row')}, where "
                    "the probability of an extra zero is 0 or 1."
                )
        return remarks

    @cached_property
    def _information(self) -> Array:
        return self._hessian(self.full.fits.parameters[0], central=True) / 2

    def _block_covariance(self, block: slice) -> Array | None:
        """That of some parameters, allowing for the others. None if it is not positive definite."""
        inside = np.arange(len(self._information))[block]
        others = np.delete(np.arange(len(self._information)), inside)
        mixed = self._information[np.ix_(inside, others)]
        others_inverse = np.linalg.pinv(
            self._information[np.ix_(others, others)], 1e-7, hermitian=True
        )
        information = self._information[block, block] - mixed @ others_inverse @ mixed.T
        if not (np.isfinite(information).all() and (np.linalg.eigvalsh(information) > 0).all()):
            return None
        return np.linalg.inv(information)

    def inflation_covariance(self) -> Array:
        slopes = self.rows.inflation_slopes(self.full.fits.parameters[:, self._nuisance])[0]
        covariance = self._block_covariance(
            slice(self._first_coefficient - len(slopes), self._first_coefficient)
        )
        return np.outer(slopes, slopes) * (np.nan if covariance is None else covariance)

    def covariance(self) -> Array:
        """From the Hessian in all parameters, so it allows for the estimated variances."""
        covariance = self._block_covariance(slice(self._first_coefficient, None))
        return self.full.covariance if covariance is None else covariance

    @cached_property
    def _start(self) -> tuple[Array, Array]:
        parameters = lifted(self.design, self.full.fits.parameters)[0]
        if self.rows.has_dispersion and abs(parameters[self._nuisance.start]) < LIFT / 10:
            parameters[self._nuisance.start] = LIFT
        return parameters, self._hessian(parameters, central=False)

    @property
    def on_rows(self) -> bool:
        parameters = self._first_coefficient + self.X.shape[1]
        many = self.design.leader.levels >= max(_MANY_GROUPS, parameters**2)
        return bool(self.design.others) or self.inflation is not None or not many

    def _is_local(self, folds: Folds) -> bool:
        """Whether each split touches so few groups that `Expansion` is worth trying."""
        if self.on_rows or not folds.held.sizes.all():
            return False
        return most_touched(self.design, folds.held) <= 4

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
        m, k, objective = len(folds), self._first_coefficient, self._objective(folds)
        start, every = np.tile(parameters, (m, 1)), np.arange(m)

        # Each fold starts from the full Hessian, less the information in the rows it lacks.
        fraction = 1 - folds.held.sizes[:, None, None] / self.n
        hessians = hessian * fraction
        fold_information = objective.information(objective.modes(start, every, tolerance=np.inf))
        hessians[:, k:, k:] += 2 * (fold_information - information * fraction)
        warm = Start(start, positive_inverse(hessians))
        minima = search(objective, warm, self.unimodal_folds(folds))
        bounded = self.is_bounded((minima.errors[:, k:] ** 2).sum(axis=1))
        if not minima.unimodal.all():  # a restarted search has too rough a Hessian for this
            covariances = inverse_of(objective.information(objective.latest))
            bounded &= self.is_bounded(abs(diagonals(covariances)).sum(axis=1))
        sound = minima.converged & bounded & ~self._depends_on_path(minima, objective.latest)
        return self._fits(minima, objective.latest, sound)

    def _depends_on_path(self, minima: Minima, modes: Modes) -> Array:
        """Whether two modes are nearly tied, or a slope of the inflation may be running off."""
        if self.inflation is None or self.inflation.shape[1] == 1:
            return modes.tied
        return modes.tied | ~(minima.errors[:, self._nuisance] < VAGUE).all(axis=1)

    @property
    def needs_fresh_fits(self) -> bool:
        return bool(self._depends_on_path(*self._optimum[:2])[0])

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
            evaluated, gradient = np.empty((2, *parameters.shape))

            def evaluate(parameters: Array, folds: Array) -> tuple[Array, Array]:
                whole, change = expansion(parameters), touched(parameters, folds)
                evaluated[folds], gradient[folds] = parameters, whole[1] + change[1]
                return whole[0] + change[0], gradient[folds]

            start = Start(parameters, np.tile(np.linalg.inv(hessian), (m, 1, 1)))
            parameters, _, _, converged, _ = descend(evaluate, start, tolerance_for(self.design))
            if len(moved := np.flatnonzero((parameters != evaluated).any(axis=1))):
                evaluate(parameters[moved], moved)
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
            parameters[:, self._first_coefficient :],
            touched.held_effects(parameters),
        )
        return Fits(coefficients, parameters, np.ones(m), converged, effects, held)
