"""The random-effects design, laid out for elimination.

The factor with most effects leads: its part of ``Z'WZ`` is block diagonal. The effects of the
other factors form the remainder, which falls into dense bins that share no level of the leading
factor. Nested factors give many small bins, and crossed factors one large one. Where that
is very large, all effects form one sparse system instead.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from cvkit.kit import Array
from cvkit_mixed.engine import blocks
from cvkit_mixed.engine.coupling import Coupling, pack_remainder
from cvkit_mixed.engine.crossing import Crossing, Factoriser
from cvkit_mixed.engine.grouping import Grouping

_SMALL_BIN = 250  # up to this size, a dense factorisation takes about a millisecond
_MOST_DENSE_CELLS = 2**27  # a gigabyte, of which an evaluation needs five


def _rows_matrix(places: Array, values: Array, width: int) -> sparse.csr_array:
    """The sparse matrix whose row ``i`` holds ``values[i]`` in the columns ``places[i]``."""
    starts = np.arange(len(values) + 1) * values.shape[1]
    return sparse.csr_array((values.ravel(), places.ravel(), starts), (len(values), width))


def summing_matrix(codes: Array, levels: int, weights: Array | None = None) -> sparse.csc_array:
    """The matrix, (levels, rows), whose product with values is their weighted sum by level."""
    weights = np.ones(len(codes)) if weights is None else weights
    return sparse.csc_array((weights, codes, np.arange(len(codes) + 1)), (levels, len(codes)))


def outer_rows(left: Array, right: Array) -> Array:
    """Every product of a column of ``left`` with a column of ``right``."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


