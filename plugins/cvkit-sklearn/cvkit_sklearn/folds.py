"""Refitting without the work that every fold would repeat."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context

from cvkit import Folds, FoldSolver, Solution
from cvkit.kit import Array, Kind, take_rows
from cvkit_sklearn.model import Recipe

# The parts of scikit-learn that may look at a frame's names or types, or show them to other code.
_FRAME_READERS = (
    "sklearn.compose",
    "sklearn.ensemble._hist_gradient_boosting",
    "sklearn.feature_extraction",
    "sklearn.frozen",
    "sklearn.preprocessing._encoders",
    "sklearn.preprocessing._function_transformer",
    "sklearn.preprocessing._target_encoder",
)


class CloneFolds(FoldSolver):
    """Fits a clone to each split, on an array wherever that is all the estimator would use."""

    method, refits = "refit", True

    def __init__(self, recipe: Recipe, data: pd.DataFrame) -> None:
        self._recipe, self._y = recipe, recipe.target(data)
        self._X: Any = data[recipe.features]
        dtype = _common_type(self._X)
        if dtype is not None and _ignores_frames(recipe.estimator):
            self._X, self.method = self._X.to_numpy(dtype), "refit on arrays"

    def _rows(self, rows: Array) -> Any:
        """Always a copy, since an estimator may overwrite its input."""
        X = self._X
        return X.take(rows) if isinstance(X, pd.DataFrame) else take_rows(X, rows)

    def solve(self, folds: Folds) -> Solution:
        train, test = folds.train(0), folds.rows
        with config_context(skip_parameter_validation=True):  # the fit to all rows did that
            fit = self._recipe.fit(self._rows(train), self._y[train])
        made: dict[str, Array] = {}

        # Whichever is asked for second reuses the first, so no row is predicted twice.
        def held_out(kind: Kind) -> Array:
            if "all" in made:
                return made["all"][test]
            made["test"] = fit.predict(self._rows(test))
            return made["test"]

        def predict(kind: Kind, block: slice) -> Array:
            if "all" not in made and "test" in made:
                others, known = np.delete(np.arange(folds.n), test), made["test"]
                made["all"] = values = np.empty((folds.n, *known.shape[1:]))
                values[test], values[others] = known, fit.predict(self._rows(others))
            elif "all" not in made:
                made["all"] = fit.predict(self._rows(np.arange(folds.n)))
            return made["all"][None, block]

        return Solution(predict, held_out)


def _common_type(X: pd.DataFrame) -> np.dtype[Any] | None:
    """The type of the array that scikit-learn would make, if the columns are plain numbers."""
    dtypes = set(X.dtypes)
    plain = all(isinstance(each, np.dtype) and each.kind in "fiu" for each in dtypes)
    return np.result_type(*dtypes) if plain else None


def _ignores_frames(part: Any) -> bool:
    """Whether an estimator, or one of its parameters, is known to treat a frame as an array."""
    if isinstance(part, dict):
        return all(map(_ignores_frames, part.values()))
    if isinstance(part, list | tuple):
        return all(map(_ignores_frames, part))
    if part is None or isinstance(part, str | int | float | range | np.ndarray | np.generic):
        return True
    module = getattr(part, "__module__", None) or ""
    if not module.startswith("sklearn.") or module.startswith(_FRAME_READERS):
        return False
    return not hasattr(part, "get_params") or _ignores_frames(part.get_params(deep=False))
