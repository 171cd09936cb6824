"""Compiled kernels that minimise a penalised quadratic exactly, by an active-set method.

Each solves linear equations on the columns whose coefficients are not zero, and updates their
Cholesky factor as columns enter and leave. Unlike coordinate descent, it does not slow down when
columns are correlated. ``score`` is minus the gradient of the unpenalised objective.

The kernels share a file because numba's cache notices changes only to a function's own file.
"""

from typing import Any

import numpy as np

from cvkit.kit import Array, compiled

# An aliased column gets this share of its variance as a pivot. The step is then long in the
# direction that leaves the fit alone, and stops where another column leaves.
_LEAST_PIVOT = 1e-13
_TIE = 1e-9  # rounding error must not decide between duplicated columns: the first enters
_MOST_REFINEMENTS = 4

_kernel = compiled(fastmath={"reassoc", "contract"}, nogil=True)


@_kernel
def _violation(score: float, coefficient: float, l1: float, l2: float) -> float:
    """How far one column is from its optimality condition.

    The condition is ``score = l1 sign(b) + l2 b`` if ``b`` is not zero, and ``|score| <= l1`` if
    it is. A score that is not a number violates it infinitely.
    """
    if np.isnan(score):
        return np.inf
    if coefficient == 0:
        return max(abs(score) - l1, 0.0)
    return abs(score - np.copysign(l1, coefficient) - l2 * coefficient)


@_kernel
def _forward(factor: Array, count: int, values: Array) -> None:
    """Solve ``L x = values`` in place."""
    for i in range(count):
        total = 0.0
        for j in range(i):
            total += factor[i, j] * values[j]
        values[i] = (values[i] - total) / factor[i, i]


@_kernel
def _backward(factor: Array, count: int, values: Array) -> None:
    """Solve ``L' x = values`` in place."""
    for i in range(count - 1, -1, -1):
        solved = values[i] / factor[i, i]
        values[i] = solved
        for j in range(i):
            values[j] -= solved * factor[i, j]


@_kernel
def _append(gram: Array, factor: Array, active: Array, count: int, column: int, l2: float) -> None:
    """Extend the factor of ``gram + l2 I`` on ``active[:count]`` by one column."""
    row = factor[count]
    for i in range(count):
        row[i] = gram[column, active[i]]
    _forward(factor, count, row)
    explained = 0.0
    for i in range(count):
        explained += row[i] * row[i]
    diagonal = gram[column, column] + l2
    row[count] = np.sqrt(max(diagonal - explained, _LEAST_PIVOT * diagonal, 1e-300))
    active[count] = column


@_kernel
def _remove(factor: Array, active: Array, count: int, place: int) -> None:
    """Delete a row of the factor, and make it triangular again by Givens rotations."""
    for i in range(place, count - 1):
        active[i] = active[i + 1]
        for j in range(i + 2):
            factor[i, j] = factor[i + 1, j]
    for j in range(place, count - 1):
        length = np.hypot(factor[j, j], factor[j, j + 1])
        cosine, sine = factor[j, j] / length, factor[j, j + 1] / length
        for i in range(j, count - 1):
            left, right = factor[i, j], factor[i, j + 1]
            factor[i, j] = cosine * left + sine * right
            factor[i, j + 1] = cosine * right - sine * left


