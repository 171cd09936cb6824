"""The work that only a run needs: checking an estimator, and fitting it to all rows."""

from dataclasses import replace
from typing import Any

import pandas as pd

from cvkit import ModelInfo, UnsupportedModelError, note
from cvkit.kit import Array, Kind, listing
from cvkit_sklearn.features import check_features, pairwise_features
from cvkit_sklearn.glum_fits import right_hand_side
from cvkit_sklearn.inner_folds import check_splitters, stops_early
from cvkit_sklearn.leakage import check_nothing_is_kept
from cvkit_sklearn.model import Fit, Recipe
from cvkit_sklearn.parts import is_fitted, is_from_sklearn, is_search, name_of_estimator, parts_of
from cvkit_sklearn.randomness import borrowed_generators, global_state, seeded_clone
from cvkit_sklearn.reproducing import check_reproduced


def prepare(info: ModelInfo, named: list[Any] | None, clusters: Array | None = None) -> ModelInfo:
    """The description with the fit to all rows. ``named`` are a fitted estimator's features."""
    given: Recipe = info.template
    parts = list(parts_of(given.estimator))
    recipe = _checked(info, parts, named)
    with borrowed_generators(0):
        before = global_state()
        fit = _fit_all_rows(replace(_seeded(recipe, 0), seed=None), info.data, clusters)
        has_drawn = global_state() != before
    may_draw = has_drawn or not all(map(is_from_sklearn, parts))  # other code may, in any fold
    fit = replace(fit, recipe=replace(fit.recipe, seed=0 if may_draw else None))
    if is_fitted(given.estimator):
        check_reproduced(
            given,
            named,
            fit,
            info.data,
            lambda: _fit_all_rows(_seeded(recipe, 1), info.data, clusters),
        )
    return replace(
        info,
        template=fit.recipe,
        fit=fit,
        kinds=kinds_of(fit.estimator, recipe.classes),
        criterion="bayes_rule" if fit.recipe.labels_only else None,
    )


def _checked(info: ModelInfo, parts: list[Any], named: list[Any] | None) -> Recipe:
    """The recipe, once it is known that each fold can follow it honestly."""
    recipe: Recipe = info.template
    check_nothing_is_kept(parts)
    check_splitters(recipe.estimator, parts)
    check_features(recipe.estimator, named, recipe.features)
    if recipe.predict_arguments and any(map(is_search, parts)):
        note(
            f"The search fits its candidates with {listing([*recipe.predict_arguments])}, but "
            "scikit-learn scores them without, so it may choose badly. For glum, tune with "
            "GeneralizedLinearRegressorCV.",
            warn=True,
        )
    if columns := pairwise_features(parts, info, recipe.features):
        recipe = replace(recipe, features=columns, pairwise=True, on_arrays=True)
    return replace(recipe, has_folds=any(_holds_rows_out(p, len(info.data)) for p in parts))


def kinds_of(estimator: Any, classes: pd.Index | None) -> tuple[Kind, ...]:
    if classes is None:
        return ("mean",)
    if hasattr(estimator, "predict_proba"):
        return ("probability", "label")
    ranks = len(classes) == 2 and hasattr(estimator, "decision_function")
    return ("label", "score") if ranks else ("label",)


def predicts_nothing(estimator: Any) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{name_of_estimator(estimator)} is neither a regressor nor a classifier, so it predicts "
        "no response. Make it a step of a Pipeline that ends in one; a search needs refit=True."
    )


def _holds_rows_out(part: Any, n: int) -> bool:
    return hasattr(part, "cv") or stops_early(part, n)


def _seeded(recipe: Recipe, seed: int) -> Recipe:
    estimator = seeded_clone(recipe.estimator, seed)
    if formula := right_hand_side(estimator, recipe.response):
        estimator.set_params(formula=formula)
    return replace(recipe, estimator=estimator, seed=seed)


def _fit_all_rows(recipe: Recipe, data: pd.DataFrame, clusters: Array | None) -> Fit:
    try:
        fit = recipe.fit_frame(data, clusters)
    except Exception as error:
        error.add_note(
            f"{name_of_estimator(recipe.estimator)} could not be fitted to the columns "
            f"{listing(recipe.features, 12)}. Drop any that it should not read, and encode or "
            "impute the others in a Pipeline. The response, and any column that an argument "
            "names, are withheld from it."
        )
        raise
    # Only now does a stack or a search show which methods it has.
    if not hasattr(fit.estimator, "predict"):
        raise predicts_nothing(fit.estimator)
    return replace(recipe.as_fit(fit.estimator), trained=fit.trained)
