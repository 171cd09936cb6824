"""Checks that no split trains on what it tests."""

import numpy as np
import pandas as pd

from cvkit.common.errors import PluginError
from cvkit.common.notes import counted, note
from cvkit.contract.folds import Folds, Resamples, Windows
from cvkit.contract.units import Groups


def check_rows_apart(folds: Folds, n: int, scheme: str) -> None:
    """Refuse a scheme's folds unless they are of ``n`` rows, and train on no test row."""
    if not isinstance(folds, Folds) or folds.n != n:
        raise PluginError(f"{scheme} returned {folds!r}. It must return Folds of {n:,} rows.")
    if folds.trains is None or isinstance(folds, Resamples) or isinstance(folds.trains, Windows):
        return
    for split, test in enumerate(folds):
        train = folds.train(split)
        if not len(train) or np.bincount(train, minlength=n)[test].any():
            raise ValueError(
                f"Fold {folds.labels[split]} of {scheme} has no training rows, or trains on its "
                "own test rows. Keep the two apart, and leave some rows to train on."
            )


def check_clusters_whole(folds: Folds, clusters: Groups) -> None:
    """Refuse folds in which a cluster is both tested and trained on."""
    codes, count = clusters.codes, len(clusters.labels)
    if folds.trains is None:
        keys, sizes = np.unique(folds.owner * count + codes[folds.rows], return_counts=True)
        broken = (divmod(key, count) for key in keys[sizes < np.bincount(codes)[keys % count]])
    else:
        broken = (
            (split, cluster)
            for split, test in enumerate(folds)
            for cluster in codes[test][
                np.bincount(codes[folds.train(split)], minlength=count)[codes[test]] > 0
            ]
        )
    for split, cluster in broken:
        raise ValueError(
            f"Fold {folds.labels[split]} both tests and trains on the cluster "
            f"{clusters.labels[cluster]}. Give folds that keep clusters whole, or drop clusters=."
        )


def note_copies(frame: pd.DataFrame, folds: Folds) -> None:
    """Warn if rows with one label are identical, as after oversampling, and folds part them."""
    if frame.index.is_unique or not folds.is_partition:
        return
    labels = pd.factorize(frame.index)[0]
    first = np.unique(labels, return_index=True)[1][labels]
    later = np.flatnonzero(first != np.arange(len(frame)))
    fold = folds.owner[folds.row_order]
    parted = later[fold[later] != fold[first[later]]]
    sample = parted[:: len(parted) // 500 + 1]
    ours, theirs = (frame.take(rows).to_numpy(object) for rows in (sample, first[sample]))
    missing = pd.isna(ours), pd.isna(theirs)
    same = np.equal(np.where(missing[0], "", ours), np.where(missing[1], "", theirs))
    # A few may agree by chance, where frames of whole numbers were joined.
    if len(sample) and (share := same.all(axis=1).mean()) > 0.5:
        note(
            f"About {counted(round(share * len(parted)), 'row')} repeat another row and its index "
            "label, and are tested by a model that trained on that row, which flatters it. "
            "Oversample inside a function of the training rows, or pass the index as clusters=.",
            warn=True,
        )
