"""Which of several models is best, and by how much."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cvkit.contract.criteria import Criterion
from cvkit.results.base import Result
from cvkit.scoring.direction import directed
from cvkit.scoring.figures import Influences, finish_slope
from cvkit.scoring.intervals import Interval, symmetric_interval
from cvkit.scoring.one_se import simplest_within


class Difference(NamedTuple):
    """A model's criterion less the reference model's."""

    value: float
    se: float | None = None
    interval: Interval | None = None
    no_interval: str | None = None


class Ranking(NamedTuple):
    """How the models stand by one criterion.

    Attributes:
        criterion: With the direction that was used.
        one_se: The name of the simplest model within ``margin`` of the best, if that is known.
        margin: The standard error of the best model's value.
    """

    criterion: Criterion
    best: Any
    reference: Any
    differences: Mapping[Any, Difference]
    one_se: Sequence[Any] = ()
    margin: float | None = None


def rank(results: Mapping[Any, Result], reference: Sequence[Any], simplest: str | None) -> Ranking:
    """Rank results that describe one criterion. ``reference`` holds a model's name, or nothing."""
    criterion = directed(next(iter(results.values()))._scorer)
    values = {name: each.value for name, each in results.items()}
    best = criterion.best(values)
    against = reference[0] if reference else best
    differences = {name: _difference(each, results[against]) for name, each in results.items()}
    spread, influences = results[best]._figures.spread, _influences(results[best])
    if spread is None or influences is None:
        return Ranking(criterion, best, against, differences)
    margin = spread.se * _slope(results[best])
    sizes = {name: each._run.candidate.chosen.n_parameters for name, each in results.items()}
    one_se = simplest_within(margin, criterion, values, sizes, simplest)
    return Ranking(criterion, best, against, differences, one_se, margin)


def _influences(result: Result) -> Influences | None:
    return result._run.evaluation.influences[result._at]


def _slope(result: Result) -> float:
    influences = _influences(result)
    return 1.0 if influences is None else finish_slope(result._scorer, influences)


def _second_order_se(result: Result, other: Result) -> float:
    """The error in a difference that comes of estimating ``q`` more parameters.

    Where they are useless, the rows' differences all but vanish, and their standard error too.
    What remains is the difference in optimism times a chi-square on ``q`` degrees of freedom over
    ``q``. Beside a real difference it is negligible.
    """
    ours, theirs = (each._run.candidate.chosen.n_parameters for each in (result, other))
    if result.full is None or other.full is None or ours is None or theirs is None:
        return 0.0
    optimism = (result.value - result.full) - (other.value - other.full)
    return abs(optimism) / np.sqrt(abs(ours - theirs)) if ours != theirs else 0.0


def _difference(result: Result, other: Result) -> Difference:
    """The paired difference: each row's loss or influence is subtracted before anything else."""
    run, gap = result._run, result.value - other.value
    ours, theirs = _influences(result), _influences(other)
    reason = result._figures.no_interval or other._figures.no_interval
    if ours is None or theirs is None:
        return Difference(gap, no_interval=reason)
    with np.errstate(invalid="ignore"):
        paired = _slope(result) * ours.values - _slope(other) * theirs.values
    spread = run.plan.spread(Influences(paired, ours.rows), result._scorer.weights)
    if spread is None or result._run is other._run:
        return Difference(gap, spread and spread.se, no_interval=None if spread else reason)
    first, second = result._figures.interval, other._figures.interval
    if first and second:
        wider = spread._replace(se=float(np.hypot(spread.se, _second_order_se(result, other))))
        return Difference(
            gap, spread.se, symmetric_interval(first.centre - second.centre, wider, run.level)
        )
    nested = run.nested and run.nested.interval(run.name, result._at, is_difference=True)
    if not (nested and (result._figures.nested or other._figures.nested)):
        return Difference(gap, spread.se, no_interval=reason)
    factor = (_slope(result) + _slope(other)) / 2
    return Difference(
        gap, spread.se, nested.mapped(lambda each: factor * each)._replace(se=factor * nested.se)
    )
