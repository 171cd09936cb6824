"""Refitting without the work that every fold would repeat."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cvkit import Folds, FoldSolver, Solution
from cvkit.kit import Array, Kind
from cvkit_sklearn.model import Recipe
from cvkit_sklearn.parts import is_from_sklearn, is_search, last_step, module_of, parts_of

# The parts of scikit-learn that may look at a frame's names or types, or show them to other code.
_FRAME_READERS = (
    "sklearn.compose",
    "sklearn.ensemble._hist_gradient_boosting",
    "sklearn.feature_extraction",
    "sklearn.preprocessing._encoders",
    "sklearn.preprocessing._function_transformer",
    "sklearn.preprocessing._target_encoder",
)
# The classifiers whose ``predict`` is, by definition, the most probable class of ``predict_proba``.
_PREDICT_MOST_PROBABLE = """
    BernoulliNB DecisionTreeClassifier ExtraTreesClassifier GaussianNB
    HistGradientBoostingClassifier KNeighborsClassifier LinearDiscriminantAnalysis
    LogisticRegression LogisticRegressionCV MLPClassifier MultinomialNB RandomForestClassifier
""".split()  # noqa: SIM905


class CloneFolds(FoldSolver):
    """Fits a clone to each split, on arrays wherever that is all the estimator would use."""

    method, refits = "refit", True

    def __init__(self, recipe: Recipe, data: pd.DataFrame, clusters: Array | None) -> None:
        self._inputs, self._y = recipe.inputs(data), recipe.target(data)
        self._positions, self._clusters = data.index.to_numpy(), clusters
        parts = list(parts_of(recipe.estimator))
        if all(map(is_from_sklearn, parts)):
            recipe = self._simplify(recipe, parts)
        self._recipe, last = recipe, last_step(recipe.estimator)
        self._derives_labels = (
            is_from_sklearn(last) and type(last).__name__ in _PREDICT_MOST_PROBABLE
        )

    def _simplify(self, recipe: Recipe, parts: list[Any]) -> Recipe:
        """Take the short cuts that change nothing for scikit-learn's own code."""
        X = self._inputs.X
        dtype = None if recipe.on_arrays else _common_type(X)
        if dtype is not None and not any(module_of(p).startswith(_FRAME_READERS) for p in parts):
            self._inputs = self._inputs._replace(X=X.to_numpy(dtype))
            self.method = "refit on arrays"
        if recipe.classes is not None and all(map(_is_short_text, recipe.classes)):
            self._y = self._y.astype(str)  # each fit sorts the labels, and objects sort slowly
        if any(map(is_search, parts)):  # it must go on rejecting its invalid candidates
            return recipe
        return replace(recipe, is_checked=True)  # by the fit to all rows

    def solve(self, folds: Folds) -> Solution:
        train, test, inputs = folds.train(0), folds.rows, self._inputs
        clusters = None if self._clusters is None else self._clusters[train]
        fit = self._recipe.fit(inputs.take(train), self._y[train], self._positions[train], clusters)
        known: dict[tuple[Kind, bool], Array] = {}

        def predicted(kind: Kind, all_rows: bool) -> Array:
            if (kind, True) in known:  # the bias adjustment asks first, for all rows
                return known[kind, True] if all_rows else known[kind, True][test]
            if kind == "label" and self._derives_labels:
                known[kind, all_rows] = fit.most_probable(predicted("probability", all_rows))
            elif (kind, all_rows) not in known:
                rows = np.arange(folds.n) if all_rows else test
                known[kind, all_rows] = fit.predict(inputs.take(rows), kind)
            return known[kind, all_rows]

        return Solution(
            lambda kind, block: predicted(kind, True)[None, block],
            lambda kind: predicted(kind, False),
        )


def _is_short_text(label: Any) -> bool:
    """Whether numpy's fixed-width text holds a label exactly, and in little memory."""
    return isinstance(label, str) and len(label) <= 32 and label.isprintable()


def _common_type(X: pd.DataFrame) -> np.dtype[Any] | None:
    """The type of the array that scikit-learn would make, if the columns are plain numbers."""
    dtypes = set(X.dtypes)
    plain = all(isinstance(each, np.dtype) and each.kind in "fiu" for each in dtypes)
    return np.result_type(*dtypes) if plain else None
