"""The equations for the random effects: ``M = I + L' Z'WZ L``, where ``L L'`` is their covariance.

With ``Z'WZ = [[A, B], [B', D]]``, split between the leading factor and the remainder, the leading
levels are eliminated one by one (`Blocks`), which leaves ``S = I + L2' (D - B' C1 B) L2``.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from cvkit.kit import Array
from cvkit_mixed.engine import blocks
from cvkit_mixed.engine.coupling import Coupling
from cvkit_mixed.engine.crossing import Crossing
from cvkit_mixed.engine.design import RandomDesign
from cvkit_mixed.engine.stacks import Cholesky, diagonals


def factorise(design: RandomDesign, products: Array, roots: Sequence[Array]) -> "System":
    """Factor ``M``, given `RandomDesign.products` and `RandomDesign.roots`."""
    if design.crossing is not None:
        return _SparseSystem(design, products, roots, design.crossing)
    if design.coupling is None:
        return System(design, products, roots)
    return _CoupledSystem(design, products, roots, design.coupling)


class System:
    """``M`` for one grouping factor. Vectors of effects are (m, k, Q).

    Attributes:
        log_determinant: (m,).
    """

    def __init__(self, design: RandomDesign, products: Array, roots: Sequence[Array]) -> None:
        self.design, self.roots = design, roots
        q, G = design.leader.width, design.leader.levels
        by_level = products[:, : q * q * G].reshape(-1, q, q, G)
        self.blocks = blocks.Blocks(by_level, roots[design.lead])
        self.log_determinant = self.blocks.log_determinants.sum(axis=1)

    def to_effects(self, spherical: Array) -> Array:
        """``L u``."""
        return self.design.scale(self.roots, spherical)

    def to_spherical(self, totals: Array) -> Array:
        """``L' t``."""
        return self.design.scale([root.mT for root in self.roots], totals)

    def solve(self, vectors: Array) -> Array:
        """``inv(M) v``."""
        return blocks.times(self.blocks.inverse, self.design.leading(vectors)).reshape(
            vectors.shape
        )

    def multiply(self, effects: Array) -> Array:
        """``Z'WZ b``."""
        by_level = blocks.times(self.blocks.products, self.design.leading(effects))
        return by_level.reshape(effects.shape)

    def gradient(self) -> list[Array]:
        """The gradient of ``log det M`` in each factor's root."""
        return [self.blocks.gradient()]

    def variances(self) -> Array:
        """``z' L inv(M) L' z`` for each row, (n, m): the gradient of ``log det M`` in ``W``."""
        stored = self._stored_covariances()
        return self.design.row_products @ np.ascontiguousarray(stored.T)

    def _stored_covariances(self) -> Array:
        covariance = self.blocks.covariance
        return covariance.reshape(len(covariance), -1)


