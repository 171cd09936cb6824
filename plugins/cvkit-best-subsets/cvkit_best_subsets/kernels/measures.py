"""What each free candidate is worth: the ingredients of the bounds.

Let B be the inverse of the free columns' cross-products, b their coefficients and r their
products with the response. Let L L' be B's diagonal blocks, one for each candidate, and put

    C = inv(L) B inv(L)'        z = inv(L) b

so that dropping the set D adds exactly z_D' inv(C_DD) z_D to the RSS. Take any number
``overlap`` above C's eigenvalues; for orthogonal candidates 1 would do. With
N = overlap * I - C and any vector v, candidate j has

    loss_j = |z_j|^2
    contribution_j = |(z + N v)_j|^2 / overlap
    gain_j = overlap |L_j' r_j|^2

and a model that drops the set D of free candidates, and takes the set T, has

    RSS >= rss_all + max(loss_j for j in D)
    RSS >= rss_all + sum(contribution_j for j in D) - v' N v
    RSS >= rss_none - sum(gain_j for j in T)

The first is the classical bound. The second follows from z_D' inv(C_DD) z_D being the maximum
of 2 u'z - u'Cu over u that is zero outside D, and from u'Nu >= 2 u'Nv - v'Nv. The third holds
because the cross-products are at least inv(L L') / overlap. A candidate that is part of a
linear dependence is left out of C: it has no loss, no contribution and an unbounded gain.
"""

import math
from typing import Any

from cvkit.kit import Array
from cvkit_best_subsets.kernels.compiling import kernel
from cvkit_best_subsets.kernels.echelon import add_multiple, copy, dot, fill, invert
from cvkit_best_subsets.kernels.state import TIE, Rules, Scratch, Stack

# These trade time at each node against the number of nodes. No answer depends on them.
_POWER_STEPS = 5
_SWEEPS = 5
_HIGH_INFLATION = 1e3


@kernel
def measure(stack: Stack, depth: int, rules: Rules, scratch: Scratch) -> None:
    """Compute a node's losses and contributions afresh from its matrix."""
    node, columns, inverse = stack.nodes[depth], stack.columns[depth], scratch.inverse
    size, rank = _standardise(stack, depth, rules, scratch), node.rank
    for i in range(size):
        zeros = max(0, i + 1 - rules.widest)
        for j in range(i + 1):
            product = dot(inverse[i, zeros:rank], inverse[j, zeros:rank])
            scratch.square[i, j] = scratch.square[j, i] = product
    node.overlap = _eigenvalue_bound(scratch.square, size, scratch)
    _find_contributions(node, columns, size, rules, scratch)


@kernel
def _standardise(stack: Stack, depth: int, rules: Rules, scratch: Scratch) -> int:
    """Find L, z, the losses, and rows whose products are C. Returns the size of C."""
    node, matrix, columns = stack.nodes[depth], stack.matrices[depth], stack.columns[depth]
    free, rank, roots, inverse = node.free, node.rank, stack.roots[depth], scratch.inverse
    aliased, response = scratch.vectors[0], scratch.vectors[1, :rank]
    invert(node, matrix, columns, inverse, aliased)
    for row in range(rank):
        response[row] = matrix[row, free]

    start = size = 0
    while start < free:
        width = rules.widths[columns[start].candidate]
        loss, replaceable = 0.0, False
        for i in range(width):  # Gram-Schmidt within the candidate
            direction, root = inverse[start + i, :rank], roots[columns[start + i].identity]
            for j in range(i):
                root[j] = dot(direction, inverse[start + j])
                add_multiple(direction, -root[j], inverse[start + j])
            root[i] = math.sqrt(dot(direction, direction))
            reciprocal = 1 / root[i] if root[i] else 0.0
            for row in range(rank):
                direction[row] *= reciprocal
            scratch.effects[size + i] = dot(direction, response)
            loss += scratch.effects[size + i] ** 2
            replaceable |= aliased[start + i] != 0

        priority, first = loss / width, roots[columns[start].identity]
        if replaceable:
            loss, first[0] = 0.0, math.inf
        elif first[0] ** 2 > _HIGH_INFLATION:
            # One of a collinear pair is cheap to drop, yet blunts the bounds while it is free.
            priority += 0.01 * node.rss_all
        for place in range(start, start + width):
            column = columns[place]
            column.loss, column.contribution, column.priority = loss, 0.0, priority
            if not replaceable:
                copy(inverse[size, :rank], inverse[place])
                scratch.places[size] = place
                size += 1
        start += width
    return size


