"""Leave-one-out for a large GLM, by a series with a bound on its error.

Take coordinates in which the information is the identity. Let ``z`` be a row, ``l = z'z``,
``s`` its score, ``c`` its curvature and ``g = 1 / (1 - c l)``. Without the row, the
coefficients change by

    d1 = -g s z
    d2 = (I + g c z z') t (g s)^2 / 2,    t = sum_j s2_j (z_j'z)^2 z_j

and by terms of third order. ``s2`` is the score's second derivative, and the sum runs over the
other rows. It comes from a tensor that is made once, so no row needs a pass over the data.
"""

from dataclasses import dataclass

import numpy as np

from cvkit.builtin.statsmodels.glm_rows import GLMRows
from cvkit.kit import Array, Estimate, blocks, gram, pair_products, take_rows, whiten

_TOLERANCE = 4e-7  # on the mean: relative below 1, absolute up to 100
_SAFETY = 2  # covers the orders beyond the third, given that each is at most a tenth of the last
_OUTLIERS = 64


@dataclass(frozen=True, eq=False)
class Series:
    X: Array
    coefficients: Array
    whitener: Array
    derivatives: tuple[Array, Array, Array]  # each row's s, c and s2
    tensor: Array  # (p, pairs of p)
    third: float  # the largest eigenvalue of sum_j |s3_j| z_j z_j'
    outliers: Array  # the longest rows
    longest_other: float
    allowed: Array  # each row's tolerance, on the linear predictor
    reach: float  # how far any linear predictor may move for the series to be trusted

    @staticmethod
    def pays(n: int, p: int) -> bool:
        """Whether the tensor costs less than iterating every row would."""
        return n > 1500 and p**3 < n * (2 * p + 150) and p <= 300

    @classmethod
    def of(cls, rows: GLMRows, X: Array, estimate: Estimate) -> "Series | None":
        eta, family = estimate.state.eta, rows.family
        step = 50 * family.step(eta)
        with np.errstate(all="ignore"):
            far_low, low, score, high, far_high = (
                rows.scores(eta + k * step, slice(None)) for k in range(-2, 3)
            )
            curvature = (8 * (low - high) + far_high - far_low) / (12 * step)
            second = (high - 2 * score + low) / step**2
            third = abs(far_high - 2 * high + 2 * low - far_low) / (2 * step**3)
            mean = family.mean(eta)
            allowed = _TOLERANCE * np.minimum(abs(mean), np.maximum(1, abs(mean) / 100))
            allowed /= abs(family.slope(eta, mean))
        if not np.isfinite(third).all() or (whitener := whiten(gram(X, curvature))) is None:
            return None
        p = X.shape[1]
        tensor, lengths = np.zeros((p, p * (p + 1) // 2)), np.empty(len(X))
        for block in _blocks(len(X), p):
            z = whitener.T @ X[block].T
            lengths[block] = np.einsum("pn,pn->n", z, z)
            tensor += (z * second[block]) @ pair_products(z).T
        tensor *= 2 - np.eye(p)[np.triu_indices(p)]
        # A third derivative that passes through zero at the fit is still felt beside it.
        felt = third + 0.05 * abs(second) / (200 * step)
        largest = np.linalg.eigvalsh(whitener.T @ gram(X, felt) @ whitener)[-1]
        *longest, other = np.argpartition(-lengths, _OUTLIERS)[: _OUTLIERS + 1]
        reach = 20 * float(np.min(step))
        return cls(
            X, estimate.coefficients, whitener, (score, curvature, second), tensor, largest,
            X[longest] @ whitener, np.sqrt(lengths[other]), allowed, reach,
        )  # fmt: skip

    def leave_out(self, rows: Array) -> tuple[Array, Array]:
        """The coefficients without each row, and whether its own prediction is within tolerance."""
        changes, settled = np.empty((len(rows), self.X.shape[1])), np.empty(len(rows), dtype=bool)
        for part in _blocks(len(rows), self.X.shape[1]):
            changes[part], settled[part] = self._expand(rows[part])
        return self.coefficients + changes @ self.whitener.T, settled

    def _expand(self, rows: Array) -> tuple[Array, Array]:
        z = self.whitener.T @ take_rows(self.X, rows).T
        score, curvature, second = (each[rows] for each in self.derivatives)
        length = np.einsum("pn,pn->n", z, z)
        growth = 1 / (1 - curvature * length)
        influence = growth * score
        second_order = self.tensor @ pair_products(z) - second * length**2 * z
        along = np.einsum("pn,pn->n", z, second_order)
        change = -influence * z + influence**2 / 2 * (second_order + growth * curvature * along * z)

        # No other row's inner product with z exceeds this.
        overlap = np.maximum(
            abs(self.outliers @ z).max(axis=0), self.longest_other * np.sqrt(length)
        )
        cubic = (
            self.third * overlap**2 * length / 6
            + growth * np.einsum("pn,pn->n", second_order, second_order) / 2
        )
        trusted = (growth > 0) & (growth < 2) & (abs(influence) * overlap < self.reach)
        settled = trusted & (_SAFETY * growth * abs(influence) ** 3 * cubic < self.allowed[rows])
        return np.where(trusted, change, 0).T, settled


def _blocks(n: int, p: int) -> list[slice]:
    return list(blocks(n, min(p * p // 2, 2**10), 2**17))
