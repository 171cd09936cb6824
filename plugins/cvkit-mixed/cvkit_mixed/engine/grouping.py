"""A grouping factor, with its columns on a common scale."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from cvkit.kit import Array, Basis


def standardiser(X: Array) -> Array:
    """``T``, (p, rank), for which the columns of ``X @ T`` are orthogonal with mean square one."""
    basis = Basis.of(X)
    return basis.to_design(basis.whitener) * np.sqrt(len(X))


class Grouping(NamedTuple):
    """One grouping factor and the columns whose coefficients vary over its levels.

    Attributes:
        name: What to call it in a message.
        codes: Each row's level, from 0 to ``levels - 1``. Every level occurs.
        levels: The number of levels.
        columns: (n, q), scaled so that an identity covariance is a sensible guess.
        free: (q, q), true where the lower triangular root of the covariance is estimated.
        transform: What the user's columns were multiplied by to give `columns`.
    """

    name: str
    codes: Array
    levels: int
    columns: Array
    free: Array
    transform: Array

    @classmethod
    def of(cls, name: str, codes: Array, terms: Sequence[Array]) -> "Grouping":
        """From the columns of each term. Effects are correlated within a term, not between."""
        transforms = [standardiser(term) for term in terms]
        transform = linalg.block_diag(*transforms)
        if not transform.size:
            raise ValueError(
                f"The random-effect columns of {name} are zero in every row, so they have no "
                "variance to estimate. Drop that term."
            )
        free = linalg.block_diag(*(np.tri(each.shape[1]) for each in transforms)) > 0
        return cls(name, codes, int(codes.max()) + 1, np.hstack(terms) @ transform, free, transform)

    @property
    def width(self) -> int:
        """The number of effects of each level."""
        return self.columns.shape[1]
