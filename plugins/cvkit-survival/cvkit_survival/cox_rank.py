"""A quick proof that a split's training rows determine every coefficient of a Cox model.

One event gives information in each direction in which the rows at risk of it differ. So take a run
of events in each of some strata, and the rows that are at risk throughout. A split has enough if it
trains on an event of each run, and on such rows as have full rank beside the strata's indicators.
"""

from typing import NamedTuple

import numpy as np

from cvkit import Folds
from cvkit.kit import Array, Basis, Downdates, gram, whiten
from cvkit_survival import kernels
from cvkit_survival.risk_sets import RiskSets

LEAST_SHARE = 1e-6  # of the full fit's information, in any direction, that a split must keep
_RUN = 20  # so many events that a split all but surely trains on one of them
_MOST_STRATA = 10  # each adds a column


class RankCheck(NamedTuple):
    """The arrays of that proof, in the rows' own order.

    Attributes:
        X: The design, which has a constant, and the indicators of all the strata but the first.
        events: (rows, strata): one for the events of each run.
        at_risk: One for the rows that are at risk throughout their stratum's run.
        products: The cross-products of those rows.
    """

    X: Array
    events: Array
    at_risk: Array
    products: Array
    whitener: Array

    @classmethod
    def of(cls, sets: RiskSets, basis: Basis) -> "RankCheck | None":
        """None if it would fail even on all rows."""
        ones = np.ones(len(sets.order))
        sizes = kernels.totals(sets.slots, ones, ones)[:, 0]  # of the risk sets
        runs = [_run(sets, stratum, sizes) for stratum in _largest_strata(sets)]
        events, members = sets.unsort(np.stack(runs, axis=1)).swapaxes(1, 2)
        X, at_risk = basis.matrix, members.sum(axis=1)
        if len(runs) > 1:
            X = np.hstack([X, members[:, 1:]])
        products = gram(X, at_risk)
        unit = np.eye(X.shape[1]) / np.sqrt(len(X))  # gives each column a length of about one
        unit[: basis.rank, : basis.rank] = basis.whitener
        whitener = whiten(products)
        if whitener is None or np.linalg.eigvalsh(unit.T @ products @ unit)[0] < LEAST_SHARE:
            return None
        return cls(X, events, at_risk, products, whitener)

    def passes(self, folds: Folds) -> Array:
        """Whether each split surely determines every coefficient."""
        downdates = Downdates.of(self.X, self.at_risk, self.products, self.whitener, folds)[0]
        return ~downdates.unsafe & (folds.training_sums(self.events) > 0.5).all(axis=1)


def _largest_strata(sets: RiskSets) -> Array:
    """Those with the most events. Beside the first, one with too few would fail many splits."""
    events = np.bincount(sets.strata[sets.slots.last[sets.slots.event]])
    largest = np.argsort(-events, kind="stable")[:_MOST_STRATA]
    return largest[: max(1, np.count_nonzero(events[largest] >= _RUN // 2))]


def _run(sets: RiskSets, stratum: int, sizes: Array) -> Array:
    """(2, sorted rows): a stratum's run of events, and the rows at risk throughout it.

    The run starts where most rows are at risk, which without delayed entry is the first event.
    """
    first, last, event, _ = sets.slots
    start = np.where(sets.strata == stratum, sizes, -1).argmax()
    in_stratum = sets.strata[last] == stratum
    events = event & in_stratum & (first < last) & (last >= start)
    stop = last[events][:_RUN].max(initial=start)
    return np.array([events & (last <= stop), in_stratum & (first < start) & (last >= stop)])
