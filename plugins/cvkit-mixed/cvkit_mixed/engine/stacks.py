"""Stacks of dense positive definite matrices."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from cvkit.kit import Array

_LOOP_FROM = 48  # from this size, LAPACK on each matrix beats numpy's routines for stacks


def inverse_of(matrices: Array) -> Array:
    """Invert a stack. A singular matrix gives NaN, and leaves the others alone."""
    try:
        return np.linalg.inv(matrices)
    except np.linalg.LinAlgError:
        singular = np.linalg.slogdet(matrices).sign == 0
        return np.linalg.inv(np.where(singular[..., None, None], np.nan, matrices))


def solve_each(matrices: Array, vectors: Array) -> Array:
    """Solve each matrix of a stack for its own vector."""
    return np.einsum("mij,mj->mi", inverse_of(matrices), vectors)


def diagonals(matrices: Array) -> Array:
    """A writable view of each matrix's diagonal."""
    return np.einsum("...ii->...i", matrices)


class Cholesky:
    """A factored stack, (k, r, r), which it may overwrite.

    Attributes:
        log_determinants: (k,), with NaN for a matrix that is not positive definite.
    """

    def __init__(self, matrices: Array) -> None:
        self._matrices = matrices
        self._small = matrices.shape[-1] < _LOOP_FROM
        if self._small:
            sign, size = np.linalg.slogdet(matrices)
            self.log_determinants = np.where(sign > 0, size, np.nan)
            return
        # Transposing a symmetric matrix gives LAPACK the order it can work on in place.
        self._factors, failures = zip(
            *(lapack.dpotrf(each.T, lower=True, overwrite_a=True) for each in matrices), strict=True
        )
        sizes = [2 * np.log(factor.diagonal()).sum() for factor in self._factors]
        self.log_determinants = np.where(failures, np.nan, sizes)

    def solve(self, vectors: Array) -> Array:
        """Solutions for (k, r, columns)."""
        if self._small:
            return self.inverse @ vectors
        pairs = zip(self._factors, vectors, strict=True)
        return np.array([lapack.dpotrs(factor, each, lower=True)[0] for factor, each in pairs])

    @cached_property
    def inverse(self) -> Array:
        """The inverses."""
        if self._small:
            return inverse_of(self._matrices)
        inverse = np.empty(self._matrices.shape)
        for whole, factor in zip(inverse, self._factors, strict=True):
            triangle = lapack.dpotri(factor, lower=True)[0]
            np.add(triangle, triangle.T, out=whole)
        diagonals(inverse)[...] /= 2
        return inverse
