"""Two ways to factor ``M`` whole, given its values on the entries of a `Crossing`."""

from collections.abc import Sequence
from functools import cached_property, partial
from threading import Lock
from typing import Any

import numpy as np
import qdldl
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import spilu

from cvkit.kit import Array, listing
from cvkit_mixed.engine import kernels
from cvkit_mixed.engine.crossing import Crossing, Factoriser, Factors
from cvkit_mixed.engine.grouping import Grouping

MOST_FILL = 100_000_000  # as for 14,000 levels crossed at random, which take gigabytes
_DENSE_SPEED = 100  # the dense operations that take as long as a sparse one
_FACTORING = Lock()  # a qdldl solver holds its latest factors, and threads may share a fit


class SparseLDL(Factoriser):
    """qdldl's factorisation, in an order that makes little fill.

    Attributes:
        pattern: The starts and the rows of the factor's columns.
        order: The order of elimination.
    """

    def __init__(self, crossing: Crossing) -> None:
        self._crossing, self._upper = crossing, sparse.csc_matrix(crossing.upper)
        self._entries = self._upper.data - 1
        self._upper.data = (crossing.rows == crossing.columns)[self._entries].astype(float)
        triangle, _, order = self._solver.factors()
        self.pattern = kernels.pattern_of(triangle.indptr, triangle.indices)
        self.order = order.astype(np.uint32)
        self.cells = triangle.nnz

    @cached_property
    def _solver(self) -> Any:
        return qdldl.Solver(self._upper, upper=True)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_solver"}

    def __call__(self, values: Array) -> Factors:
        with _FACTORING:
            solver, matrix = self._solver, sparse.csc_matrix(self._upper)
            matrix.data = values.take(self._entries)
            solver.update(matrix, upper=True)
            triangle, pivots, _ = solver.factors()
        parts = *self.pattern, triangle.data, pivots
        return Factors(
            np.log(pivots).sum(),
            partial(kernels.solve, *parts, self.order),
            partial(self._inverse, *parts),
        )

    def _inverse(self, *parts: Array) -> Array:
        return kernels.selected_inverse(*parts).take(self._in_inverse)

    @cached_property
    def _in_inverse(self) -> Array:
        """Where each stored value lies in the result of `kernels.selected_inverse`."""
        (starts, rows), size, position = self.pattern, len(self.order), np.argsort(self.order)
        ends = position[self._crossing.rows], position[self._crossing.columns]
        column, row = np.minimum(*ends), np.maximum(*ends)
        keys = np.arange(size).repeat(np.diff(starts)) * size + rows
        return np.where(row == column, len(keys) + row, keys.searchsorted(column * size + row))


def check_fill(crossing: Crossing, groupings: Sequence[Grouping]) -> None:
    """Refuse a system whose factor would be too large, without making it.

    qdldl gives its order only with the factor, so SuperLU's COLAMD stands in. That orders the
    columns of ``B`` for a sparse factor of ``B'B``. Here ``B = [[I, Z], [0, I]]``, whose incomplete
    factorisation costs nothing.
    """
    n, pairs = len(groupings[0].codes), zip(crossing.slots, groupings, strict=True)
    slots = np.hstack([places[each.codes] for places, each in pairs])
    rows, size = np.arange(n).repeat(slots.shape[1]), n + crossing.size
    ends = rows.astype(np.int32), (n + slots.ravel()).astype(np.int32)
    B = sparse.eye(size, format="csc") + sparse.csc_matrix((np.ones(len(rows)), ends), (size, size))
    position = spilu(B, drop_tol=1, fill_factor=1, diag_pivot_thresh=0, panel_size=1).perm_c
    order = np.argsort(position[n:])
    matrix = crossing.matrix(np.ones(crossing.n_entries))[order][:, order]
    if kernels.fill_of_rows(matrix.indptr, matrix.indices, MOST_FILL).sum() > MOST_FILL:
        factors = listing([f"{each.name} ({each.levels:,} levels)" for each in groupings])
        raise ValueError(
            f"The factors {factors} cross so widely that the equations for their effects would "
            f"fill more than {MOST_FILL:,} entries, which is the limit. Merge or drop the rarest "
            "levels, drop a factor or its slopes, or fit a sample of the levels."
        )


def by_fill(crossing: Crossing) -> Factoriser:
    """qdldl's factorisation, unless its last columns are so full that LAPACK should take them."""
    plan = SparseLDL(crossing)
    sparse_work = np.append(0, np.cumsum(np.diff(plan.pattern[0]) ** 2.0))
    work = _DENSE_SPEED * sparse_work + np.arange(crossing.size, -1, -1) ** 3.0
    cut = int(work.argmin())
    return DenseRemainder(crossing, cut, plan) if 2 * work[cut] < work[-1] else plan


class DenseRemainder(Factoriser):
    """The first rows are eliminated one by one, and LAPACK factors what remains as a dense matrix.

    Args:
        crossing: The pattern.
        n_leading: How many rows to eliminate.
        plan: Gives their order and their fill. Without it, they must not meet each other.
    """

    def __init__(self, crossing: Crossing, n_leading: int, plan: SparseLDL | None = None) -> None:
        size = crossing.size
        self._n_leading, self.cells = n_leading, (size - n_leading) ** 2
        self._order = np.arange(size) if plan is None else plan.order.astype(np.intp)
        self._position = np.argsort(self._order)
        ends = self._position[crossing.rows], self._position[crossing.columns]
        keys = np.minimum(*ends) * size + np.maximum(*ends)
        if plan is not None:
            starts, rows = plan.pattern
            firsts = np.arange(n_leading).repeat(np.diff(starts[: n_leading + 1]))
            keys = np.append(keys, firsts * size + rows[: len(firsts)])
        keys, places = np.unique(keys, return_inverse=True)
        self._in_upper = places[: crossing.n_entries]
        self._pattern = kernels.pattern_of(
            keys.searchsorted(np.arange(size + 1) * size), keys % size
        )

    def __call__(self, values: Array) -> Factors:
        upper = np.zeros(len(self._pattern[1]))
        upper[self._in_upper] = values
        parts = *self._pattern, upper, self._n_leading
        # Transposed, the upper triangle is the lower one that LAPACK works on in place.
        schur = kernels.schur_complement(*parts).T
        factor, failed = lapack.dpotrf(schur, lower=True, overwrite_a=True, clean=False)
        pivots = upper[self._pattern[0][: self._n_leading]]
        determinant = np.log(pivots).sum() + 2 * np.log(factor.diagonal()).sum()
        return Factors(
            np.nan if failed else determinant,
            partial(self._solve, parts, factor),
            partial(self._inverse, parts, factor),
        )

    def _solve(self, parts: tuple[Any, ...], factor: Array, vectors: Array) -> Array:
        solutions = kernels.eliminated(*parts, vectors.take(self._order, axis=1))
        remainder = solutions[:, self._n_leading :]
        remainder[...] = lapack.dpotrs(factor, remainder.T, lower=True)[0].T
        return kernels.substituted(*parts, solutions).take(self._position, axis=1)

    def _inverse(self, parts: tuple[Any, ...], factor: Array) -> Array:
        inverse = lapack.dpotri(factor, lower=True)[0].T
        return kernels.inverse_from_remainder(*parts, inverse).take(self._in_upper)
