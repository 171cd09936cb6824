"""A criterion applied to one response."""

import inspect
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cvkit.common.arrays import Array, Rows
from cvkit.contract.criteria import Criterion, name_of
from cvkit.contract.protocols import Kind
from cvkit.contract.response import Response
from cvkit.models import registry

_RESPONSES = {
    "numeric": "numbers outside 0 to 1",
    "proportion": "values between 0 and 1",
    "binary": "two classes",
    "classes": "three or more classes",
}


def read_criteria(value: Any) -> tuple[Criterion, ...]:
    """``criterion=`` as criteria with distinct names."""
    criteria: dict[str, Criterion] = {}
    for each in value if isinstance(value, list | tuple) else [value]:
        if isinstance(each, str):
            found = registry.criterion(each)
            each = found if found.name == each else replace(found, name=each)
        elif not isinstance(each, Criterion) and (adapted := registry.adapted_criterion(each)):
            each = adapted
        elif callable(each):
            each = Criterion(name_of(each), score=each, better=None)
        elif not isinstance(each, Criterion):
            raise TypeError(
                f"criterion={each!r} is not a criterion. Give a name such as 'mse', a function "
                "of (y, yhat), cvkit.casewise(loss), or a list of these."
            )
        if each.name in criteria and criteria[each.name] != each:
            each = replace(each, name=f"{each.name}_{len(criteria) + 1}")
        criteria[each.name] = each
    if not criteria:
        raise ValueError("criterion is an empty list. Name at least one, such as 'mse'.")
    return tuple(criteria.values())


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores predictions of the ``kind`` that the model offers."""

    criterion: Criterion
    response: Response
    weights: Array | None
    kind: Kind

    @classmethod
    def of(cls, criterion: Criterion, response: Response, weights: Array | None) -> "Scorer":
        """Check that the criterion suits the response, the model and the weights."""
        if criterion.for_classes is not None and response.type == "classes":
            criterion = replace(criterion.for_classes, name=criterion.name)
        if response.type not in criterion.responses:
            instead = "'bayes_rule' or 'brier'" if response.type == "classes" else "'mse'"
            raise ValueError(
                f"The criterion {criterion.name!r} does not suit the response {response.name!r}, "
                f"which has {_RESPONSES[response.type]}. It needs a response of type "
                f"{' or '.join(criterion.responses)}. Try {instead}."
            )
        kind = response.source(criterion.kind)
        if kind is None:
            raise ValueError(
                f"The criterion {criterion.name!r} needs a prediction of kind {criterion.kind!r}, "
                f"but this model offers only {', '.join(response.kinds)}: it has no such "
                "distribution. Use a criterion of the mean, such as 'mse' or 'mae'."
            )
        scorer = cls(criterion, response, weights, kind)
        if weights is not None and not (scorer.casewise or "weights" in scorer._parameters):
            raise ValueError(
                f"The rows have weights, but the criterion {criterion.name!r} would ignore them. "
                "Give its function a parameter named weights, or use cvkit.casewise(loss)."
            )
        return scorer

    @property
    def name(self) -> str:
        return self.criterion.name

    @property
    def casewise(self) -> bool:
        """Whether it has a loss for each row."""
        return self.criterion.loss is not None

    @property
    def is_mean(self) -> bool:
        """Whether it is just the mean of those losses."""
        return self.casewise and self.criterion.finish is None

    @cached_property
    def _parameters(self) -> frozenset[str]:
        return frozenset(inspect.signature(self.criterion.score).parameters)  # type: ignore[arg-type]

    def _arguments(self, predicted: Array, rows: Rows) -> tuple[Array, Array]:
        kind = self.criterion.kind
        yhat = self.response.derive(kind, predicted, rows).view()
        yhat.flags.writeable = False
        return self.response.observed(kind, rows), yhat

    def losses(self, predicted: Array, rows: Rows, copies: int | None = None) -> Array:
        """Each row's loss; with ``copies``, for a leading axis of that many folds."""
        assert self.criterion.loss is not None
        y, yhat = self._arguments(predicted, rows)
        if copies is not None:
            y, yhat = np.tile(y, copies), yhat.reshape(-1, *yhat.shape[2:])
        losses = np.asarray(self.criterion.loss(y, yhat), dtype=float)
        if losses.shape != y.shape:
            raise ValueError(
                f"The loss {self.name!r} returned shape {losses.shape} for {len(y):,} rows. "
                "casewise() needs one loss per row; pass a function of all rows without it."
            )
        return losses if copies is None else losses.reshape(copies, -1)

    def mean(self, losses: Array, rows: Rows) -> float:
        """The weighted mean. A row of no weight does not count, whatever its loss."""
        if self.weights is None:
            return float(losses.sum() / len(losses))
        weights = self.weights[rows]
        return float(np.where(weights > 0, losses, 0) @ weights / weights.sum())

    def finish(self, mean: float) -> float:
        """The criterion from the mean loss."""
        return mean if self.criterion.finish is None else float(self.criterion.finish(mean))

    def value(self, predicted: Array, rows: Rows, folds: Array | None = None) -> float:
        """The criterion of some rows together. ``folds`` holds each row's fold number."""
        if self.criterion.score is None:
            return self.finish(self.mean(self.losses(predicted, rows), rows))
        y, yhat = self._arguments(predicted, rows)
        extras: dict[str, Any] = {}
        if self.weights is not None:
            extras["weights"] = self.weights[rows]
        elif "weights" in self._parameters:
            extras["weights"] = np.ones(len(y))
        response = self.response
        if "classes" in self._parameters:
            extras["classes"] = None if response.classes is None else tuple(response.classes)
        if "is_probability" in self._parameters:
            unknown = response.is_probability is None
            extras["is_probability"] = (
                response.type == "binary" if unknown else response.is_probability
            )
        if self.criterion.within_folds:
            extras["folds"] = np.zeros(len(y), dtype=np.intp) if folds is None else folds
        value = np.asarray(self.criterion.score(y, yhat, **extras))
        if value.size != 1 or value.dtype.kind not in "fiub":
            raise ValueError(
                f"The criterion {self.name!r} returned {value.size} {value.dtype} values, not "
                "one number. If it gives a loss per row, pass cvkit.casewise(it)."
            )
        return float(value.item())

    def by_part(self, predicted: Array, rows: Array, part: Array, folds: Array) -> Array:
        """The criterion within each numbered part of the rows; NaN where it has no value."""
        with np.errstate(all="ignore"):
            if self.casewise:
                weights = np.ones(len(rows)) if self.weights is None else self.weights[rows]
                losses = np.where(weights > 0, self.losses(predicted, rows), 0)
                means = np.bincount(part, losses * weights) / np.bincount(part, weights)
                return means if self.is_mean else np.array([self.finish(m) for m in means])
            order = part.argsort(kind="stable")
            members = np.split(order, np.bincount(part).cumsum()[:-1])
            return np.array([self._or_nan(predicted[m], rows[m], folds[m]) for m in members])

    def _or_nan(self, predicted: Array, rows: Array, folds: Array) -> float:
        try:
            return self.value(predicted, rows, folds)
        except (ValueError, ArithmeticError):  # as when a small part holds only one class
            return np.nan
