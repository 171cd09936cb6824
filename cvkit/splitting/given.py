"""Every form of ``folds=`` that is not a scheme, as splits of the rows that a model used."""

import copy
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array, Lazy
from cvkit.common.notes import note
from cvkit.contract.folds import Folds, Windows
from cvkit.contract.scheme import Scheme
from cvkit.contract.units import Units
from cvkit.models.claimed import ClaimedModel
from cvkit.splitting import columns
from cvkit.splitting.rolling import rolling_inner_folds


@dataclass(eq=False)
class GivenSplits(Scheme):
    """Labels, test positions, pairs of positions or of labels, `Folds`, or a splitter."""

    given: Any
    model: ClaimedModel | None
    forward: bool = False  # whether every split trains on rows that come before its test rows

    def folds(self, frame: pd.DataFrame, units: Units, rng: np.random.Generator) -> Folds:
        assert self.model is not None
        folds = _read(self.given, self.model, units, rng)
        self.given = self.model = None  # they need not pickle, or travel to workers
        self.forward = all(folds.train(j).max() < test[0] for j, test in enumerate(folds))
        if self.forward:
            _check_time_order(folds, frame)
        if not folds.is_partition:
            note(
                "The splits do not partition the rows. Each was trained as given, and there is no "
                "bias adjustment or interval."
            )
        return folds

    def describe(self, folds: Folds, units: Units) -> str:
        return f"{len(folds):,} given splits"

    def inner_folds(
        self, frame: pd.DataFrame, units: Units, rng: np.random.Generator, k: int | str | None
    ) -> Folds | None:
        return rolling_inner_folds(np.arange(len(frame)), k) if self.forward else None


def _read(given: Any, model: ClaimedModel, units: Units, rng: np.random.Generator) -> Folds:
    if isinstance(given, Iterator):
        given = list(given)
    if isinstance(given, Folds):
        pairs = ((given.train(j), test) for j, test in enumerate(given))
        return _from_positions(given if given.trains is None else pairs, model)
    if hasattr(given, "split") and not isinstance(given, str):
        return _from_splitter(given, model, units, rng)
    if _holds_positions(given):
        return _from_positions(given, model)
    codes, labels, _ = columns.groups(given, "folds", model, sort=True)
    if len(labels) < 2:
        raise ValueError(
            f"folds has the one label {labels[0]!r}, which leaves no rows to train on. "
            "Give at least two labels."
        )
    return Folds.from_codes(codes, labels.rename(labels.name or "fold"))


def _holds_positions(given: Any) -> bool:
    listed = isinstance(given, list | tuple | np.ndarray) and len(given) > 0
    return listed and hasattr(given[0], "__len__") and not isinstance(given[0], str | bytes)


def _from_splitter(
    splitter: Any, model: ClaimedModel, units: Units, rng: np.random.Generator
) -> Folds:
    if getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True):
        splitter = copy.copy(splitter)  # unseeded, it would draw from numpy's global generator
        splitter.random_state = int(rng.integers(2**32))
    groups = None if units.clusters is None else units.clusters.codes
    values = model.response.values
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")

        def splits() -> Iterator[Any]:
            try:
                y = values if values.ndim == 1 else model.response.strata()
                yield from splitter.split(model.data, y, groups)
            except ValueError as error:
                raise ValueError(
                    f"folds={splitter!r} cannot split these rows: {error} "
                    "A splitter gets the response as y, and clusters= as its groups."
                ) from error

        # A splitter that holds its own labels may count the rows that the fit dropped.
        dropped = model.n < len(model.source)
        of_source = dropped and any(
            np.max(side, initial=0) >= model.n for each in splits() for side in each
        )
        return _from_positions(splits(), model, of_source)


