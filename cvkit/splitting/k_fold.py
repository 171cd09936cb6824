"""Random partitions of rows or clusters into folds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array, blocks
from cvkit.common.checks import is_whole
from cvkit.contract.folds import Folds
from cvkit.contract.scheme import Scheme
from cvkit.contract.units import Groups, Units


@dataclass(frozen=True)
class KFold(Scheme):
    """Random folds of equal size: the scheme that ``k=`` asks for.

    Args:
        k: The number of folds, or ``"loo"``. By default 10; with clusters, one for each.
    """

    k: int | str | None = None

    def __post_init__(self) -> None:
        named = self.k is None or (isinstance(self.k, str) and self.k == "loo")
        if not named and not is_whole(self.k, least=2):
            raise ValueError(
                f"k={self.k!r} is not a number of folds. Use a whole number of at least 2, "
                "or k='loo'. Labels and splitters go in folds=."
            )

    def folds(self, frame: pd.DataFrame, units: Units, rng: np.random.Generator) -> Folds:
        n, clusters = len(frame), units.clusters
        k = self._count(n, clusters)
        if clusters is None and k == n:
            return Folds.leave_one_out(n)
        if clusters is not None and k == len(clusters.labels):
            return Folds.from_codes(clusters.codes, clusters.labels)
        return Folds.from_codes(deal(n, k, clusters, units.strata, rng))

    def describe(self, folds: Folds, units: Units) -> str:
        if units.clusters is None and len(folds) == folds.n:
            return "leave one out"
        if units.clusters is not None and len(folds) == len(units.clusters.labels):
            return "leave one cluster out"
        kind = "folds" if units.strata is None else "stratified folds"
        return f"{len(folds)} {kind}" + ("" if units.clusters is None else " of clusters")

    def _count(self, n: int, clusters: Groups | None) -> int:
        k, units, noun = self.k, n, "rows"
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
        if int(k) > units:
            raise ValueError(
                f"k={k} is more than the {units} {noun}, so some folds would be empty. "
                f"Use k <= {units}, or k='loo'."
            )
        return int(k)


def deal(
    n: int, k: int, clusters: Groups | None, strata: Array | None, generator: np.random.Generator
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
    order = order[(-bulk[order]).argsort(kind="stable")]
    for turns in blocks(len(order), 1, 256):
        some = portions[order[turns]]
        present = np.unique(some.indices)
        own = held[:, present]
        for turn, amounts in enumerate(some[:, present].toarray(), turns.start):
            codes[order[turn]] = fold = turn if turn < k else (own @ amounts).argmin()
            own[fold] += amounts
        held[:, present] = own
    return codes
