"""From losses and influences to the figures that a result shows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.notes import Note, note
from cvkit.contract.units import Spread
from cvkit.scoring.intervals import Interval, corrected_interval, symmetric_interval
from cvkit.scoring.scorer import Scorer


class Figures(NamedTuple):
    """The figures of one criterion.

    Attributes:
        spread: That of the mean loss, or of the score.
        no_interval: Why there is no interval, if the reader would wonder.
        nested: Whether the interval is the nested one, which may not be worked out yet.
    """

    value: float
    full: float | None
    adjusted: float | None = None
    optimism: float | None = None
    spread: Spread | None = None
    interval: Interval | None = None
    no_interval: str | None = None
    nested: bool = False


class Influences(NamedTuple):
    """The loss, or the influence, of each of some rows."""

    values: Array
    rows: Array

    def by_row(self) -> "Influences":
        """With each row once, at its mean."""
        places, rows = pd.factorize(self.rows)
        if len(rows) == len(places):
            return self
        means, order = np.bincount(places, self.values) / np.bincount(places), rows.argsort()
        return Influences(means[order], rows[order])


def bias_adjusted(value: float, full: float, all_rows: Array, sizes: Array) -> float | None:
    """``value + full`` less the mean, by the folds' sizes, of their fits' losses on all rows."""
    with np.errstate(all="ignore"):
        adjusted = float(value + full - sizes @ all_rows / sizes.sum())
    return adjusted if np.isfinite(adjusted) else None


def finish_slope(scorer: Scorer, influences: Influences) -> float:
    """How fast the criterion rises with the mean loss: the factor of the delta method."""
    if scorer.criterion.finish is None:
        return 1.0
    mean = scorer.mean(*influences)
    step = 1e-6 * abs(mean)
    return (scorer.finish(mean + step) - scorer.finish(mean - step)) / (2 * step) if step else 1.0


def interval_around(
    scorer: Scorer, centre: float, spread: Spread, level: float, corrected: bool = True
) -> Interval:
    """The interval about a value of the criterion. ``spread`` is that of its mean loss or score."""
    if scorer.criterion.finish is not None:
        centre = _unfinished(scorer, centre, spread.se)
    if not corrected:
        return symmetric_interval(centre, spread, level).mapped(scorer.finish)
    interval = corrected_interval(centre, spread, level)
    lowest, highest = scorer.criterion.bounds
    if centre < lowest and not scorer.casewise:  # as a ratio of means of mixed signs may be
        lowest = -np.inf
    return interval.clipped(lowest, highest).mapped(scorer.finish)


def _unfinished(scorer: Scorer, value: float, scale: float) -> float:
    """The mean loss that the criterion's rising ``finish`` takes to this value."""
    from scipy.optimize import brentq

    low, high = (float(np.clip(each, *scorer.criterion.bounds)) for each in (0, scale or 1))
    while scorer.finish(high) < value and np.isfinite(high):
        high *= 16
    while scorer.finish(low) > value and low > max(scorer.criterion.bounds[0], -1e300):
        low = 16 * low - high
    if not scorer.finish(low) <= value <= scorer.finish(high):
        return low
    return brentq(lambda mean: scorer.finish(mean) - value, low, high, xtol=1e-300, rtol=1e-14)


def check_value(scorer: Scorer, value: float, scored: str, causes: Sequence[Note] = ()) -> None:
    """Refuse NaN, and warn of an infinite value. ``causes`` are the criterion's own notes."""
    if np.isnan(value):
        raise ValueError(
            f"The criterion {scorer.name!r} returned NaN for {scored}. Check that it is defined "
            "for this response and for every value that the model can predict."
        )
    if np.isinf(value):
        cause = "".join(f" {text}" for text in dict.fromkeys(each.text for each in causes))
        if scorer.casewise:
            cause = " The model gave no chance, or no bound, to something that happened."
        note(f"The criterion {scorer.name!r} is infinite for {scored}.{cause}", warn=True)
