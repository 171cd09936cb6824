"""scikit-learn's metrics, scorers and names of scorers as criteria."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.metrics._scorer import _Scorer

from cvkit import Criterion
from cvkit.kit import Array, Kind, listing, most_probable, name_of
from cvkit_sklearn.metrics import METRICS, REFUSED, Reads


def adapt(criterion: Any) -> Criterion | None:
    """The criterion for a metric, a partial of one, a scorer or a scorer's name; else None."""
    if isinstance(criterion, str):
        known = criterion in get_scorer_names()
        return _from_scorer(get_scorer(criterion), criterion) if known else None
    if isinstance(criterion, _Scorer):
        return _from_scorer(criterion, None)
    function, options = _unwrapped(criterion, {})
    if (metric := METRICS.get(_sklearn_name(function))) is None:
        return None
    call = _Call(function, options, metric.reads, 1)
    return _criterion(name_of(function), call, metric.higher_is_better)


def _from_scorer(scorer: Any, name: str | None) -> Criterion:
    function, options = _unwrapped(scorer._score_func, scorer._kwargs)
    sign, metric = scorer._sign, METRICS.get(_sklearn_name(function))
    name = name or (name_of(function) if sign > 0 else f"neg_{name_of(function)}")
    methods = np.atleast_1d(scorer._response_method).tolist()
    reads: Reads
    if methods[0] == "predict":
        reads = "mean" if metric is None or metric.reads == "mean" else "label"
    elif metric is not None and metric.reads in ("probability", "score"):
        reads = metric.reads
    elif "predict_proba" in methods:
        reads = "probability" if len(methods) == 1 else "score"
    else:
        raise ValueError(
            f"The scorer {name!r} reads the margins of a decision function, which cvkit uses only "
            "to rank rows. If ranks are enough, make it with "
            "response_method=('decision_function', 'predict_proba')."
        )
    higher_is_better = metric is None or metric.higher_is_better == (sign > 0)
    return _criterion(name, _Call(function, options, reads, sign), higher_is_better)


def _unwrapped(function: Any, options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    if isinstance(function, partial) and not function.args:
        return _unwrapped(function.func, {**function.keywords, **options})
    return function, dict(options)


def _sklearn_name(function: Any) -> str:
    """The function's name if it is one of scikit-learn's metrics, and otherwise nothing."""
    if not (getattr(function, "__module__", None) or "").startswith("sklearn.metrics"):
        return ""
    name = name_of(function)
    if name in REFUSED:
        raise ValueError(
            f"{name} cannot be a criterion: it {REFUSED[name]}. Use another metric, or apply it "
            "to the result's predictions."
        )
    return name


def _criterion(name: str, call: "_Call", higher_is_better: bool) -> Criterion:
    if call.options.get("sample_weight") is not None:
        raise ValueError(
            f"The criterion {name!r} has its own sample_weight, which would not follow the rows "
            "into the folds. Pass those to cvkit as weights=."
        )

    def reading(kind: Kind) -> Criterion:
        adapted = replace(call, kind=kind)
        score = adapted.weighted if call.takes("sample_weight") else adapted.unweighted
        return Criterion(
            name, score=score, kind=kind, better="higher" if higher_is_better else "lower"
        )

    if call.reads == "mean" and _sklearn_name(call.function) in METRICS:
        return reading("mean")
    if call.reads == "mean":  # whatever predict gives
        return replace(reading("mean"), for_classes=reading("label"))
    if call.reads == "score":
        return replace(reading("score"), responses=("binary",), for_classes=reading("probability"))
    return replace(reading(call.reads), responses=("binary", "classes"))


@dataclass(frozen=True)
class _Call:
    """Calls a metric that ``reads`` one thing, on predictions of a ``kind``.

    scikit-learn's own metrics get the classes by number, so that they follow cvkit's order and
    event. A user's function gets the labels, as it would from scikit-learn.
    """

    function: Callable[..., Any]
    options: Mapping[str, Any]
    reads: Reads
    sign: int
    kind: Kind = "mean"

    def takes(self, parameter: str) -> bool:
        return parameter in inspect.signature(self.function).parameters

    def unweighted(
        self, y: Array, yhat: Array, classes: Sequence[Any] | None, is_probability: bool
    ) -> Any:
        return self.weighted(y, yhat, classes, is_probability, np.ones(1))

    def weighted(
        self,
        y: Array,
        yhat: Array,
        classes: Sequence[Any] | None,
        is_probability: bool,
        weights: Array,
    ) -> Any:
        options = dict(self.options)
        if (weights != 1).any():
            options["sample_weight"] = weights
        classes, is_known = classes or (0, 1), _sklearn_name(self.function) in METRICS
        if self.kind != "mean":
            arguments = self._by_number if is_known else self._by_label
            y, yhat = arguments(y.astype(np.intp), yhat, classes, options)
        elif not is_known and is_probability and len(classes) == 2 and np.isin(y, (0, 1)).all():
            # The scorer asks for predict, which for a classifier means labels.
            predicted = most_probable(np.column_stack([1 - yhat, yhat]))
            y, yhat = self._by_label(y.astype(np.intp), predicted, classes, options)
        return self.sign * self.function(y, yhat, **options)

    def _by_number(
        self, y: Array, yhat: Array, classes: Sequence[Any], options: dict[str, Any]
    ) -> tuple[Array, Array]:
        """The metric's arguments. The labels in ``options`` are turned to numbers, in place."""
        if options.get("labels") is not None:
            options["labels"] = [_number(each, classes, "labels") for each in options["labels"]]
        positive = options.pop("pos_label", None)
        is_binary = len(classes) == 2
        event = 1 if positive is None or not is_binary else _number(positive, classes, "pos_label")
        if self.reads == "label":
            if event != 1:
                options["pos_label"] = event
            return y, yhat.astype(np.intp)
        if self.takes("labels"):  # of the columns, as these rows may lack a class
            options["labels"] = list(range(len(classes)))
        return (
            ((y == event).astype(np.intp), self._of_class(yhat, event)) if is_binary else (y, yhat)
        )

    def _by_label(
        self, y: Array, yhat: Array, classes: Sequence[Any], options: Mapping[str, Any]
    ) -> tuple[Array, Array]:
        labels = np.array(classes)
        if self.kind in ("mean", "label"):
            return labels[y], labels[yhat.astype(np.intp)]
        order = labels.argsort()
        if len(classes) > 2:
            return labels[y], yhat[:, order]
        parameter = inspect.signature(self.function).parameters.get("pos_label")
        positive = options.get("pos_label", getattr(parameter, "default", None))
        event = order[-1] if positive is None else _number(positive, classes, "pos_label")
        return labels[y], self._of_class(yhat, event)

    def _of_class(self, yhat: Array, number: int) -> Array:
        """The probability or score of one of two classes."""
        if self.kind == "probability":
            return yhat[:, number]
        return yhat if number == 1 else -yhat


def _number(label: Any, classes: Sequence[Any], argument: str) -> int:
    if label not in classes:
        raise ValueError(
            f"{argument} names {label!r}, which is not a class of the response. Its classes are "
            f"{listing([repr(each) for each in classes])}."
        )
    return list(classes).index(label)
