"""How fit is traded against size.

Each penalty ranks models as ``RSS * scale + offset`` does, where both numbers depend only on
how many coefficients a model has. The search needs nothing else, and takes no logarithms.
"""

import math
from dataclasses import dataclass

import numpy as np

from cvkit.kit import Array


@dataclass(frozen=True)
class Criteria:
    """What the penalties need to know of one set of rows.

    Attributes:
        n: The number of rows with positive weight.
        tss: The RSS of the intercept alone, or of no column where there is no intercept.
        intercept: Whether there is one.
        variance: The residual variance given every column; NaN if they fit any response.
    """

    n: int
    tss: float
    intercept: bool
    variance: float

    def ranking(self, penalty: str | float, coefficients: Array) -> tuple[Array, Array]:
        """The scale and offset for each count. A model with no residual df scores infinity."""
        scale, offset = np.ones(len(coefficients)), np.zeros(len(coefficients))
        if penalty == "cp":
            offset = 2 * self.variance * coefficients
        elif penalty == "adjr2":
            scale /= np.maximum(self.n - coefficients, 1)
        else:
            exponent = self._per_coefficient(penalty) * (coefficients - coefficients[0]) / self.n
            scale = np.exp(np.minimum(exponent, 600))
        return np.where(coefficients < self.n, scale, np.inf), offset

    def value(self, penalty: str | float, rss: Array, coefficients: Array) -> Array:
        """The criterion as it is usually reported."""
        if penalty == "cp":
            return rss / self.variance + 2 * coefficients - self.n
        if penalty == "adjr2":
            return 1 - rss / self.tss * (self.n - self.intercept) / (self.n - coefficients)
        return self.n * np.log(rss / self.tss) + self._per_coefficient(penalty) * coefficients

    def _per_coefficient(self, penalty: str | float) -> float:
        return math.log(self.n) if penalty == "bic" else 2.0 if penalty == "aic" else float(penalty)
