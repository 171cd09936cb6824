"""A Cox model as a matrix model whose response has several columns."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cvkit import ModelInfo
from cvkit.kit import MatrixModel
from cvkit_survival.cox import Cox
from cvkit_survival.response import EFRON, EVENT, Columns, SurvivalResponse


class CoxModel(MatrixModel):
    estimator: Cox

    def response(self, data: pd.DataFrame) -> Any:
        response = self.estimator.response
        return response if data is self.predictors.sample.data else response.take(data.index.array)

    def describe(self, name: str, **fields: Any) -> ModelInfo:
        info = super().describe(name, **fields)
        return replace(info, on_rows=partial(_on_rows, info, self.estimator.response))


class _NewRows(NamedTuple):
    """The template of a fit on new rows, which is only ever asked for their response."""

    observed: SurvivalResponse

    def response(self, data: pd.DataFrame) -> SurvivalResponse:
        return self.observed


def _on_rows(
    info: ModelInfo, trained: SurvivalResponse, frame: pd.DataFrame, response: Any
) -> ModelInfo:
    """The core reads the predictors, the offset and the time; the rest is read here."""
    columns = _columns(trained, response)
    columns.check(frame, "The model" if response is None else "response")
    assert info.on_rows is not None
    complete = np.flatnonzero(frame[columns.names].notna().all(axis=1))
    new = info.on_rows(frame.take(complete), columns.time)
    times = pd.Series(np.asarray(new.template.response(new.data)), name=columns.time)
    key = object()  # the time may be an expression, and not a column
    observed = SurvivalResponse.read(
        pd.DataFrame({key: times} | {name: new.data[name] for name in columns.names}),
        columns._replace(time=key if columns.time is None else columns.time),
        efron=bool(trained.values[0, EFRON]),
        at_risk_on_entry=trained.at_risk_on_entry,
    )
    observed = replace(observed, name=trained.name) if response is None else observed
    observed.check_events()
    rows = complete if new.rows is None else complete[new.rows]
    return replace(
        new,
        source=frame,
        rows=None if len(rows) == len(frame) else rows,
        template=_NewRows(observed),
    )


def _columns(trained: SurvivalResponse, response: Any) -> Columns:
    columns = trained.columns
    if response is not None:
        named = Columns.named(response)
        entry = columns.entry if named.entry is None else named.entry
        columns = named._replace(entry=entry, strata=columns.strata)
    if columns.event is None and not trained.values[:, EVENT].all():
        raise ValueError(
            "The fit's events are not a column of the frame that it was fitted to, so those of new "
            "rows are unknown. Name them: cvkit.validate(fit, data, response=('time', 'event'))."
        )
    if columns.entry is None and trained.has_entry:
        raise ValueError(
            "The fit's entry times are not a column of the frame that it was fitted to, so those "
            "of new rows are unknown. Name them: response=('time', 'event', 'entry')."
        )
    if not columns.strata and trained.has_strata:
        raise ValueError(
            "The fit's strata are not a column of the frame that it was fitted to, so those of new "
            "rows are unknown. Put them in a column, and fit with strata='its name'."
        )
    return columns
