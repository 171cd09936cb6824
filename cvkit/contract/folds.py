"""Splits of rows into training and test sets. They know nothing about models."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array, Lazy


class Windows(Lazy[Array]):
    """Training sets that are runs of one ordering: set ``j`` is ``order[starts[j]:stops[j]]``."""

    def __init__(self, order: Array, starts: Array, stops: Array) -> None:
        self.order, self.starts, self.stops = order, starts, stops

    def __len__(self) -> int:
        return len(self.starts)

    def item(self, place: int) -> Array:
        return np.sort(self.order[self.starts[place] : self.stops[place]])

    def take(self, places: Array | slice) -> "Windows":
        return Windows(self.order, self.starts[places], self.stops[places])

    def masks(self, n: int) -> Array:
        """(sets, n): one for the rows in each set, and zero for the others."""
        ranks = np.full(n, -1)
        ranks[self.order] = np.arange(len(self.order))
        return 1.0 * ((ranks >= self.starts[:, None]) & (ranks < self.stops[:, None]))


class Folds:
    """Splits of ``n`` rows. It reads as a sequence of arrays of test positions.

    Splits may overlap and need not cover every row. Do not change one after it is made.

    Attributes:
        n: The number of rows.
        rows: The test positions of every split, one split after another, each in rising order.
        bounds: Split ``j`` tests ``rows[bounds[j]:bounds[j + 1]]``.
        trains: The training positions of each split, where they are not simply all other rows.
        names: A label for each split; by default its number, from zero.
    """

    def __init__(
        self,
        n: int,
        rows: Array,
        bounds: Array,
        trains: Sequence[Array] | None = None,
        *,
        names: pd.Index | None = None,
    ) -> None:
        self.n, self.rows, self.bounds, self.names = n, rows, bounds, names
        self.trains = None if trains is None else Lazy.of(trains)

    @classmethod
    def from_codes(cls, codes: Array, names: pd.Index | None = None) -> "Folds":
        """The partition in which row ``i`` is tested in split ``codes[i]``."""
        sizes = np.bincount(codes)
        # A stable sort of narrow integers is a radix sort.
        narrow = codes.astype(np.min_scalar_type(len(sizes)), copy=False)
        return Folds(len(codes), narrow.argsort(kind="stable"), _bounds(sizes), names=names)

    @classmethod
    def from_tests(
        cls,
        n: int,
        tests: Sequence[Array],
        trains: Sequence[Array] | Callable[[int], Array] | None = None,
        *,
        names: pd.Index | None = None,
    ) -> "Folds":
        """Splits from their test positions and, optionally, their training positions.

        ``trains`` may be a function of a split's number. It is then called when a split is
        needed, so that the training sets are never all in memory.
        """
        tests = [_positions(test, n, split) for split, test in enumerate(tests)]
        rows, sizes = np.concatenate(tests), np.array([len(test) for test in tests])
        trains = Lazy(trains, range(len(tests))) if callable(trains) else trains
        return Folds(n, rows, _bounds(sizes), trains, names=names)

    @staticmethod
    def resampled(n: int, count: int, train: Callable[[int], Array]) -> "Folds":
        """Splits that train on ``train(j)``, which may repeat rows, and test all the others.

        Results keep each row's mean over the splits that left it out.
        """
        return Resamples(n, Lazy(train, range(count)))

    @classmethod
    def leave_one_out(cls, n: int) -> "Folds":
        """One split for each row."""
        bounds = np.arange(n + 1)
        return Folds(n, bounds[:-1], bounds)

    @classmethod
    def of_repeats(cls, repeats: Sequence["Folds"]) -> "Folds":
        """The splits of several partitions, one partition after another."""
        if len(repeats) == 1:
            return repeats[0]
        trains = None
        if any(each.trains is not None for each in repeats):
            splits = [(each, split) for each in repeats for split in range(len(each))]
            trains = Lazy(_train_of, splits)
        rows = np.concatenate([each.rows for each in repeats])
        sizes = np.concatenate([each.sizes for each in repeats])
        return Folds(repeats[0].n, rows, _bounds(sizes), trains)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, split: int) -> Array:
        return self.test(range(len(self))[split])

    def __iter__(self) -> Iterator[Array]:
        return map(self.test, range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Folds) and self.n == other.n):
            return False
        if not (
            np.array_equal(self.bounds, other.bounds) and np.array_equal(self.rows, other.rows)
        ):
            return False
        return (self.trains is None and other.trains is None) or all(
            np.array_equal(np.sort(self.train(split)), np.sort(other.train(split)))
            for split in range(len(self))
        )

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"Folds({len(self):,} splits of {self.n:,} rows)"

    def test(self, split: int) -> Array:
        """The positions that a split predicts."""
        return self.rows[self.bounds[split] : self.bounds[split + 1]].copy()

    def train(self, split: int) -> Array:
        """The positions that a split is fitted to."""
        return self._others(self.test(split)) if self.trains is None else self.trains[split]

    def _others(self, rows: Array) -> Array:
        remains = np.ones(self.n, dtype=bool)
        remains[rows] = False
        return remains.nonzero()[0]

    def batch(self, splits: slice) -> "Folds":
        """A run of consecutive splits."""
        start, stop, _ = splits.indices(len(self))
        if stop - start == len(self):
            return self
        bounds = self.bounds[start : stop + 1]
        trains = None if self.trains is None else self.trains.take(slice(start, stop))
        rows = self.rows[bounds[0] : bounds[-1]]
        return Folds(self.n, rows, bounds - bounds[0], trains, names=self.labels[start:stop])

    def take(self, splits: Array) -> "Folds":
        """Some of the splits."""
        trains = None if self.trains is None else self.trains.take(splits)
        sizes = self.sizes[splits]
        bounds = _bounds(sizes)
        entries = np.arange(bounds[-1]) + (self.bounds[splits] - bounds[:-1]).repeat(sizes)
        return Folds(self.n, self.rows[entries], bounds, trains, names=self.labels[splits])

    def placed(self, positions: Array, n: int) -> "Folds":
        """The same splits in a frame of ``n`` rows, of which ours are at rising ``positions``."""
        trains = None if self.trains is None else Lazy(positions.take, self.trains)
        return Folds(n, positions[self.rows], self.bounds.copy(), trains, names=self.names)

    @cached_property
    def labels(self) -> pd.Index:
        """The name of each split."""
        return pd.RangeIndex(len(self), name="fold") if self.names is None else self.names

    @cached_property
    def sizes(self) -> Array:
        """The number of test rows in each split."""
        return self.bounds[1:] - self.bounds[:-1]

    @cached_property
    def owner(self) -> Array:
        """The split that each entry of `rows` belongs to."""
        return np.arange(len(self)).repeat(self.sizes)

    @property
    def held(self) -> "Folds":
        """The rows that each split leaves out of training: usually its test rows."""
        return self if self.trains is None else self._untrained

    @cached_property
    def _untrained(self) -> "Folds":
        return Folds.from_tests(self.n, [self._others(train) for train in self.trains or ()])

    @cached_property
    def is_partition(self) -> bool:
        """Whether each row is tested once, by a model trained on all the other splits' rows."""
        if self.trains is not None or len(self.rows) != self.n:
            return False
        tested = np.zeros(self.n, dtype=bool)
        tested[self.rows] = True
        return bool(tested.all())

    @cached_property
    def repeats_rows(self) -> bool:
        """Whether some training set holds a row twice, as in a bootstrap."""
        if self.trains is None or isinstance(self.trains, Windows):
            return False
        return any(np.bincount(train).max() > 1 for train in self.trains)

    @cached_property
    def counts(self) -> Array:
        """(splits, n): how often each split trains on each row. Ask it only of a batch."""
        if self.trains is None:
            return self.training_mask(slice(0, self.n))
        if isinstance(self.trains, Windows):
            return self.trains.masks(self.n)
        return np.array([np.bincount(train, minlength=self.n) for train in self.trains], float)

    @cached_property
    def row_order(self) -> Array:
        """The order that sorts `rows`."""
        if not self.is_partition:
            return self.rows.argsort(kind="stable")
        order = np.empty(self.n, dtype=np.intp)
        order[self.rows] = np.arange(self.n)
        return order

    @cached_property
    def _by_row(self) -> tuple[Array, Array]:
        return self.rows[self.row_order], self.owner[self.row_order]

    def within(self, block: slice) -> tuple[Array, Array]:
        """The tests inside a block of rows, in row order: their splits, and their offsets."""
        rows, owner = self._by_row
        first, last = rows.searchsorted([block.start, block.stop])
        return owner[first:last], rows[first:last] - block.start

    def zero_held(self, values: Array, block: slice, splits: Array | None = None) -> Array:
        """Set to zero, in place, each split's entries for rows outside its training set.

        Args:
            values: An array of (splits, rows of the block, ...).
            block: A slice of rows, with its start and stop given.
            splits: The splits that ``values`` covers, in rising order; by default all.
        """
        owner, offset = self.held.within(block)
        if splits is not None and len(splits) < len(self):
            place = np.full(len(self), -1)
            place[splits] = np.arange(len(splits))
            owner = place[owner]
            owner, offset = owner[owner >= 0], offset[owner >= 0]
        values[owner, offset] = 0
        return values

    def weigh(self, values: Array, block: slice, splits: Array | None = None) -> Array:
        """Multiply, in place, each split's entries by how often it trains on their rows.

        It takes the arguments of `zero_held`, and is the same where no row is repeated.
        """
        if self.trains is None:
            return self.zero_held(values, block, splits)
        every = splits is None or len(splits) == len(self)
        counts = self.counts[:, block] if every else self.counts[splits, block]
        values *= counts.reshape(counts.shape + (1,) * (values.ndim - 2))
        return values

    def training_sums(self, values: Array) -> Array:
        """Add up ``values``, one for each of the ``n`` rows, over each split's training rows."""
        trains = self.trains
        if trains is None:
            return values.sum(axis=0) - self.sums(values[self.rows])
        if isinstance(trains, Windows):
            first = trains.starts.min()
            running = values[trains.order[first : trains.stops.max()]].cumsum(axis=0)
            running = np.concatenate([np.zeros_like(running[:1]), running])
            return running[trains.stops - first] - running[trains.starts - first]
        return np.tensordot(self.counts, values, 1)

    def training_mask(self, block: slice, splits: Array | None = None) -> Array:
        """Ones and zeros, (splits, rows of the block): whether the split trains on the row."""
        count = len(self) if splits is None else len(splits)
        return self.zero_held(np.ones((count, block.stop - block.start)), block, splits)

    def sums(self, values: Array) -> Array:
        """Add up ``values``, one per entry of `rows`, within each split."""
        if len(self.rows) == len(self) and self.sizes.all():
            return values
        if self.sizes.all():
            return np.add.reduceat(values, self.bounds[:-1])
        totals = np.zeros((len(self), *values.shape[1:]))
        np.add.at(totals, self.owner, values)
        return totals


