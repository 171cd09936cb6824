"""The linear mixed model with one grouping factor, by QR, for very uneven weights.

PQL's first step can overshoot a large count by a factor of 1e20, and its row's weight follows.
Cross-products then lose every digit. Let a level's weighted rows ``[Z T]`` have the triangular
factor ``[[R1, R2], [0, R3]]``, and let ``C'C = I + R1 L L' R1'``. The level adds ``log det C'C`` to
the deviance, and the rows ``R3`` and ``inv(C') R2`` to a least-squares problem in ``T = [X y]``.
"""

from typing import Any, NamedTuple

import numpy as np

from cvkit import Folds
from cvkit.kit import Array
from cvkit_mixed.kit import Objective, RandomDesign, inverse_of


class FixedEffects(NamedTuple):
    """The coefficients, the residual variance, and the inverse of ``X' inv(V) X``."""

    coefficients: Array
    scale: Array
    unscaled: Array


class UnevenSolution(NamedTuple):
    """The models at given parameters, in the terms of `LinearSolution`."""

    deviance: Array
    gradient: Array
    profile: FixedEffects
    effects: Array


class UnevenObjective(Objective):
    """The deviance by maximum likelihood, for an (n, m) response and weights."""

    def __init__(
        self, design: RandomDesign, X: Array, response: Array, weights: Array, counts: Array
    ) -> None:
        self.design, self.m, self._counts = design, len(counts), counts
        leader, q = design.leader, design.leader.width
        shared = np.tile(np.hstack([leader.columns, X]), (self.m, 1, 1))
        rows = np.dstack([shared, response.T]) * np.sqrt(weights.T)[..., None]
        levels = np.stack(
            [_triangle(rows[:, members]) for members in Folds.from_codes(leader.codes)], 1
        )
        self._random, self._mixed = levels[..., :q, :q], levels[..., :q, q:]
        self._within = _triangle(levels[..., q:, q:].reshape(self.m, -1, X.shape[1] + 1))

    def solution(self, parameters: Array, folds: Array | None = None) -> UnevenSolution:
        """The model of some training sets, by default all."""
        folds = np.arange(self.m) if folds is None else folds
        m, root, random = len(folds), self.design.roots(parameters)[0], self._random[folds]
        identity = np.broadcast_to(np.eye(root.shape[1]), random.shape)
        C = _triangle(np.concatenate([(random @ root[:, None]).mT, identity], axis=2))
        Z, T = np.linalg.solve(C.mT, random), np.linalg.solve(C.mT, self._mixed[folds])
        R = _triangle(np.hstack([self._within[folds], T.reshape(m, -1, T.shape[-1])]))
        inverse = inverse_of(R[:, :-1, :-1])
        coefficients = np.einsum("mij,mj->mi", inverse, R[:, :-1, -1])
        scale = R[:, -1, -1] ** 2 / self._counts[folds]
        log_determinant = 2 * np.log(abs(np.einsum("mgaa->mga", C))).sum(axis=(1, 2))

        # With a = Z' inv(V) e for each level, the gradient is 2 sum(Z' inv(V) Z - a a' / scale) L.
        residuals = T[..., -1] - np.einsum("mgap,mp->mga", T[..., :-1], coefficients)
        totals = np.einsum("mgab,mga->mbg", Z, residuals)
        in_covariance = (Z.mT @ Z).sum(axis=1) - totals @ totals.mT / scale[:, None, None]
        return UnevenSolution(
            log_determinant + self._counts[folds] * np.log(scale),
            self.design.parameter_gradient([2 * in_covariance @ root], parameters),
            FixedEffects(coefficients, scale, inverse @ inverse.mT),
            (root @ root.mT @ totals).reshape(m, 1, -1),
        )

    def __call__(self, parameters: Array, folds: Array) -> tuple[Array, Array]:
        return self.solution(parameters, folds)[:2]


def _triangle(rows: Array) -> Array:
    """Each square ``R``. The largest rows go first, so that small ones keep digits."""
    order = np.argsort(-abs(rows).max(axis=-1), axis=-1)
    R: Any = np.linalg.qr(np.take_along_axis(rows, order[..., None], axis=-2), mode="r")
    square = np.zeros((*rows.shape[:-2], rows.shape[-1], rows.shape[-1]))
    square[..., : R.shape[-2], :] = R
    return square
