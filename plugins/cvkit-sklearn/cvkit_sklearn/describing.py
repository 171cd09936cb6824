"""Working out an estimator's rows, features and classes."""

from dataclasses import replace
from typing import Any

import pandas as pd
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from cvkit import ModelInfo, UnsupportedModelError, note
from cvkit.kit import Sample, counted, listing, unknown_column
from cvkit_sklearn.model import Fit, Recipe
from cvkit_sklearn.randomness import seeded_clone


def describe(
    estimator: Any, data: pd.DataFrame | None, response: Any, reserved: tuple[str, ...]
) -> ModelInfo:
    """Describe an estimator. Nothing is fitted until the description is prepared."""
    name, is_classifier = _name(estimator), _is_classifier(estimator)
    if data is None or response is None:
        raise ValueError(
            f"{name} keeps no data, so it needs a frame and the name of its response: "
            "cvkit.cv(estimator, data, response='y')."
        )
    sample = _sample(data, response)
    classes = _classes(sample.data[response], name) if is_classifier else None
    if classes is None and not pd.api.types.is_numeric_dtype(sample.data[response]):
        raise ValueError(
            f"{name} is a regressor, but the response {response!r} is of type "
            f"{data[response].dtype}. Use a classifier, or code the response as numbers."
        )
    named = _named_features(estimator, data)
    offered = list(data.columns) if named is None else named
    features = [column for column in offered if column != response and column not in reserved]
    recipe = Recipe(seeded_clone(estimator), features, response, classes)
    info = ModelInfo(
        sample.data,
        sample.source,
        sample.rows,
        name=name,
        response=str(response),
        kinds=("probability",) if is_classifier else ("mean",),
        classes=classes,
        template=recipe,
        standalone=lambda: Fit(estimator, named or features, classes, on_arrays=named is None),
    )

    def prepare() -> ModelInfo:
        _check_features(estimator, named, features)
        return _fitted(replace(info, standalone=None))

    return replace(info, prepare=prepare)


def _last_step(estimator: Any) -> Any:
    return _last_step(estimator.steps[-1][1]) if isinstance(estimator, Pipeline) else estimator


def _name(estimator: Any) -> str:
    last = type(_last_step(estimator)).__name__
    return f"Pipeline ({last})" if isinstance(estimator, Pipeline) else last


def _is_classifier(estimator: Any) -> bool:
    """Whether it is a classifier and not a regressor. Anything else is refused."""
    if isinstance(_last_step(estimator), FrozenEstimator):
        raise UnsupportedModelError(
            "A FrozenEstimator ignores its training rows, so no row would be held out. Pass the "
            "estimator inside it."
        )
    role = get_tags(estimator).estimator_type
    if role not in ("classifier", "regressor", None) or not hasattr(estimator, "predict"):
        raise UnsupportedModelError(
            f"{_name(estimator)} is neither a regressor nor a classifier, so it predicts no "
            "response. Make it a step of a Pipeline that ends in one."
        )
    return role == "classifier"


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


def _classes(column: pd.Series, name: str) -> pd.Index:
    classes = pd.Index(pd.factorize(column, sort=True)[1].tolist())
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


def _named_features(estimator: Any, data: pd.DataFrame) -> list[Any] | None:
    """The columns that a fitted estimator was given, if they had names."""
    # A Pipeline asks its first step, and so knows nothing if that step is "passthrough".
    while isinstance(estimator, Pipeline):
        steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
        estimator = steps[0]
    names = getattr(estimator, "feature_names_in_", None)
    for name in () if names is None else names:
        if name not in data.columns:
            raise unknown_column(name, data, "The fitted estimator")
    return None if names is None else list(names)


def _check_features(estimator: Any, named: list[Any] | None, features: list[Any]) -> None:
    if not features:
        raise ValueError(
            "The data has no column for the estimator to read, besides the response and any "
            "clusters, folds or weights. Pass a frame that holds the features too."
        )
    count = getattr(estimator, "n_features_in_", len(features))
    if named is None and count != len(features):
        raise ValueError(
            f"The estimator was fitted to {counted(count, 'unnamed column')}, but the data offers "
            f"{len(features)}: {listing(features, 12)}. Pass only those that it should read, "
            "and the response."
        )
    if withheld := [column for column in named or () if column not in features]:
        note(
            f"The estimator was fitted with {listing(withheld)} among its features. It was "
            "cross-validated without, as the response, clusters, folds and weights are withheld.",
            warn=True,
        )


def _fitted(info: ModelInfo) -> ModelInfo:
    """The description with the fit to all rows."""
    recipe = info.template
    try:
        fit = recipe.fit(info.data[recipe.features].copy(), recipe.target(info.data))
    except Exception as error:
        error.add_note(
            f"{info.name} could not be fitted to the columns {listing(recipe.features, 12)}. "
            "Drop any that it should not read, and encode or impute the others in a Pipeline. "
            "A column named as the response, clusters, folds or weights is withheld from it."
        )
        raise
    if info.classes is None or hasattr(fit.estimator, "predict_proba"):
        return replace(info, fit=fit)
    note(
        f"{info.name} has no predict_proba, so its probabilities are 0 or 1, and only bayes_rule "
        "is a fair criterion. For others, wrap it in CalibratedClassifierCV."
    )
    return replace(info, fit=fit, criterion="bayes_rule")
