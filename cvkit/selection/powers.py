"""The Box-Cox and Yeo-Johnson families, and maximum-likelihood powers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cvkit.common.arrays import Array
from cvkit.numerics.basis import made_positive
from cvkit.numerics.newton import maximise

_ROUND_POWERS = (1, 0, -1, 0.5, 0.33, -0.5, -0.33, 2, -2)


class Logs(NamedTuple):
    """Values as both families see them: ``sign * (exp(power * log) - 1) / power``.

    Yeo-Johnson takes the power ``2 - p`` for a negative value.
    """

    log: Array
    sign: Array

    @classmethod
    def of(cls, values: Array, family: str) -> "Logs":
        if family == "box-cox":
            return cls(np.log(values), np.ones(values.shape))
        return cls(np.log1p(abs(values)), np.where(values < 0, -1.0, 1.0))

    def raised(self, power: Array | float) -> Array:
        """The transformed values."""
        scaled = (1 + self.sign * (power - 1)) * self.log
        ratio = np.divide(np.expm1(scaled), scaled, out=np.ones(scaled.shape), where=scaled != 0)
        return self.sign * self.log * ratio


class Power(NamedTuple):
    """One transformation. With a ``unit``, values are measured in it first."""

    power: float
    family: str
    unit: float | None = None

    @classmethod
    def for_values(cls, values: Array, power: float, family: str, shiftable: bool) -> "Power":
        """If ``x^power`` would vanish beside 1, and a shift is harmless, rescale to keep digits."""
        if not shiftable or values.min() <= 0:
            return cls(power, family)
        centre = Logs.of(values, family).log.mean()
        return cls(power, family, np.exp(centre) if power * centre < np.log(1e-4) else None)

    @property
    def _offset(self) -> int:
        return self.family != "box-cox"

    def raised(self, values: Array) -> Array:
        if self.unit is None:
            return Logs.of(values, self.family).raised(self.power)
        return Logs.of((values + self._offset) / self.unit, "box-cox").raised(self.power)

    def lowered(self, values: Array) -> tuple[Array, Array]:
        """The inverse, and which values lay beyond its range and took its limit."""
        sign = np.where((values < 0) & bool(self._offset and self.unit is None), -1.0, 1.0)
        own = 1 + sign * (self.power - 1)
        scaled = own * sign * values
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            log = np.where(own == 0, sign * values, np.log1p(np.maximum(scaled, -1)) / own)
            log += np.log(self.unit or 1)
            return (sign * np.expm1(log) if self._offset else np.exp(log)), scaled <= -1


def best_powers(
    logs: Logs, residuals: Callable[[Array], Array], centred: bool, rounded: bool, counts: Array
) -> Array:
    """Minimise ``(n / 2) log det S - sum_j (p_j - 1) J_j`` over the columns' powers.

    ``S`` is the cross-product of the ``residuals`` of the transformed columns, and ``J_j`` the
    log Jacobian. ``centred`` says that the residuals do not change when a constant is added.
    Each row stands for ``counts`` cases.
    """
    n, count = counts.sum(), logs.log.shape[1]
    if centred:
        # Dividing a column of one sign by its geometric mean moves the objective by a constant,
        # and keeps large powers from overflowing or cancelling.
        one_signed = abs(logs.sign.sum(axis=0)) == len(counts)
        logs = logs._replace(log=logs.log - one_signed * logs.log.mean(axis=0))
    jacobian = counts @ (logs.sign * logs.log)

    def log_likelihood(powers: Array) -> float:
        left = residuals(logs.raised(powers))
        return float(powers @ jacobian - n / 2 * np.linalg.slogdet(left.T @ left)[1])

    steps = 1e-3 / np.maximum(abs(logs.log).max(axis=0), 1e-3)

    def derivatives(powers: Array) -> tuple[Array, Array]:
        # Each column depends on its own power only, so three evaluations give every derivative.
        low, mid, high = (residuals(logs.raised(powers + k * steps)) for k in (-1, 0, 1))
        first, second = (high - low) / (2 * steps), (high - 2 * mid + low) / steps**2
        inverse = np.linalg.inv(mid.T @ mid)
        cross = first.T @ mid @ inverse
        unexplained = first.T @ first - cross @ mid.T @ first
        hessian = (
            inverse * unexplained - cross * cross.T + np.diag((second.T @ mid @ inverse).diagonal())
        )
        return jacobian - n * cross.diagonal(), made_positive(n * hessian)

    optimum = maximise(log_likelihood, derivatives, np.full(count, 0.5))
    if not optimum.converged:
        raise np.linalg.LinAlgError("the likelihood has no maximum")
    powers = optimum.parameters
    if not rounded:
        return powers
    margins = 1.96 * np.sqrt(np.linalg.inv(optimum.information).diagonal())
    return np.array(
        [
            next((near for near in _ROUND_POWERS if abs(near - power) <= margin), power)
            for power, margin in zip(powers, margins, strict=True)
        ]
    )
