"""Fitting a GLM to many sets of columns at once, for stepwise selection."""

from collections.abc import Sequence

import numpy as np

from cvkit.builtin.statsmodels.glm_rows import GLMRows
from cvkit.kit import (
    Array,
    ColumnSearch,
    blocks,
    gram,
    inflation,
    rise_bounds,
    solve_together,
    squared_norms,
    whiten,
)

_MOST_SETS = 64


class GLMSearch:
    """Iterates all candidates together, from the best model of the previous call.

    Args:
        one_by_one: Fits whatever cannot be done so: aliased, separated or stubborn sets.
    """

    def __init__(self, rows: GLMRows, X: Array, one_by_one: ColumnSearch) -> None:
        self._rows, self._X, self._one_by_one = rows, X, one_by_one
        with np.errstate(all="ignore"):
            self._eta = rows.family.native.link(rows.family.native.starting_mu(rows.y))
        self._fits: dict[tuple[int, ...], Array] = {}  # the last call's coefficients, by set

    def __call__(self, sets: Sequence[Sequence[int]]) -> tuple[Array, Array]:
        masks = np.zeros((len(sets), self._X.shape[1]), dtype=bool)
        for mask, columns in zip(masks, sets, strict=True):
            mask[columns] = True
        deviances, coefficients = np.empty(len(sets)), np.zeros(masks.shape)
        # Each set has a matrix over all the columns that its batch uses.
        widest = min(masks.any(axis=0).sum(), masks.sum(axis=1).max() + _MOST_SETS)
        with np.errstate(all="ignore"):
            for part in blocks(len(sets), max(widest**2, 2**21 // _MOST_SETS), 2**21):
                used = masks[part].any(axis=0)
                deviances[part], coefficients[part, used] = self._together(
                    self._X[:, used], masks[part][:, used]
                )
        fits = zip(sets, coefficients, np.isfinite(deviances), strict=True)
        self._fits = {tuple(columns): found for columns, found, converged in fits if converged}
        ranks, left = masks.sum(axis=1), (~np.isfinite(deviances)).nonzero()[0]
        if len(left):
            deviances[left], ranks[left] = self._one_by_one([sets[each] for each in left.tolist()])
        return deviances, ranks

    def rise_bounds(self, columns: Sequence[int], drops: Sequence[Sequence[int]]) -> Array | None:
        """See `kit.rise_bounds`. None unless the set was just fitted, and the family allows."""
        rows, coefficients = self._rows, self._fits.get(tuple(columns))
        if coefficients is None or not rows.family.self_concordant:
            return None
        self._eta, X = rows.etas(coefficients, self._X, slice(None)), self._X[:, columns]
        information = gram(X, rows.weigh(rows.family.fisher(self._eta)))
        if (whitener := whiten(information)) is None or inflation(information, whitener) > 1e8:
            return None
        covariance = np.zeros((len(coefficients),) * 2)
        covariance[np.ix_(columns, columns)] = whitener @ whitener.T
        longest = np.sqrt(squared_norms(X, whitener).max())
        return rise_bounds(coefficients, covariance, longest, drops)

    def _together(self, X: Array, masks: Array) -> tuple[Array, Array]:
        rows, eta = self._rows, self._eta
        weights = rows.weigh(rows.family.fisher(eta))
        information = gram(X, weights)
        whitener = whiten(information) if np.isfinite(information).all() else None
        if whitener is None or not masks.size or inflation(information, whitener) > 1e8:
            return np.full(len(masks), np.nan), np.zeros(masks.shape)
        both = masks[:, :, None] & masks[:, None, :]
        scales = np.outer(*[information.diagonal() ** -0.5] * 2)
        inverses = (
            np.linalg.inv(np.where(both, information * scales, np.eye(X.shape[1]))) * both * scales
        )
        working = weights * (eta - rows.per_row("offset", default=0)) + rows.scores(
            eta.copy(), slice(None)
        )

        def score(coefficients: Array, sets: Array) -> Array:
            pieces = blocks(len(X), max(len(sets), 16))
            return masks[sets] * sum(
                rows.scores(rows.etas(coefficients, X, b), b) @ X[b] for b in pieces
            )

        coefficients, converged = solve_together(
            score,
            lambda vectors, sets: np.einsum("mpq,mq->mp", inverses[sets], vectors),
            inverses @ (working @ X),
            dispersion=rows.precision_scale(eta),
            tolerance=3e-5,  # the deviance's error is its square
            most_passes=60,
        )
        everything = slice(None)
        log_likelihoods = [
            rows.profile_log_likelihood(rows.etas(coefficients[part], X, everything))
            for part in blocks(len(masks), len(X))
        ]
        deviances = np.where(converged, -2 * np.concatenate(log_likelihoods), np.nan)
        if np.isfinite(deviances).any():
            self._eta = rows.etas(coefficients[np.nanargmin(deviances)], X, everything)
        return deviances, coefficients
