"""Working out an estimator's rows, features and classes. Nothing here fits it."""

from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.utils import get_tags

from cvkit import ModelInfo
from cvkit.kit import Sample, counted, listing, unknown_column
from cvkit_sklearn.arguments import needed_to_predict
from cvkit_sklearn.features import named_features, unnamed_count
from cvkit_sklearn.glum_arguments import check_offset_is_used
from cvkit_sklearn.glum_fits import is_glum, right_hand_side
from cvkit_sklearn.model import Fit, Recipe, holds_numbers
from cvkit_sklearn.parts import is_from_sklearn, is_search, last_step, name_of_estimator, parts_of
from cvkit_sklearn.preparing import kinds_of, predicts_nothing, prepare

_DUMMIES = (DummyClassifier, DummyRegressor)  # benchmarks that read no feature


def describe(
    estimator: Any,
    columns: dict[str, Any],
    data: pd.DataFrame | None,
    response: Any,
    reserved: tuple[str, ...],
) -> ModelInfo:
    """Describe an estimator whose ``fit`` takes some arguments from ``columns``."""
    name, is_classifier = name_of_estimator(estimator), _is_classifier(estimator)
    if data is None or response is None:
        raise ValueError(
            f"{name} keeps no data, so it needs a frame and the name of its response: "
            "cvkit.cv(estimator, data, response='y')."
        )
    sample = _sample(data, response)
    _check_columns(columns, sample.data)
    classes = _classes(sample.data[response], name) if is_classifier else None
    if classes is None and not holds_numbers(sample.data[response]):
        raise ValueError(
            f"{name} is a regressor, but the response {response!r} is of type "
            f"{data[response].dtype}. Use a classifier, or code the response as numbers."
        )
    named = named_features(estimator, data)
    withheld = {response, *reserved, *columns.values()}
    features = [c for c in (data.columns if named is None else named) if c not in withheld]
    to_predict = needed_to_predict(estimator, columns)
    recipe = Recipe(estimator, features, response, classes, columns, to_predict)
    last = last_step(estimator)
    info = ModelInfo(
        sample.data,
        sample.source,
        sample.rows,
        name=name,
        response=str(response),
        kinds=kinds_of(estimator, classes),
        classes=classes,
        features=tuple(features),
        predicts_probability=is_classifier or _is_binomial(last),
        learns=is_from_sklearn(last) and not isinstance(last, _DUMMIES),
        template=recipe,
    )
    standalone = partial(_standalone, recipe, named, sample.data)
    return replace(
        info,
        standalone=standalone,
        prepare=partial(prepare, info, named),
        on_rows=lambda frame, response: _on_new_rows(info, named),
    )


def _on_new_rows(info: ModelInfo, named: list[Any] | None) -> ModelInfo:
    """A fitted estimator on the rows that describe it, which may lack some of its classes."""
    recipe = info.template
    known = pd.Index(np.ravel(getattr(recipe.estimator, "classes_", [])).tolist())
    if recipe.classes is not None and set(recipe.classes) < set(known):
        recipe = replace(recipe, classes=known)
        info = replace(info, classes=known, kinds=kinds_of(recipe.estimator, known))
    return replace(info, template=recipe, fit=_standalone(recipe, named, info.data))


def _standalone(recipe: Recipe, named: list[Any] | None, data: pd.DataFrame) -> Fit:
    """The fit that a function returned, as it stands."""
    estimator, offered = recipe.estimator, recipe.features
    right_hand_side(estimator, recipe.response)  # refuses a formula of another response
    if named is not None:
        fit = recipe.as_fit(estimator, features=named)
    elif isinstance(estimator, _DUMMIES) or (
        len(offered) == 1 and unnamed_count(estimator) in (1, None)
    ):
        fit = recipe.as_fit(estimator, on_arrays=True)
    else:
        raise ValueError(
            f"{name_of_estimator(estimator)} does not know its columns by name, so there is no "
            f"telling which of {listing(offered, 12)} it reads, or in what order. Fit it to a "
            "frame with named columns, or return a function of a frame that gives its predictions."
        )
    check_offset_is_used(fit, data)
    return fit


def _is_classifier(estimator: Any) -> bool:
    """Whether it is a classifier and not a regressor. Anything else is refused."""
    role = get_tags(estimator).estimator_type
    if role is None and is_search(estimator):  # its candidates may supply the last step
        candidates = [part for part in parts_of(estimator) if hasattr(part, "__sklearn_tags__")]
        roles = {get_tags(part).estimator_type for part in candidates}
        role = next((each for each in ("classifier", "regressor") if each in roles), None)
    if role is None and hasattr(estimator, "predict"):  # a class of the user's, with no tags
        is_mixed_in = isinstance(last_step(estimator), ClassifierMixin)
        return is_mixed_in or hasattr(estimator, "predict_proba")
    if role not in ("classifier", "regressor"):
        raise predicts_nothing(estimator)
    return bool(role == "classifier")


def _is_binomial(estimator: Any) -> bool:
    return is_glum(estimator) and type(estimator.family_instance).__name__ == "BinomialDistribution"


def _sample(data: pd.DataFrame, response: Any) -> Sample:
    """The rows that have a response."""
    if not pd.api.types.is_hashable(response):
        raise TypeError(
            f"response is a {type(response).__name__}. Put the response in the data, and give "
            "the name of that one column."
        )
    if response not in data.columns:
        raise unknown_column(response, data, "response")
    if not data.columns.is_unique:
        raise ValueError(
            f"The data has several columns named {data.columns[data.columns.duplicated()][0]!r}, "
            "so features cannot be told apart. Rename or drop all but one."
        )
    return Sample.of(data, data[response].notna().to_numpy().nonzero()[0])


def _check_columns(columns: dict[str, Any], data: pd.DataFrame) -> None:
    for argument, column in columns.items():
        if column not in data.columns:
            raise unknown_column(column, data, argument)
        if missing := int(data[column].isna().sum()):
            raise ValueError(
                f"{argument} names {column!r}, which is missing in {counted(missing, 'row')}. "
                "Fill it in, or drop those rows."
            )


def _classes(column: pd.Series, name: str) -> pd.Index:
    labels = pd.factorize(column, sort=True)[1].tolist()
    classes = pd.Index([float(each) if isinstance(each, Decimal) else each for each in labels])
    if classes.dtype.kind == "f" and (classes % 1 != 0).any():
        raise ValueError(
            f"{name} is a classifier, but the response {column.name!r} has values such as "
            f"{classes[classes % 1 != 0][0]:g}. Use a regressor, or give the classes labels."
        )
    if len(classes) < 2:
        raise ValueError(
            f"The response {column.name!r} has {counted(len(classes), 'label')}, so there is "
            "nothing to predict. Pass rows of at least two classes."
        )
    return classes
