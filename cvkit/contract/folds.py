"""Splits of rows into training and test sets. They know nothing about models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array


@dataclass(frozen=True, eq=False, repr=False)
class Folds:
    """Splits of ``n`` rows. It reads as a sequence of arrays of test positions.

    Splits may overlap and need not cover every row.

    Attributes:
        n: The number of rows.
        rows: The test positions of every split, one split after another, each in rising order.
        bounds: Split ``j`` tests ``rows[bounds[j]:bounds[j + 1]]``.
        trains: The training positions of each split, where they are not simply all other rows.
        names: A label for each split; by default its number, from zero.
    """

    n: int
    rows: Array
    bounds: Array
    trains: tuple[Array, ...] | None = None
    names: pd.Index | None = field(default=None, kw_only=True)

    @classmethod
    def from_codes(cls, codes: Array, names: pd.Index | None = None) -> "Folds":
        """The partition in which row ``i`` is tested in split ``codes[i]``."""
        sizes = np.bincount(codes)
        # A stable sort of narrow integers is a radix sort.
        narrow = codes.astype(np.min_scalar_type(len(sizes)), copy=False)
        return cls(len(codes), narrow.argsort(kind="stable"), _bounds(sizes), names=names)

    @classmethod
    def from_tests(
        cls, n: int, tests: Sequence[Array], trains: Sequence[Array] | None = None
    ) -> "Folds":
        """Splits from their test positions and, optionally, their training positions."""
        rows = np.concatenate([np.sort(test) for test in tests]).astype(np.intp, copy=False)
        sizes = np.array([len(test) for test in tests])
        return cls(n, rows, _bounds(sizes), None if trains is None else tuple(trains))

    @classmethod
    def leave_one_out(cls, n: int) -> "Folds":
        """One split for each row."""
        bounds = np.arange(n + 1)
        return cls(n, bounds[:-1], bounds)

    @classmethod
    def of_repeats(cls, repeats: Sequence["Folds"]) -> "Folds":
        """The splits of several partitions, one partition after another."""
        if len(repeats) == 1:
            return repeats[0]
        names = [f"{j} of repeat {r}" for r, each in enumerate(repeats) for j in range(len(each))]
        return cls(
            repeats[0].n,
            np.concatenate([each.rows for each in repeats]),
            _bounds(np.concatenate([each.sizes for each in repeats])),
            names=pd.Index(names, dtype=object),
        )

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
        trains = None if self.trains is None else self.trains[start:stop]
        rows = self.rows[bounds[0] : bounds[-1]]
        return Folds(self.n, rows, bounds - bounds[0], trains, names=self.labels[start:stop])

    def take(self, splits: Array) -> "Folds":
        """Some of the splits."""
        trains = None if self.trains is None else [self.trains[split] for split in splits]
        return Folds.from_tests(self.n, [self.test(split) for split in splits], trains)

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

    @property
    def repeats_rows(self) -> bool:
        """Whether some training set holds a row twice, as in a bootstrap."""
        return any(len(np.unique(train)) < len(train) for train in self.trains or ())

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


def _bounds(sizes: Array) -> Array:
    bounds = np.zeros(len(sizes) + 1, dtype=np.intp)
    sizes.cumsum(out=bounds[1:])
    return bounds
