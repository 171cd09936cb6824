"""A survival model at a horizon. Fitting stays with the plugin that owns the model."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from cvkit import Folds, FoldSolver, ModelInfo, Solution
from cvkit.kit import Array, ClaimedModel, Kind
from cvkit_survival.horizon_response import HorizonResponse
from cvkit_survival.kinds import EVENT_BY, MEAN, event_by
from cvkit_survival.response import TIME, SurvivalResponse
from cvkit_survival.wrapper import AtHorizon


@dataclass(frozen=True, eq=False)
class HorizonModel:
    """The template: the model of times, as its owner described it."""

    inner: ClaimedModel
    response: HorizonResponse

    def inner_kind(self, kind: Kind) -> Kind:
        return _inner_kind(self.response.horizon, kind)


@dataclass(frozen=True, eq=False)
class HorizonFit:
    """A fit of the model of times."""

    model: HorizonModel
    fit: Any

    def unwrap(self) -> AtHorizon:
        fit = self.fit.unwrap() if hasattr(type(self.fit), "unwrap") else self.fit
        return AtHorizon(fit, self.model.response.horizon)


def _inner_kind(horizon: float, kind: Kind) -> Kind:
    return event_by(horizon) if kind == MEAN else kind


def describe(
    wrapped: AtHorizon, data: pd.DataFrame | None, response: Any, reserved: tuple[str, ...]
) -> ModelInfo:
    inner, horizon = ClaimedModel.of(wrapped.model, data, response, reserved), wrapped.horizon

    def prepare(clusters: Array | None) -> ModelInfo:
        return _checked(_described(inner.prepared(clusters), horizon))

    info = _described(inner, horizon)
    return replace(info, prepare=prepare, on_rows=partial(_on_rows, inner, horizon))


def _described(inner: ClaimedModel, horizon: float) -> ModelInfo:
    if not isinstance(inner.response, SurvivalResponse):
        raise ValueError(
            f"at_horizon needs a model of a time to an event, but {inner.name} predicts "
            f"{inner.response.name!r}, which has {inner.response.description}. Pass a survival "
            "model, or a function with response=('time', 'event')."
        )
    info, template = inner.info, HorizonModel(inner, HorizonResponse.of(inner.response, horizon))
    return replace(
        info,
        name=f"{inner.name} at {horizon:g}",
        response=template.response.name,
        kinds=(MEAN, *(kind for kind in info.kinds if kind != EVENT_BY)),
        criterion=None,
        predicts_probability=True,
        template=template,
        fit=None if info.fit is None else HorizonFit(template, info.fit),
        baseline=None,
        standalone=None,
        prepare=None,
        on_rows=None,
    )


def _checked(info: ModelInfo) -> ModelInfo:
    inner = info.template.inner
    if EVENT_BY not in inner.kinds:
        raise ValueError(
            f"{inner.name} gives a risk score but no survival function, so it has no probability "
            "of an event by a horizon. Use 'c_index' on the model itself, or a model that has a "
            "survival function; a function of the training rows must return that model's fit."
        )
    info.template.response.check()
    return info


def _on_rows(inner: ClaimedModel, horizon: float, frame: pd.DataFrame, response: Any) -> ModelInfo:
    if inner.info.on_rows is None:
        raise ValueError(
            f"{inner.name} is not a fit, and validate fits nothing. Pass at_horizon a fitted "
            "survival model."
        )
    new = ClaimedModel.described(inner.given, inner.binding, inner.info.on_rows(frame, response))
    if horizon > (last := inner.response.values[:, TIME].max()):
        raise ValueError(
            f"The horizon {horizon:g} is past the end of the fit's own follow-up, which is "
            f"{last:g}, so the fit says nothing about it. Use an earlier horizon."
        )
    return _checked(_described(new, horizon))


class HorizonFolds(FoldSolver):
    """The fast path of the model of times, asked for the probability in place of the mean."""

    def __init__(self, solver: FoldSolver, horizon: float) -> None:
        self._solver, self._kind = solver, partial(_inner_kind, horizon)
        for name in ("method", "coefficient_names", "refits", "takes_counts"):
            setattr(self, name, getattr(solver, name))

    def solve(self, folds: Folds) -> Solution:
        solution, inner_kind = self._solver.solve(folds), self._kind
        held_out = solution.held_out
        return solution._replace(
            predict=lambda kind, block: solution.predict(inner_kind(kind), block),
            held_out=None if held_out is None else lambda kind: held_out(inner_kind(kind)),
            squared_error=None,
        )

    def batch_size(self, folds: Folds) -> int:
        return self._solver.batch_size(folds)

    def fitted(self, kind: Kind) -> Array | None:
        return self._solver.fitted(self._kind(kind))
