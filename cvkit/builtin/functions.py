"""A function of the training rows as the model, so that a pipeline is learned in each fold."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cvkit import Estimates, ModelInfo, UnsupportedModelError, hookimpl
from cvkit.kit import Array, Kind, NewGroups, Sample, Subject, as_floats, name_of, unknown_column


@dataclass(frozen=True, eq=False)
class Recipe:
    """The user's function, and the labels that its frames should carry."""

    function: Any
    response: Any
    index: pd.Index
    classes: pd.Index | None
    reserved: tuple[str, ...]

    def frame(self, data: pd.DataFrame) -> pd.DataFrame:
        """A copy that the user's code may change."""
        return data.set_axis(self.index[data.index]).copy()

    def fit(self, data: pd.DataFrame) -> "Fit":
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
            return Fit(self, returned, None, returned)
        standalone = inner.info.standalone
        return Fit(self, returned, inner, returned if standalone is None else standalone())

    def _claimed(self, fit: Any, data: pd.DataFrame) -> Subject:
        try:  # the function may have fitted to other rows or columns than it was given
            inner = Subject.of(fit)
        except (TypeError, ValueError):
            inner = Subject.of(fit, self.frame(data), self.response, self.reserved)
        theirs, ours = pd.Series(inner.response.labels), data[self.response]
        recoded = self.classes is not None and inner.response.type in ("binary", "classes")
        if not recoded and theirs.isin(ours.astype(theirs.dtype, errors="ignore")).mean() < 0.5:
            raise ValueError(
                f"The function's fit predicts {inner.response.name}, whose values are not on the "
                f"scale of the response {self.response!r}. Return a function of a frame that "
                "predicts on that scale."
            )
        return inner


@dataclass(frozen=True, eq=False)
class Fit:
    """What the function returned and, if a plugin claims that, the way to predict from it."""

    recipe: Recipe
    returned: Any
    inner: Subject | None
    predictor: Any

    def unwrap(self) -> Any:
        return self.returned

    def predict(self, data: pd.DataFrame, kind: Kind, *effects: Any) -> Array:
        recipe, inner = self.recipe, self.inner
        frame = recipe.frame(data)
        if kind in ("mean", "probability"):
            frame[recipe.response] = np.nan  # a pipeline must not learn the answer from test rows
        if inner is None:
            found = getattr(self.predictor, "predict", self.predictor)(frame)
            return _read(found, frame, recipe)
        response = inner.response
        asked = "probability" if response.classes is not None else kind
        source = response.source("mean" if kind == "probability" else asked) or asked
        found = as_floats(inner.binding.predict(self.predictor, frame, source, *effects))
        found = response.oriented(source, found)
        if response.classes is not None:
            chances = pd.DataFrame(response.derive("probability", found, slice(None)), frame.index)
            return _read(chances.set_axis(response.classes, axis=1), frame, recipe)
        return _read(found, frame, recipe)


def _read(found: Any, frame: pd.DataFrame, recipe: Recipe) -> Array:
    """Means or probabilities, from whatever form the predictions came in."""
    if np.ndim(found) == 0 or len(found) != len(frame):
        raise ValueError(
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
    if classes is None:
        two_classes = table.shape[1] == 2 and set(table.columns) == {0, 1}
        return as_floats(table[table.columns[table.columns == 1][0]] if two_classes else table)
    if table.shape[1] > 1:
        named = isinstance(found, pd.DataFrame) and table.columns.isin(classes).all()
        return as_floats(table.reindex(columns=classes, fill_value=0) if named else table)
    column = table.iloc[:, 0]
    if len(classes) == 2 and pd.api.types.is_numeric_dtype(column):
        return np.column_stack([1 - as_floats(column), as_floats(column)])
    codes = classes.get_indexer(column)
    if (codes < 0).any():
        raise ValueError(
            f"The predictor returned {column[codes < 0].iloc[0]!r}, which is not a class of "
            f"{recipe.response!r}. Return labels, or a column of probabilities for each class."
        )
    return np.eye(len(classes))[codes]


@hookimpl(trylast=True)
def cvkit_describe(
    model: Any, data: pd.DataFrame | None, response: Any, reserved: tuple[str, ...]
) -> ModelInfo | None:
    if not callable(model) or (isinstance(model, type) and hasattr(model, "fit")):
        return None
    if data is None or response is None:
        raise ValueError(
            f"The model is the function {name_of(model)}, which needs its data and its response: "
            "cvkit.cv(function, data, response='y')."
        )
    if response not in data.columns:
        raise unknown_column(response, data, "response")
    sample = Sample.of(data, data[response].notna().to_numpy().nonzero()[0])
    column = sample.data[response]
    numeric = pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)
    classes = None if numeric else pd.Index(pd.factorize(column, sort=True)[1].tolist())
    index = data.index if data.index.is_unique else pd.RangeIndex(len(data))
    recipe = Recipe(
        model, response, index if sample.rows is None else index[sample.rows], classes, reserved
    )
    info = ModelInfo(
        sample.data,
        sample.source,
        sample.rows,
        name=name_of(model),
        response=str(response),
        kinds=("mean",) if numeric else ("probability",),
        classes=classes,
        template=recipe,
    )
    return replace(info, prepare=lambda: _fitted(info))


def _fitted(info: ModelInfo) -> ModelInfo:
    """Run the function on all rows, and learn from its fit what kind of model it is."""
    fit = info.template.fit(info.data)
    if fit.inner is None:
        return replace(info, fit=fit)
    inner = fit.inner.info
    info = replace(info, groups=inner.groups, n_parameters=inner.n_parameters, fit=fit)
    if info.classes is not None:
        return info
    recoded = inner.classes is not None and not set(inner.classes) <= {0, 1}
    if fit.inner.response.type == "classes" or (recoded and "mean" not in inner.kinds):
        classes = pd.Index(np.unique(info.data[info.template.response]))
        recipe = replace(info.template, classes=classes)
        changes: dict[str, Any] = {
            "classes": classes,
            "kinds": ("probability",),
            "template": recipe,
        }
        return replace(info, fit=replace(fit, recipe=recipe), **changes)
    return replace(info, kinds=("mean",) if inner.classes is not None else inner.kinds)


@hookimpl
def cvkit_response(model: Recipe, data: pd.DataFrame) -> pd.Series:
    return data[model.response]


@hookimpl
def cvkit_refit(model: Recipe, data: pd.DataFrame) -> Fit:
    return model.fit(data)


@hookimpl
def cvkit_predict(
    model: Fit, data: pd.DataFrame, kind: Kind, random_effects: bool, new_groups: NewGroups
) -> Array:
    return model.predict(data, kind, random_effects, new_groups)


@hookimpl
def cvkit_estimates(model: Fit) -> Estimates | None:
    return None if model.inner is None else model.inner.binding.estimates(model.predictor)
