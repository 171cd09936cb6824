"""Two ways to factor ``M`` whole, given its values on the entries of a `Crossing`."""

from functools import cached_property, partial
from threading import Lock
from typing import Any

import numpy as np
import qdldl
from scipy import sparse
from scipy.linalg import lapack

from cvkit.kit import Array
from cvkit_mixed.engine import kernels
from cvkit_mixed.engine.crossing import Crossing, Factoriser, Factors

_FACTORING = Lock()  # a qdldl solver holds its latest factors, and threads may share a fit


class SparseLDL(Factoriser):
    """qdldl's factorisation, in an order that makes little fill.

    Attributes:
        pattern: The starts and the rows of the factor's columns.
        order: The order of elimination.
        work: The sum of the squared lengths of those columns.
    """

    def __init__(self, crossing: Crossing) -> None:
        self._crossing, self._upper = crossing, sparse.csc_matrix(crossing.upper)
        self._entries = self._upper.data - 1
        self._upper.data = (crossing.rows == crossing.columns)[self._entries].astype(float)
        triangle, _, order = self._solver.factors()
        self.pattern, self.order = kernels.pattern_of(triangle), order.astype(np.uint32)
        self.cells = triangle.nnz
        self.work = float(np.sum(np.diff(self.pattern[0]) ** 2))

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


class DenseRemainder(Factoriser):
    """For ``M = [[A, B], [B', D]]`` with ``A`` diagonal: LAPACK factors ``D - B' inv(A) B``."""

    def __init__(self, crossing: Crossing, n_leading: int) -> None:
        upper = sparse.csr_array(crossing.upper)
        self._pattern, self._entries = kernels.pattern_of(upper), upper.data - 1
        self._n_leading, self.cells = n_leading, (crossing.size - n_leading) ** 2
        keys = (
            np.arange(crossing.size).repeat(np.diff(upper.indptr)) * crossing.size + upper.indices
        )
        ends = crossing.rows, crossing.columns
        self._in_upper = keys.searchsorted(np.minimum(*ends) * crossing.size + np.maximum(*ends))

    def __call__(self, values: Array) -> Factors:
        parts = *self._pattern, values.take(self._entries), self._n_leading
        pivots = parts[2][parts[0][: self._n_leading]]
        # Transposed, the upper triangle is the lower one that LAPACK works on in place.
        schur = kernels.schur_complement(*parts).T
        factor, failed = lapack.dpotrf(schur, lower=True, overwrite_a=True, clean=False)
        determinant = np.log(pivots).sum() + 2 * np.log(factor.diagonal()).sum()
        return Factors(
            np.nan if failed else determinant,
            partial(self._solve, parts, factor),
            partial(self._inverse, parts, factor),
        )

    def _solve(self, parts: tuple[Any, ...], factor: Array, vectors: Array) -> Array:
        solutions = kernels.eliminated(*parts, vectors)
        remainder = solutions[:, self._n_leading :]
        remainder[...] = lapack.dpotrs(factor, remainder.T, lower=True)[0].T
        return kernels.substituted(*parts, solutions)

    def _inverse(self, parts: tuple[Any, ...], factor: Array) -> Array:
        inverse = lapack.dpotri(factor, lower=True)[0].T
        return kernels.inverse_from_remainder(*parts, inverse).take(self._in_upper)
