"""Random partitions of rows or clusters into folds."""

import secrets
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from cvkit.common.arrays import Array
from cvkit.contract.folds import Folds
from cvkit.splitting.columns import Groups
from cvkit.splitting.rseed import RGenerator, RSeed

Seed: TypeAlias = int | RSeed
Generator: TypeAlias = "np.random.Generator | RGenerator"


def settle_seed(seed: Any) -> Seed:
    """A seed that can be reported and used again."""
    if seed is None:
        return secrets.randbelow(2**32)
    if isinstance(seed, np.random.Generator):
        return int(seed.integers(2**32))
    if isinstance(seed, RSeed):
        return seed
    if isinstance(seed, Integral) and not isinstance(seed, bool) and int(seed) >= 0:
        return int(seed)
    raise ValueError(
        f"seed={seed!r} is not a seed. Use a whole number that is not negative, "
        "a numpy Generator, or cvkit.RSeed(n)."
    )


def entropy(seed: Seed) -> int:
    """The seed as a number that numpy accepts."""
    return seed.value % 2**32 if isinstance(seed, RSeed) else seed


def fold_count(k: Any, n: int, clusters: Groups | None) -> int:
    """The number of folds that ``k`` asks for."""
    units, noun = n, "rows"
    if clusters is not None:
        units = len(clusters.labels)
        noun = f"clusters in {clusters.name!r}" if clusters.name else "clusters"
    if units < 2:
        raise ValueError(
            f"Cross-validation needs at least 2 {noun}, but there is only one, so nothing "
            "would be left to train on."
        )
    if k is None:
        return min(10, units) if clusters is None else units
    if k == "loo":
        return units
    if k > units:
        raise ValueError(
            f"k={k} is more than the {units} {noun}, so some folds would be empty. "
            f"Use k <= {units}, or k='loo'."
        )
    return int(k)


def leave_each_out(n: int, clusters: Groups | None) -> Folds:
    """A fold for each row, or for each cluster."""
    if clusters is None:
        return Folds.leave_one_out(n)
    return Folds.from_codes(clusters.codes, clusters.labels)


def repeated_partitions(
    n: int, k: int, clusters: Groups | None, strata: Array | None, seed: Seed, reps: int
) -> list[tuple[Folds, Seed]]:
    """Partitions, each with the seed that gives it alone. Each seed follows from the last."""
    partitions = []
    for _ in range(reps):
        generator = RGenerator(seed) if isinstance(seed, RSeed) else np.random.default_rng(seed)
        partitions.append((Folds.from_codes(deal(n, k, clusters, strata, generator)), seed))
        if isinstance(generator, RGenerator):
            seed = RSeed(generator.below(10**6) + 1)
        else:
            seed = int(generator.integers(2**32))
    return partitions


def deal(
    n: int, k: int, clusters: Groups | None, strata: Array | None, generator: Generator
) -> Array:
    """A fold number for each row."""
    units = n if clusters is None else len(clusters.labels)
    order = generator.permutation(units)
    codes = np.empty(units, dtype=np.min_scalar_type(k))
    if strata is None:
        sizes = units // k + (np.arange(k) < units % k)
        codes[order] = np.arange(k, dtype=codes.dtype).repeat(sizes)
        return codes if clusters is None else codes[clusters.codes]
    if clusters is not None:
        of_cluster = np.empty(units, dtype=strata.dtype)
        of_cluster[clusters.codes] = strata
        if (of_cluster[clusters.codes] != strata).any():
            return _balance(clusters.codes, strata, order, k)[clusters.codes]
        strata = of_cluster
    codes[order[strata[order].argsort(kind="stable")]] = np.arange(units) % k
    return codes if clusters is None else codes[clusters.codes]


def _balance(clusters: Array, strata: Array, order: Array, k: int) -> Array:
    """Give each cluster, roughly the largest first, to the fold that most lacks its strata."""
    from scipy import sparse

    # A cluster holds few of the strata, so the table of its portions of each is sparse.
    portions = sparse.csr_array((1 / np.bincount(strata)[strata], (clusters, strata)))
    if k * portions.shape[1] > 2**23:
        raise ValueError(
            f"stratify has {portions.shape[1]:,} values that vary within clusters, too many to "
            f"balance over {k:,} folds. Use coarser strata, or fewer folds."
        )
    # Sorting by coarse size leaves room for chance, so that repeats differ.
    bulk = np.log2(np.maximum.reduceat(portions.data, portions.indptr[:-1])).round()
    held, codes = np.zeros((k, portions.shape[1])), np.empty(len(order), dtype=np.intp)
    for turn, cluster in enumerate(order[(-bulk[order]).argsort(kind="stable")]):
        entries = slice(*portions.indptr[cluster : cluster + 2])
        its_strata, amounts = portions.indices[entries], portions.data[entries]
        fold = turn if turn < k else (held[:, its_strata] @ amounts).argmin()
        held[fold, its_strata] += amounts
        codes[cluster] = fold
    return codes