class RandomDesign:
    """``Z``, and the parameters of the effects' covariance.

    A free entry of a covariance's root is ``unit * sinh(parameter)``. That is linear near zero,
    where a variance may vanish, and logarithmic far from it, where the likelihood flattens.
    Parameters have no bounds.

    Args:
        groupings: The factors.
        like: A design on other rows, whose parameters should mean the same here.

    Attributes:
        lead: The place of the leading factor among them.
        slots: For each factor, (levels, q): where its effects lie in a vector of all effects.
        size: The length of that vector, which may hold some padding.
        n_leading: How many of its entries, at the front, belong to the leading factor.
        coupling: Which leading levels meet which other effects, if there are others
            and the remainder is in bins.
        crossing: Otherwise, the pattern of the whole system.
        factoriser: What factors that system.
        n_parameters: The number of covariance parameters.
        is_diagonal: Whether each parameter lies on its root's diagonal.
        has_entries_below: Whether it does, and has correlations below it.
        levels: The number of levels that inform each parameter.
        effect_of: The row of a root that each parameter lies in, counting through all factors.
        units: The standard error of an average level's effect, for each parameter.
    """

    def __init__(self, groupings: Sequence[Grouping], like: "RandomDesign | None" = None) -> None:
        self.groupings = tuple(groupings)
        self.lead = int(np.argmax([each.levels * each.width for each in groupings]))
        self.leader = leader = groupings[self.lead]
        self.n = len(leader.codes)
        self.size = self.n_leading = leader.levels * leader.width
        self.others = [place for place in range(len(groupings)) if place != self.lead]
        self.slots = [np.arange(self.size).reshape(leader.width, -1).T]
        self.coupling: Coupling | None = None
        self.crossing: Crossing | None = None
        if self.others:
            self._lay_out_others()

        self._entries = [np.nonzero(each.free) for each in groupings]
        counts = [len(rows) for rows, _ in self._entries]
        self._cuts = np.cumsum([0, *counts])
        self.n_parameters = int(self._cuts[-1])
        self.is_diagonal = np.concatenate([rows == columns for rows, columns in self._entries])
        below = [np.diag(each.free.sum(axis=0) > 1)[each.free] for each in groupings]
        self.has_entries_below = np.concatenate(below)
        self.levels = np.repeat([each.levels for each in groupings], counts)
        # Each row of a root ends on the diagonal, so count the diagonal entries that come before.
        self.effect_of = np.cumsum(self.is_diagonal) - self.is_diagonal
        self.units: Array = np.sqrt(self.levels / self.n) if like is None else like.units

    def _lay_out_others(self) -> None:
        """As dense bins, or if those would be large, as one sparse system."""
        leader, others = self.leader, [self.groupings[place] for place in self.others]
        slots, bins, bin_size = pack_remainder(leader, others)
        met = np.hstack([s[each.codes] for s, each in zip(slots, others, strict=True)])
        coupling = Coupling(leader.codes, leader.levels, met, bins, bin_size)
        if coupling.dense_cells > _MOST_DENSE_CELLS or bin_size > _SMALL_BIN:
            crossing = Crossing(self.groupings, self.lead)
            if (factoriser := self._factoriser(crossing, coupling)) is not None:
                self.crossing, self.factoriser = crossing, factoriser
                self.slots, self.size = crossing.slots, crossing.size
                return
        self.coupling, self.size = coupling, self.size + bins * bin_size
        leading, self.slots = self.slots[0], [each + self.n_leading for each in slots]
        self.slots.insert(self.lead, leading)

    def _factoriser(self, crossing: Crossing, coupling: Coupling) -> Factoriser | None:
        """The one with least work, or None if the bins have less."""
        from cvkit_mixed.engine import factorisers  # numba is slow to import

        cells = coupling.dense_cells
        if cells > _MOST_DENSE_CELLS:
            factorisers.check_fill(crossing, self.groupings)
        # Eliminating the leading factor fills a cell for each pair. With many, no order is sparse.
        if cells > _MOST_DENSE_CELLS or coupling.n_pairs < cells:
            return factorisers.by_fill(crossing)
        if coupling.bins == 1 and self.leader.width == 1 and not coupling.is_crowded:
            return factorisers.DenseRemainder(crossing, self.n_leading)
        return None

    @cached_property
    def starts(self) -> Array:
        """Starts for a search, (starts, k): the usual one, then those that find other minima."""
        diagonal = self.is_diagonal.astype(float)
        roots = [deviation * diagonal for deviation in (1.0, 0.1, 5.0, 25.0)]
        if self.has_entries_below.any():
            first = self.has_entries_below
            roots += [np.where(diagonal, np.where(first, 1, 0.2), sign) for sign in (1, -1)]
        return np.arcsinh(np.array(roots) / self.units)

    @property
    def rough_inverse(self) -> Array:
        """A guess at the inverse of a deviance's Hessian in these parameters.

        A log standard deviation seen through ``G`` levels has a variance of about ``1 / (2 G)``.
        """
        return np.diag(0.4 / self.levels)

    def nudged(self, parameters: Array) -> Array:
        """Parameters of nearly the same covariances, with no singular root."""
        roots = self.roots(parameters)
        for root, each, first in zip(roots, self.groupings, self._cuts, strict=False):
            nudge = ((each.free | each.free.T) + np.eye(each.width)) * self.units[first] / 20
            root[...] = np.linalg.qr((root + nudge).mT).R.mT
        return self.parameters(roots)

    def entries(self, parameters: Array) -> Array:
        """The roots' free entries, from the first entries of (m, k) parameters."""
        return self.units * np.sinh(parameters[:, : self.n_parameters])

    def roots(self, parameters: Array) -> list[Array]:
        """Each factor's root, (m, q, q), from (m, k) parameters."""
        entries = self.entries(parameters)
        roots = [np.zeros((len(entries), each.width, each.width)) for each in self.groupings]
        for place, (rows, columns) in enumerate(self._entries):
            roots[place][:, rows, columns] = entries[:, self._cuts[place] : self._cuts[place + 1]]
        return roots

    def parameters(self, roots: Sequence[Array]) -> Array:
        """The inverse of `roots`."""
        return np.arcsinh(self._free_entries(roots) / self.units)

    def parameter_gradient(self, gradients: Sequence[Array], parameters: Array) -> Array:
        """Turn gradients in the roots into a gradient in the parameters."""
        slopes = self.units * np.cosh(parameters[:, : self.n_parameters])
        return self._free_entries(gradients) * slopes

    def _free_entries(self, matrices: Sequence[Array]) -> Array:
        pairs = zip(matrices, self._entries, strict=True)
        return np.hstack([matrix[:, rows, columns] for matrix, (rows, columns) in pairs])

    def leading(self, effects: Array) -> Array:
        """The leading factor's part of (m, k, Q), as (m, k, q, G)."""
        return effects[..., : self.n_leading].reshape(*effects.shape[:2], self.leader.width, -1)

    def by_level(self, effects: Array, place: int) -> Array:
        """One factor's part of (m, k, Q), as (m, k, q, G)."""
        return self.leading(effects) if place == self.lead else effects[..., self.slots[place].T]

    def scale(self, roots: Sequence[Array], effects: Array) -> Array:
        """Multiply each level's part of (m, k, Q) by its factor's matrix in ``roots``."""
        leading = blocks.transform(roots[self.lead], self.leading(effects))
        if not self.others:
            return leading.reshape(effects.shape)
        scaled = np.zeros(effects.shape)
        self.leading(scaled)[...] = leading
        for place in self.others:
            part = blocks.transform(roots[place], self.by_level(effects, place))
            scaled[..., self.slots[place].T] = part
        return scaled

    def outer(self, left: Array, right: Array) -> list[Array]:
        """For each factor, ``left right'`` summed over its levels and the axis ``k``."""
        return [
            (self.by_level(left, place) @ self.by_level(right, place).mT).sum(axis=1)
            for place in range(len(self.groupings))
        ]

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """``Z``, (n, Q)."""
        pairs = zip(self.slots, self.groupings, strict=True)
        places = np.hstack([slots[each.codes] for slots, each in pairs])
        return _rows_matrix(places, np.hstack([each.columns for each in self.groupings]), self.size)

    @cached_property
    def transposed(self) -> sparse.csc_array:
        """``Z'``."""
        return self.matrix.T

    def totals(self, values: Array) -> Array:
        """``Z'`` times (n, m), as (m, 1, Q)."""
        return np.ascontiguousarray((self.transposed @ values).T)[:, None]

    def on_rows(self, effects: Array) -> Array:
        """``Z`` times (m, 1, Q), as (n, m)."""
        return self.matrix @ effects[:, 0].T

    @cached_property
    def row_products(self) -> sparse.csr_array:
        """Each row's share of each stored entry of ``Z'Z``.

        Stored are the leading blocks, then the coupling's entries, then the remainder's cells;
        or else the blocks of the sparse system.
        """
        if self.crossing is not None:
            places, values = [], []
            for first, second, (q, r, pairs), entries, row_pairs in self.crossing.blocks:
                places.append(entries.start + row_pairs[:, None] + pairs * np.arange(q * r))
                values.append(outer_rows(*(self.groupings[f].columns for f in (first, second))))
            return _rows_matrix(np.hstack(places), np.hstack(values), self.crossing.n_entries)
        leader, G, q = self.leader, self.leader.levels, self.leader.width
        places = [leader.codes[:, None] + G * np.arange(q * q)]
        values = [outer_rows(leader.columns, leader.columns)]
        width = q * q * G
        if (coupling := self.coupling) is not None:
            rest = np.hstack([self.groupings[place].columns for place in self.others])
            for _ in range(q):
                places.append(width + coupling.row_entries)
                width += coupling.n_entries
            places.append(width + coupling.row_cells)
            width += len(coupling.cells)
            values += [outer_rows(leader.columns, rest), outer_rows(rest, rest)]
        return _rows_matrix(np.hstack(places), np.hstack(values), width)

    @cached_property
    def _product_sums(self) -> sparse.csc_array:
        return self.row_products.T

    def products(self, weights: Array) -> Array:
        """The stored entries of ``Z'WZ``, (m, entries), for (n, m) weights."""
        return np.ascontiguousarray((self._product_sums @ weights).T)

    @cached_property
    def footprint(self) -> int:
        """About how many numbers the largest array of one training set holds."""
        sizes = [self.n, self.n_leading * self.leader.width, self.n_parameters**2]
        sizes += [each.width**4 for each in self.groupings]  # a Kronecker product of roots
        if self.crossing is not None:
            sizes += [self.crossing.n_entries, self.factoriser.cells]
        if self.coupling is not None:
            sizes.append(self.coupling.dense_cells)
        return max(sizes)