@kernel
def _find_contributions(
    node: Any, columns: Array, size: int, rules: Rules, scratch: Scratch
) -> None:
    """Compute the contributions, for the v that suits models which pay ``price`` in RSS per column.

    That v maximises sum(min(contribution_j, price * width_j)) - v'Nv. Coordinate ascent finds it.
    """
    overlap, z, charged = node.overlap, scratch.effects, node.charged
    v, remainder = scratch.vectors[0, :size], scratch.vectors[1, :size]
    fill(v, 0.0)
    copy(remainder, z)  # z - C v
    price = 0.0
    if size and not rules.each_size:
        price = node.rss_all * (rules.scale[charged + 1] / rules.scale[charged] - 1)
        price += rules.offset[charged + 1] - rules.offset[charged]
    for _ in range(_SWEEPS if 0 < price < math.inf else 0):
        start = 0
        while start < size:
            width, length = rules.widths[columns[scratch.places[start]].candidate], 1e-300
            for i in range(start, start + width):
                length += (remainder[i] + v[i]) ** 2
            reach = math.sqrt(overlap * price * width / length)
            fraction = min(1.0, max(0.0, (reach - 1) / (overlap - 1)))
            for i in range(start, start + width):
                change = fraction * (remainder[i] + v[i]) - v[i]
                v[i] += change
                add_multiple(remainder, -change, scratch.square[i])
            start += width

    node.slack, start = 0.0, 0
    while start < size:
        width, contribution = rules.widths[columns[scratch.places[start]].candidate], 0.0
        for i in range(start, start + width):
            shifted = remainder[i] + overlap * v[i]
            node.slack += v[i] * (shifted - z[i])
            contribution += shifted**2 / overlap
        for i in range(start, start + width):
            columns[scratch.places[i]].contribution = contribution / width
        start += width


@kernel
def _eigenvalue_bound(square: Array, size: int, scratch: Scratch) -> float:
    """A number a little above every eigenvalue of a correlation matrix.

    The power method guesses it, and a Cholesky factorisation proves it.
    """
    vector, image = scratch.vectors[0, :size], scratch.vectors[1, :size]
    guess = 1.0
    for i in range(size):
        length = dot(square[i, :size], square[i])
        if length >= guess:
            guess = length
            copy(vector, square[i])
    for _ in range(_POWER_STEPS if guess > 1 else 0):
        for i in range(size):
            image[i] = dot(vector, square[i])
        guess = math.sqrt(dot(image, image) / dot(vector, vector))
        copy(vector, image)
    guess *= 1.06
    while guess < size and not _is_above_eigenvalues(guess, square, size, scratch.factor):
        guess *= 1.12
    return guess * 1.001  # room for rounding in an ill-conditioned inverse


@kernel
def _is_above_eigenvalues(value: float, square: Array, size: int, factor: Array) -> bool:
    """Whether ``value * I - square`` is positive definite."""
    for j in range(size):
        known = factor[j, :j]
        pivot = value - square[j, j] - dot(known, known)
        if not pivot > 0:
            return False
        reciprocal = -1 / math.sqrt(pivot)
        for i in range(j + 1, size):
            factor[i, j] = (square[j, i] + dot(known, factor[i])) * reciprocal
    return True


@kernel
def measure_gains(stack: Stack, depth: int, rules: Rules, scratch: Scratch) -> None:
    """Compute a node's gains. Including a candidate changes them, but not the rest of B."""
    node, matrix, columns = stack.nodes[depth], stack.matrices[depth], stack.columns[depth]
    free, roots = node.free, stack.roots[depth]
    products, lengths = scratch.vectors[0, : free + 1], scratch.vectors[1, :free]
    fill(products, 0.0)
    fill(lengths, rules.tolerance**2 * TIE)
    for row in range(node.rank):
        values = matrix[row, row:]
        add_multiple(products[row:], matrix[row, free], values)
        tail = lengths[row:]
        for place in range(len(tail)):
            tail[place] += values[place] ** 2
    node.rss_none = node.rss_all + products[free]
    node.best_single = 0.0

    start = 0
    while start < free:
        width = rules.widths[columns[start].candidate]
        if width == 1:
            node.best_single = max(node.best_single, products[start] ** 2 / lengths[start])
        gain = math.inf
        if roots[columns[start].identity, 0] < math.inf:
            gain = 0.0
            for j in range(width):
                total = 0.0
                for place in range(start + j, start + width):
                    total += roots[columns[place].identity, j] * products[place]
                gain += total**2
        for place in range(start, start + width):
            columns[place].gain = node.overlap * gain / width
        start += width
