"""Scoring a fit on new rows, with no fitting at all."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cvkit.common.errors import UnsupportedModelError
from cvkit.common.notes import collecting, counted, note
from cvkit.contract.folds import Folds
from cvkit.contract.scheme import Scheme
from cvkit.contract.units import Units
from cvkit.fitting.held_out import HeldOut
from cvkit.fitting.on_rows import FitOptions, ModelOnRows
from cvkit.models.claimed import ClaimedModel
from cvkit.running.candidate import Candidate
from cvkit.running.evaluation import Evaluation, full_value, score
from cvkit.running.execution import default_criterion, with_intervals
from cvkit.running.options import Options
from cvkit.running.plan import Plan, read_units, reserved_columns
from cvkit.running.run import Run
from cvkit.scoring.scorer import read_criteria


class NewRows(Scheme):
    """One split, which tests every row and trains on none."""

    holds_out_clusters, has_interval = False, True

    def folds(self, frame: pd.DataFrame, units: Units, rng: Any = None) -> Folds:
        return Folds.from_tests(len(frame), [np.arange(len(frame))], [np.empty(0, dtype=np.intp)])


def execute_on_new_rows(given: Any, data: pd.DataFrame, options: Options) -> Run:
    """See `cvkit.validate`."""
    if not len(data):
        raise ValueError("data has no rows, so there is nothing to score. Pass the new rows.")
    with collecting(filtered=True) as notes:
        model = _on_rows(given, data, options)
        if dropped := len(data) - model.n:
            note(f"The figures leave out {counted(dropped, 'row')} with missing values.")
        units = read_units(model, options.clusters, None, options.weights)
        scheme, fit_options = NewRows(), FitOptions(method="refit")
        plan = Plan(
            scheme, model.frame, units, fit_options, scheme.folds(model.frame, units), [None]
        )
        criteria = read_criteria(options.criterion or default_criterion([model]))
        candidate = Candidate(ModelOnRows.of(model, units, fit_options), criteria)
        loop = replace(candidate.loop, scorers=candidate.scorers)
        predictions = {kind: candidate.fitted(kind) for kind in loop.kinds}
        found = HeldOut(
            predictions, np.full((1, len(criteria), 3), np.nan), np.zeros(1, dtype=bool)
        )
        scored = []
        for at, scorer in enumerate(candidate.scorers):
            value = full_value(scorer, predictions[scorer.source], candidate, plan.first)
            found.scores[0, at, :2] = value, 0  # for a criterion that combines splits' scores
            scored.append(score(at, candidate, plan, loop, plan.first, found, value))
        figures = [each._replace(full=None) for each, _ in scored]
        evaluation = Evaluation(loop, [found], figures, [figures], [each for _, each in scored])
        evaluation = with_intervals(evaluation, candidate, plan, options, nestable=False)
    return Run(None, candidate, plan, evaluation, options.level, notes)


def _on_rows(given: Any, data: pd.DataFrame, options: Options) -> ClaimedModel:
    """The fit as it stands, described on the new rows."""
    response, reserved = options.response, reserved_columns(options)
    model = None
    if not callable(given):
        with collecting(), suppress(UnsupportedModelError):
            model, holds_new_rows = _claim(given, data, response, reserved)
    if model is None or not (
        model.info.on_rows or model.info.standalone or model.info.template is None
    ):
        return _predictor_on_rows(given, data, response, reserved)
    info = model.info
    if info.on_rows is not None:
        return ClaimedModel.described(given, model.binding, info.on_rows(data, response))
    fit = given if info.standalone is None else info.standalone()
    if not holds_new_rows:
        info = replace(info, data=data, source=None, rows=None, frequencies=None, trials=None)
    try:
        return ClaimedModel.described(given, model.binding, replace(info, fit=fit, factors=()))
    except KeyError as error:
        raise ValueError(f"The new rows lack {error}, which the model needs. Add it.") from None


def _claim(
    given: Any, data: pd.DataFrame, response: Any, reserved: tuple[str, ...]
) -> tuple[ClaimedModel, bool]:
    """A fit that keeps its rows is described by them; one that keeps none, by the new rows."""
    try:
        return ClaimedModel.of(given), False
    except UnsupportedModelError:
        raise
    except ValueError:
        return ClaimedModel.of(given, data, response, reserved), True


def _predictor_on_rows(
    given: Any, data: pd.DataFrame, response: Any, reserved: tuple[str, ...]
) -> ClaimedModel:
    if not (callable(given) or hasattr(given, "predict")):
        ClaimedModel.of(given, data, response, reserved)  # which says what is wrong
        raise TypeError(
            f"{type(given).__name__} cannot predict new rows. Pass a function that does."
        )
    if response is None:
        raise ValueError(
            "The model does not say what it predicts, so validate needs the response: "
            "cvkit.validate(model, data, response='y')."
        )
    predictor = given if callable(given) else given.predict
    model = ClaimedModel.of(lambda rows: predictor, data, response, reserved)
    fit = model.binding.refit(model.template, model.data, None)
    name = str(getattr(given, "__name__", type(given).__name__)).strip("<>")
    return replace(model, info=replace(model.info, fit=fit, prepare=None), name=name)
