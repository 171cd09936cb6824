"""An estimator's own cross-validation: giving it clusters, and keeping copies of a row together."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import KFold, PredefinedSplit, check_cv
from sklearn.model_selection._split import GroupsConsumerMixin

from cvkit import UnsupportedModelError, note
from cvkit.kit import Array
from cvkit_sklearn.arguments import is_routing
from cvkit_sklearn.glum_fits import is_glum
from cvkit_sklearn.parts import is_estimator, is_from_sklearn, is_search, parts_of

# The meta-estimators that fit their members to just the rows that they are given, in that order,
# and the parameter that holds the members.
_MEMBERS = {
    "Pipeline": "steps",
    "FeatureUnion": "transformer_list",
    "ColumnTransformer": "transformers",
    "TransformedTargetRegressor": "regressor",
    "VotingClassifier": "estimators",
    "VotingRegressor": "estimators",
    "SelectFromModel": "estimator",
    "RFE": "estimator",
    "FixedThresholdClassifier": "estimator",
}
_LEAVE_ONE_OUT = ("RidgeCV", "RidgeClassifierCV")  # what cv=None means to these
_WITHOUT_FOLDS = ("ClassifierChain", "RegressorChain")  # and to these
_STOP_BY_PATIENCE = ("GradientBoostingClassifier", "GradientBoostingRegressor")
_AUTO_STOPPING_ROWS = 10_000  # above which early_stopping="auto" is on


def stops_early(part: Any, n: int) -> bool:
    """Whether a part that is fitted to ``n`` rows sets some aside, to decide when to stop."""
    setting = getattr(part, "early_stopping", None)
    if type(part).__name__ in _STOP_BY_PATIENCE:
        return part.n_iter_no_change is not None
    return setting is True or (setting == "auto" and n > _AUTO_STOPPING_ROWS)


def _has_group_splitter(part: Any) -> bool:
    return isinstance(getattr(part, "cv", None), GroupsConsumerMixin)


def check_splitters(estimator: Any, parts: Sequence[Any]) -> None:
    """Refuse inner folds that cannot be made again from a fold's training rows."""
    for part in filter(is_estimator, parts):
        name, cv = type(part).__name__, getattr(part, "cv", None)
        if isinstance(cv, PredefinedSplit | list | tuple | Iterator):
            raise UnsupportedModelError(
                f"The cv of {name} lists row numbers, which would mean other rows in each fold. "
                "Give it a splitter such as KFold, or GroupKFold with clusters=."
            )
        if _has_group_splitter(part) and not (is_routing() or _is_among(part, _reached(estimator))):
            raise UnsupportedModelError(
                f"The {type(cv).__name__} of {name} lies inside an estimator that takes its own "
                "subsets of the rows, so the groups cannot reach it. Turn on scikit-learn's "
                "enable_metadata_routing, or pass a function of the training rows."
            )


@contextmanager
def inner_folds(
    estimator: Any, y: Array, positions: Array, groups: Array | None
) -> Iterator[dict[str, Array]]:
    """Set the inner folds of a clone while it is fitted. Yields further arguments for ``fit``."""
    has_copies = len(np.unique(positions)) < len(positions)
    grouped = [part for part in parts_of(estimator) if _has_group_splitter(part)]
    if grouped and groups is None:
        raise ValueError(
            f"The {type(grouped[0].cv).__name__} of {type(grouped[0]).__name__} needs groups. Name "
            "their column as clusters=, which keeps them whole in cvkit's folds too, or pass "
            "cvkit_sklearn.WithColumns(estimator, groups='column'), or a function of the training "
            "rows."
        )
    routed = grouped if is_routing() else []
    changed = [
        (part, part.cv)
        for part in _reached(estimator)
        if (_has_group_splitter(part) or (has_copies and _takes_splits(part)))
        and not _is_among(part, routed)
    ]
    if has_copies:
        _warn_of_parted_copies(estimator, [part for part, _ in changed] + routed, len(y))
    for part, _ in changed:
        part.cv = _splits(part, y, positions, groups if _has_group_splitter(part) else None)
    # A splitter of the user's may want groups without saying so, and a search can pass them on.
    offered = routed if is_routing() else is_search(estimator) and _has_custom_splitter(estimator)
    yield {"groups": groups} if offered and groups is not None else {}
    for part, cv in changed:
        part.cv = cv


def _splits(
    part: Any, y: Array, positions: Array, groups: Array | None
) -> list[tuple[Array, Array]]:
    """Split the distinct rows as the part would, and put each copy where its row went."""
    _, first, distinct = np.unique(positions, return_index=True, return_inverse=True)
    if len(first) == len(positions):
        first = distinct = np.arange(len(positions))
    cv = part.cv
    if cv is None and type(part).__name__ in _LEAVE_ONE_OUT:
        # Their closed form would leave out one copy, and train on the others.
        cv = KFold(min(10, len(first) // 2), shuffle=True, random_state=0)
        part.scoring = part.scoring or (None if is_classifier(part) else "neg_mean_squared_error")
    inner = getattr(part, "estimator", None)
    stratified = is_classifier(part) or (is_estimator(inner) and is_classifier(inner))
    splitter = check_cv(cv, y[first], classifier=stratified)
    splits = splitter.split(first[:, None], y[first], None if groups is None else groups[first])
    return [
        (np.flatnonzero(np.isin(distinct, train)), np.flatnonzero(np.isin(distinct, test)))
        for train, test in splits
    ]


def _reached(estimator: Any) -> list[Any]:
    """The estimator, and each of its parts that is fitted to the very same rows."""
    found = [estimator]
    parameter = _MEMBERS.get(type(estimator).__name__)
    held = [] if parameter is None else getattr(estimator, parameter)
    for member in [each[1] for each in held] if isinstance(held, list | tuple) else [held]:
        if is_estimator(member):
            found += _reached(member)
        if hasattr(member, "fit_resample"):  # later steps get other rows
            break
    return found


def _has_folds(part: Any) -> bool:
    if not (is_estimator(part) and hasattr(part, "cv")):
        return False
    return part.cv is not None or type(part).__name__ not in _WITHOUT_FOLDS


def _has_custom_splitter(part: Any) -> bool:
    return hasattr(part.cv, "get_n_splits") and not is_from_sklearn(part.cv)


def _takes_splits(part: Any) -> bool:
    """Whether a list of splits, made without the features, may stand in for its ``cv``."""
    known = is_search(part) or is_from_sklearn(part) or is_glum(part)
    if not (known and _has_folds(part)) or _has_custom_splitter(part):
        return False
    if getattr(part, "store_cv_results", False):
        return False
    return not isinstance(part.cv, float) and type(part).__name__ != "TargetEncoder"


def _warn_of_parted_copies(estimator: Any, handled: Sequence[Any], n: int) -> None:
    for part in parts_of(estimator):
        if stops_early(part, n) or (_has_folds(part) and not _is_among(part, handled)):
            note(
                f"The training rows hold copies, which {type(part).__name__} may put on both sides "
                "of its own splits. That favours its more flexible settings. Fix the settings that "
                "it tunes, or use k-fold splits, which make no copies.",
                warn=True,
            )


def _is_among(part: Any, parts: Sequence[Any]) -> bool:
    return any(part is each for each in parts)
