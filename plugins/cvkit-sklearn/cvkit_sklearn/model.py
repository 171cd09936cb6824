"""An estimator with the columns that it reads, before and after fitting."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import clone

from cvkit.kit import Array, Kind, as_floats, is_numbers, take_rows
from cvkit_sklearn.arguments import for_fit, innermost
from cvkit_sklearn.inner_folds import inner_folds
from cvkit_sklearn.randomness import borrowed_generators


class Inputs(NamedTuple):
    """What an estimator reads from some rows: its features, and its per-row arguments by name."""

    X: Any
    arguments: Mapping[str, Array]

    def take(self, rows: Array) -> "Inputs":
        """Always a copy, since an estimator may overwrite its input."""
        X = self.X.take(rows) if isinstance(self.X, pd.DataFrame) else take_rows(self.X, rows)
        return Inputs(X, {name: values[rows] for name, values in self.arguments.items()})


@dataclass(frozen=True, eq=False)
class Recipe:
    """An estimator, and all that is needed to fit clones of it in any process.

    Attributes:
        classes: For a classifier, the labels of all classes.
        columns: The column that holds each per-row argument of ``fit``.
        predict_arguments: Those of them that ``predict`` takes, each with its name there.
        on_arrays: Whether the estimator gets its features without their names.
        pairwise: Whether feature ``j`` is the kernel or distance to the row at position ``j``.
        has_folds: Whether some part of it holds rows out, as a search does.
        labels_only: Whether it is a classifier with no ``predict_proba``.
        seed: For the global generators; None if the estimator is known not to use them.
        is_checked: Whether its parameters are known to be valid, so that no fit need check them.
    """

    estimator: Any
    features: list[Any]
    response: Any
    classes: pd.Index | None
    columns: Mapping[str, Any]
    predict_arguments: Mapping[str, str]
    on_arrays: bool = False
    pairwise: bool = False
    has_folds: bool = False
    labels_only: bool = False
    seed: int | None = 0
    is_checked: bool = False

    def target(self, data: pd.DataFrame) -> Array:
        """The response. A classifier gets the labels, which its ``class_weight`` may name."""
        column = data[self.response]
        if self.classes is None:
            return as_floats(column).copy()
        return self.classes.to_numpy()[self.classes.get_indexer(column.to_numpy())]

    def inputs(self, data: pd.DataFrame, predicting: bool = False) -> Inputs:
        X = data[self.features]
        names = self.predict_arguments if predicting else self.columns
        return Inputs(
            X.to_numpy(copy=True) if self.on_arrays else X,
            {name: _argument_values(data[self.columns[name]]) for name in names},
        )

    @contextmanager
    def settings(self) -> Iterator[None]:
        generators = nullcontext() if self.seed is None else borrowed_generators(self.seed)
        with config_context(skip_parameter_validation=self.is_checked or None), generators:
            yield

    def fit_frame(self, data: pd.DataFrame, clusters: Array | None) -> "Fit":
        """Fit a clone to the rows of a frame that is indexed by position."""
        return self.fit(self.inputs(data), self.target(data), data.index.to_numpy(), clusters)

    def fit(self, inputs: Inputs, y: Array, positions: Array, clusters: Array | None) -> "Fit":
        """Fit a clone."""
        X, arguments = inputs.X, dict(inputs.arguments)
        groups = arguments.pop("groups", clusters) if self.has_folds else None
        with self.settings():
            estimator = clone(self.estimator)
            folds = inner_folds(estimator, y, positions, groups) if self.has_folds else None
            with folds or nullcontext({}) as more:
                X = X[:, positions] if self.pairwise else X
                estimator.fit(X, y, **for_fit(estimator, arguments), **more)
        return Fit(self, estimator, positions if self.pairwise else None)

    def as_fit(self, fitted: Any, **changes: Any) -> "Fit":
        """A `Fit` that holds an estimator which is already fitted."""
        labels_only = self.classes is not None and not hasattr(fitted, "predict_proba")
        return Fit(replace(self, labels_only=labels_only, **changes), fitted)


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted estimator. If it is pairwise, ``trained`` holds the positions of its rows."""

    recipe: Recipe
    estimator: Any
    trained: Array | None = None

    def unwrap(self) -> Any:
        return self.estimator

    def predict_frame(self, data: pd.DataFrame, kind: Kind) -> Array:
        """`predict`, from a frame that has other columns too."""
        return self.predict(self.recipe.inputs(data, predicting=True), kind)

    def predict(self, inputs: Inputs, kind: Kind) -> Array:
        """Predictions of one kind. Each class has a probability, even if the fit never saw it."""
        classes, n = self.recipe.classes, len(inputs.X)
        if classes is None:
            return as_floats(self._call("predict", inputs)).reshape(n)
        if kind == "score":
            scores = as_floats(self._call("decision_function", inputs)).reshape(n)
            return scores if _class_numbers(self.estimator.classes_, classes)[-1] == 1 else -scores
        if kind == "label":
            return _class_numbers(self._call("predict", inputs), classes).astype(float)
        probabilities = np.zeros((n, len(classes)))
        seen = _class_numbers(self.estimator.classes_, classes)
        probabilities[:, seen] = self._call("predict_proba", inputs)
        return probabilities

    def most_probable(self, probabilities: Array) -> Array:
        """The class with the highest probability. A tie goes by the estimator's own order."""
        seen = _class_numbers(self.estimator.classes_, self.recipe.classes)
        return seen[probabilities[:, seen].argmax(axis=1)].astype(float)

    def _call(self, method: str, inputs: Inputs) -> Any:
        X = inputs.X if self.trained is None else inputs.X[:, self.trained]
        names = self.recipe.predict_arguments
        arguments = {there: inputs.arguments[name] for name, there in names.items()}
        with self.recipe.settings():
            # A search passes no arguments on, so they go straight to the estimator inside.
            estimator, X = innermost(self.estimator, X) if arguments else (self.estimator, X)
            return getattr(estimator, method)(X, **arguments)


def holds_numbers(column: pd.Series) -> bool:
    """Whether a column holds numbers or truth values."""
    return is_numbers(column) or pd.api.types.infer_dtype(column) == "boolean"


def _argument_values(column: pd.Series) -> Array:
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return column.to_numpy(copy=True)
    return as_floats(column).copy() if holds_numbers(column) else column.to_numpy()


def _class_numbers(labels: Any, classes: Any) -> Array:
    labels = np.ravel(labels)
    # Unlike an Index, a dict is quick for a few labels, and takes False and True for 0 and 1.
    known = {label: number for number, label in enumerate(classes.to_numpy().tolist())}
    numbers = np.array([known.get(label, -1) for label in labels.tolist()], dtype=np.intp)
    if (numbers < 0).any():
        raise ValueError(
            f"The classifier predicts {labels[numbers < 0].tolist()[0]!r}, which is not a class of "
            "the response. Fit it to the response as the data holds it."
        )
    return numbers
