"""Cross-validation within a training set, for steps that tune."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from cvkit.common.arrays import Array
from cvkit.common.notes import collecting
from cvkit.contract.criteria import Criterion, SplitScores
from cvkit.contract.folds import Folds
from cvkit.contract.kinds import Kind, PredictionKind
from cvkit.contract.units import Groups, Units
from cvkit.fitting.fold_loop import FoldLoop
from cvkit.fitting.on_rows import ModelOnRows
from cvkit.scoring.direction import directed
from cvkit.scoring.figures import Influences, finish_slope
from cvkit.scoring.scorer import Scorer
from cvkit.splitting.k_fold import KFold
from cvkit.splitting.leaks import check_rows_apart


@dataclass(frozen=True, eq=False)
class InnerScore:
    """A candidate's criterion on inner folds.

    Attributes:
        value: The criterion.
    """

    value: float
    _on: ModelOnRows
    _scorer: Scorer
    _predictions: Array
    _folds: Folds

    @cached_property
    def se(self) -> float | None:
        """Its standard error, if it has one. Copies of a row count once."""
        on, scorer, folds = self._on, self._scorer, self._folds
        with collecting():
            values = scorer.influences(self._predictions, folds.rows, folds.owner, self.value)
        if values is None:
            return None
        influences = Influences(values, folds.rows).by_row()
        units, scheme = _inner_units(on)._replace(weights=scorer.weights), on.options.scheme
        spread = (scheme or KFold()).spread(*influences, _frame(on), units)
        return spread and spread.se * finish_slope(scorer, influences)


def _frame(on: ModelOnRows) -> pd.DataFrame:
    return on.model.frame if on.rows is None else on.model.frame.take(on.rows)


def _inner_units(on: ModelOnRows) -> Units:
    """The training rows' units, in which the copies of a row are one cluster."""
    units, rows = on.units.take(on.positions), on.positions
    if units.clusters is None and np.bincount(rows).max() > 1:
        codes, originals = pd.factorize(rows)
        return units._replace(clusters=Groups(codes, pd.Index(originals)))
    return units


def inner_folds(on: ModelOnRows, rng: np.random.Generator, k: int | str | None) -> Folds:
    """See `Training.inner_folds`."""
    KFold(k)
    units, scheme = _inner_units(on), on.options.scheme
    if isinstance(scheme, KFold | None):  # it reads only the frame's length, so spare the copy
        frame = pd.DataFrame(index=range(len(on.positions)))
    elif (folds := scheme.inner_folds(frame := _frame(on), units, rng, k)) is not None:
        check_rows_apart(folds, len(frame), f"{type(scheme).__name__}.inner_folds")
        return folds
    if k is None and units.clusters is not None and on.units.clusters is None:
        k = min(10, len(units.clusters.labels))
    return KFold(k).folds(frame, units, rng)


def _scorer(on: ModelOnRows, source: Kind | None = None) -> Scorer:
    """The run's first criterion, for the training rows alone."""
    assert on.options.criterion is not None
    model = on.model
    if source is not None:
        model = replace(model, info=replace(model.info, kinds=(source,), classes=None))
    scorer = Scorer.of(on.options.criterion, model, on.units.weights)
    if on.rows is None:
        return scorer
    weights, trials = (
        None if each is None else each[on.rows] for each in (scorer.weights, scorer.trials)
    )
    return replace(scorer, response=scorer.response.take(on.rows), weights=weights, trials=trials)


def criterion(on: ModelOnRows) -> Criterion:
    """See `Training.criterion`."""
    return directed(_scorer(on))


def cross_validate(on: ModelOnRows, folds: Folds) -> InnerScore:
    """See `Training.cross_validate`."""
    scorer = _scorer(on)
    combine = scorer.criterion.combine
    with collecting():  # the notes of inner folds would name folds that the user never sees
        loop = FoldLoop.of(replace(on, coefficients=None), (scorer.source,))
        if combine is not None:
            loop = replace(loop, scorers=(scorer,), rescored=((0, ("all", "training")),))
        found = loop.run(folds)
        predictions = found.predictions[scorer.source]
        if combine is None:
            return _scored(on, scorer, predictions, folds)
        on_all, on_training, on_left_out = found.scores[:, 0].T
        scores = SplitScores(
            scorer.criterion,
            folds,
            scorer.y,
            scorer.weights,
            np.nan,
            _nan,
            on_all,
            on_training,
            on_left_out,
            _nan,
        )
        return InnerScore(float(combine(scores)), on, scorer, predictions, folds)


def _nan() -> float:
    return np.nan


def score_predictions(on: ModelOnRows, predictions: Array, folds: Folds, kind: Kind) -> InnerScore:
    """See `Training.score`."""
    scorer = _scorer(on, PredictionKind.of(kind))
    for edit in reversed(on.edits):
        predictions = edit.inverse(predictions) if edit.inverse else predictions
    with collecting():
        return _scored(on, scorer, on.model.oriented(kind, predictions), folds)


def _scored(on: ModelOnRows, scorer: Scorer, predictions: Array, folds: Folds) -> InnerScore:
    owner = folds.owner if scorer.criterion.within_folds else None
    value = scorer.value(predictions, folds.rows, owner)
    if np.isnan(value):
        raise ValueError(
            f"The criterion {scorer.name!r} returned NaN for the model "
            f"{on.selection.model or on.model.name!r} in the inner folds. Use another criterion."
        )
    return InnerScore(value, on, scorer, predictions, folds)
