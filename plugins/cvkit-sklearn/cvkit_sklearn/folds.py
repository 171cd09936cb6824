"""Refitting without the work that every fold would repeat."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cvkit import Folds, FoldSolver, Solution
from cvkit.kit import Array, Kind
from cvkit_sklearn.model import Recipe
from cvkit_sklearn.parts import is_from_sklearn, is_search, module_of, parts_of

# The parts of scikit-learn that may look at a frame's names or types, or show them to other code.
_FRAME_READERS = (
    "sklearn.compose",
    "sklearn.ensemble._hist_gradient_boosting",
    "sklearn.feature_extraction",
    "sklearn.preprocessing._encoders",
    "sklearn.preprocessing._function_transformer",
    "sklearn.preprocessing._target_encoder",
)


class CloneFolds(FoldSolver):
    """Fits a clone to each split, on arrays wherever that is all the estimator would use."""

    method, refits = "refit", True

    def __init__(self, recipe: Recipe, data: pd.DataFrame, clusters: Array | None) -> None:
        self._inputs, self._y = recipe.inputs(data), recipe.target(data)
        self._positions, self._clusters = data.index.to_numpy(), clusters
        parts = list(parts_of(recipe.estimator))
        if all(map(is_from_sklearn, parts)):
            recipe = self._simplify(recipe, parts)
        self._recipe = recipe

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
        all_rows: dict[Kind, Array] = {}

        # The bias adjustment asks first, so that with it no row is predicted twice.
        def predict(kind: Kind, block: slice) -> Array:
            if kind not in all_rows:
                all_rows[kind] = fit.predict(inputs.take(np.arange(folds.n)), kind)
            return all_rows[kind][None, block]

        def held_out(kind: Kind) -> Array:
            return (
                all_rows[kind][test] if kind in all_rows else fit.predict(inputs.take(test), kind)
            )

        return Solution(predict, held_out)


def _is_short_text(label: Any) -> bool:
    """Whether numpy's fixed-width text holds a label exactly, and in little memory."""
    return isinstance(label, str) and len(label) <= 32 and label.isprintable()


def _common_type(X: pd.DataFrame) -> np.dtype[Any] | None:
    """The type of the array that scikit-learn would make, if the columns are plain numbers."""
    dtypes = set(X.dtypes)
    plain = all(isinstance(each, np.dtype) and each.kind in "fiu" for each in dtypes)
    return np.result_type(*dtypes) if plain else None
