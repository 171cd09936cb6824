"""Bounds on a likelihood-ratio statistic from the Wald statistic."""

from collections.abc import Sequence

import numpy as np

from cvkit.common.arrays import Array

_SLACK = 1e-3  # in standard errors: far more than an iteration leaves


def rise_bounds(
    coefficients: Array, covariance: Array, longest: float, drops: Sequence[Sequence[int]]
) -> Array:
    """(2, drops): the least and most that the deviance can rise when each set is dropped.

    A step of ``t`` standard errors must change the information by a factor of at most
    ``exp(longest t)``. With ``W`` the Wald statistic and ``m = longest sqrt(W)``, the rise is then
    between ``W f(-m)`` and ``W f(m)``, where ``f(m) = 2 (exp(m) - m - 1) / m^2``.
    """
    first = [each[0] for each in drops]
    wald = coefficients[first] ** 2 / covariance[first, first]
    for place, each in enumerate(map(list, drops)):
        if len(each) > 1:
            own = coefficients[each]
            wald[place] = own @ np.linalg.solve(covariance[np.ix_(each, each)], own)
    signs = np.array([[-1], [1]])
    distances = (np.sqrt(wald) + _SLACK * signs).clip(_SLACK / 100)
    moves = longest * distances * signs
    with np.errstate(over="ignore"):
        return 2 * distances**2 * (np.expm1(moves) - moves) / moves**2 + _SLACK * signs
