"""Which of several models is best, and by how much."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cvkit.common.arrays import Array
from cvkit.results.comparison import Difference, Ranking
from cvkit.running.run import Run, Score
from cvkit.scoring.intervals import Interval, wald_interval
from cvkit.scoring.scorer import Scorer


def best_model(scorer: Scorer, scores: Mapping[Any, Score]) -> Any:
    """The name of the best score."""
    return scorer.criterion.best({name: each.value for name, each in scores.items()})


def slope(scorer: Scorer, run: Run, score: Score) -> float:
    """How fast the criterion rises with the mean loss: the factor of the delta method."""
    if scorer.is_mean or score.losses is None:
        return 1.0
    mean = scorer.mean(score.losses, run.rows)
    step = 1e-6 * abs(mean)
    return (scorer.finish(mean + step) - scorer.finish(mean - step)) / (2 * step) if step else 1.0


def _linearised(scorer: Scorer, run: Run, score: Score) -> Array:
    return slope(scorer, run, score) * np.asarray(score.losses)


def rank(
    at: int, runs: Mapping[Any, Run], scores: Mapping[Any, Score], nested: Mapping[Any, Interval]
) -> Ranking:
    """Rank by criterion number ``at``. ``nested`` has intervals for differences in mean loss."""
    scorer = next(iter(runs.values())).study.scorers[at]
    best = best_model(scorer, scores)
    run, top = runs[best], scores[best]
    gaps = {name: each.value - top.value for name, each in scores.items()}
    if top.losses is None:
        return Ranking(best, {name: Difference(gap) for name, gap in gaps.items()})

    def error(losses: Array) -> float | None:
        return run.standard_error(*run.per_row(losses, run.rows))

    linear = {name: _linearised(scorer, run, each) for name, each in scores.items()}
    clusters = run.plan.setting.clusters
    differences = {}
    for name, score in scores.items():
        with np.errstate(invalid="ignore"):
            se = error(linear[name] - linear[best])
        interval = None
        if name in nested and name != best:
            factor = (slope(scorer, run, score) + slope(scorer, run, top)) / 2
            found = nested[name]
            interval = Interval(*(factor * figure for figure in found[:4]), *found[4:])  # type: ignore[call-arg,arg-type]
        elif name != best and se is not None and score.interval and top.interval:
            centre = score.interval.centre - top.interval.centre
            interval = wald_interval(
                centre, se, top.interval.level, clusters and len(clusters.labels)
            )
        differences[name] = Difference(gaps[name], se, interval)

    margin = error(linear[best])
    if margin is None:
        return Ranking(best, differences)
    badness = scorer.criterion.badness
    near = [name for name in scores if badness(scores[name].value) <= badness(top.value) + margin]
    simplest = min(near, key=lambda name: (_parameters(runs[name]), badness(scores[name].value)))
    threshold = top.value + (-margin if scorer.criterion.better == "higher" else margin)
    return Ranking(best, differences, simplest, threshold)


def _parameters(run: Run) -> float:
    """How many parameters the model chosen on all rows has; unknown counts as most."""
    study = run.study
    count = study.subject.info.n_parameters
    if study.steps and (estimates := study.chosen.estimates()) is not None:
        count = estimates.n_parameters or len(estimates.coefficients)
    return np.inf if count is None else count
