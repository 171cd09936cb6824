"""The criterion of a model with no predictors, on a run's own folds."""

from dataclasses import replace

import numpy as np

from cvkit.common.errors import FoldError
from cvkit.common.notes import collecting
from cvkit.fitting.fold_loop import FoldLoop
from cvkit.fitting.solvers import ResponseBaseline, without_predictors
from cvkit.running.candidate import Candidate
from cvkit.running.evaluation import score
from cvkit.running.plan import Plan
from cvkit.scoring.scorer import Scorer


def baseline_value(
    candidate: Candidate, scorer: Scorer, plan: Plan, repeats: range
) -> float | None:
    """The mean over these repeats; None if such a model cannot be scored by this criterion."""
    with collecting():
        try:
            null = _null_candidate(candidate, scorer)
            if null is None:
                return None
            loop = null.whole_loop(plan.scheme, plan.first, 1, adjust=False)
            full = null.scorers[0].value(null.fitted(null.scorers[0].source), slice(None))
            values = [
                score(0, null, plan, loop, folds, loop.run(folds), full)[0].value
                for folds in map(plan.folds, repeats)
            ]
        except (ValueError, FoldError):  # as for a calibration slope, when predictions do not vary
            return None
    return float(np.mean(values))


def _null_candidate(candidate: Candidate, scorer: Scorer) -> Candidate | None:
    """The plugin's own model with no predictors, or else the response's."""
    whole, model = candidate.whole, candidate.model
    if (own := without_predictors(whole)) is not None:
        return Candidate(own, [scorer.criterion])
    solver = ResponseBaseline(model.response, model.info.frequencies)
    if solver.kind is None:
        return None
    model = replace(model, info=replace(model.info, kinds=(solver.kind,)))
    options = whole.options._replace(method="refit")
    null = Candidate(replace(whole, model=model, options=options), [scorer.criterion])
    null.loop = FoldLoop(solver, None, null.loop.kinds)
    return null
