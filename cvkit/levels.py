"""What to predict for a level of a factor that the training rows lack."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cvkit.arrays import Array, blocks
from cvkit.notes import note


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
    log: bool,
) -> Array:
    """Predict rows, averaging over the levels seen wherever a row's own level is absent.

    The average is weighted by training frequencies, so it does not depend on which level is
    the reference.

    Args:
        factors: The factors, by name.
        positions: Each row's position, for the note; or none.
        predict: ``(rows, codes by factor) -> predictions``, where rows may repeat.
        log: Whether predictions are logarithms, to be averaged as densities.
    """
    absent = {name: factor.absent for name, factor in factors.items()}
    for name, factor in factors.items():
        for row in absent[name].nonzero()[0]:
            label = factor.labels[row]
            note(
                f"Level {getattr(label, 'item', lambda x=label: x)()!r} of {name} is absent from "
                "the training rows, so its predictions average over the levels seen.",
                warn=True,
                rows=positions[row : row + 1].tolist(),
            )

    def averaged(chosen: slice) -> Array:
        rows = np.arange(chosen.start, chosen.stop)
        shares = np.ones(len(rows))
        codes = {name: factor.codes[rows] for name, factor in factors.items()}
        for name, factor in factors.items():
            seen = factor.counts.nonzero()[0]
            copies = np.where(absent[name][rows], len(seen), 1)
            rows, shares = rows.repeat(copies), shares.repeat(copies)
            codes = {other: each.repeat(copies) for other, each in codes.items()}
            stand_ins = absent[name][rows]
            codes[name][stand_ins] = np.resize(seen, stand_ins.sum())
            shares[stand_ins] *= factor.counts[codes[name][stand_ins]] / factor.counts.sum()
        values = predict(rows, codes)
        starts = rows.searchsorted(np.arange(chosen.start, chosen.stop))
        if log:
            return np.logaddexp.reduceat(values + np.log(shares), starts)
        return np.add.reduceat((values.T * shares).T, starts)

    copies = np.prod([len(f.counts) for name, f in factors.items() if absent[name].any()])
    length = len(next(iter(absent.values())))
    return np.concatenate([averaged(rows) for rows in blocks(length, int(copies), 2**13)])