class Resamples(Folds):
    """Splits that test whichever rows they do not train on. Nothing is drawn until it is needed."""

    trains: Lazy[Array]
    repeats_rows, is_partition = True, False

    def __init__(self, n: int, trains: Lazy[Array], names: pd.Index | None = None) -> None:
        self.n, self.trains, self.names = n, trains, names

    def __len__(self) -> int:
        return len(self.trains)

    def train(self, split: int) -> Array:
        return np.sort(self.trains[split])

    def test(self, split: int) -> Array:
        return self._others(self.trains[split])

    @cached_property
    def rows(self) -> Array:  # type: ignore[override]
        return (self.counts == 0).nonzero()[1]

    @cached_property
    def bounds(self) -> Array:  # type: ignore[override]
        return _bounds((self.counts == 0).sum(axis=1))

    @property
    def held(self) -> Folds:
        return Folds(self.n, self.rows, self.bounds)

    def batch(self, splits: slice) -> Folds:
        return Resamples(self.n, self.trains.take(splits), self.labels[splits])

    def placed(self, positions: Array, n: int) -> Folds:
        return self if n == self.n else _PlacedResamples(self, positions, n)


class _PlacedResamples(Resamples):
    """Resamples in a frame that also has rows which they neither train on nor test."""

    def __init__(self, resamples: Resamples, positions: Array, n: int) -> None:
        super().__init__(n, Lazy(positions.take, resamples.trains), resamples.names)
        self._resamples, self._positions = resamples, positions

    def test(self, split: int) -> Array:
        return self._positions[self._resamples.test(split)]


def _positions(test: Array, n: int, split: int) -> Array:
    """A split's test rows in rising order, from their positions or a mask."""
    test = np.asarray(test)
    rows = np.flatnonzero(test) if test.dtype == bool and len(test) == n else np.sort(test)
    if len(rows) and not (rows.dtype.kind in "iu" and rows[0] >= 0 and rows[-1] < n):
        raise ValueError(
            f"Split {split} tests the rows {rows[0]} to {rows[-1]}, which are not positions among "
            f"{n:,} rows. Give whole numbers from 0 to {n - 1}, and not index labels."
        )
    return rows.astype(np.intp, copy=False)


def _train_of(split: tuple[Folds, int]) -> Array:
    return split[0].train(split[1])


def _bounds(sizes: Array) -> Array:
    bounds = np.zeros(len(sizes) + 1, dtype=np.intp)
    sizes.cumsum(out=bounds[1:])
    return bounds
