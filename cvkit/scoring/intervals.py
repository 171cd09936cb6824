"""Confidence intervals from a standard error."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from cvkit.common.arrays import Array
from cvkit.common.notes import note
from cvkit.contract.units import Spread

_LOPSIDED = 0.2  # squared skewness over units, from which one arm is some five standard errors


class Interval(NamedTuple):
    """A confidence interval and how it was made.

    Attributes:
        lower: The lower limit.
        upper: The upper limit.
        se: The standard error that it was made from.
        level: The confidence level.
        centre: For the nested method, it differs from both ``value`` and ``adjusted``.
        method: ``"skew-corrected"``, ``"normal"``, ``"cluster t"``, ``"serial t"`` or ``"nested"``.
        detail: What else a report should say of the method.
    """

    lower: float
    upper: float
    centre: float
    se: float
    level: float
    method: str
    detail: str = ""

    def clipped(self, lowest: float, highest: float) -> "Interval":
        """The part of it that lies in a range."""
        lower, upper = (min(max(each, lowest), highest) for each in self[:2])
        return self._replace(lower=lower, upper=upper)

    def mapped(self, function: Callable[[float], float]) -> "Interval":
        """The interval for a rising function of the figure."""
        lower, upper, centre = map(function, self[:3])
        return self._replace(lower=lower, upper=upper, centre=centre)


def symmetric_interval(centre: float, spread: Spread, level: float) -> Interval:
    """The normal interval; or the t interval, if the units are not rows."""
    if spread.counting == "rows":
        quantile, method, detail = NormalDist().inv_cdf((1 + level) / 2), "normal", ""
    else:
        method = {"clusters": "cluster t", "periods": "serial t"}.get(spread.counting, "t")
        quantile, detail = _t_quantile(spread.df, level), f"{spread.df} df"
    half = quantile * spread.se
    return Interval(centre - half, centre + half, centre, spread.se, level, method, detail)


def corrected_interval(centre: float, spread: Spread, level: float) -> Interval:
    """The t interval, corrected for the skewness ``g`` of ``G`` units (Hall, 1992).

    It runs from ``centre - h(t) se`` to ``centre - h(-t) se``, where

        u = z / sqrt(G) - g / (6 G),  c = cbrt(1 + g u),  h(z) = 3 sqrt(G) u / (c^2 + c + 1)
    """
    if spread.counting not in ("rows", "clusters") and not spread.skewness:
        return symmetric_interval(centre, spread, level)
    count, skewness, t = spread.df + 1, spread.skewness, _t_quantile(spread.df, level)

    def limit(z: float) -> float:
        u = z / math.sqrt(count) - skewness / (6 * count)
        c = math.cbrt(1 + skewness * u)
        return centre - 3 * math.sqrt(count) * u / (c * c + c + 1) * spread.se

    details = {"rows": "", "periods": f"serial, {spread.df:,} df"}
    detail = details.get(spread.counting, f"{count:,} {spread.counting}")
    if spread.counting != "periods" and skewness**2 > _LOPSIDED * count:
        detail = "; ".join(filter(None, [detail, f"lopsided, as a few {spread.counting} dominate"]))
    return Interval(limit(t), limit(-t), centre, spread.se, level, "skew-corrected", detail)


def _t_quantile(df: int, level: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(df, (1 + level) / 2))


def note_heavy_losses(name: str, losses: Array, weights: Array | None) -> None:
    """Say so if one row in a hundred, or two rows, carry most of the loss."""
    carried = losses if weights is None else losses * weights
    few, total = max(2, len(losses) // 100), carried.sum()
    # They can carry half only if the sum of squares is this large, which spares the sorting.
    if len(losses) < 20 or not 4 * few * (carried @ carried) > total**2 > 0 or carried.min() < 0:
        return
    share = np.partition(carried, -few)[-few:].sum() / total
    if share > 0.5:
        note(
            f"{few:,} rows carry {share:.0%} of the {name} loss, so its interval, by any "
            "method, may cover less often than it says."
        )
