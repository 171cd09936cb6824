"""An estimator with the columns that it reads, before and after fitting."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from cvkit.kit import Array, as_floats
from cvkit_sklearn.randomness import borrowed_generator


@dataclass(frozen=True, eq=False)
class Recipe:
    """An unfitted estimator, its columns and, for a classifier, the labels of all classes."""

    estimator: Any
    features: list[Any]
    response: Any
    classes: pd.Index | None

    def target(self, data: pd.DataFrame) -> Array:
        """The response. A classifier gets the labels, which its ``class_weight`` may name."""
        column = data[self.response]
        if self.classes is None:
            return as_floats(column).copy()
        return self.classes.to_numpy()[self.classes.get_indexer(column)]

    def fit(self, X: pd.DataFrame | Array, y: Array) -> "Fit":
        """Fit a clone."""
        estimator = clone(self.estimator)
        with borrowed_generator:
            estimator.fit(X, y)
        return Fit(estimator, self.features, self.classes)


@dataclass(frozen=True, eq=False)
class Fit:
    """A fitted estimator. ``on_arrays`` says that it was fitted without column names."""

    estimator: Any
    features: list[Any]
    classes: pd.Index | None
    on_arrays: bool = False

    def unwrap(self) -> Any:
        return self.estimator

    def predict_frame(self, data: pd.DataFrame) -> Array:
        """`predict`, from a frame that has other columns too."""
        X = data[self.features]
        return self.predict(X.to_numpy(copy=True) if self.on_arrays else X)

    def predict(self, X: pd.DataFrame | Array) -> Array:
        """Means, or a probability for every class, whether or not the estimator has seen it."""
        estimator, classes = self.estimator, self.classes
        with borrowed_generator:
            if classes is None:
                return as_floats(estimator.predict(X)).reshape(len(X))
            chances = np.zeros((len(X), len(classes)))
            if hasattr(estimator, "predict_proba"):
                chances[:, _places(estimator.classes_, classes)] = estimator.predict_proba(X)
            else:
                chances[np.arange(len(X)), _places(estimator.predict(X), classes)] = 1
        return chances


def _places(labels: Array, classes: pd.Index) -> Array:
    places = classes.get_indexer(labels)
    if (places < 0).any():
        raise ValueError(
            f"The classifier predicts {labels[places < 0].tolist()[0]!r}, which is not a class of "
            "the response. Fit it to the response as the data holds it."
        )
    return places
