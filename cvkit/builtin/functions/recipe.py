"""Calling the user's function, and reading the predictions of what it returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cvkit import Estimates, PredictionKind, Response, UnsupportedModelError
from cvkit.kit import Array, ClaimedModel, Effects, as_floats, name_of


class WrongLength(ValueError):
    """A predictor did not give one prediction for each row."""


@dataclass(frozen=True, eq=False)
class Recipe:
    """The user's function.

    Attributes:
        index: The labels that its frames should carry.
        data: All rows.
        own_response: The response, if a plugin read it from several columns.
        full_estimates: The coefficients of the fit to all rows, once known.
    """

    function: Any
    response: Any
    index: pd.Index
    data: pd.DataFrame
    classes: pd.Index | None
    reserved: tuple[str, ...]
    own_response: Response | None
    full_estimates: Array | None = None

    @property
    def response_columns(self) -> list[Any]:
        return [self.response] if self.own_response is None else list(self.response)

    def frame(self, data: pd.DataFrame) -> pd.DataFrame:
        """A copy that the user's code may change."""
        return data.set_axis(self.index[data.index]).copy()

    def fit(self, data: pd.DataFrame) -> "FunctionFit":
        returned = self.function(self.frame(data))
        try:
            inner = None if callable(returned) else self._claimed(returned, data)
        except UnsupportedModelError:
            inner = None
        if inner is None and not callable(returned) and not hasattr(returned, "predict"):
            raise TypeError(
                f"The function {name_of(self.function)} returned {type(returned).__name__}. It "
                "must return a fitted model, or a function of a frame that gives predictions."
            )
        if inner is None or (inner.info.template is not None and inner.info.standalone is None):
            return FunctionFit(self, returned, None, returned)
        standalone = inner.info.standalone
        return FunctionFit(self, returned, inner, returned if standalone is None else standalone())

    def _claimed(self, fit: Any, data: pd.DataFrame) -> ClaimedModel:
        try:  # the function may have fitted to other rows or columns than it was given
            return ClaimedModel.of(fit)
        except (TypeError, ValueError):
            return ClaimedModel.of(fit, self.frame(data), self.response, self.reserved)


@dataclass(frozen=True, eq=False)
class FunctionFit:
    """What the function returned and, if a plugin claims that, the way to predict from it."""

    recipe: Recipe
    returned: Any
    inner: ClaimedModel | None
    predictor: Any

    def unwrap(self) -> Any:
        return self.returned

    def estimates(self) -> Estimates | None:
        return None if self.inner is None else self.inner.binding.estimates(self.predictor)

    def coefficients(self) -> Array | None:
        estimates = self.estimates()
        return None if estimates is None else np.array(list(dict(estimates.coefficients).values()))

    def predict(self, data: pd.DataFrame, kind: PredictionKind, effects: Effects) -> Array:
        frame = self.recipe.frame(data)
        if not kind.reads_response:  # a pipeline must not learn the answer from test rows
            for column in self.recipe.response_columns:
                frame[column] = np.nan
        return self.predict_frame(frame, kind, effects)

    def predict_frame(self, frame: pd.DataFrame, kind: PredictionKind, effects: Effects) -> Array:
        recipe, inner = self.recipe, self.inner
        if inner is None:
            predictor = getattr(self.predictor, "predict", self.predictor)
            return _read(predictor(frame), frame, recipe)
        response, by_class = inner.response, kind in ("mean", "probability")
        if by_class:
            kind = PredictionKind.of("mean" if response.classes is None else "probability")
        source = inner.source_of(kind) or kind
        found = inner.predict(self.predictor, frame, source, effects)
        if source != kind:
            found = response.derive(kind, source, found, slice(None))
        if response.classes is None:
            return _read(found, frame, recipe) if by_class else found
        if by_class:
            return _read(pd.DataFrame(found, frame.index, response.classes), frame, recipe)
        places = (
            np.arange(2) if recipe.classes is None else recipe.classes.get_indexer(response.classes)
        )
        if places.min() < 0:  # the function coded the labels as numbers, in their order
            return found
        return (
            places[found.astype(np.intp)]
            if kind == "label"
            else found * np.sign(places[-1] - places[0])
        )


def _read(found: Any, frame: pd.DataFrame, recipe: Recipe) -> Array:
    """Means or probabilities, from whatever form the predictions came in."""
    if np.isscalar(found):  # a constant benchmark
        found = np.full(len(frame), found)
    if np.ndim(found) == 0 or len(found) != len(frame):
        raise WrongLength(
            f"The predictor returned shape {np.shape(found)} for {len(frame):,} rows. It must "
            f"predict every row, without the response {recipe.response!r}, which is blanked."
        )
    labelled = isinstance(found, pd.Series | pd.DataFrame) and frame.index.is_unique
    if (
        labelled
        and not isinstance(found.index, pd.RangeIndex)
        and found.index.isin(frame.index).all()
    ):
        found = found.reindex(frame.index)
    classes, table = recipe.classes, pd.DataFrame(found)
    if table.shape[1] > 1 and recipe.own_response is None:
        return _probabilities(table, isinstance(found, pd.DataFrame), recipe)
    if classes is None:
        return as_floats(table.squeeze(axis=1))
    column = table.iloc[:, 0]
    if (
        len(classes) == 2
        and pd.api.types.is_numeric_dtype(column)
        and not _are_labels(column, classes)
    ):
        return np.column_stack([1 - as_floats(column), as_floats(column)])
    codes = classes.get_indexer(column)
    if (codes < 0).any():
        raise ValueError(
            f"The predictor returned {column[codes < 0].iloc[0]!r}, which is not a class of "
            f"{recipe.response!r}. Return labels, or a column of probabilities for each class."
        )
    return np.eye(len(classes))[codes]


def _are_labels(column: pd.Series, classes: pd.Index) -> bool:
    return set(classes) != {0, 1} and bool(column.isin(classes).all())


def _probabilities(table: pd.DataFrame, is_named: bool, recipe: Recipe) -> Array:
    """A column for each class; or, for a response of zeros and ones, the column of the ones."""
    classes = recipe.classes
    if classes is None and set(recipe.data[recipe.response].unique()) <= {0, 1}:
        classes = pd.Index([0, 1])
    if classes is not None and is_named and set(table.columns) <= set(classes):
        table = table.set_axis([list(classes).index(c) for c in table.columns], axis=1)
        table = table.reindex(columns=range(len(classes)), fill_value=0)
    values = as_floats(table)
    if (
        classes is None
        or values.shape[1] != len(classes)
        or (abs(values.sum(axis=1) - 1) > 1e-4).any()
    ):
        raise ValueError(
            f"The predictor returned {values.shape[1]} columns, which are not the probabilities "
            f"of the classes of {recipe.response!r}. Return one prediction for each row, or a "
            "column for each class that sum to one."
        )
    return values[:, 1] if recipe.classes is None else values
