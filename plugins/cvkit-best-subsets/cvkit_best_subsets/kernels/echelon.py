"""Orthogonal updates of a node's matrix. No cross-products are formed, so no digits are lost."""

import math
from typing import Any

from cvkit.kit import Array
from cvkit_best_subsets.kernels.compiling import kernel
from cvkit_best_subsets.kernels.state import Scratch


@kernel
def add_multiple(target: Array, multiple: float, source: Array) -> None:
    """``target += multiple * source``."""
    for i in range(len(target)):
        target[i] += multiple * source[i]


@kernel
def dot(left: Array, right: Array) -> float:
    """``left @ right``."""
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@kernel
def fill(target: Array, value: float) -> None:
    """``target[:] = value``."""
    for i in range(len(target)):
        target[i] = value


@kernel
def copy(target: Array, source: Array) -> None:
    """``target[:] = source``."""
    for i in range(len(target)):
        target[i] = source[i]


@kernel
def rearrange(
    node: Any, matrix: Array, columns: Array, count: int, tolerance: float, scratch: Scratch
) -> None:
    """Keep the free columns ``scratch.order[:count]``, in that order, and restore echelon form.

    A column of echelon form is one row taller than the last, or as tall if it is aliased. Only
    ``node.rank`` rows are stored: the rest of the response is summed up in ``node.rss_all``.
    """
    order, spare = scratch.order, scratch.vectors[0]
    order[count] = node.free
    for row in range(node.rank):
        values = matrix[row]
        for place in range(count + 1):
            spare[place] = values[order[place]]
        copy(values[: count + 1], spare)
    for place in range(count):
        scratch.columns[place] = columns[order[place]]

    rank = bottom = 0
    for place in range(count):
        columns[place] = scratch.columns[place]
        bottom = max(bottom, columns[place].end_row)
        rank += _reflect(matrix, rank, bottom, place, count + 1, tolerance, spare)
        columns[place].end_row = rank
    for row in range(rank, node.rank):
        node.rss_all += matrix[row, count] ** 2
    node.free, node.rank = count, rank


@kernel
def _reflect(
    matrix: Array, top: int, bottom: int, place: int, end: int, tolerance: float, spare: Array
) -> int:
    """Clear a column below row ``top`` by a Householder reflection. Returns the rank it adds."""
    length = 0.0
    for row in range(top, bottom):
        length += matrix[row, place] ** 2
    independent = length > tolerance**2
    if independent and bottom > top + 1:
        pivot = -math.copysign(math.sqrt(length), matrix[top, place])
        matrix[top, place] -= pivot
        scale = 1 / (pivot * matrix[top, place])
        products = spare[: end - place - 1]
        fill(products, 0.0)
        for row in range(top, bottom):
            add_multiple(products, matrix[row, place], matrix[row, place + 1 : end])
        for row in range(top, bottom):
            add_multiple(matrix[row, place + 1 : end], scale * matrix[row, place], products)
        matrix[top, place] = pivot
    for row in range(top + independent, bottom):
        matrix[row, place] = 0.0
    return int(independent)


@kernel
def invert(node: Any, matrix: Array, columns: Array, inverse: Array, aliased: Array) -> None:
    """Invert the triangle of independent columns, and find the columns that others can replace.

    Row c of ``inverse`` times the response is column c's coefficient; it is zero if c adds no
    rank. ``aliased[c]`` is nonzero if c is part of any linear dependence.
    """
    free, rank = node.free, node.rank
    for place in range(free - 1, -1, -1):
        row = columns[place].end_row - 1
        result = inverse[place, :rank]
        fill(result, 0.0)
        aliased[place] = row < (columns[place - 1].end_row if place else 0)
        if aliased[place]:
            continue
        reciprocal = 1 / matrix[row, place]
        result[row] = reciprocal
        tail = result[row + 1 :]
        for later in range(place + 1, free):
            if not aliased[later]:
                add_multiple(tail, -reciprocal * matrix[row, later], inverse[later, row + 1 :])
    if rank == free:
        return
    for dependent in range(free):
        if aliased[dependent] == 1:
            for place in range(dependent):
                coefficient = 0.0
                for row in range(rank):
                    coefficient += inverse[place, row] * matrix[row, dependent]
                # Beside the row's length, the coefficient is what is left of the dependent column
                # once this one is gone.
                length = dot(inverse[place, :rank], inverse[place])
                if coefficient**2 > 1e-26 * length:
                    aliased[place] = 2
