"""Which splits learn designs with one column space, and so can share a fast path.

Centring and scaling leave the space alone when the lower terms are present. A spline's space is
set by its knots, and leaving out a few rows moves a quantile to only a few distinct places.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.frames import as_floats
from cvkit.common.notes import collecting
from cvkit.contract.folds import Folds
from cvkit.formulas.predictors import Predictors
from cvkit.formulas.transforms import Knots
from cvkit.formulas.variables import unwrapped
from cvkit.numerics.basis import Basis

_SAME_SPAN = 1e-7  # a column's relative distance from the space; rounding stays below 1e-8


def knots_of(predictors: Predictors) -> list[Knots] | None:
    """The splines' knots, or None if anything else that is learned can change the column space."""
    knots = []
    for code, state in predictors.states.items():
        found = predictors.layout.factors[code].expression.knots(predictors.sample.data, state)
        if found is None:
            return None
        knots += found
    return knots if _survives_shifts(predictors) else None


def _survives_shifts(predictors: Predictors) -> bool:
    """Whether the space is the same when each learner's values are shifted and scaled at random.

    The design is a polynomial in them, so what holds for one random change holds for all.
    """
    rng = np.random.default_rng(0)

    def shifted(learner: Callable[..., Any]) -> Callable[..., Array]:
        def call(*arguments: Any, **options: Any) -> Array:
            values = as_floats(unwrapped(learner(*arguments, **options)))
            return rng.uniform(1.5, 2) * values + rng.uniform(0.5, 1) * values.std(axis=0)

        return call

    states = {
        code: {name: shifted(learner) for name, learner in state.items()}
        for code, state in predictors.states.items()
    }
    with collecting():
        moved = predictors.build(predictors.sample.data, states)
    basis = Basis.of(predictors.matrix, None)
    lengths = np.linalg.norm(moved, axis=0)
    for _ in range(2):  # the second projection removes the rounding of the first
        moved -= basis.matrix @ (basis.whitener @ (basis.whitener.T @ (basis.matrix.T @ moved)))
    return bool((np.linalg.norm(moved, axis=0) <= _SAME_SPAN * lengths).all())


def span_codes(knots: list[Knots], rows: Array | None, folds: Folds) -> Array | None:
    """A number for each split of ``rows``, equal where the knots are; None if that is unknown."""
    codes = np.zeros(len(folds), dtype=np.intp)
    if knots and (folds.trains is not None or 2 * folds.sizes.max() > folds.n):
        return None
    for each in knots:
        values = each.values if rows is None else each.values[rows]
        for quantile in _training_quantiles(values, folds, each.number, each.distinct):
            found, distinct = pd.factorize(quantile)
            codes = pd.factorize(codes * len(distinct) + found)[0]
    return codes


def _training_quantiles(values: Array, folds: Folds, count: int, distinct: bool) -> list[Array]:
    """Evenly spaced quantiles, from least to greatest, of each split's training values."""
    if distinct:
        ordered, ranks, sizes = np.unique(values, return_inverse=True, return_counts=True)
    else:
        order = values.argsort()
        ordered, ranks, sizes = values[order], order.argsort(), np.ones(len(values), dtype=np.intp)
    # The ranks that each split loses, in rising order: those with all their rows held out.
    pairs, held = np.unique(folds.owner * len(ordered) + ranks[folds.rows], return_counts=True)
    owner, lost = np.divmod(pairs[held == sizes[pairs % len(ordered)]], len(ordered))
    kept_below = lost - (np.arange(len(lost)) - owner.searchsorted(owner))
    last = len(ordered) - 1 - np.bincount(owner, minlength=len(folds))

    def order_statistic(place: Array) -> Array:
        return ordered[place + np.bincount(owner[kept_below <= place[owner]], minlength=len(folds))]

    quantiles = []
    for probability in np.linspace(0, 1, count):
        fraction, place = np.modf(probability * last)
        below = place.astype(np.intp)
        low, high = order_statistic(below), order_statistic(np.minimum(below + 1, last))
        quantiles.append(low + fraction * (high - low))
    return quantiles
