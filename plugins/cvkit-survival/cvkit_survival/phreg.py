"""Reading a fit of statsmodels' PHReg."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cvkit import ModelInfo, note
from cvkit.kit import (
    STOPPED_SHORT,
    Array,
    Estimate,
    MatrixFit,
    Specification,
    StatsmodelsFit,
    as_floats,
    is_numbers,
    parse,
    solve_symmetric,
)
from cvkit_survival.cox import Cox
from cvkit_survival.cox_model import CoxModel
from cvkit_survival.response import EVENT, TIME, Columns, SurvivalResponse

_TIES = ("breslow", "efron")
_FIRST_ROWS = 64  # enough to rule out most columns at once


def describe(result: Any, data: pd.DataFrame | None) -> ModelInfo:
    StatsmodelsFit.refuse_if_cleared(result)
    model = result.model
    if model.ties not in _TIES:
        raise ValueError(
            f"This PHReg has ties={model.ties!r}, which cvkit does not repeat. Use 'breslow' or "
            "'efron', or pass a function of the training rows."
        )
    fit = StatsmodelsFit.of(result, data, names=[str(name) for name in model.exog_names])
    estimator = _estimator(fit)
    start, formula = np.r_[0, as_floats(result.params)], parse(fit.formula)
    code = fit.formula if formula.intercept else str(formula._replace(intercept=True))
    specification = Specification(fit.predictors.with_intercept(), estimator, code, fit.response)
    template = CoxModel(specification, Estimate(start))
    info = template.describe(
        "PHReg", source=fit.source, rows=fit.rows, independent=model.groups is None
    )

    def prepare(clusters: Array | None) -> ModelInfo:
        estimator.response.check_events()
        fit.check_repeatable(start)
        template.reconcile(partial(_stopped_short, result), partial(_is_optimum, model))
        if model.groups is not None and clusters is None:
            note(
                "The fit has groups, whose rows belong together, but the folds split them. To hold "
                "out whole groups, pass clusters=.",
                warn=True,
            )
        return info

    return replace(info, prepare=prepare)


def _estimator(fit: StatsmodelsFit) -> Cox:
    model, labels, strata = fit.result.model, None, None
    if model.strata is not None:
        strata, labels = pd.factorize(model.strata)
    find = partial(_column_holding, fit.source, fit.rows)
    stratum = find(model.strata)
    columns = Columns(
        None, find(model.status), find(model.entry), None if stratum is None else (stratum,)
    )
    response = SurvivalResponse.of(
        pd.Series(fit.y, name=fit.response),
        pd.Series(model.status, name=columns.event),
        model.entry,
        strata,
        efron=model.ties == "efron",
        name=fit.response if columns.event is None else f"({fit.response}, {columns.event})",
        columns=columns,
        at_risk_on_entry=True,
    )
    if response.values[:, EVENT].all():  # any column of ones would have passed for the events
        response = replace(response, columns=columns._replace(event=None))
    cases = {"y": response.values[:, TIME], "table": response.values}
    if model.offset is not None:
        cases["offset"] = np.array(model.offset, dtype=float)
    return Cox(
        cases,
        empty_response=response.take(slice(0)),
        strata_labels=None if labels is None else pd.Index(labels),
    )


def _column_holding(frame: pd.DataFrame, rows: Array | None, values: Array | None) -> Any:
    """The first column that has these values. PHReg keeps them, but not where they came from."""
    if values is None:
        return None
    rows = np.arange(len(frame)) if rows is None else rows
    first = frame.take(rows[:_FIRST_ROWS]).to_numpy(dtype=object, na_value=None)
    for place in np.flatnonzero((first == values[:_FIRST_ROWS, None]).all(axis=0)).tolist():
        column = frame.iloc[:, place]
        held = as_floats(column) if is_numbers(column) else column.to_numpy(object, na_value=None)
        if (held[rows] == values).all():
            return frame.columns[place]
    return None


def _stopped_short(result: Any) -> str | None:
    """A note, unless the fit looks constrained. PHReg keeps no record of its optimiser's options.

    A bound or a constraint leaves some coefficients at their optimum and others far from it.
    """
    model, parameters = result.model, as_floats(result.params)
    with np.errstate(all="ignore"):
        scores = abs(model.score(parameters)) / np.sqrt(-model.hessian(parameters).diagonal())
    is_held_back = scores.max() > 0.1 and scores.min() < 3e-3 * scores.max()
    return None if is_held_back else STOPPED_SHORT


def _is_optimum(model: Any, fit: MatrixFit) -> bool:
    """Whether PHReg's own Newton step from cvkit's fit is under 0.001 standard errors."""
    parameters = fit.estimator.parameters(fit.estimate)
    score = model.score(parameters)
    return bool(abs(score @ solve_symmetric(-model.hessian(parameters), score)) < 1e-6)
