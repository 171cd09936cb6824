"""Where the leading factor meets the other factors, and the products that this makes sparse."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from cvkit.kit import Array, blocks
from cvkit_mixed.engine.grouping import Grouping
from cvkit_mixed.engine.stacks import diagonals

_MOST_PAIRS = 2**24
_FLOPS_PER_PAIR = 150  # what BLAS does in the time of one indexed product


def pack_remainder(leader: Grouping, others: Sequence[Grouping]) -> tuple[list[Array], int, int]:
    """Share the other factors' effects among bins of equal size that no row connects.

    Returns:
        Each factor's slots, (levels, q); the number of bins; and their size.
    """
    from scipy.sparse.csgraph import connected_components

    firsts = np.cumsum([leader.levels, *(each.levels for each in others)])
    ends = np.concatenate([first + each.codes for first, each in zip(firsts, others, strict=False)])
    edges = (np.ones(len(ends), dtype=bool), (np.tile(leader.codes, len(others)), ends))
    graph = sparse.coo_array(edges, shape=(firsts[-1], firsts[-1]))
    component = connected_components(graph, directed=False)[1][leader.levels :]
    widths = np.repeat([each.width for each in others], np.diff(firsts))
    sizes = np.bincount(component, widths).astype(int)

    total, bin_size = int(sizes.sum()), int(sizes.max())
    if total <= 1.3 * bin_size:
        bin_size = total
    starts, end = np.empty(len(sizes), dtype=int), 0
    for each in np.argsort(-sizes, kind="stable"):
        room = -end % bin_size
        starts[each] = end if sizes[each] <= room else end + room
        end = starts[each] + sizes[each]
    bins = math.ceil(end / bin_size)

    order = np.argsort(component, kind="stable")
    before = np.empty_like(widths)
    before[order] = np.cumsum(widths[order]) - widths[order]
    first_slots = before + (starts - (np.cumsum(sizes) - sizes))[component]
    pieces = np.split(first_slots, firsts[1:-1] - leader.levels)
    slots = [f[:, None] + np.arange(each.width) for f, each in zip(pieces, others, strict=True)]
    return slots, bins, bin_size


class Coupling:
    """The pattern of ``B = Z1' W Z2``, between the leading factor and the remainder.

    An entry is a leading level and a slot of the remainder that share a row. Values on the
    entries are (m, q, entries). Matrices on the remainder are (m * bins, r, r).

    Attributes:
        level: Each entry's leading level, in rising order.
        slot: Each entry's slot.
        cells: The places in the bins where ``Z2' W Z2`` is not zero.
        dense_cells: The number of cells in all bins.
        n_pairs: The number of pairs of entries that share a level.
        is_crowded: Whether they are so many that BLAS beats even a compiled loop over them.
        row_entries: The entries that each row adds to.
        row_cells: The members of `cells` that each row adds to.
    """

    def __init__(self, codes: Array, levels: int, met: Array, bins: int, bin_size: int) -> None:
        self.levels, self.bins, self.bin_size = levels, bins, bin_size
        self.width, self.dense_cells = bins * bin_size, bins * bin_size**2
        entries, found = np.unique(codes[:, None] * self.width + met, return_inverse=True)
        self.row_entries = found.reshape(met.shape)
        self.level, self.slot = np.divmod(entries, self.width)
        self.n_entries = len(entries)
        self.starts = self.level.searchsorted(np.arange(levels + 1))
        cells = met[:, :, None] * bin_size + met[:, None, :] % bin_size
        self.cells, found = np.unique(cells, return_inverse=True)
        self.row_cells = found.reshape(len(met), -1)

        self._latest_matrix: sparse.csr_array | None = None

        degrees = np.diff(self.starts)
        self.n_pairs = pairs = int(degrees @ (degrees + 1)) // 2
        cheaper_dense = levels * self.width**2 < _FLOPS_PER_PAIR * pairs
        self.is_crowded = levels * self.width**2 < _FLOPS_PER_PAIR * pairs / 5
        self._dense = pairs > _MOST_PAIRS or (bins == 1 and cheaper_dense)

    def matrix(self, values: Array) -> sparse.csr_array:
        """``B`` for all training sets, block diagonal: (m * q * G, m * width)."""
        m, q, _ = values.shape
        if (latest := self._latest_matrix) is None or latest.nnz != values.size:
            columns = (self.slot + self.width * np.arange(m).repeat(q)[:, None]).ravel()
            starts = (self.starts[:-1] + self.n_entries * np.arange(m * q)[:, None]).ravel()
            shape = (m * q * self.levels, m * self.width)
            parts = values.ravel(), columns, np.append(starts, values.size)
            latest = self._latest_matrix = sparse.csr_array(parts, shape)
        matrix = copy.copy(latest)  # scipy is slow to check a pattern
        matrix.data = values.ravel()
        return matrix

    def through_levels(self, matrices: Array, values: Array) -> Array:
        """Multiply each entry's values by its level's matrix in (m, q, q, G)."""
        spread = matrices.repeat(np.diff(self.starts), axis=-1)
        if values.shape[1] == 1:
            return spread[:, 0] * values
        return np.einsum("mabe,mbe->mae", spread, values)

    def level_products(self, left: Array, right: Array) -> Array:
        """The diagonal blocks of ``left @ right.T``, (m, q, q, G)."""
        return np.add.reduceat(left[:, :, None] * right[:, None], self.starts[:-1], axis=-1)

    def gram(self, left: Array, right: Array) -> Array:
        """``left.T @ right``, which must be symmetric."""
        m, r = len(left), self.bin_size
        total = np.zeros((m, self.bins, r, r))
        if self._dense:
            for place, entries, cells, n_rows in self._panels:
                ours, theirs = (self._panel(v, entries, cells, n_rows) for v in (left, right))
                total[:, place] += ours.mT @ theirs
            return total.reshape(-1, r, r)
        first, second, cells = self._pairs
        for whole, ours, theirs in zip(total, left, right, strict=True):
            terms = ours[0].take(first) * theirs[0].take(second)
            for column in range(1, len(ours)):
                terms += ours[column].take(first) * theirs[column].take(second)
            triangle = np.bincount(cells, terms, whole.size).reshape(whole.shape)
            np.add(triangle, triangle.mT, out=whole)
        diagonals(total)[...] /= 2
        return total.reshape(-1, r, r)

    def project(self, values: Array, matrices: Array) -> Array:
        """``values @ matrices`` on the entries only, for symmetric matrices."""
        m, q, _ = values.shape
        matrices = matrices.reshape(m, self.bins, self.bin_size, self.bin_size)
        projected = np.empty(values.shape)
        if self._dense:
            for place, entries, cells, n_rows in self._panels:
                whole = self._panel(values, entries, cells, n_rows) @ matrices[:, place]
                projected[..., entries] = whole.reshape(m, q, -1).take(cells, axis=-1)
            return projected
        _, second, cells = self._pairs
        ends = self._pair_ends
        for target, ours, matrix in zip(projected, values, matrices, strict=True):
            picked = matrix.take(cells)
            picked[ends[1:] - 1] /= 2  # an entry paired with itself lies in both triangles
            triangle = sparse.csr_array((picked, second, ends), (self.n_entries,) * 2)
            target[...] = (triangle @ ours.T + triangle.T @ ours.T).T
        return projected

    @cached_property
    def _pair_ends(self) -> Array:
        partners = np.arange(self.n_entries) - self.starts[self.level] + 1
        return np.append(0, np.cumsum(partners))

    @cached_property
    def _pairs(self) -> tuple[Array, Array, Array]:
        """Each entry paired with those of its level up to itself, and the cell of each pair."""
        ends = self._pair_ends
        first = np.arange(self.n_entries).repeat(np.diff(ends))
        second = np.arange(ends[-1]) - (ends[:-1] - self.starts[self.level])[first]
        return first, second, self.slot[first] * self.bin_size + self.slot[second] % self.bin_size

    @cached_property
    def _panels(self) -> list[tuple[int, Array | slice, Array, int]]:
        """Runs of levels small enough to hold dense: bin, entries, their cells, and n_rows."""
        panels: list[tuple[int, Array | slice, Array, int]] = []
        bin_of, column = np.divmod(self.slot, self.bin_size)
        for place in range(self.bins):
            inside = np.flatnonzero(bin_of == place)
            row = np.unique(self.level[inside], return_inverse=True)[1]
            for run in blocks(row[-1] + 1, self.bin_size, 2**21):
                part = slice(*row.searchsorted([run.start, run.stop]))
                entries = part if self.bins == 1 else inside[part]
                cells = (row[part] - run.start) * self.bin_size + column[entries]
                panels.append((place, entries, cells, run.stop - run.start))
        return panels

    def _panel(self, values: Array, entries: Array | slice, cells: Array, n_rows: int) -> Array:
        panel = values[..., entries]
        if len(cells) < n_rows * self.bin_size:  # else the factors are fully crossed
            panel = np.zeros((*values.shape[:2], n_rows * self.bin_size))
            panel[..., cells] = values[..., entries]
        return panel.reshape(len(values), -1, self.bin_size)
