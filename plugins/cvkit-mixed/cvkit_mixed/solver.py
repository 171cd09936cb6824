"""The fast path: every fold's variance parameters are estimated again, many folds at once."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from cvkit import Folds, FoldSolver, PredictionKind, Solution, kit
from cvkit.kit import Array, Kind, NewGroups, Rows
from cvkit_mixed.engine import blocks
from cvkit_mixed.engine.grouping import Grouping
from cvkit_mixed.engine.touched import level_counts
from cvkit_mixed.families import is_of_distribution
from cvkit_mixed.problems import Fits, Problem, subset

_LEAST_FRACTION = 1e-6  # of any direction of the design that a training set must keep


class _Moments(NamedTuple):
    """``T'WT``, ``T'WZ`` and ``b -> b Z'WZ``. ``T`` is ``X`` with the full fit's residuals."""

    fixed: Array
    mixed: Any
    random: Any


class MixedSolver(FoldSolver):
    """Cross-validates a `Problem`.

    Args:
        problem: The model on all rows, as a copy that the solver may change.
        random_effects: Whether to use the effects of groups seen in training.
        new_groups: What stands in for an effect that is not used.
    """

    method = "batched refits"

    def __init__(self, problem: Problem, random_effects: bool, new_groups: NewGroups) -> None:
        self.problem, problem.uses_effects = problem, random_effects
        self.random_effects, self.averages = random_effects, new_groups == "average"
        self.refits = problem.on_rows
        # With effects, the closed form still costs every fold a pass over the groups.
        cheap = not random_effects or problem.n * problem.design.size < 10**8
        self.closed_form = problem.family.is_gaussian and cheap

    def batch_size(self, folds: Folds) -> int:
        return self.problem.batch_size(folds)

    def solve(self, folds: Folds) -> Solution:
        lost = [_lost_levels(each, folds.held) for each in self.problem.design.groupings]
        declined = self._unfit(folds, lost)
        if declined.all():
            return Solution(partial(_no_predictions, len(folds)), declined=declined)
        trained = folds
        if declined.any():  # a sound split stands in for each, so that the batch keeps its shape
            places = np.where(declined, declined.argmin(), np.arange(len(folds)))
            trained = subset(folds, places)
        with np.errstate(all="ignore"):
            fits = self.problem.fit_folds(trained)
        if trained is not folds or folds.held is not folds:
            fits = fits._replace(held_effects=None, held_uncertainty=None)
        batch = _Batch(self, fits, lost)
        return Solution(
            predict=batch.predict,
            held_out=lambda kind: batch.held_out(kind, folds),
            coefficients=lambda: fits.coefficients @ self.problem.to_design.T,
            declined=declined | ~fits.converged,
            squared_error=batch.squared_error if self.problem.family.is_gaussian else None,
        )

    def fitted(self, kind: Kind) -> Array:
        nothing = [np.arange(0)] * len(self.problem.design.groupings)
        return _Batch(self, self.problem.full.fits, nothing).predict(kind, slice(None))[0]

    def _unfit(self, folds: Folds, lost: Sequence[Array]) -> Array:
        """The splits that lose rank or leave too few groups: a refit deals with those."""
        problem, held = self.problem, folds.held
        if not held.sizes.all():
            return np.ones(len(folds), dtype=bool)
        counts = problem.n - held.sizes
        unfit = counts <= problem.X.shape[1]
        matrices = [problem.X] if problem.inflation is None else [problem.X, problem.inflation]
        for grouping, pairs in zip(problem.design.groupings, lost, strict=True):
            levels = grouping.levels - np.bincount(pairs // grouping.levels, minlength=len(folds))
            unfit |= (levels < 2) | (problem.has_scale & (levels == counts))
            # Each term's columns are orthogonal; one term starts at each first free column.
            firsts = grouping.free.argmax(axis=1)
            matrices += [grouping.columns[:, firsts == first] for first in set(firsts)]
        for matrix in matrices:
            # The leverage that a split holds out bounds its share of any one direction.
            leverage = np.einsum("np,np->n", *[matrix.take(held.rows, axis=0)] * 2) / problem.n
            for split in np.flatnonzero(held.sums(leverage) > 1 - _LEAST_FRACTION).tolist():
                part = matrix[held.test(split)]
                unfit[split] |= (
                    np.linalg.eigvalsh(part.T @ part)[-1] > (1 - _LEAST_FRACTION) * problem.n
                )
        return unfit

    def moments(self, weights: Array | None) -> _Moments:
        """The means over all rows that give a linear model's squared error."""
        return self._equal_moments if weights is None else self._moments(weights)

    @cached_property
    def _equal_moments(self) -> _Moments:
        problem, known = self.problem, self.problem.moments()
        if known is None:
            return self._moments(np.full(problem.n, 1 / problem.n))
        random, mixed, fixed = (each / problem.n for each in known)
        leading = random.reshape(1, *[problem.design.leader.width] * 2, -1)

        def times(effects: Array) -> Array:
            return blocks.times(leading, problem.design.leading(effects[None])).reshape(
                effects.shape
            )

        return _Moments(fixed[0], mixed[0], times)

    def _moments(self, weights: Array) -> _Moments:
        problem, responses = self.problem, self.problem.responses
        residuals = responses.y - responses.offset - problem.X @ problem.full.fits.coefficients[0]
        joined = np.column_stack([problem.X, residuals])
        if not self.random_effects:
            return _Moments(kit.gram(joined, weights), None, None)
        weighted = problem.design.transposed * weights
        random = weighted @ problem.design.matrix
        return _Moments(
            kit.gram(joined, weights), (weighted @ joined).T, lambda b: (random @ b.T).T
        )


