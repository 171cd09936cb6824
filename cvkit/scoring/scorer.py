"""A criterion applied to one model's response."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cvkit.common.arrays import Array, Rows
from cvkit.contract.criteria import Criterion, name_of, squared_error
from cvkit.contract.kinds import DEVIANCE, LABEL, MEAN, PROBABILITY, PredictionKind
from cvkit.contract.response import Response
from cvkit.models import catalogue
from cvkit.models.claimed import ClaimedModel, parameters_of


def read_criteria(value: Any) -> tuple[Criterion, ...]:
    """``criterion=`` as criteria with distinct names."""
    criteria: dict[str, Criterion] = {}
    for given in value if isinstance(value, list | tuple) else [value]:
        each = _read_criterion(given)
        if each.name in criteria and criteria[each.name] != each:
            each = replace(each, name=f"{each.name}_{len(criteria) + 1}")
        criteria[each.name] = each
    if not criteria:
        raise ValueError("criterion is an empty list. Name at least one, such as 'mse'.")
    return tuple(criteria.values())


def _read_criterion(given: Any) -> Criterion:
    if isinstance(given, Criterion):
        return given
    if isinstance(given, str):
        return catalogue.criterion(given)
    if adapted := catalogue.adapted_criterion(given):
        return adapted
    if callable(given):
        return Criterion(name_of(given), score=given, better=None)
    raise TypeError(
        f"criterion={given!r} is not a criterion. Give a name such as 'mse', a function of "
        "(y, yhat), cvkit.casewise(loss), or a list of these."
    )


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores predictions of the kind that a model offers.

    Attributes:
        weights: Each row's weight in the score, the response's own included.
        source: The kind of prediction that it is given, from which the criterion's is derived.
        is_probability: Whether the model predicts probabilities.
        trials: What each prediction is divided by, where the weights already count it.
    """

    criterion: Criterion
    response: Response
    weights: Array | None
    source: PredictionKind
    is_probability: bool = False
    trials: Array | None = None

    @classmethod
    def of(cls, criterion: Criterion, model: ClaimedModel, weights: Array | None) -> "Scorer":
        """Check that the criterion suits the response, the model and the weights."""
        response = model.response
        if (version := criterion.for_types(response.types)) is None:
            suited = {t: None for each in (criterion, *criterion.versions) for t in each.responses}
            raise ValueError(
                f"The criterion {criterion.name!r} does not suit the response {response.name!r}, "
                f"which has {response.description}. It needs a response of type "
                f"{' or '.join(suited)}. Try {response.criterion!r}."
            )
        if version.for_classes and version.for_classes.kind == LABEL and LABEL in model.kinds:
            version = replace(version.for_classes, name=version.name)  # it has its own threshold
        kind = PredictionKind.of(version.kind)
        source = model.source_of(kind)
        if source is None or (source == LABEL and version.of_probabilities):
            instead = "'bayes_rule' or 'auc'" if LABEL in model.kinds else repr(response.criterion)
            needed = PROBABILITY if source == LABEL else kind
            raise ValueError(
                f"The criterion {criterion.name!r} needs a prediction of kind {str(needed)!r}, but "
                f"this model offers only {', '.join(model.kinds)}: it has no such distribution. "
                f"Use another criterion, such as {instead}."
            )
        trials = None
        if weights is not None and weights is not model.info.frequencies and source.reads_response:
            trials = _counted_by_weights(kind, model.info.trials, weights)
        if (own := response.weights(kind)) is not None:
            weights = own if weights is None else weights * own
        declared = model.predicts_probability
        is_probability = "binary" in response.types if declared is None else declared
        scorer = cls(version, response, weights, source, is_probability, trials)
        if weights is not None and version.score and "weights" not in parameters_of(version.score):
            raise ValueError(
                f"The rows have weights, but the criterion {criterion.name!r} would ignore them. "
                "Give its function a parameter named weights, or use cvkit.casewise(loss)."
            )
        return scorer

    @property
    def name(self) -> str:
        return self.criterion.name

    @property
    def kind(self) -> PredictionKind:
        """The kind of prediction that the criterion reads."""
        return PredictionKind.of(self.criterion.kind)

    @property
    def casewise(self) -> bool:
        """Whether it has a loss for each row."""
        return self.criterion.loss is not None

    @property
    def is_mean(self) -> bool:
        """Whether it is just the mean of those losses."""
        return self.casewise and self.criterion.finish is None

    @property
    def is_squared_error(self) -> bool:
        """Whether `Solution.squared_error` gives its mean loss over all rows."""
        return self.criterion.loss is squared_error and self.source == self.kind == MEAN

    @property
    def reads_mean_as_probability(self) -> bool:
        derived = self.kind not in ("mean", "score")
        return (
            self.source == MEAN
            and self.is_probability
            and (derived or self.criterion.of_probabilities)
        )

    @cached_property
    def y(self) -> Array:
        """The response of all rows, as the criterion reads it."""
        return self.response.observed(self.kind)

    @cached_property
    def unit_weights(self) -> Array | None:
        """The weights, scaled to sum to one."""
        return None if self.weights is None else self.weights / self.weights.sum()

    def yhat(self, predicted: Array, rows: Rows) -> Array:
        """The criterion's kind of prediction, read-only, from that of `source`."""
        if self.source != self.kind:
            predicted = self.response.derive(self.kind, self.source, predicted, rows)
        predicted = predicted.view() if self.trials is None else predicted / self.trials[rows]
        predicted.flags.writeable = False
        return predicted

    def losses(self, predicted: Array, rows: Rows, splits: int | None = None) -> Array:
        """Each row's loss; with ``splits``, for a leading axis of that many."""
        assert self.criterion.loss is not None
        y, yhat = self.y[rows], self.yhat(predicted, rows)
        if splits is not None and self.criterion.loss is squared_error:
            return squared_error(y, yhat)
        if splits is not None:
            y, yhat = np.tile(y.T, splits).T, yhat.reshape(-1, *yhat.shape[2:])
        losses = np.asarray(self.criterion.loss(y, yhat), dtype=float)
        if losses.shape != (len(y),):
            raise ValueError(
                f"The loss {self.name!r} returned shape {losses.shape} for {len(y):,} rows. "
                "casewise() needs one loss per row; pass a function of all rows without it."
            )
        return losses if splits is None else losses.reshape(splits, -1)

    def mean(self, losses: Array, rows: Rows) -> float:
        """The weighted mean. A row of no weight does not count, whatever its loss."""
        if self.weights is None:
            return float(losses.sum() / len(losses))
        weights = self.weights[rows]
        return float(np.where(weights > 0, losses, 0) @ weights / weights.sum())

    def finish(self, mean: float) -> float:
        """The criterion from the mean loss."""
        return mean if self.criterion.finish is None else float(self.criterion.finish(mean))

    def call(self, function: Callable[..., Any], y: Array, yhat: Array, **known: Any) -> Any:
        """Call one of the criterion's functions with the further arguments that it names."""
        classes = self.response.classes
        known |= {"is_probability": self.is_probability}
        known |= {"classes": None if classes is None else tuple(classes)}
        return function(
            y, yhat, **{name: known[name] for name in parameters_of(function) & known.keys()}
        )

    def _call_on_rows(
        self, function: Any, predicted: Array, rows: Rows, folds: Array | None, **known: Any
    ) -> Array:
        y = self.y[rows]
        known["weights"] = np.ones(len(y)) if self.weights is None else self.weights[rows]
        if self.criterion.within_folds:
            known["folds"] = np.zeros(len(y), dtype=np.intp) if folds is None else folds
        with np.errstate(all="ignore"):
            return np.asarray(self.call(function, y, self.yhat(predicted, rows), **known))

    def value(self, predicted: Array, rows: Rows, folds: Array | None = None) -> float:
        """The criterion of some rows together. ``folds`` holds each row's fold number."""
        if self.criterion.score is None:
            with np.errstate(all="ignore"):
                return self.finish(self.mean(self.losses(predicted, rows), rows))
        value = self._call_on_rows(self.criterion.score, predicted, rows, folds)
        if value.size != 1 or value.dtype.kind not in "fiub":
            raise ValueError(
                f"The criterion {self.name!r} returned {value.size} {value.dtype} values, not "
                "one number. If it gives a loss per row, pass cvkit.casewise(it)."
            )
        return float(value.item())

    def value_or_nan(self, predicted: Array, rows: Rows, folds: Array | None = None) -> float:
        """`value`, or NaN where these rows do not define it, as when they hold one class."""
        try:
            return self.value(predicted, rows, folds)
        except (ValueError, ArithmeticError):
            return np.nan

    def influences(
        self, predicted: Array, rows: Rows, folds: Array | None, value: float | None = None
    ) -> Array | None:
        """Each row's loss, or else its influence on the score, whose ``value`` may be known."""
        if self.casewise:
            with np.errstate(all="ignore"):
                return self.losses(predicted, rows)
        if self.criterion.influence is None:
            return None
        value = self.value_or_nan(predicted, rows, folds) if value is None else value
        if not np.isfinite(value):
            return None
        return self._call_on_rows(self.criterion.influence, predicted, rows, folds, value=value)


def _counted_by_weights(kind: PredictionKind, trials: Array | None, weights: Array) -> Array | None:
    """The trials that the user's weights take the place of, so that none counts twice.

    A weighted deviance is always of unit deviances. A log density is shared among its trials only
    if the weights are those trials.
    """
    if trials is None or kind == DEVIANCE:
        return trials
    return trials if np.allclose(weights / weights.sum(), trials / trials.sum(), atol=0) else None
