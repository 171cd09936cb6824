"""Rolling origins, for time series and panels."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.checks import check_count
from cvkit.common.frames import unknown_column
from cvkit.common.notes import counted, listing
from cvkit.contract.folds import Folds, Windows
from cvkit.contract.scheme import Scheme
from cvkit.contract.units import Spread, Units


@dataclass(frozen=True)
class Rolling(Scheme):
    """Train on the past, test on what follows, and move on. Pass it as ``folds=``.

    It counts periods: the distinct values of ``time``, in sorted order. The frame need not be
    sorted, and a period may have many rows. The standard error allows for serial correlation.

    Args:
        time: A column, or a level of the index.
        initial: How many periods the first split trains on.
        horizon: How many periods each split tests. The origin then moves on by as many.
        gap: How many periods lie unused between training and testing.
        window: The most periods to train on; by default all that came before.
    """

    time: Hashable
    _: KW_ONLY
    initial: int
    horizon: int = 1
    gap: int = 0
    window: int | None = None

    holds_out_clusters = False
    has_interval = True

    def __post_init__(self) -> None:
        if not isinstance(self.time, Hashable):
            raise TypeError(
                f"time is a {type(self.time).__name__}. Give the name of a column or of a level "
                "of the index."
            )
        check_count("initial", self.initial)
        check_count("horizon", self.horizon)
        check_count("gap", self.gap, least=0)
        if self.window is not None:
            check_count("window", self.window)

    def _periods(self, frame: pd.DataFrame) -> tuple[Array, pd.Index]:
        """Each row's period number, and the periods."""
        if self.time in frame.columns:
            times = frame[self.time]
        elif self.time in frame.index.names:
            times = frame.index.get_level_values(self.time)
        else:
            error = unknown_column(self.time, frame, "Rolling's time")
            raise ValueError(f"{error} If the fit does not hold it, pass its frame as data=.")
        codes, periods = pd.factorize(times, sort=True)
        if (missing := codes < 0).any():
            raise ValueError(
                f"Rolling's time {self.time!r} is missing for {counted(int(missing.sum()), 'row')} "
                f"({listing(frame.index[missing])}). Give each a time, or drop them and fit again."
            )
        return codes, pd.Index(periods, name=self.time)

    def folds(self, frame: pd.DataFrame, units: Units, rng: np.random.Generator) -> Folds:
        codes, periods = self._periods(frame)
        if self.initial + self.gap >= len(periods):
            raise ValueError(
                f"initial={self.initial} and gap={self.gap} leave nothing to test: {self.time!r} "
                f"has {counted(len(periods), 'period')}. initial counts periods, not rows; make "
                f"it less than {len(periods) - self.gap}."
            )
        _check_sorts_as_time(periods)
        return _origins(codes, self.initial, self.horizon, self.gap, self.window, periods)

    def describe(self, folds: Folds, units: Units) -> str:
        window = "" if self.window is None else f", window {self.window}"
        return (
            f"{counted(len(folds), 'rolling origin')} of {self.time} (initial {self.initial}, "
            f"horizon {self.horizon}, gap {self.gap}{window})"
        )

    def inner_folds(
        self, frame: pd.DataFrame, units: Units, rng: np.random.Generator, k: int | str | None
    ) -> Folds:
        return rolling_inner_folds(self._periods(frame)[0], k, self.horizon, self.gap, self.window)

    def spread(
        self, values: Array, rows: Array, frame: pd.DataFrame, units: Units
    ) -> Spread | None:
        """The larger of the standard errors by independent units and by correlated periods.

        The second is the cosine estimator of Lazarus, Lewis, Stock and Watson (2018). With ``T``
        the totals of ``P`` periods, its variance is ``P`` times the mean square of the first
        ``0.4 P^(2/3)`` coefficients of their orthonormal cosine transform, after the constant.
        """
        from scipy.fft import dct

        by_units = units.spread(values, rows)
        codes = self._periods(frame)[0][rows]
        if by_units is None or codes.min() == codes.max():
            return by_units
        totals = np.bincount(codes - codes.min(), units.deviations(values, rows))
        df = min(len(totals) - 1, max(4, round(0.4 * len(totals) ** (2 / 3))))
        se = float(np.sqrt(len(totals) * np.mean(dct(totals, norm="ortho")[1 : df + 1] ** 2)))
        se, df = max(se, by_units.se), min(df, by_units.df)
        # Correlation makes fewer independent units, which raises the mean's skewness as it does
        # its standard error. The result is restated for df + 1 units, as an interval reads it.
        skewness = by_units.skewness * np.sqrt((df + 1) / (by_units.df + 1))
        return Spread(se, df, float(skewness * se / (by_units.se or 1)), "periods")


def _check_sorts_as_time(periods: pd.Index) -> None:
    """Refuse text whose alphabetical order is evidently not that of time."""
    if not pd.api.types.is_string_dtype(periods) or isinstance(periods, pd.CategoricalIndex):
        return
    times = pd.to_numeric(periods, errors="coerce")
    if times.isna().any():
        times = pd.to_datetime(periods, errors="coerce", format="mixed")
    # Labels such as "week 07" or "2020-W07" sort well, but not with the year last: "Q1 2020".
    same_width = periods.str.len().nunique() == 1 and periods.str.contains(r"\d").all()
    same_width = same_width and not periods.str.contains(r"^\D*\d{1,3}\D+\d{2}").any()
    if not (times.is_monotonic_increasing if times.notna().all() else same_width):
        raise ValueError(
            f"Rolling's time {periods.name!r} holds text, which sorts as {listing(periods, 4)}: "
            "that may not be the order of time. Convert it to dates, numbers or a Categorical."
        )


def _origins(
    codes: Array, initial: int, horizon: int, gap: int, window: int | None, periods: pd.Index | None
) -> Folds:
    """Splits of rows in these numbered periods, named by the first period that each tests."""
    order, edges = codes.argsort(kind="stable"), np.r_[0, np.bincount(codes).cumsum()]
    origins = np.arange(initial, len(edges) - 1 - gap, horizon)
    first = np.maximum(origins - (window or len(edges)), 0)
    tested = np.flatnonzero(codes >= initial + gap)
    tests = Folds.from_codes((codes[tested] - initial - gap) // horizon)
    trains = Windows(order, edges[first], edges[origins])
    names = None if periods is None else periods[origins + gap]
    return Folds(len(codes), tested[tests.rows], tests.bounds, trains, names=names)


def rolling_inner_folds(
    codes: Array, k: int | str | None, horizon: int = 1, gap: int = 0, window: int | None = None
) -> Folds:
    """Test the later half of a training set's periods from at most ``k`` origins, by default 10."""
    count = int(codes.max()) + 1
    initial = (count - gap + 1) // 2
    tested = count - gap - initial
    if tested < 1:
        raise ValueError(
            f"A training set of {counted(count, 'period')} is too short to hold inner folds that "
            "roll forward. Use a larger initial, or a larger window."
        )
    if k != "loo":
        horizon = max(horizon, int(np.ceil(tested / int(k or 10))))
    return _origins(codes, initial, horizon, gap, window, None)
