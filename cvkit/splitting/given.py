"""Every form of ``folds=``, as splits of the rows that a model used."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.contract.folds import Folds
from cvkit.models.claimed import Subject
from cvkit.splitting import columns


def given_folds(value: Any, subject: Subject, clusters: columns.Groups | None) -> Folds:
    """Read labels, test positions, pairs of positions, `Folds` or a scikit-learn splitter."""
    if isinstance(value, Iterator):
        value = list(value)
    if isinstance(value, Folds):
        splits = list(value if value.trains is None else zip(value.trains, value, strict=True))
        folds = _from_positions(splits, subject.positions, len(subject.source))
    elif hasattr(value, "split") and not isinstance(value, str):
        folds = _from_positions(_split(value, subject, clusters), np.arange(subject.n), subject.n)
    elif _holds_positions(value):
        folds = _from_positions(value, subject.positions, len(subject.source))
    else:
        codes, labels, _ = columns.groups(value, "folds", subject, sort=True)
        if len(labels) < 2:
            raise ValueError(
                f"folds has the one label {labels[0]!r}, which leaves no rows to train on. "
                "Give at least two labels."
            )
        folds = Folds.from_codes(codes, labels.rename(labels.name or "fold"))
    if clusters is not None:
        _check_clusters_whole(folds, clusters)
    return folds


def _holds_positions(value: Any) -> bool:
    listed = isinstance(value, list | tuple | np.ndarray) and len(value) > 0
    return listed and hasattr(value[0], "__len__") and not isinstance(value[0], str | bytes)


def _split(splitter: Any, subject: Subject, clusters: columns.Groups | None) -> list[Any]:
    groups = None if clusters is None else clusters.codes
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            return list(splitter.split(subject.data, subject.response.values, groups))
    except ValueError as error:
        raise ValueError(
            f"folds={splitter!r} cannot split these rows: {error} "
            "A splitter gets the response as y, and clusters= as its groups."
        ) from error


def _from_positions(splits: Sequence[Any], used: Array, length: int) -> Folds:
    """Splits whose positions refer to a frame of ``length`` rows, of which ``used`` count."""
    place = np.full(length, -1)
    place[used] = np.arange(len(used))

    def read(positions: Any, number: int) -> Array:
        kept = place[_positions(positions, number, length)]
        return kept[kept >= 0]

    tests, trains, numbers, plain = [], [], [], True
    for number, split in enumerate(splits):
        paired = len(split) == 2 and all(hasattr(side, "__len__") for side in split)
        test = read(split[1] if paired else split, number)
        train = read(split[0], number) if paired else None
        if not len(split[1] if paired else split):
            raise ValueError(f"Split {number} of folds has no test rows. Remove it.")
        if not len(test):  # the model dropped all of them
            continue
        plain &= _is_complement(train, test, number, len(used))
        tests.append(test)
        trains.append(train)
        numbers.append(number)
    if not tests:
        raise ValueError("folds tests no row that the model used. Give at least one split.")
    folds = Folds.from_tests(len(used), tests)
    given = tuple(
        folds.train(j) if rows is None else rows for j, rows in enumerate(trains) if not plain
    )
    names = pd.Index(numbers, name="fold")
    return Folds(folds.n, folds.rows, folds.bounds, given or None, names=names)


def _positions(given: Any, number: int, length: int) -> Array:
    positions = np.asarray(given)
    if positions.dtype == bool and positions.shape == (length,):
        return positions.nonzero()[0]
    if positions.ndim != 1 or (len(positions) and positions.dtype.kind not in "iu"):
        raise ValueError(
            f"Split {number} of folds holds {positions.dtype} values of shape {positions.shape}. "
            "Give each split as whole-number positions, or as a pair (train, test) of them."
        )
    if (outside := (positions < 0) | (positions >= length)).any():
        raise ValueError(
            f"Split {number} of folds holds the position {positions[outside][0]}, but the data "
            f"has {length:,} rows. Positions run from 0 to {length - 1}; they are not labels."
        )
    return positions.astype(np.intp)


def _is_complement(train: Array | None, test: Array, number: int, n: int) -> bool:
    """Check one split, and say whether it trains on just the rows that it does not test."""
    if len(np.unique(test)) < len(test):
        raise ValueError(f"Split {number} of folds tests a row twice. List each test row once.")
    if (n - len(test) if train is None else len(train)) == 0:
        raise ValueError(f"Split {number} of folds leaves no rows to train on. Test fewer rows.")
    if train is None:
        return True
    counts = np.bincount(train, minlength=n)
    if counts[test].any():
        raise ValueError(
            f"Split {number} of folds trains on {np.count_nonzero(counts[test])} of its own test "
            "rows, which would flatter the model. Keep train and test positions apart."
        )
    return len(train) + len(test) == n and counts.max() == 1


def _check_clusters_whole(folds: Folds, clusters: columns.Groups) -> None:
    held, count = folds.held, len(clusters.labels)
    keys, sizes = np.unique(held.owner * count + clusters.codes[held.rows], return_counts=True)
    broken = keys[sizes < np.bincount(clusters.codes)[keys % count]]
    broken = broken[np.isin(broken, folds.owner * count + clusters.codes[folds.rows])]
    if len(broken):
        fold, cluster = divmod(broken[0], count)
        raise ValueError(
            f"Fold {folds.labels[fold]} both tests and trains on the cluster "
            f"{clusters.labels[cluster]}. Give folds that keep clusters whole, or drop clusters=."
        )
