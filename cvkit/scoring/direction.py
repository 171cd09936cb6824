"""Finding out whether higher or lower values of a plain function are better."""

from dataclasses import replace

import numpy as np

from cvkit.common.notes import collecting
from cvkit.contract.criteria import Criterion
from cvkit.scoring.scorer import Scorer


def directed(scorer: Scorer) -> Criterion:
    """The scorer's criterion, with a direction.

    Nearly perfect predictions are scored against ones that are worsened upwards and downwards.
    Higher is better only if neither scores higher, and one scores lower.
    """
    criterion, y = scorer.criterion, scorer.y[:2000]
    if criterion.better is not None:
        return criterion
    if criterion.score is None or scorer.kind not in ("mean", "score") or y.ndim > 1:
        return replace(criterion, better="lower")
    y = scorer.y[np.linspace(0, len(scorer.y) - 1, len(y), dtype=np.intp)]
    other = np.random.default_rng(0).permutation(y)
    if "classes" in scorer.response.types:
        trials = [y, other, other[::-1]]
    else:  # drawn a little towards the mean, so that probabilities are neither 0 nor 1
        trials = [
            0.98 * each + 0.02 * y.mean()
            for each in (y, np.maximum(y, other), np.minimum(y, other))
        ]
    known = {"weights": np.ones(len(y)), "folds": np.zeros(len(y), dtype=np.intp)}
    with collecting(), np.errstate(all="ignore"):
        try:
            near, *worse = (
                float(scorer.call(criterion.score, y, each, **known)) for each in trials
            )
        except Exception:  # the user's function need not suit made-up predictions
            return replace(criterion, better="lower")
    higher = max(worse) <= near and min(worse) < near
    return replace(criterion, better="higher" if higher else "lower")
