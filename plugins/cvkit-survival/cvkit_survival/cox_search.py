"""Fitting Cox's model to many sets of columns at once, for stepwise selection."""

from collections.abc import Sequence

import numpy as np

from cvkit.kit import (
    Array,
    ColumnSearch,
    blocks,
    inflation,
    rise_bounds,
    solve_together,
    squared_norms,
    whiten,
)
from cvkit_survival.cox_folds import SortedDesign

_CELLS = 2**20  # sets times rows in one batch


class CoxSearch:
    """Iterates all candidates together, from the current model.

    Args:
        is_free: False for the constant column, which has no coefficient.
        one_by_one: Fits whatever cannot be done so: aliased, separated or stubborn sets.
    """

    def __init__(self, design: SortedDesign, is_free: Array, one_by_one: ColumnSearch) -> None:
        self._design, self._is_free, self._one_by_one = design, is_free, one_by_one
        self._fits: dict[tuple[int, ...], Array] = {}  # the last call's coefficients, by set
        self._squares = np.einsum("np,np->p", design.matrix, design.matrix)
        self._move_to(np.zeros(len(is_free)))

    def _move_to(self, coefficients: Array) -> None:
        self._centre = coefficients
        with np.errstate(all="ignore"):
            self._score, self._information = self._design.derivatives(coefficients)

    def _whitener(self, mask: Array) -> Array | None:
        """For these columns, with zeros for the others; None if they are nearly aliased."""
        information = self._information[np.ix_(mask, mask)]
        # A column that is constant within strata has only rounding error for information.
        if not (mask.any() and (information.diagonal() > 1e-8 * self._squares[mask]).all()):
            return None
        if (own := whiten(information)) is None or inflation(information, own) > 1e6:
            return None
        whitener = np.zeros((len(mask), len(own)))
        whitener[mask] = own
        return whitener

    def _mask(self, columns: Sequence[int]) -> Array:
        return np.isin(np.arange(len(self._is_free)), columns) & self._is_free

    def rise_bounds(self, columns: Sequence[int], drops: Sequence[Sequence[int]]) -> Array | None:
        """See `kit.rise_bounds`. The information changes with the range of the rows' moves."""
        if (coefficients := self._fits.get(tuple(columns))) is None:
            return None
        self._move_to(coefficients)
        if (whitener := self._whitener(self._mask(columns))) is None:
            return None
        longest = 2 * np.sqrt(squared_norms(self._design.matrix, whitener).max())
        return rise_bounds(coefficients, whitener @ whitener.T, longest, drops)

    def __call__(self, sets: Sequence[Sequence[int]]) -> tuple[Array, Array]:
        deviances, self._fits = np.full(len(sets), np.nan), {}
        for part in blocks(len(sets), len(self._design.matrix) + len(self._is_free) ** 2, _CELLS):
            with np.errstate(all="ignore"):
                deviances[part] = self._together(sets[part])
        ranks, left = np.array([len(each) for each in sets]), np.flatnonzero(np.isnan(deviances))
        if len(left):
            deviances[left], ranks[left] = self._one_by_one([sets[each] for each in left.tolist()])
        return deviances, ranks

    def _together(self, sets: Sequence[Sequence[int]]) -> Array:
        design, whiteners = self._design, [self._whitener(self._mask(each)) for each in sets]
        none = np.zeros(self._information.shape)
        inverses = np.array([none if each is None else each @ each.T for each in whiteners])

        def score(coefficients: Array, _: Array) -> Array:
            eta = design.linear(coefficients)
            return design.sets.residuals(eta, np.ones(eta.shape)) @ design.matrix

        coefficients, converged = solve_together(
            score,
            lambda vectors, which: np.einsum("mpq,mq->mp", inverses[which], vectors),
            inverses @ (self._score + self._information @ self._centre),
            skip=np.array([each is None for each in whiteners]),
            tolerance=3e-5,  # the deviance's error is its square
        )
        eta = design.linear(coefficients)
        deviances = -2 * design.sets.log_likelihoods(eta, np.ones(eta.shape))
        converged &= np.isfinite(deviances)
        fits = zip(sets, coefficients, converged, strict=True)
        self._fits |= {tuple(columns): found for columns, found, is_done in fits if is_done}
        return np.where(converged, deviances, np.nan)