@_kernel
def _minimise(
    gram: Array,
    anchor: Array,
    anchor_score: Array,
    l1: Array,
    l2: Array,
    tolerance: float,
    b: Array,
    factor: Array,
    active: Array,
    count: int,
) -> tuple[int, float]:
    """Minimise ``d' gram d / 2 - anchor_score' d + l1' |b| + l2' b^2 / 2``, for ``d = b - anchor``.

    ``b`` holds the start, and is overwritten. ``factor`` is that of the columns
    ``active[:count]``, whichever they are. Returns the new count, and the largest violation.
    """
    size = len(b)
    score, signs, step = np.empty(size), np.zeros(size), np.empty(size)
    for place in range(count - 1, -1, -1):
        if b[active[place]] == 0:
            _remove(factor, active, count, place)
            count -= 1
        else:
            signs[active[place]] = np.sign(b[active[place]])
    for column in range(size):
        if b[column] != 0 and signs[column] == 0:
            _append(gram, factor, active, count, column, l2[column])
            signs[column] = np.sign(b[column])
            count += 1

    worst, refinements = np.inf, 0
    for turn in range(20 * size + 100):
        for j in range(size):
            score[j] = anchor_score[j]
        for i in range(size):
            change = b[i] - anchor[i]
            if change != 0:
                for j in range(size):
                    score[j] -= change * gram[i, j]
        worst, entering, to_beat = 0.0, -1, tolerance
        for j in range(size):
            violation = _violation(score[j], b[j], l1[j], l2[j])
            worst = max(worst, violation)
            if signs[j] == 0 and violation > to_beat:
                entering, to_beat = j, violation + _TIE * abs(score[j])
        if worst <= tolerance or refinements > _MOST_REFINEMENTS:
            break
        refinements = refinements + 1 if entering < 0 else 0
        if entering >= 0 and turn > 0:  # a column enters only once the others are at their best
            _append(gram, factor, active, count, entering, l2[entering])
            signs[entering] = np.sign(score[entering])
            count += 1

        # From here, `score` is what the active columns' equations leave over.
        for i in range(count):
            j = active[i]
            score[j] -= l1[j] * signs[j] + l2[j] * b[j]
        while True:
            for i in range(count):
                step[i] = score[active[i]]
            _forward(factor, count, step)
            _backward(factor, count, step)
            fraction, leaving = 1.0, -1
            for i in range(count):
                j = active[i]
                if l1[j] > 0 and signs[j] * (b[j] + fraction * step[i]) < 0:
                    fraction, leaving = -b[j] / step[i], i
            for i in range(count):
                b[active[i]] += fraction * step[i]
                score[active[i]] *= 1 - fraction
            if leaving < 0:
                break
            b[active[leaving]] = signs[active[leaving]] = 0.0
            _remove(factor, active, count, leaving)
            count -= 1
    return count, worst


@_kernel
def quadratic_path(
    gram: Array, linear: Array, penalised: Array, l1s: Array, l2s: Array, tolerance: float
) -> tuple[Array, Array]:
    """Minimise ``b' gram b / 2 - linear' b`` plus each penalty in turn.

    Returns the coefficients, (penalties, columns), and each solution's largest violation.
    """
    size = len(linear)
    path, violations = np.empty((len(l1s), size)), np.empty(len(l1s))
    b, origin, l1, l2 = np.zeros(size), np.zeros(size), np.empty(size), np.empty(size)
    factor, active = np.empty((size, size)), np.empty(size, np.intp)
    count: Any = np.intp(0)  # a plain 0 would have numba compile the kernels twice
    for k in range(len(l1s)):
        for j in range(size):
            l1[j], l2[j] = l1s[k] * penalised[j], l2s[k] * penalised[j]
        if k and l2s[k] != l2s[k - 1]:  # the factor holds the ridge part
            count = np.intp(0)
        count, violations[k] = _minimise(
            gram, origin, linear, l1, l2, tolerance, b, factor, active, count
        )
        for j in range(size):
            path[k, j] = b[j]
    return path, violations


@_kernel
def newton_steps(
    fits: Array,
    coefficients: Array,
    scores: Array,
    l1: Array,
    l2: Array,
    tolerances: Array,
    working: Array,
    sizes: Array,
    hessians: Array,
    factors: Array,
    active: Array,
    counts: Array,
) -> None:
    """Move each of some fits to the minimum of its penalised quadratic approximation.

    Fit ``k`` moves only the columns ``working[k, :sizes[k]]``, which its Hessian covers.
    """
    for k in fits:
        size = sizes[k]
        b, anchor, score = np.empty(size), np.empty(size), np.empty(size)
        own_l1, own_l2 = np.empty(size), np.empty(size)
        for i in range(size):
            j = working[k, i]
            b[i] = anchor[i] = coefficients[k, j]
            score[i], own_l1[i], own_l2[i] = scores[k, j], l1[j], l2[j]
        tolerance = tolerances[k] / 4  # so that an exact approximation passes the caller's test
        counts[k], _ = _minimise(
            hessians[k],
            anchor,
            score,
            own_l1,
            own_l2,
            tolerance,
            b,
            factors[k],
            active[k],
            counts[k],
        )
        for i in range(size):
            coefficients[k, working[k, i]] = b[i]


@_kernel
def largest_violations(coefficients: Array, scores: Array, l1: Array, l2: Array) -> Array:
    """For each fit, the largest violation of the optimality conditions over all columns."""
    largest = np.zeros(len(coefficients))
    for k in range(len(coefficients)):
        worst = 0.0
        for j in range(len(l1)):
            worst = max(worst, _violation(scores[k, j], coefficients[k, j], l1[j], l2[j]))
        largest[k] = worst
    return largest
