"""The pattern of ``M`` as one sparse matrix, for large crossed factors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cvkit.kit import Array
from cvkit_mixed.engine.grouping import Grouping


class Factors(NamedTuple):
    """One factored matrix.

    Attributes:
        log_determinant: NaN if it is not positive definite.
        solve: Multiplies each row of (k, Q) by its inverse.
        inverse: Gives that inverse on the stored entries.
    """

    log_determinant: float
    solve: Callable[[Array], Array]
    inverse: Callable[[], Array]


class Factoriser(ABC):
    """A way to factor the matrices that share a `Crossing`. Factors hold ``cells`` numbers."""

    cells: int

    @abstractmethod
    def __call__(self, values: Array) -> Factors:
        """Factor the matrix that has these stored values."""


class Block(NamedTuple):
    """The part of ``Z'WZ`` between two factors, or within one.

    Attributes:
        first: One factor's place.
        second: The other's.
        shape: The factors' widths, and the number of pairs of levels that share a row.
        entries: Where its values lie among all those stored.
        row_pairs: Each row's pair.
    """

    first: int
    second: int
    shape: tuple[int, int, int]
    entries: slice
    row_pairs: Array

    def of(self, values: Array) -> Array:
        """Its part of (m, entries), as (m, *shape)."""
        return values[:, self.entries].reshape(-1, *self.shape)


class Crossing:
    """The entries of ``Z'WZ`` that are stored: each block within a factor, and half of the rest.

    Attributes:
        slots: For each factor, (levels, q): where its effects lie. The leading factor's are first.
        size: The number of effects.
        n_entries: The number of stored values.
        multiplicity: Two for a stored value that also stands for its mirror image, or else one.
        on_diagonal: The stored values that lie on the diagonal.
        rows: The row of each stored value.
        columns: Its column.
        upper: The upper triangle, whose values number the stored ones from one.
    """

    def __init__(self, groupings: Sequence[Grouping], lead: int) -> None:
        self.slots: list[Array] = [np.empty(0)] * len(groupings)
        self.size = 0
        for place in sorted(range(len(groupings)), key=lambda place: place != lead):
            count, width = groupings[place].levels, groupings[place].width
            self.slots[place] = self.size + np.arange(count * width).reshape(width, count).T
            self.size += count * width

        self.blocks, self.n_entries, places = [], 0, []
        for first, second in combinations_with_replacement(range(len(groupings)), 2):
            one, other = groupings[first], groupings[second]
            pairs, row_pairs = np.unique(
                one.codes * other.levels + other.codes, return_inverse=True
            )
            left = self.slots[first][pairs // other.levels].T[:, None]
            right = self.slots[second][pairs % other.levels].T[None]
            places.append(
                np.reshape(np.broadcast_arrays(left, right, 1 + (first != second)), (3, -1))
            )
            entries = slice(self.n_entries, self.n_entries + places[-1].shape[1])
            shape = (one.width, other.width, len(pairs))
            self.blocks.append(Block(first, second, shape, entries, row_pairs))
            self.n_entries = entries.stop
        self.rows, self.columns, self.multiplicity = np.hstack(places)
        self.on_diagonal = np.flatnonzero(self.rows == self.columns)

        # Matrices of entry numbers, from one, say where each stored value goes.
        mirrored = np.flatnonzero(self.multiplicity > 1)
        numbers = 1 + np.append(np.arange(self.n_entries), mirrored)
        rows = np.append(self.rows, self.columns[mirrored]).astype(np.int32)
        columns = np.append(self.columns, self.rows[mirrored]).astype(np.int32)
        self._whole = sparse.csr_array((numbers, (rows, columns)), (self.size, self.size))
        self.upper = sparse.triu(self._whole, format="csr")
        self.upper.sort_indices()
        self._whole_entries = self._whole.data - 1

    def matrix(self, values: Array) -> sparse.csr_array:
        """The symmetric matrix that has these stored values."""
        matrix = sparse.csr_array(self._whole)
        matrix.data = values.take(self._whole_entries)
        return matrix