def _from_positions(splits: Iterable[Any], model: ClaimedModel, of_source: bool = True) -> Folds:
    """Splits whose positions are in the user's frame, or else among the rows used."""
    n, index = model.n, model.source.index if of_source else model.index
    place = np.full(len(index), -1)
    place[model.positions if of_source else slice(None)] = np.arange(n)

    def read(given: Any, number: int) -> Array:
        kept = place[_positions(given, number, index)]
        return kept[kept >= 0]

    tests, numbers = [], []
    trains: list[Array | range | None] = []
    for number, split in enumerate(splits):
        paired = len(split) == 2 and all(hasattr(side, "__len__") for side in split)
        paired &= not isinstance(split, pd.Index)
        if not len(split[1] if paired else split):
            raise ValueError(f"Split {number} of folds has no test rows. Remove it.")
        test = read(split[1] if paired else split, number)
        if len(test):  # unless the model dropped all of them
            trains.append(_compact(read(split[0], number) if paired else None, test, number, n))
            tests.append(test)
            numbers.append(number)
    if not tests:
        raise ValueError("folds tests no row that the model used. Give at least one split.")
    plain, names = Folds.from_tests(n, tests), pd.Index(numbers, name="fold")
    if any(each is not None for each in trains):
        trains = [
            _as_run(plain.train(j)) if each is None else each for j, each in enumerate(trains)
        ]
    runs = [each for each in trains if isinstance(each, range)]
    described: Lazy[Array] | None = None
    if len(runs) == len(trains):
        described = Windows(np.arange(n), *np.array([(run.start, run.stop) for run in runs]).T)
    elif trains[0] is not None:
        described = Lazy(np.asarray, trains)
    return Folds(n, plain.rows, plain.bounds, described, names=names)


def _positions(given: Any, number: int, index: pd.Index) -> Array:
    if isinstance(given, pd.Index) and given.dtype != bool:
        found = index.get_indexer_for(given if index.is_unique else given.unique())
        if (found < 0).any():
            raise ValueError(
                f"Split {number} of folds holds the label {given[~given.isin(index)][0]!r}, which "
                "the data's index lacks. A pandas Index holds labels; give positions as an array."
            )
        return found
    positions, length = np.asarray(given), len(index)
    if positions.dtype == bool and positions.shape == (length,):
        return positions.nonzero()[0]
    if positions.ndim != 1 or (len(positions) and positions.dtype.kind not in "iu"):
        raise ValueError(
            f"Split {number} of folds holds {positions.dtype} values of shape {positions.shape}. "
            "Give each split as whole-number positions, or as a pair (train, test) of them."
        )
    if (outside := (positions < 0) | (positions >= length)).any():
        raise ValueError(
            f"Split {number} of folds holds the position {positions[outside][0]}, but the data "
            f"has {length:,} rows. Positions run from 0 to {length - 1}; they are not labels."
        )
    return positions.astype(np.intp)


def _compact(train: Array | None, test: Array, number: int, n: int) -> Array | range | None:
    """Check one split. Its training rows are None if they are all the others, or a range."""
    if len(np.unique(test)) < len(test):
        raise ValueError(f"Split {number} of folds tests a row twice. List each test row once.")
    if (n - len(test) if train is None else len(train)) == 0:
        raise ValueError(f"Split {number} of folds leaves no rows to train on. Test fewer rows.")
    if train is None:
        return None
    counts = np.bincount(train, minlength=n)
    if counts[test].any():
        raise ValueError(
            f"Split {number} of folds trains on {np.count_nonzero(counts[test])} of its own test "
            "rows, which would flatter the model. Keep train and test positions apart."
        )
    if len(train) + len(test) == n and counts.max() == 1:
        return None
    return _as_run(train)


def _as_run(train: Array) -> Array | range:
    return range(train[0], train[-1] + 1) if (np.diff(train) == 1).all() else train


def _check_time_order(folds: Folds, frame: pd.DataFrame) -> None:
    """Splits that go forward through the rows must go forward in time, if rows have a time."""
    index = frame.index
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    dated = [each for each in levels if isinstance(each, pd.DatetimeIndex | pd.PeriodIndex)]
    times = dated or [
        column for _, column in frame.select_dtypes(["datetime", "datetimetz"]).items()
    ]

    def goes_forward(time: Any) -> bool:
        ranks = pd.factorize(time, sort=True)[0]
        return time.is_monotonic_increasing or all(
            ranks[folds.train(j)].max() <= ranks[test].min() for j, test in enumerate(folds)
        )

    if times and not any(map(goes_forward, times)):
        text = (
            f"The splits go forward through the rows, but the rows are not in order of time "
            f"({times[0].name or 'the index'}), so some train on the future. Sort the rows, or "
            "use folds=cvkit.Rolling(...)."
        )
        if dated:
            raise ValueError(text)
        note(text, warn=True)  # a column of dates need not be the time of the observation
