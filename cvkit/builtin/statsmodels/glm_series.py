"""A GLM's score, and other totals over its rows, as series about the full fit."""

from collections.abc import Callable

import numpy as np

from cvkit import Folds
from cvkit.builtin.statsmodels.glm_rows import GLMRows
from cvkit.kit import (
    Array,
    Basis,
    Derivatives,
    Rows,
    Series,
    blocks,
    gram,
    own_products,
    squared_norms,
    whiten,
)

_TOLERANCE = 9e-7  # on the mean: relative below 1, absolute up to 100
_REACH = 20  # in steps of differencing: about a tenth of the scale on which the link bends


def _differences(
    function: Callable[[Array], Array], eta: Array, step: Array | float
) -> tuple[Array, ...]:
    """A function's value and two derivatives, and bounds on the second and third within reach."""
    far_low, low, value, high, far_high = (function(eta + k * step) for k in range(-2, 3))
    first = (8 * (high - low) - far_high + far_low) / (12 * step)
    second = (high - 2 * value + low) / step**2
    third = abs(far_high - 2 * high + 2 * low - far_low) / (2 * step**3)
    # A derivative that passes through zero at the fit is still felt beside it.
    reach = _REACH * step
    return value, first, second, abs(second) + third * reach, third + abs(second) / (200 * reach)


def score_series(rows: GLMRows, X: Array, eta: Array) -> Series | None:
    """None if the derivatives overflow or the observed information is not positive definite."""
    family, step = rows.family, 50 * rows.family.step(eta)
    _, slope, second, *bounds = _differences(lambda at: rows.scores(at, slice(None)), eta, step)
    if not np.isfinite(bounds).all() or (whitener := whiten(gram(X, -slope))) is None:
        return None
    mean = family.mean(eta)
    allowed = _TOLERANCE * np.minimum(abs(mean), np.maximum(1, abs(mean) / 100))
    derivatives = Derivatives(
        eta[None],
        rows.scores,
        lambda block, *predictors: second[block],
        contrasts=np.ones((1, 1)),
        curvatures=abs(slope),
        bends=lambda order, *predictors: bounds[order - 1],
        reach=_REACH * float(np.min(step)),
        allowed=allowed / abs(family.slope(eta, mean)),
    )
    return Series(X, whitener, whitener, derivatives)


class TotalSeries:
    """A total over rows when the coefficients move by ``d``: ``M + g'd + d'Gd / 2``.

    Args:
        parts: ``(eta, rows) -> terms``, where the last axis of ``eta`` runs over ``rows``.
    """

    def __init__(
        self, parts: Callable[[Array, Rows], Array], rows: GLMRows, basis: Basis, eta: Array
    ) -> None:
        X, step, whitener = basis.matrix, 50 * rows.family.step(eta), basis.whitener
        value, first, second, _, third = _differences(lambda at: parts(at, slice(None)), eta, step)
        self._parts, self._rows, self._basis, self._eta = parts, rows, basis, eta
        self._total, self._gradient, self._hessian = value.sum(), first @ X, gram(X, second)
        cubic = whitener.T @ gram(X, third) @ whitener
        self._third = np.linalg.eigvalsh(cubic)[-1] if np.isfinite(cubic).all() else np.inf
        self._longest = np.sqrt(squared_norms(X, whitener).max())
        self._reach = _REACH * np.min(step)

    def totals(self, changes: Array, folds: Folds | None = None) -> Array:
        """Over all rows, or over each split's training rows.

        Where the third order may reach 1e-7 of a total, that total is summed row by row.
        """
        X = self._basis.matrix
        totals = self._total + np.vecdot(changes, self._gradient + changes @ self._hessian / 2)
        if folds is not None:
            eta = self._eta[folds.rows] + own_products(X, folds, changes)
            totals -= folds.sums(self._parts(eta, folds.rows))
        size = np.sqrt(np.vecdot(changes, changes @ self._basis.gram))
        move = self._longest * size
        sound = (move < self._reach) & (self._third * move * size**2 / 6 < 1e-7 * totals)
        sound &= totals > 1e-4 * self._total  # else the subtraction has cancelled too many digits
        if len(rest := (~sound).nonzero()[0]):
            totals[rest] = exact_totals(self._parts, X, self._eta, changes[rest], folds, rest)
        return totals


def exact_totals(
    parts: Callable[[Array, Rows], Array],
    X: Array,
    eta: Array,
    changes: Array,
    folds: Folds | None,
    splits: Array | None = None,
) -> Array:
    """What `TotalSeries.totals` approximates, for some of the splits."""
    totals = np.zeros(len(changes))
    for block in blocks(len(X), min(len(changes), 2**10)):
        terms = parts(eta[block] + changes @ X[block].T, block)
        totals += (terms if folds is None else folds.weigh(terms, block, splits)).sum(axis=1)
    return totals
