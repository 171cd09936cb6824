"""What to predict for a level of a factor that the training rows lack."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array, blocks
from cvkit.common.notes import listing, note
from cvkit.contract.kinds import Kind, PredictionKind

_MOST_COMBINATIONS = 100_000


class Levels(NamedTuple):
    """A factor on the rows to predict. A negative code is a level that no one foresaw."""

    labels: Any  # each row's level
    codes: Array
    counts: Array  # training frequency of each code

    @property
    def absent(self) -> Array:
        """Which rows have a level that no training row has. A missing value is no level."""
        return ((self.codes < 0) | (self.counts[self.codes] == 0)) & pd.notna(self.labels)


def average_over_levels(
    factors: Mapping[str, Levels],
    positions: Array,
    predict: Callable[[Array, dict[str, Array]], Array],
    kind: Kind,
) -> Array:
    """Predict rows, averaging over the levels seen wherever a row's own level is absent.

    The average is weighted by training frequencies, so it does not depend on which level is
    the reference.

    Args:
        factors: The factors, by name.
        positions: Each row's position, for the note; or none.
        predict: ``(rows, codes by factor) -> predictions``, where rows may repeat.
        kind: The kind of prediction, which says how it is averaged.
    """
    mixing = PredictionKind.of(kind).mixing
    if mixing is None:
        raise ValueError(
            f"A held-out row has a level of {listing(list(factors))} that the training rows lack, "
            f"and predictions of kind {str(kind)!r} cannot be averaged over levels. Merge rare "
            "levels."
        )
    absent = {name: factor.absent for name, factor in factors.items()}
    for name, factor in factors.items():
        if absent[name].any():
            note(
                f"Where a level of {name} is absent from the training rows, predictions average "
                "over the levels seen.",
                warn=True,
                rows=positions[absent[name]].tolist() if len(positions) else (),
                levels=pd.Index(factor.labels[absent[name]].tolist()).unique().tolist(),
            )
    copies = np.prod(
        [np.where(absent[name], np.count_nonzero(f.counts), 1.0) for name, f in factors.items()],
        axis=0,
    ).max()
    if copies > _MOST_COMBINATIONS:
        raise ValueError(
            f"A held-out row has new levels of {listing([n for n in absent if absent[n].any()])} "
            f"at once, which would take an average over {copies:,.0f} combinations; the limit is "
            f"{_MOST_COMBINATIONS:,}. Merge rare levels, or fit a mixed model."
        )

    def averaged(chosen: slice) -> Array:
        rows = np.arange(chosen.start, chosen.stop)
        weights = np.ones(len(rows))
        codes = {name: factor.codes[rows] for name, factor in factors.items()}
        for name, factor in factors.items():
            seen = factor.counts.nonzero()[0]
            copies = np.where(absent[name][rows], len(seen), 1)
            rows, weights = rows.repeat(copies), weights.repeat(copies)
            codes = {other: each.repeat(copies) for other, each in codes.items()}
            stand_ins = absent[name][rows]
            codes[name][stand_ins] = np.resize(seen, stand_ins.sum())
            weights[stand_ins] *= factor.counts[codes[name][stand_ins]] / factor.counts.sum()
        values = predict(rows, codes)
        starts = rows.searchsorted(np.arange(chosen.start, chosen.stop))
        if mixing == "log":
            return np.logaddexp.reduceat(values + np.log(weights), starts)
        return np.add.reduceat((values.T * weights).T, starts)

    length = len(next(iter(absent.values())))
    return np.concatenate([averaged(rows) for rows in blocks(length, int(copies), 2**13)])
