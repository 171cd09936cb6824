"""Fitting a concave likelihood to many sets of a design's columns at once, for `Stepwise`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cvkit.common.arrays import Array, blocks
from cvkit.contract.design import ColumnSearch
from cvkit.numerics.basis import inflation, whiten
from cvkit.numerics.newton import solve_together
from cvkit.numerics.products import squared_norms

_MOST_SETS = 64  # in a batch, each of which has a matrix over all the columns that the batch uses
_SLACK = 1e-3  # in standard errors: far more than an iteration leaves


class _Expansion(NamedTuple):
    """The log-likelihood of some columns, as a quadratic."""

    used: Array
    information: Array
    target: Array


class IteratedSearch(ABC):
    """A `ColumnSearch` that iterates all sets together, from the best fit of the last call.

    Each method that a subclass gives takes ``X``, some of the design's columns.

    Args:
        matrix: The design.
        one_by_one: Fits whatever cannot be done so: aliased, separated or stubborn sets.
        is_free: False for a column with no coefficient, such as the constant in Cox's model.

    Attributes:
        bend: If set, moving no row's linear predictor by more than ``t`` changes the information
            by a factor of at most ``exp(bend * t)``. Most sets then need no fit.
        most_inflation: The variance inflation past which sets are fitted one by one.
    """

    bend: float | None = None
    most_inflation: float = 1e8

    def __init__(
        self, matrix: Array, one_by_one: ColumnSearch, is_free: Array | None = None
    ) -> None:
        self._matrix, self._one_by_one = matrix, one_by_one
        self._is_free = np.ones(matrix.shape[1], dtype=bool) if is_free is None else is_free
        self._fits: dict[tuple[int, ...], Array] = {}  # the last call's coefficients, by set
        self._centre: Array | None = None
        self._linear: Array | None = None
        self._expansion: _Expansion | None = None

    @abstractmethod
    def expand(self, X: Array, linear: Array | None) -> tuple[Array, Array]:
        """The information, and its product with the coefficients that one Newton step reaches.

        ``linear`` is the linear predictor without any offset, or None for a fresh start.
        """

    @abstractmethod
    def scores(self, X: Array, coefficients: Array) -> Array:
        """The gradient at each row of ``coefficients``."""

    @abstractmethod
    def log_likelihoods(self, X: Array, coefficients: Array) -> Array:
        """The log-likelihood at each row of ``coefficients``."""

    def dispersion(self, linear: Array | None) -> float:
        """What the log-likelihood must be divided by to be on its true scale."""
        return 1.0

    def __call__(self, sets: Sequence[Sequence[int]]) -> tuple[Array, Array]:
        masks = np.zeros((len(sets), self._matrix.shape[1]), dtype=bool)
        for mask, columns in zip(masks, sets, strict=True):
            mask[columns] = True
        ranks, masks = masks.sum(axis=1), masks & self._is_free
        deviances, coefficients = np.empty(len(sets)), np.zeros(masks.shape)
        widest = min(masks.any(axis=0).sum(), ranks.max() + _MOST_SETS)
        cells = max(widest**2, len(self._matrix), 2**21 // _MOST_SETS)
        with np.errstate(all="ignore"):
            for part in blocks(len(sets), cells, 2**21):
                used = np.asarray(masks[part].any(axis=0))
                deviances[part], coefficients[part, used] = self._together(
                    used, masks[part][:, used]
                )
        converged = np.isfinite(deviances)
        fits = zip(map(tuple, sets), coefficients, converged, strict=True)
        self._fits = {columns: found for columns, found, is_done in fits if is_done}
        if converged.any():
            best = int(np.where(converged, deviances, np.inf).argmin())
            self._move_to(self._fits[tuple(sets[best])])
        if len(left := (~converged).nonzero()[0]):
            deviances[left], ranks[left] = self._one_by_one([sets[each] for each in left.tolist()])
        return deviances, ranks

    def _move_to(self, coefficients: Array) -> None:
        if coefficients is not self._centre:
            self._centre, self._linear = coefficients, self._matrix @ coefficients
            self._expansion = None

    def _expanded(self, used: Array, X: Array) -> tuple[Array, Array, Array] | None:
        """`expand` at the centre, and the whitener; None if the columns are nearly aliased."""
        if self._expansion is None or (used > self._expansion.used).any():
            self._expansion = _Expansion(used, *self.expand(X, self._linear))
        known, information, target = self._expansion
        information, target = information[used[known]][:, used[known]], target[used[known]]
        whitener = whiten(information) if used.any() and np.isfinite(information).all() else None
        if whitener is None or inflation(information, whitener) > self.most_inflation:
            return None
        return information, target, whitener

    def _together(self, used: Array, masks: Array) -> tuple[Array, Array]:
        X = self._matrix[:, used]
        if (expanded := self._expanded(used, X)) is None:
            return np.full(len(masks), np.nan), np.zeros(masks.shape)
        information, target, whitener = expanded
        if masks.all():
            inverses = np.broadcast_to(whitener @ whitener.T, (len(masks), *whitener.shape))
        else:
            both = masks[:, :, None] & masks[:, None, :]
            scales = np.outer(*[information.diagonal() ** -0.5] * 2)
            padded = np.where(both, information * scales, np.eye(len(target)))
            inverses = np.linalg.inv(padded) * both * scales
        coefficients, converged = solve_together(
            lambda coefficients, sets: masks[sets] * self.scores(X, coefficients),
            lambda vectors, sets: np.einsum("mpq,mq->mp", inverses[sets], vectors),
            inverses @ target,
            dispersion=self.dispersion(self._linear),
            tolerance=3e-5,  # the deviance's error is its square
            most_passes=60,
        )
        return np.where(converged, -2 * self.log_likelihoods(X, coefficients), np.nan), coefficients

    def rise_bounds(self, columns: Sequence[int], drops: Sequence[Sequence[int]]) -> Array | None:
        """(2, drops): the least and most that the deviance can rise when each set is dropped.

        A step of one standard error moves no row by more than the root of the largest leverage.
        With ``W`` the Wald statistic and ``m`` that move times ``bend * sqrt(W)``, the rise is
        between ``W f(-m)`` and ``W f(m)``, where ``f(m) = 2 (exp(m) - m - 1) / m^2``. The bounds
        are None unless ``columns`` were just fitted.
        """
        if self.bend is None or (coefficients := self._fits.get(tuple(columns))) is None:
            return None
        self._move_to(coefficients)
        used = np.zeros(len(coefficients), dtype=bool)
        used[columns] = self._is_free[columns]
        X = self._matrix[:, used]
        with np.errstate(all="ignore"):
            if (expanded := self._expanded(used, X)) is None:
                return None
            root = np.zeros((len(used), X.shape[1]))
            root[used] = expanded[2]
            signs = np.array([[-1], [1]])
            distances = np.sqrt(_wald(coefficients, root, drops)) + _SLACK * signs
            distances = distances.clip(_SLACK / 100)
            moves = self.bend * np.sqrt(squared_norms(X, expanded[2]).max()) * distances * signs
            return 2 * distances**2 * (np.expm1(moves) - moves) / moves**2 + _SLACK * signs


def _wald(coefficients: Array, root: Array, drops: Sequence[Sequence[int]]) -> Array:
    """The Wald statistic of each set of coefficients, whose covariance is ``root @ root.T``."""
    first = [each[0] for each in drops]
    wald = coefficients[first] ** 2 / np.vecdot(root, root)[first]
    for place, each in enumerate(drops):
        if len(each) > 1:
            own, rows = coefficients[list(each)], root[list(each)]
            wald[place] = own @ np.linalg.solve(rows @ rows.T, own)
    return wald
