"""Compiled loops for `factorisers`.

`solve` and `selected_inverse` take a sparse factorisation ``P M P' = (I + T) D (I + T)'``, whose
``T`` is strictly lower triangular and stored by columns. Those after them take the upper triangle
of ``M``, stored by rows, with room for the fill that eliminating its ``leading`` rows makes.
The busiest loops count from zero over slices, which spares numba its checks for negative indices.
"""

import numpy as np

from cvkit.kit import Array, compiled


def pattern_of(starts: Array, indices: Array) -> tuple[Array, Array]:
    """A compressed matrix's starts and rising indices. Unsigned, these need no check of sign."""
    return starts.astype(np.int64), indices.astype(np.uint32)


@compiled()
def fill_of_rows(starts: Array, columns: Array, most: int) -> Array:
    """The entries in each row of a symmetric matrix's factor, until their total passes ``most``.

    A row has those on the paths of the elimination tree from its own entries to the diagonal.
    """
    size, total = len(starts) - 1, 0
    parent, visitor, counts = np.full(size, -1), np.full(size, -1), np.zeros(size, dtype=np.int64)
    for row in range(size):
        for entry in range(starts[row], starts[row + 1]):
            node = columns[entry]
            while node < row and visitor[node] != row:
                if parent[node] < 0:
                    parent[node] = row
                visitor[node], node = row, parent[node]
                counts[row] += 1
        total += counts[row]
        if total > most:
            break
    return counts


@compiled()
def solve(
    starts: Array, rows: Array, values: Array, pivots: Array, order: Array, vectors: Array
) -> Array:
    """``inv(M) v`` for each row ``v`` of ``vectors``."""
    solutions = np.empty_like(vectors)
    for place in range(len(vectors)):
        x = vectors[place][order]
        for column in range(len(x)):
            known = x[column]
            for entry in range(starts[column], starts[column + 1]):
                x[rows[entry]] -= values[entry] * known
        for column in range(len(x) - 1, -1, -1):
            total = x[column] / pivots[column]
            for entry in range(starts[column], starts[column + 1]):
                total -= values[entry] * x[rows[entry]]
            x[column] = solutions[place, order[column]] = total
    return solutions


@compiled()
def selected_inverse(starts: Array, rows: Array, values: Array, pivots: Array) -> Array:
    """The inverse ``S`` on the pattern of ``T``, and then on the diagonal.

    By Takahashi's equations, from the last column back. With ``t`` column ``j`` of ``T``, the
    part of ``S`` below ``S[j, j]`` is ``-S t``, and ``S[j, j] = 1 / d[j] + t' S t``.
    """
    size, count = len(pivots), len(values)
    inverse = np.zeros(count + size)
    t, product = np.zeros(size), np.zeros(size)
    for column in range(size - 1, -1, -1):
        first, stop = starts[column], starts[column + 1]
        for entry in range(first, stop):
            t[rows[entry]] = values[entry]
            product[rows[entry]] = 0.0
        for entry in range(first, stop):
            k = np.intp(rows[entry])
            total = inverse[count + k] * values[entry]
            for other in range(starts[k], starts[k + 1]):
                if rows[other] > rows[stop - 1]:
                    break
                product[rows[other]] += inverse[other] * values[entry]
                total += inverse[other] * t[rows[other]]
            product[k] += total
        diagonal = 1 / pivots[column]
        for entry in range(first, stop):
            inverse[entry] = -product[rows[entry]]
            diagonal -= inverse[entry] * values[entry]
            t[rows[entry]] = 0.0
        inverse[count + column] = diagonal
    return inverse


@compiled()
def schur_complement(starts: Array, columns: Array, values: Array, leading: int) -> Array:
    """Eliminate the leading rows in place. Returns the upper triangle of what remains."""
    size = len(starts) - 1 - leading
    schur = np.zeros((size, size))
    for row in range(leading):
        for entry in range(starts[row] + 1, starts[row + 1]):
            multiple = values[entry] / values[starts[row]]
            if columns[entry] >= leading:
                target = schur[columns[entry] - leading]
                places, later = columns[entry : starts[row + 1]], values[entry : starts[row + 1]]
                for other in range(len(later)):
                    target[np.uintp(places[other] - leading)] -= multiple * later[other]
                continue
            place = starts[columns[entry]]
            for other in range(entry, starts[row + 1]):
                while columns[place] < columns[other]:
                    place += 1
                values[place] -= multiple * values[other]
    for row in range(size):
        for entry in range(starts[leading + row], starts[leading + row + 1]):
            schur[row, columns[entry] - leading] += values[entry]
    return schur


@compiled()
def eliminated(starts: Array, columns: Array, values: Array, leading: int, vectors: Array) -> Array:
    """Forward substitution through the eliminated rows, for each row of ``vectors``."""
    result = vectors.copy()
    for x in result:
        for row in range(leading):
            multiple = x[row] / values[starts[row]]
            for entry in range(starts[row] + 1, starts[row + 1]):
                x[columns[entry]] -= multiple * values[entry]
    return result


@compiled()
def substituted(
    starts: Array, columns: Array, values: Array, leading: int, vectors: Array
) -> Array:
    """Back substitution through them, in place."""
    for x in vectors:
        for row in range(leading - 1, -1, -1):
            total = x[row]
            for entry in range(starts[row] + 1, starts[row + 1]):
                total -= values[entry] * x[columns[entry]]
            x[row] = total / values[starts[row]]
    return vectors


@compiled()
def inverse_from_remainder(
    starts: Array, columns: Array, values: Array, leading: int, remainder: Array
) -> Array:
    """``inv(M)`` on the pattern, given the upper triangle of its remainder.

    With ``S`` the inverse's later part, an eliminated row with the values ``(a, b)`` has
    ``((1 + b' S b / a) / a, -S b / a)``.
    """
    inverse = np.zeros(len(values))
    for row in range(leading - 1, -1, -1):
        pivot, quadratic = values[starts[row]], 0.0
        for entry in range(starts[row] + 1, starts[row + 1]):
            if columns[entry] >= leading:
                dense_row = remainder[columns[entry] - leading]
                total = inverse[entry] + dense_row[columns[entry] - leading] * values[entry]
                first, stop, value = entry + 1, starts[row + 1], values[entry]
                places, later, sums = columns[first:stop], values[first:stop], inverse[first:stop]
                for other in range(len(later)):
                    cell = dense_row[np.uintp(places[other] - leading)]
                    total += cell * later[other]
                    sums[other] += cell * value
            else:
                place = starts[columns[entry]]
                total = inverse[entry] + inverse[place] * values[entry]
                for other in range(entry + 1, starts[row + 1]):
                    while columns[place] < columns[other]:
                        place += 1
                    total += inverse[place] * values[other]
                    inverse[other] += inverse[place] * values[entry]
            quadratic += total * values[entry]
            inverse[entry] = -total / pivot
        inverse[starts[row]] = (1 + quadratic / pivot) / pivot
    for row in range(len(remainder)):
        for entry in range(starts[leading + row], starts[leading + row + 1]):
            inverse[entry] = remainder[row, columns[entry] - leading]
    return inverse
