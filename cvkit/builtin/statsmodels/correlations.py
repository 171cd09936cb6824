"""GEE's working correlations, estimated as statsmodels does, but for all groups at once."""

from typing import Any

import numpy as np
from scipy.linalg import toeplitz
from statsmodels.genmod import cov_struct

from cvkit import Folds
from cvkit.kit import Array


class Exchangeable:
    """Equal correlation within groups. Rows come sorted by group."""

    def __init__(self, groups: Folds, ddof: float) -> None:
        self._groups, self._ddof = groups, ddof

    def correlation(self, residuals: Array) -> Any:
        sizes, squares = self._groups.sizes, residuals @ residuals
        products = ((self._groups.sums(residuals) ** 2).sum() - squares) / 2
        variance = squares / (len(residuals) - self._ddof)
        return products / variance / (sizes @ (sizes - 1) / 2 - self._ddof)

    def cross_products(self, columns: Array, rho: Any) -> Array:
        """``columns' R^-1 columns``, up to a factor."""
        totals, shrink = self._groups.sums(columns), rho / (1 + rho * (self._groups.sizes - 1))
        return columns.T @ columns - totals.T * shrink @ totals


class Autoregressive(Exchangeable):
    """Correlation ``rho`` between neighbouring rows of a group."""

    def correlation(self, residuals: Array) -> Any:
        groups = self._groups
        products = np.r_[0, residuals[1:] * residuals[:-1]]
        products[groups.bounds[:-1]] = 0
        several, sizes = groups.sizes > 1, groups.sizes[groups.sizes > 1]
        lagged = (groups.sums(products)[several] / (sizes - 1)).sum()
        return lagged / (groups.sums(residuals**2)[several] / sizes).sum()

    def cross_products(self, columns: Array, rho: Any) -> Array:
        innovations, firsts = columns.copy(), self._groups.bounds[:-1]
        innovations[1:] -= rho * columns[:-1]
        innovations[firsts] = columns[firsts] * np.sqrt(1 - rho**2)
        return innovations.T @ innovations


class Unstructured(Exchangeable):
    """A correlation for each pair of times, which are numbered from zero."""

    def __init__(self, groups: Folds, ddof: float, times: Array) -> None:
        super().__init__(groups, ddof)
        self._times = times
        self._seen = self._table(np.ones(len(times)))

    def _table(self, values: Array) -> Array:
        """(groups, times, ...), with zeros where a group lacks a time."""
        table = np.zeros((len(self._groups), self._times.max() + 1, *values.shape[1:]))
        table[self._groups.owner, self._times] = values
        return table

    def correlation(self, residuals: Array) -> Any:
        table = self._table(residuals)
        covariance = table.T @ table / (self._seen.T @ self._seen - self._ddof)
        return covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2))

    def cross_products(self, columns: Array, rho: Any) -> Array:
        table, both = self._table(columns), self._seen[:, :, None] * self._seen[:, None, :]
        solved = np.linalg.solve(np.where(both > 0, rho, np.eye(len(rho))), table)
        return np.tensordot(table, solved, ([0, 1], [0, 1]))


class Stationary(Unstructured):
    """A correlation for each lag up to ``most``, between a group's rows in their order."""

    def __init__(self, groups: Folds, most: int) -> None:
        super().__init__(groups, 0, np.arange(groups.n) - groups.bounds[groups.owner])
        self._most = most

    def correlation(self, residuals: Array) -> Any:
        table, sizes = self._table(residuals), self._groups.sizes
        lags = np.zeros(width := table.shape[1])
        for lag in range(self._most + 1):
            lags[lag] = (np.vecdot(table[:, : width - lag], table[:, lag:]) / (sizes - lag)).sum()
        return toeplitz(lags / lags[0])


def working_correlation(
    structure: Any, groups: Folds, times: Array | None, ddof: float
) -> Exchangeable | None:
    """The counterpart of a statsmodels structure on these rows, if there is one."""
    kind, longest = type(structure), int(groups.sizes.max())
    if longest == 1 or not getattr(structure, "grid", True):
        return None
    if kind is cov_struct.Exchangeable:
        return Exchangeable(groups, ddof)
    if kind is cov_struct.Autoregressive:
        return Autoregressive(groups, ddof)
    if kind is cov_struct.Stationary and structure.max_lag < groups.sizes.min():
        return Stationary(groups, structure.max_lag) if len(groups) * longest**2 <= 2**22 else None
    if kind is cov_struct.Unstructured and times is not None and times.min() >= 0:
        own, width = times[groups.rows, 0], int(times.max()) + 1
        distinct = len(np.unique(groups.owner * width + own)) == len(own)
        return (
            Unstructured(groups, ddof, own)
            if distinct and len(groups) * width**2 <= 2**22
            else None
        )
    return None
