"""The area under the ROC curve."""

import numpy as np

from cvkit import note
from cvkit.kit import Array

_TIE = 1e-12  # relative: equal rows may get predictions that differ by rounding


def auc(y: Array, yhat: Array, weights: Array, folds: Array) -> float:
    """The share of pairs, within folds, in which the event outranks the non-event.

    A tie counts a half.
    """
    order = yhat.argsort()
    order = order[folds[order].astype(np.min_scalar_type(folds.max())).argsort(kind="stable")]
    yhat, folds, events = yhat[order], folds[order], (weights * y)[order]
    rises = np.diff(yhat) > _TIE * np.minimum(abs(yhat[1:]), abs(yhat[:-1]))
    starts = np.flatnonzero(np.r_[True, rises | (np.diff(folds) != 0)])
    others = np.add.reduceat(weights[order] - events, starts)
    events, folds = np.add.reduceat(events, starts), folds[starts]
    totals = np.bincount(folds, others)
    below = others.cumsum() - others / 2 - (totals.cumsum() - totals)[folds]
    pairs = totals * np.bincount(folds, events)
    if not pairs.any():
        raise ValueError(
            "The criterion 'auc' compares rows within a fold, but no fold holds both classes. "
            "Use fewer, larger folds."
        )
    for fold in np.flatnonzero((pairs == 0) & (np.bincount(folds) > 0)).tolist():
        note("A fold that holds only one class adds nothing to 'auc'.", warn=True, fold=fold)
    return float(events @ below / pairs.sum())
