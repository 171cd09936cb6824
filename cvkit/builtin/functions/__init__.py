"""A function of the training rows as the model, so that a pipeline is learned in each fold."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cvkit import Estimates, ModelInfo, PredictionKind, Response, hookimpl
from cvkit.builtin.functions import checks, fitted_rows, scales
from cvkit.builtin.functions.recipe import FunctionFit, Recipe
from cvkit.kit import (
    Array,
    Effects,
    NewGroups,
    Sample,
    is_numbers,
    name_of,
    read_response,
    unknown_column,
)

# What a function's model is taken to share with the fit that it returns.
_INHERITED = ("groups", "independent", "n_parameters", "criterion", "predicts_probability")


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
    own, classes = read_response(response, data), None
    if own is not None:
        sample, kind = Sample.of(data), own.main_kind
    elif response not in data.columns:
        raise unknown_column(response, data, "response")
    else:
        sample = Sample.of(data, data[response].notna().to_numpy().nonzero()[0])
        if not is_numbers(column := sample.data[response]):
            classes = pd.Index(pd.factorize(column, sort=True)[1].tolist())
        kind = PredictionKind.of("mean" if classes is None else "probability")
    index = data.index if data.index.is_unique else pd.RangeIndex(len(data))
    index = index if sample.rows is None else index[sample.rows]
    info = ModelInfo(
        sample.data,
        sample.source,
        sample.rows,
        name=name_of(model),
        response=str(response),
        kinds=(kind,),
        classes=classes,
        template=Recipe(model, response, index, sample.data, classes, reserved, own),
    )
    return replace(info, prepare=lambda: _fitted(info))


def _fitted(info: ModelInfo) -> ModelInfo:
    """Run the function on all rows, learn from its fit what kind of model it is, and check it."""
    fit = info.template.fit(info.data)
    if fit.inner is not None:
        fitted_rows.check_response(fit, info.data)
        info, fit = _like_inner(info, fit)
        fitted_rows.check_columns_untouched(fit, info.data)
    if fit.recipe.own_response is None:
        if fit.inner is None:
            checks.check_row_order(fit, info)
        else:
            checks.check_response_unread(fit, info)
        if info.classes is None or len(info.classes) == 2:
            scales.check_scale(fit, info)
        else:
            checks.check_class_order(fit, info)
    return replace(info, fit=fit, template=replace(fit.recipe, full_estimates=fit.coefficients()))


def _like_inner(info: ModelInfo, fit: FunctionFit) -> tuple[ModelInfo, FunctionFit]:
    assert fit.inner is not None
    inner, response, recipe = fit.inner.info, fit.inner.response, fit.recipe
    learns = not fitted_rows.is_external(fit, info.data)
    info = replace(info, learns=learns, **{name: getattr(inner, name) for name in _INHERITED})
    if recipe.own_response is not None:
        own = recipe.own_response.as_fitted(response, info.data)
        fit = replace(fit, recipe=replace(recipe, own_response=own))
    recoded = inner.classes is not None and not set(inner.classes) <= {0, 1}
    if info.classes is None and (
        "classes" in response.types or (recoded and "mean" not in inner.kinds)
    ):
        recipe = replace(recipe, classes=pd.Index(np.unique(info.data[recipe.response])))
        info, fit = replace(info, classes=recipe.classes), replace(fit, recipe=recipe)
    if inner.classes is None and info.classes is None:
        return replace(info, kinds=inner.kinds, measures=inner.measures), fit
    ranks = ("score",) if "score" in inner.kinds else ()
    if not {"mean", "probability"}.intersection(inner.kinds):
        return replace(info, kinds=("label", *ranks)), fit
    labels = ("label",) if "label" in inner.kinds else ()
    return replace(
        info, kinds=("mean" if info.classes is None else "probability", *labels, *ranks)
    ), fit


@hookimpl
def cvkit_response(model: Recipe, data: pd.DataFrame) -> pd.Series | Response:
    own = model.own_response
    return data[model.response] if own is None else own.take(data.index.to_numpy())


@hookimpl
def cvkit_refit(model: Recipe, data: pd.DataFrame) -> FunctionFit:
    fit = model.fit(data)
    fitted_rows.check_rows_withheld(fit, data)
    return fit


@hookimpl
def cvkit_predict(
    model: FunctionFit,
    data: pd.DataFrame,
    kind: PredictionKind,
    random_effects: bool,
    new_groups: NewGroups,
) -> Array:
    return model.predict(data, kind, Effects(random_effects, new_groups))


@hookimpl
def cvkit_estimates(model: FunctionFit) -> Estimates | None:
    return model.estimates()
