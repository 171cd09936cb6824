"""Penalised quasi-likelihood: a weighted linear mixed model, fitted again and again.

The path and the stopping rule are those of R's ``MASS::glmmPQL``. They stop short of the fixed
point, so every training set starts from its own GLM and none from the full fit. Where that path
diverges, it is followed again in short steps.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from cvkit import Folds, note
from cvkit.kit import Array, Basis
from cvkit_glmm_pql.serial import Neighbours, SerialObjective
from cvkit_glmm_pql.uneven import UnevenObjective
from cvkit_mixed import kit

MOST_ITERATIONS = 10
_SETTLED = 1e-6  # the squared change in the linear predictor, relative to its squared length
_DIVERGED = 200.0  # a linear predictor this far on the wrong side has lost its row's weight
_UNEVEN = 1e3  # times the mean weight in the GLM; cross-products lose as many digits as that has
_DAMPED_STEP = 1.0  # the furthest that a row's linear predictor moves on a damped path
_MOST_DAMPED = 100
_DAMPED = "The plain iterations diverged, so the fit was found in shorter steps."


class PQLProblem(kit.GeneralisedProblem):
    """With ``times``, errors are AR(1) within the levels of the innermost factor."""

    def __init__(
        self,
        basis: Basis,
        groupings: Sequence[kit.Grouping],
        responses: kit.Responses,
        family: kit.MixedFamily,
        times: Array | None = None,
    ) -> None:
        super().__init__(basis, groupings, responses, family)
        innermost = max(groupings, key=lambda each: each.levels)
        self.times, self.clusters = times, innermost.codes
        if times is not None:
            self._divisor = _divisor_of_gaps(groupings, innermost, times)
            # The search counts time in the gaps' own unit, as phi ** 7 is too flat near zero.
            # Gaps that are all even stay so, because they allow no negative correlation.
            self.step = self._divisor if self._divisor % 2 else self._divisor // 2
        self.glm = kit.fit_glm(self.rows, self.weights)
        weight = family.likelihood(self.rows.predictor(self.glm)).weight
        self.unit_weight = float((self.weights * weight).mean())

    @property
    def n_variance_parameters(self) -> int:
        return super().n_variance_parameters + (self.times is not None)

    def contradicts(self, eta: Array) -> Array:
        """Which responses would be impossible if their linear predictors ran off to infinity."""
        return np.where(eta > 0, self.family.is_count | (self.rows.y < 1), self.rows.y > 0)

    def fit(self) -> kit.FullFit:
        every_row, unimodal, remarks = np.ones((self.n, 1)), np.zeros(1, dtype=bool), []
        with np.errstate(all="ignore"):
            path = _Path(self, every_row, unimodal)
            if path.overshoot[0] > _DIVERGED:
                path, remarks = _Path(self, every_row, unimodal, damped=True), [_DAMPED]
        if path.overshoot[0] > _DIVERGED:
            raise ValueError(
                f"PQL diverged: a linear predictor reached {path.overshoot[0]:.3g}. Its steps "
                "overshoot where a fitted mean is near its limit and the response is not. Use "
                "cvkit_mixed.glmm(), which checks each step."
            )
        if not np.isfinite(path.fits.coefficients).all() or not path.fits.scale[0] > 0:
            raise ValueError(
                f"PQL broke down in iteration {path.iterations[0]}: its working model has no "
                "residual variance left. That happens when the response is nearly constant "
                "within groups. Use cvkit_mixed.glmm(), which does not estimate that variance."
            )
        if path.unsettled[0]:
            note(
                f"PQL's linear predictor was still changing after {path.iterations[0]} iterations, "
                "as it can with sparse events, a large variance or very uneven counts. The last "
                "one is used, as in R, and may be far from a solution. Use cvkit_mixed.glmm(), "
                "which maximises a likelihood.",
                warn=True,
            )
        details = {"iterations": int(path.iterations[0])}
        if self.times is not None:
            per_step = np.tanh(path.fits.parameters[0, -1])
            sign = np.sign(per_step) if self._divisor % 2 else 1
            details["ar1"] = sign * abs(per_step) ** (1 / self.step)
        covariance = path.fits.scale[0] * path.unscaled[0]
        return kit.FullFit(path.fits, covariance, None, details, path.unimodal[0], remarks)

    def fit_folds(self, folds: Folds) -> kit.Fits:
        path = _Path(self, kit.training_rows(folds), self.unimodal_folds(folds))
        bounded = self.is_bounded(path.fits.scale * np.trace(path.unscaled, axis1=1, axis2=2))
        # A path that has not settled magnifies rounding, so only a fresh fit can say where it ends.
        sound = bounded & (path.fits.scale > 0) & ~path.unsettled & (path.overshoot <= _DIVERGED)
        return path.fits._replace(converged=path.fits.converged & sound)


class _Path:
    """The iterations of a batch of training sets. Each leaves the batch when it has settled.

    Attributes:
        unsettled: Whether a path ran out of iterations.
        overshoot: The largest size of a last linear predictor that its response contradicts.
    """

    def __init__(
        self, problem: PQLProblem, trained: Array, unimodal: Array, damped: bool = False
    ) -> None:
        self._problem, self._trained = problem, trained
        design, rows = problem.design, problem.rows
        m, p = trained.shape[1], problem.X.shape[1]
        effects = np.zeros((m, 1, design.size))
        parameters = np.zeros((m, problem.n_variance_parameters))
        self.fits = fits = kit.Fits(
            np.zeros((m, p)), parameters, np.zeros(m), np.zeros(m, dtype=bool), effects.copy
        )
        self.unscaled, self.iterations = np.zeros((m, p, p)), np.zeros(m, dtype=int)
        self.overshoot = np.zeros(m)

        eta = rows.predictor(kit.fit_glm(rows, trained * problem.weights, problem.glm))
        live, start, self.unimodal = np.arange(m), None, np.ones(m, dtype=bool)
        for iteration in range(1, (_MOST_DAMPED if damped else MOST_ITERATIONS) + 1):
            mask = trained.take(live, axis=1)
            objective = self._working_model(eta, mask, live)
            minima = kit.search(objective, start, unimodal[live])
            self.unimodal[live] &= minima.unimodal
            solution = objective.solution(minima.parameters)
            profile, effects[live] = solution.profile, solution.effects
            fits.coefficients[live], fits.parameters[live] = profile.coefficients, minima.parameters
            fits.scale[live], fits.converged[live] = profile.scale, minima.converged
            self.unscaled[live], self.iterations[live] = profile.unscaled, iteration

            last, eta = eta, rows.predictor(profile.coefficients) + design.on_rows(effects[live])
            self.overshoot[live] = (abs(eta) * mask * problem.contradicts(eta)).max(axis=0)
            moving = _squares(eta - last, mask) >= _SETTLED * _squares(eta, mask)
            if damped:
                eta = np.clip(eta, last - _DAMPED_STEP, last + _DAMPED_STEP)
            live, eta = live[moving], eta.compress(moving, axis=1)
            if not len(live):
                break
            start = kit.Start(kit.lifted(design, minima.parameters), minima.inverse).take(moving)
        self.unsettled = np.isin(np.arange(m), live)

    def _working_model(
        self, eta: Array, mask: Array, live: Array
    ) -> kit.LinearObjective | SerialObjective | UnevenObjective:
        problem, rows = self._problem, self._problem.rows
        point = rows.likelihood(eta, rows.y)
        weights = np.maximum(point.weight, np.finfo(float).eps)
        response = point.score / weights + (eta if rows.offset is None else eta - rows.offset)
        weights *= mask
        weights *= problem.weights / problem.unit_weight
        counts = mask.sum(axis=0)
        if problem.times is not None:
            return SerialObjective(self._neighbours, live, response, weights, counts)
        if weights.max() > _UNEVEN and not problem.design.others:
            return UnevenObjective(problem.design, problem.X, response, weights, counts)
        products = kit.CrossProducts.of(problem.design, problem.X, response, weights)
        return kit.LinearObjective(problem.design, products, counts, reml=False)

    @cached_property
    def _neighbours(self) -> Neighbours:
        problem = self._problem
        assert problem.times is not None
        times = problem.times // problem.step
        return Neighbours(problem.design, problem.X, problem.clusters, times, self._trained > 0)


def _squares(values: Array, mask: Array) -> Array:
    return np.einsum("nm,nm->m", values * mask, values)


def _divisor_of_gaps(
    groupings: Sequence[kit.Grouping], clusters: kit.Grouping, times: Array
) -> int:
    """Check the series, and give the greatest common divisor of the gaps between their times."""
    for each in groupings:
        if len(np.unique(clusters.codes * each.levels + each.codes)) > clusters.levels:
            raise ValueError(
                f"{each.name} is crossed with {clusters.name}, but AR1 errors need nested "
                f"factors. Write (1 | {each.name}/{clusters.name}) if they are nested, or "
                "drop the correlation."
            )
    order = np.lexsort([times, clusters.codes])
    gaps, within = np.diff(times[order]), np.diff(clusters.codes[order]) == 0
    if (repeated := within & (gaps == 0)).any():
        raise ValueError(
            f"The time {times[order][repeated.argmax()]:g} occurs twice in one level of "
            f"{clusters.name}, which AR1 errors would make perfectly correlated. Give each row "
            "of a cluster its own time, or add the factor that tells the series apart."
        )
    return int(np.gcd.reduce(gaps[within].astype(np.int64)))
