"""Choosing a solver. Wide ridge is turned into a narrow problem, and chooses again."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import cvkit
from cvkit.kit import Array
from cvkit_elastic_net.iterated import Iterated
from cvkit_elastic_net.least_squares import LeastSquares
from cvkit_elastic_net.problem import NullModel, Penalties, Problem, Solver

# Beyond these numbers of columns, most cross-products would never be used.
_MOST_COLUMNS, _MOST_COLUMNS_IF_WIDE = 2000, 300


def solver_for(problem: Problem, l1_ratio: float) -> Solver:
    """The quickest solver. They all give the same paths."""
    if problem.is_wide and l1_ratio == 0:
        return WideRidge(problem)
    most = _MOST_COLUMNS_IF_WIDE if problem.is_wide else _MOST_COLUMNS
    if problem.is_least_squares and problem.X.shape[1] <= most:
        return LeastSquares(problem)
    return Iterated(problem)


class WideRidge:
    """A `Solver` for ridge with more columns than rows.

    With standardised columns ``Z = U S V'``, the slopes lie in the span of ``V``, and rotating
    them leaves the penalty alone. So it is enough to solve for the columns ``U S``.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def null_model(self) -> NullModel:
        return Iterated(self._problem).null_model()

    def paths(self, penalties: Penalties, folds: cvkit.Folds | None = None) -> Iterator[Array]:
        whole = self._problem
        yield _rotated_path(whole.on_rows(np.arange(len(whole.y))), penalties)
        if folds is not None:
            for split in range(len(folds)):
                yield _rotated_path(whole.on_rows(folds.train(split)), penalties)


def _rotated_path(problem: Problem, penalties: Penalties) -> Array:
    Z, free = problem.X - problem.means, np.flatnonzero(problem.penalised == 0)
    inverse_scales = problem.inverse_scales(problem.means, problem.variances)
    if problem.intercept is None:
        Z += problem.means
    else:
        Z[:, problem.intercept] = inverse_scales[problem.intercept] = 1
    Z *= inverse_scales
    free_columns = Z[:, free]
    Z[:, free] = 0
    squares, U = np.linalg.eigh(Z @ Z.T)
    spanned = squares > 1e-13 * squares[-1]  # the rest is rounding error
    U, singular = U[:, spanned], np.sqrt(squares[spanned])
    rotated = replace(
        problem,
        X=np.column_stack([free_columns, U * singular]),
        penalised=np.repeat([0.0, 1.0], [len(free), len(singular)]),
        intercept=None if problem.intercept is None else int(free.searchsorted(problem.intercept)),
        standardise=False,
    )
    solved = next(solver_for(rotated, 0.0).paths(penalties))
    path = (solved[:, len(free) :] / singular) @ U.T @ Z
    path[:, free] = solved[:, : len(free)]
    return problem.uncentred(path * inverse_scales, problem.means)
