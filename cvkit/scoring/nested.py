"""The nested cross-validation interval of Bates, Hastie and Tibshirani (JASA, 2024)."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from cvkit.common.arrays import Array, blocks
from cvkit.contract.folds import Folds
from cvkit.contract.units import Spread, Units
from cvkit.scoring.intervals import Interval, symmetric_interval
from cvkit.splitting.k_fold import deal

FOLDS, REPEATS = 10, 25
_MOST_ENTRIES = 2**22  # of the table of splits by rows that is made at once


def fold_count(n: int, units: Units) -> int:
    """How many folds each repeat has."""
    count = n if units.clusters is None else len(units.clusters.labels)
    if count < 6:
        raise ValueError(
            f"interval='nested' needs at least 6 {'clusters' if units.clusters else 'rows'}, "
            f"for three folds of two, but there are {count}. Use interval='normal'."
        )
    return min(FOLDS, count // 2)


def nested_partitions(n: int, units: Units, entropy: int) -> Array:
    """(repeats, n): a fold number for each row in each repeat."""
    k, rng = fold_count(n, units), np.random.default_rng([entropy, 1])
    partitions = np.empty((REPEATS, n), dtype=np.uint8)
    for partition in partitions:
        partition[:] = deal(n, k, units.clusters, units.strata, rng)
    return partitions


def fit_count(k: int) -> int:
    """How many fits the interval takes: one without each fold, and one without each pair."""
    return REPEATS * k * (k + 1) // 2


def nested_intervals(
    losses_of: Callable[[Folds], Sequence[tuple[Array, Array | None]]],
    n: int,
    units: Units,
    entropy: int,
    level: float,
) -> list[Interval]:
    """An interval for each pair of losses and weights that ``losses_of`` gives for some splits."""
    partitions = nested_partitions(n, units, entropy).astype(np.uint8, copy=False)
    shape = (len(partitions), int(partitions.max()) + 1, 2)
    sums: Any = sum(
        np.array([_sums(*each, folds, cells, units, shape) for each in losses_of(folds)])
        for folds, cells in _splits(partitions)
    )
    count = n if units.clusters is None else len(units.clusters.labels)
    return [_interval(each, count, level) for each in sums]


def _splits(every_partition: Array) -> Iterator[tuple[Folds, Array]]:
    """Splits that hold out one fold or two, and each test's cell in a table of (repeats, K, 2).

    A row of fold ``j``, held out with fold ``i``, is an inner loss of ``i``; if ``i`` is ``j``
    it is an outer loss.
    """
    n, k = every_partition.shape[1], int(every_partition.max()) + 1
    one, other = (each.astype(np.uint8) for each in np.triu_indices(k))
    for repeats in blocks(len(every_partition), n * len(one), _MOST_ENTRIES):
        numbers, partitions = np.arange(repeats.start, repeats.stop), every_partition[repeats, None]
        for pairs in blocks(len(one), n * len(numbers), _MOST_ENTRIES):
            first, second = one[pairs, None], other[pairs, None]
            tested = (partitions == first) | (partitions == second)
            repeat, pair, rows = tested.nonzero()
            partner = (first + second)[pair, 0] - partitions[repeat, 0, rows]
            cells = (numbers[repeat] * k + partner) * 2 + (first == second)[pair, 0]
            yield Folds(n, rows, np.r_[0, tested.sum(axis=2).ravel().cumsum()]), cells


def _sums(
    losses: Array,
    weights: Array | None,
    folds: Folds,
    cells: Array,
    units: Units,
    shape: tuple[int, ...],
) -> Array:
    """(6, repeats, K, 2): the sums over units of 1, S, T, S S, S T and T T, in each cell.

    A unit is a row or a cluster; ``T`` is its total weighted loss and ``S`` its total weight.
    """
    sizes = np.ones(len(losses)) if weights is None else weights[folds.rows]
    totals = losses if weights is None else np.where(sizes > 0, losses, 0) * sizes
    if units.clusters is not None:
        keys = folds.owner * len(units.clusters.labels) + units.clusters.codes[folds.rows]
        _, first, unit = np.unique(keys, return_index=True, return_inverse=True)
        totals, sizes, cells = np.bincount(unit, totals), np.bincount(unit, sizes), cells[first]
    terms = (None, sizes, totals, sizes * sizes, sizes * totals, totals * totals)
    sums = [np.bincount(cells, term, np.prod(shape)) for term in terms]
    return np.reshape(sums, (6, *shape))


def _interval(sums: Array, units: int, level: float) -> Interval:
    inner, outer, k = sums[..., 0], sums[..., 1], sums.shape[2]

    def squares(sums: Array, mean: Array | float) -> Array:
        """The sum over units of ``(T - mean S)^2``."""
        return np.maximum(sums[5] - 2 * mean * sums[4] + mean**2 * sums[3], 0)

    inner_means, outer_means = inner[2] / inner[1], outer[2] / outer[1]
    inner_mean, outer_mean = inner[2].sum() / inner[1].sum(), outer[2].sum() / outer[1].sum()
    count = inner[0].sum()
    deviation = np.sqrt(squares(inner, inner_mean).sum() / (count - 1))
    naive = deviation / (inner[1].sum() / count) / np.sqrt(units)

    variances = outer[0] / np.maximum(outer[0] - 1, 1) * squares(outer, outer_means) / outer[1] ** 2
    excess = ((inner_means - outer_means) ** 2).mean() - variances.mean()
    raw = np.sqrt(max(0, (k - 1) / k * excess))
    se = float(np.clip(raw, naive, np.sqrt(k) * naive))
    clipped = "" if se == raw else f", SE clipped to its {'lower' if se > raw else 'upper'} limit"
    centre = float(inner_mean - (1 + (k - 2) / k) * (inner_mean - outer_mean))
    interval = symmetric_interval(centre, Spread(se, units - 1), level)
    return interval._replace(
        method="nested", detail=f"{k} folds, {len(inner_means)} repeats{clipped}"
    )
