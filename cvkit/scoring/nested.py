"""The nested cross-validation interval of Bates, Hastie and Tibshirani (JASA, 2024)."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cvkit.common.arrays import Array, blocks
from cvkit.contract.folds import Folds
from cvkit.fitting.training import Setting
from cvkit.scoring.intervals import Interval
from cvkit.splitting.partitions import deal

FOLDS, REPEATS = 10, 25


class Moments(NamedTuple):
    """Summaries of each repeat's folds, each (repeats, K).

    A unit is a row or a cluster; ``T`` is its total weighted loss and ``S`` its total weight.
    """

    inner: Array  # mean loss of the other folds' rows, from fits that also lack this fold
    outer: Array  # mean loss of this fold's rows
    outer_variance: Array  # of that mean
    inner_weight: Array
    outer_weight: Array
    inner_squares: Array  # (repeats, K, 3): sums of R R, R S and S S, with R = T - inner S


def nested_partitions(n: int, setting: Setting) -> Array:
    """(repeats, n): a fold number for each row in each repeat."""
    units = n if setting.clusters is None else len(setting.clusters.labels)
    if units < 6:
        raise ValueError(
            f"interval='nested' needs at least 6 {'clusters' if setting.clusters else 'rows'}, "
            f"for three folds of two, but there are {units}. Use interval='normal'."
        )
    k, generator = min(FOLDS, units // 2), np.random.default_rng([setting.entropy, 1])
    return np.array(
        [deal(n, k, setting.clusters, setting.strata, generator) for _ in range(REPEATS)]
    )


def fit_count(partitions: Array) -> int:
    """How many fits the interval takes."""
    k = int(partitions.max()) + 1
    return len(partitions) * k * (k + 1) // 2


def nested_intervals(
    losses_of: Callable[[Folds], Sequence[Array]], partitions: Array, setting: Setting, level: float
) -> list[Interval]:
    """An interval for each of the losses that ``losses_of`` gives for a set of splits."""
    k, n = int(partitions.max()) + 1, partitions.shape[1]
    found = []
    for chunk in blocks(len(partitions), k * n, 2**21):
        folds, order = _without_each_pair(partitions[chunk], k)
        found.append(
            [
                _moments(t, partitions[chunk], setting)
                for t in _tables(losses_of(folds), order, k, n)
            ]
        )
    units = n if setting.clusters is None else len(setting.clusters.labels)
    return [
        _interval(Moments(*map(np.concatenate, zip(*chunks, strict=True))), units, level)
        for chunks in zip(*found, strict=True)
    ]


def _without_each_pair(partitions: Array, k: int) -> tuple[Folds, Array]:
    """The splits that hold out one fold or two, and each test's place in (repeats, n, K)."""
    upper = np.triu_indices(k)
    pair = np.empty((k, k), dtype=np.intp)
    pair[upper] = pair.T[upper] = np.arange(len(upper[0]))
    split = pair[partitions] + len(upper[0]) * np.arange(len(partitions))[:, None, None]
    entries = Folds.from_codes(split.ravel())
    n = partitions.shape[1]
    return Folds(n, entries.rows // k % n, entries.bounds), entries.rows


def _tables(losses: Sequence[Array], order: Array, k: int, n: int) -> Iterator[Array]:
    """(repeats, n, K): each row's loss from the fit that lacks both its fold and fold ``k``."""
    for each in losses:
        table = np.empty(len(order))
        table[order] = each
        yield table.reshape(-1, n, k)


def _moments(totals: Array, partitions: Array, setting: Setting) -> Moments:
    sizes = np.ones(totals.shape[1]) if setting.weights is None else setting.weights
    totals = np.where(sizes[:, None] > 0, totals, 0) * sizes[:, None]
    if setting.clusters is not None:
        members = Folds.from_codes(setting.clusters.codes)
        starts = members.bounds[:-1]
        totals = np.add.reduceat(totals[:, members.rows], starts, axis=1)
        sizes, partitions = members.sums(sizes[members.rows]), partitions[:, members.rows[starts]]
    own = partitions[:, :, None] == np.arange(totals.shape[2])

    def summary(mask: Array) -> tuple[Array, Array, Array]:
        weights = mask * sizes[:, None]
        weight, kept = weights.sum(axis=1), totals * mask
        mean = kept.sum(axis=1) / weight
        residuals = kept - mean[:, None] * weights
        pairs = [(residuals, residuals), (residuals, weights), (weights, weights)]
        return mean, weight, np.stack([np.einsum("ruk,ruk->rk", *pair) for pair in pairs], -1)

    outer, outer_weight, outer_squares = summary(own)
    inner, inner_weight, inner_squares = summary(~own)
    count = own.sum(axis=1)
    variance = count / np.maximum(count - 1, 1) * outer_squares[..., 0] / outer_weight**2
    return Moments(inner, outer, variance, inner_weight, outer_weight, inner_squares)


def _interval(moments: Moments, units: int, level: float) -> Interval:
    repeats, k = moments.inner.shape
    inner = np.average(moments.inner, weights=moments.inner_weight)
    outer = np.average(moments.outer, weights=moments.outer_weight)
    gap = moments.inner - inner
    rr, rs, ss = np.moveaxis(moments.inner_squares, -1, 0)
    count = repeats * (k - 1) * units
    spread = np.sqrt((rr + 2 * gap * rs + gap**2 * ss).sum() / (count - 1))
    naive = spread / (moments.inner_weight.sum() / count) / np.sqrt(units)

    excess = ((moments.inner - moments.outer) ** 2).mean() - moments.outer_variance.mean()
    raw = np.sqrt(max(0, (k - 1) / k * excess))
    se = float(np.clip(raw, naive, np.sqrt(k) * naive))
    clipped = "" if se == raw else f", SE clipped to its {'lower' if se > raw else 'upper'} limit"
    centre = float(inner - (1 + (k - 2) / k) * (inner - outer))
    return Interval.around(centre, se, level, "nested", f"{k} folds, {repeats} repeats{clipped}")
