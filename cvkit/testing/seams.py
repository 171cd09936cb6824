"""Checks of responses, descriptions, criteria and schemes."""

import pickle
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from cvkit.contract.units import Units
from cvkit.fitting.solvers import without_predictors
from cvkit.models import catalogue
from cvkit.scoring import rescoring
from cvkit.splitting import leaks
from cvkit.testing.trial import Trial


def response(trial: Trial) -> Iterator[str]:
    whole, rows, n = trial.model.response, trial.shuffled, trial.model.n
    taken = whole.take(rows)
    for kind in trial.kinds:
        if len(whole.observed(kind)) != n or not np.array_equal(
            taken.observed(kind), whole.observed(kind)[rows]
        ):
            yield f"take() does not keep what is observed for {kind!r} with its rows"
        if (weights := whole.weights(kind)) is not None and not (
            weights.shape == (n,) and weights.min() >= 0
        ):
            yield "weights() is not a weight for each row"
    if np.shape(whole.strata()) != (n,):
        yield "strata() is not one number for each row"
    if not whole.matches(whole.take(np.arange(n)), False) or whole.matches(taken, False):
        yield "matches() does not tell the response from a shuffled one"
    if (found := whole.baseline(trial.folds, np.ones(n))) is not None and len(found[1]) != len(
        trial.folds
    ):
        yield "baseline() does not give one prediction for each split"
    catalogue.criterion(whole.criterion)


def description(trial: Trial) -> Iterator[str]:
    model, info, kind = trial.model, trial.model.info, trial.kinds[0]
    if not info.data.index.equals(trial.described.data.index):
        yield "prepare changed the rows"
    if info.standalone is not None:
        ours = trial.on(np.arange(model.n)).estimates()
        theirs = model.binding.estimates(info.standalone())
        if ours is not None and theirs is not None:
            # The user's own fit has only its optimiser's accuracy.
            values = [pd.Series(each.coefficients) for each in (ours, theirs)]
            yield from trial.gap(values[0], values[1], "a coefficient of the standalone fit", 1e-2)
    if (null := without_predictors(trial.whole)) is not None:
        baseline = replace(null, rows=trial.folds.train(0)).predict(kind)
        if not np.isfinite(baseline).all():
            yield "the baseline's predictions are not finite"
        fitted = trial.on(trial.folds.train(0)).predict(kind)
        if (
            np.ptp(fitted, axis=0).max() > 0
            and (info.n_parameters or 2) > 1
            and np.array_equal(baseline, fitted)
        ):
            yield "the baseline predicts just as the model does"


def criteria(trial: Trial) -> Iterator[str]:
    n, every = trial.model.n, slice(None)
    counts = np.random.default_rng(0).poisson(1.0, (1, 1, n)).astype(float)
    for scorer in trial.scorers:
        predicted, criterion = trial.whole.predict(scorer.source), scorer.criterion
        if criterion.batch is not None:
            plain = replace(scorer, criterion=replace(criterion, batch=None))
            got, want = (
                rescoring.part_scores(s, predicted[None], None, counts) for s in (scorer, plain)
            )
            yield from trial.gap(got, want, f"the batch of {scorer.name!r}")
        influences = None if scorer.casewise else scorer.influences(predicted, every, None)
        if influences is not None:
            # A little more weight on the rows of high influence must move the score as they say.
            weights = np.ones(n) if scorer.weights is None else scorer.weights
            tilted = replace(
                scorer, weights=weights * (1 + 1e-3 * (influences > np.median(influences)))
            )
            moved = tilted.value(predicted, every) - scorer.value(predicted, every)
            said = tilted.mean(influences, every) - scorer.mean(influences, every)
            yield from trial.gap(said, moved, f"the influence of {scorer.name!r}", 0.2)


def scheme(trial: Trial) -> Iterator[str]:
    if trial.scheme is None:
        return
    import cloudpickle

    scheme, frame, units = trial.scheme, trial.model.frame, Units()
    before = frame.copy()
    first, again = (scheme.folds(frame, units, np.random.default_rng(0)) for _ in range(2))
    leaks.check_rows_apart(first, len(frame), f"{type(scheme).__name__}.folds")
    if not frame.equals(before):
        yield "the frame was changed"
    if first != again:
        yield "one seed gives different folds"
    if pickle.loads(cloudpickle.dumps(first)) != first:
        yield "the folds do not survive pickling"
    training = frame.take(first.train(len(first) - 1))
    if (inner := scheme.inner_folds(training, units, np.random.default_rng(0), None)) is not None:
        leaks.check_rows_apart(inner, len(training), f"{type(scheme).__name__}.inner_folds")