class _CoupledSystem(System):
    """``M`` for several grouping factors."""

    def __init__(
        self, design: RandomDesign, products: Array, roots: Sequence[Array], coupling: Coupling
    ) -> None:
        super().__init__(design, products, roots)
        m, q = len(products), design.leader.width
        first = q * design.n_leading
        last = first + q * coupling.n_entries
        self._coupling, self._cells = coupling, products[:, last:]
        self._cross = np.ascontiguousarray(products[:, first:last]).reshape(m, q, -1)
        self._matrix = coupling.matrix(self._cross)
        self._transposed = self._matrix.T

        # L2 is banded: band d holds L2[j + d, j].
        depth = max(design.groupings[place].width for place in design.others)
        bands = np.zeros((depth, m, coupling.width))
        for place in design.others:
            for row, column in zip(*np.nonzero(design.groupings[place].free), strict=True):
                bands[row - column][:, self._slots(place, column)] = roots[place][:, [row], column]
        self._bands = bands.reshape(depth, -1, coupling.bin_size)

        passed = coupling.through_levels(-self.blocks.covariance, self._cross)
        self._reduced = coupling.gram(self._cross, passed)
        self._reduced.reshape(m, -1)[:, coupling.cells] += self._cells
        schur = self._sandwich(self._reduced, transpose=True)
        diagonals(schur)[...] += 1
        self._schur = Cholesky(schur)
        self.log_determinant += self._schur.log_determinants.reshape(m, -1).sum(axis=1)

    def _slots(self, place: int, column: int) -> Array:
        return self.design.slots[place][:, column] - self.design.n_leading

    def _banded(self, matrices: Array, transpose: bool = False) -> Array:
        """``L2 @ matrices``, or ``L2.T @ matrices``."""
        result = self._bands[0, :, :, None] * matrices
        for depth in range(1, len(self._bands)):
            band = self._bands[depth, :, :-depth, None]
            if transpose:
                result[:, :-depth] += band * matrices[:, depth:]
            else:
                result[:, depth:] += band * matrices[:, :-depth]
        return result

    def _sandwich(self, matrices: Array, transpose: bool = False) -> Array:
        half = self._banded(matrices, transpose)
        if len(self._bands) == 1:
            half *= self._bands[0, :, None, :]
            return half
        return self._banded(np.ascontiguousarray(half.mT), transpose)

    def _to_remainder(self, leading: Array) -> Array:
        """``B'`` times (m, k, q, G), as (m * bins, r, k)."""
        m, k = leading.shape[:2]
        columns = leading.reshape(m, k, -1).mT.reshape(-1, k)
        return (self._transposed @ columns).reshape(-1, self._coupling.bin_size, k)

    def _to_leading(self, remainder: Array) -> Array:
        """``B`` times (m * bins, r, k), as (m, k, q, G)."""
        k, leader = remainder.shape[-1], self.design.leader
        columns = self._matrix @ remainder.reshape(-1, k)
        return columns.reshape(-1, leader.width, leader.levels, k).transpose(0, 3, 1, 2)

    def _split(self, vectors: Array) -> tuple[Array, Array]:
        rest = vectors[..., self.design.n_leading :].mT
        return self.design.leading(vectors), rest.reshape(
            -1, self._coupling.bin_size, rest.shape[2]
        )

    @staticmethod
    def _join(leading: Array, remainder: Array) -> Array:
        m, k = leading.shape[:2]
        return np.concatenate([leading.reshape(m, k, -1), remainder.reshape(m, -1, k).mT], axis=2)

    def solve(self, vectors: Array) -> Array:
        leading, remainder = self._split(vectors)
        root, inverse = self.blocks.root, self.blocks.inverse
        leading = blocks.times(inverse, leading)
        passed = self._banded(self._to_remainder(blocks.transform(root, leading)), transpose=True)
        remainder = self._schur.solve(remainder - passed)
        returned = blocks.transform(root.mT, self._to_leading(self._banded(remainder)))
        return self._join(leading - blocks.times(inverse, returned), remainder)

    def multiply(self, effects: Array) -> Array:
        leading, remainder = self._split(effects)
        crossed = self._to_leading(remainder)
        # D = reduced + B' C1 B.
        passed = self._to_remainder(leading + blocks.times(self.blocks.covariance, crossed))
        within = blocks.times(self.blocks.products, leading)
        return self._join(within + crossed, self._reduced @ remainder + passed)

    @cached_property
    def _covariance(self) -> Array:
        """``C2 = L2 inv(S) L2'``."""
        return self._sandwich(self._schur.inverse)

    @cached_property
    def _projected(self) -> tuple[Array, Array]:
        """``B C2`` on the coupling's entries, and the diagonal blocks of ``B C2 B'``."""
        projected = self._coupling.project(self._cross, self._covariance)
        return projected, self._coupling.level_products(projected, self._cross)

    def gradient(self) -> list[Array]:
        gradients = [np.zeros(root.shape) for root in self.roots]
        gradients[self.design.lead] = self.blocks.gradient(self._projected[1])
        # The remainder's gradient is the bands of 2 reduced L2 inv(S).
        inverse, r = self._schur.inverse, self._coupling.bin_size
        bands = np.zeros(self._bands.shape)
        for depth, band in enumerate(bands):
            for step, root in enumerate(self._bands):
                left, right = self._reduced[:, depth:, step:], inverse[:, : r - depth, : r - step]
                band[:, : r - depth] += np.einsum(
                    "bji,bji,bi->bj", left, right, root[:, : r - step]
                )
        bands = bands.reshape(len(bands), len(self._cross), -1)
        for place in self.design.others:
            for row, column in zip(*np.nonzero(self.design.groupings[place].free), strict=True):
                entries = bands[row - column][:, self._slots(place, column)]
                gradients[place][:, row, column] = 2 * entries.sum(axis=1)
        return gradients

    def _stored_covariances(self) -> Array:
        (projected, spread), covariance = self._projected, self.blocks.covariance
        m = len(covariance)
        leading = covariance + blocks.product(covariance, blocks.product(spread, covariance))
        crossed = self._coupling.through_levels(-2 * covariance, projected)  # for both triangles
        remainder = self._covariance.reshape(m, -1)[:, self._coupling.cells]
        return np.hstack([leading.reshape(m, -1), crossed.reshape(m, -1), remainder])


class _SparseSystem(System):
    """``M`` for several grouping factors, factored whole."""

    def __init__(
        self,
        design: RandomDesign,
        products: Array,
        roots: Sequence[Array],
        crossing: Crossing,
    ) -> None:
        self.design, self.roots = design, roots
        self._crossing, self._products = crossing, products
        values = self._sandwich(products, [root.mT for root in roots])
        values[:, crossing.on_diagonal] += 1
        self._factors = [design.factoriser(each) for each in values]
        self.log_determinant = np.array([each.log_determinant for each in self._factors])

    def _sandwich(self, values: Array, matrices: Sequence[Array]) -> Array:
        """``left @ block @ right.T`` for each stored block, with its two factors' matrices."""
        result = np.empty((len(matrices[0]), values.shape[1]))
        for block in self._crossing.blocks:
            left, right = matrices[block.first], matrices[block.second]
            result[:, block.entries] = blocks.congruence(left, block.of(values), right).reshape(
                len(left), -1
            )
        return result

    def solve(self, vectors: Array) -> Array:
        pairs = zip(self._factors, np.ascontiguousarray(vectors), strict=True)
        return np.array([factors.solve(vector) for factors, vector in pairs])

    def multiply(self, effects: Array) -> Array:
        pairs = zip(self._products, effects, strict=True)
        return np.array([(self._crossing.matrix(values) @ vector.T).T for values, vector in pairs])

    @cached_property
    def _inverse(self) -> Array:
        """``inv(M)`` on the stored entries."""
        return np.array([each.inverse() for each in self._factors])

    def gradient(self) -> list[Array]:
        """It is the diagonal blocks of ``2 Z'WZ L inv(M)``, summed over each factor's levels."""
        gradients = [np.zeros(root.shape) for root in self.roots]
        for block in self._crossing.blocks:
            first, second, (q, r, pairs), *_ = block
            A, S = (
                block.of(each).reshape(-1, q * r, pairs) for each in (self._products, self._inverse)
            )
            sums = 2 * (A @ S.mT).reshape(-1, q, r, q, r)
            gradients[first] += np.einsum("mabcd,mbd->mac", sums, self.roots[second])
            if first != second:
                gradients[second] += np.einsum("mabcd,mac->mbd", sums, self.roots[first])
        return gradients

    def _stored_covariances(self) -> Array:
        return self._sandwich(self._inverse, self.roots) * self._crossing.multiplicity
