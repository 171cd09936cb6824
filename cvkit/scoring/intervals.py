"""Standard errors, and the normal and cluster intervals."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from cvkit.common.arrays import Array
from cvkit.common.notes import note


class Interval(NamedTuple):
    """A confidence interval and how it was made.

    Attributes:
        centre: For the nested method, it differs from both ``value`` and ``adjusted``.
        method: ``"normal"``, ``"cluster t"`` or ``"nested"``.
        detail: What else a report should say of the method.
    """

    lower: float
    upper: float
    centre: float
    se: float
    level: float
    method: str
    detail: str = ""

    @classmethod
    def around(
        cls, centre: float, se: float, level: float, method: str, detail: str = "", df: int = 0
    ) -> "Interval":
        """``centre`` plus and minus ``se`` times a normal quantile, or a t quantile on ``df``."""
        if df:
            from scipy.special import stdtrit

            half = float(stdtrit(df, (1 + level) / 2)) * se
        else:
            half = NormalDist().inv_cdf((1 + level) / 2) * se
        return cls(centre - half, centre + half, centre, se, level, method, detail)


def standard_error(losses: Array, weights: Array | None, clusters: Array | None) -> float | None:
    """The standard error of a weighted mean of losses, counting clusters if there are any.

    With ``T_g`` the total of ``w (loss - mean)`` in unit ``g`` of ``G``, it is
    ``sqrt(G / (G - 1) * sum(T_g^2)) / sum(w)``: for plain rows, their SD over the root of n.
    """
    if weights is None:
        total = float(len(losses))
        shares = losses - losses.sum() / total
    else:
        counted = weights > 0
        losses, weights = losses[counted], weights[counted]
        clusters = None if clusters is None else clusters[counted]
        total = weights.sum()
        shares = weights * (losses - weights @ losses / total)
    if clusters is not None:
        shares = np.bincount(clusters, shares)[np.bincount(clusters) > 0]
    units = len(shares)
    se = np.sqrt(units / max(units - 1, 1) * (shares @ shares)) / total
    return float(se) if units > 1 and np.isfinite(se) else None


def wald_interval(centre: float, se: float, level: float, clusters: int | None) -> Interval:
    """The normal interval; or with a number of ``clusters``, the t interval."""
    if clusters is None:
        return Interval.around(centre, se, level, "normal")
    if clusters < 30:
        note(f"With only {clusters} clusters, the interval may cover less often than it says.")
    return Interval.around(centre, se, level, "cluster t", f"{clusters - 1} df", clusters - 1)


def why_not_normal(n: int, parameters: int | None, independent: bool) -> str | None:
    """Why ``interval="auto"`` withholds the normal interval, if it does."""
    if not independent:
        return "the model's rows are not independent; pass clusters="
    if n < 400:
        reason = "the normal one is too narrow below 400 rows"
    elif parameters is None:
        reason = "the model's number of parameters is unknown"
    elif 20 * parameters > n:
        reason = "the normal one is too narrow with fewer than 20 rows per parameter"
    else:
        return None
    return f"{reason}; try interval='nested'"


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