def _no_predictions(splits: int, kind: Kind, block: slice) -> Array:
    return np.zeros((splits, block.stop - block.start, *PredictionKind.of(kind).shape))


def _lost_levels(grouping: Grouping, held: Folds) -> Array:
    """``split * levels + level`` for each level that a split holds out entirely."""
    pairs, counts = level_counts(grouping, held)
    return pairs[counts == np.bincount(grouping.codes)[pairs % grouping.levels]]


class _Batch:
    """Predictions from the fits of one batch."""

    def __init__(self, solver: MixedSolver, fits: Fits, lost: Sequence[Array]) -> None:
        self._solver, self._problem, self._fits, self._lost = solver, solver.problem, fits, lost
        self._design = solver.problem.design

    def predict(self, kind: Kind, block: slice) -> Array:
        eta = self._fits.coefficients @ self._problem.X[block].T
        if self._solver.random_effects:
            effects = self._fits.effects()[:, 0]
            for slots, each in zip(self._design.slots, self._design.groupings, strict=True):
                for column, places in zip(each.columns[block].T, slots.T, strict=True):
                    eta += effects.take(places[each.codes[block]], axis=1) * column
        uncertainty = None
        if self._is_uncertain(kind) and self._fits.uncertainty is not None:
            uncertainty = self._fits.uncertainty(block)
        return self._finish(kind, eta, np.arange(len(eta))[:, None], block, uncertainty)

    def held_out(self, kind: Kind, folds: Folds) -> Array:
        fits, rows, owner = self._fits, folds.rows, folds.owner
        eta = kit.own_products(self._problem.X, folds, fits.coefficients)
        if self._solver.random_effects:
            for slots, each in zip(self._design.slots, self._design.groupings, strict=True):
                effects = fits.held_effects
                if effects is None:
                    effects = fits.effects().take(
                        owner[:, None] * self._design.size + slots.take(each.codes[rows], axis=0)
                    )
                eta += np.einsum("nq,nq->n", effects, each.columns.take(rows, axis=0))
        uncertainty = None
        if self._is_uncertain(kind) and fits.uncertainty is not None:
            uncertainty = fits.held_uncertainty
            if uncertainty is None:
                uncertainty = fits.uncertainty(slice(None))[owner, rows]
        return self._finish(kind, eta, owner, rows, uncertainty)

    def _is_uncertain(self, kind: Kind) -> bool:
        return is_of_distribution(kind) and self._solver.random_effects

    def _finish(
        self, kind: Kind, eta: Array, splits: Array, rows: Rows, uncertainty: Array | None
    ) -> Array:
        problem, responses = self._problem, self._problem.responses.take(rows)
        scale, variance = self._fits.scale[splits], None
        with np.errstate(all="ignore"):  # a declined split may hold anything
            if uncertainty is not None:  # for a level not seen, it holds the level's whole variance
                unseen = None if self._solver.averages else self._variance(splits, rows)
                variance = uncertainty * scale - (0 if unseen is None else unseen)
            elif self._solver.averages and problem.family.needs_variance(kind):
                variance = self._variance(splits, rows)
            eta += responses.offset
            dispersion, logit = problem.dispersion(self._fits)[splits], None
            if problem.inflation is not None:
                coefficients = problem.inflation_coefficients(self._fits)[splits]
                logit = np.einsum("...r,...r->...", coefficients, problem.inflation[rows])
            return problem.family.predict(kind, eta, variance, responses, dispersion, logit)

    def _variance(self, splits: Array, rows: Rows) -> Array | None:
        """The variance of the effects that each split does not use for each row, if any."""
        parts, roots = [], self._design.roots(self._fits.parameters)
        for each, root, lost in zip(self._design.groupings, roots, self._lost, strict=True):
            if self._solver.random_effects and not len(lost):
                continue
            columns = each.columns[rows]
            if (columns == columns[0]).all():  # an intercept
                columns = columns[:1]
            covariance = (root @ root.mT * self._fits.scale[:, None, None])[splits]
            part = np.einsum("...a,...ab,...b->...", columns, covariance, columns).clip(0)
            if self._solver.random_effects:
                part = part * np.isin(splits * each.levels + each.codes[rows], lost)
            parts.append(part)
        return sum(parts[1:], parts[0]) if parts else None

    def squared_error(self, weights: Array | None) -> Array:
        """Each split's errors are the full fit's residuals less ``X change + Z effects``."""
        problem, moments = self._problem, self._solver.moments(weights)
        change = self._fits.coefficients - problem.full.fits.coefficients
        combination = np.hstack([-change, np.ones((len(change), 1))])
        error = np.einsum("mi,mi->m", combination @ moments.fixed, combination)
        if self._solver.random_effects:
            effects = self._fits.effects()[:, 0]
            products = moments.random(effects) - 2 * combination @ moments.mixed
            error += np.einsum("mq,mq->m", products, effects)
        return error
