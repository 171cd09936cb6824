"""scikit-learn's estimators, against cross_val_predict on the same folds."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import cvkit
from cvkit_sklearn import WithColumns
from sweep.data import pick
from sweep.harness import NoReference

_TOLERANCE = 1e-6  # of the largest prediction: the agreement that cvkit promises


def _rows(rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Features of mixed scales and types, under an index with repeats, and a response."""
    n, p = rng.integers(24, 120), rng.integers(1, 5)
    values = rng.normal(size=(n, p))
    X = pd.DataFrame(values * 10.0 ** rng.integers(-3, 4, p), rng.integers(0, n, n))
    X = X.add_prefix("x").assign(count=rng.poisson(3, n))
    return X, values[:, 0] + rng.standard_t(4, n)


def _compare(
    rng: np.random.Generator,
    model: Any,
    data: pd.DataFrame,
    reference: tuple[Any, Any, Any],
    method: str = "predict",
    params: dict[str, Any] | None = None,
    **options: Any,
) -> tuple[Any, np.ndarray]:
    """cvkit's result, and the predictions of cross_val_predict on its folds."""
    seed = int(rng.integers(2**31))
    options |= {"k": int(rng.integers(3, 6)), "seed": seed, "method": pick(rng, ["auto", "refit"])}
    result = cvkit.cv(model, data, response="y", **options)
    splits = [(result.folds.train(j), test) for j, test in enumerate(result.folds)]
    return result, cross_val_predict(*reference, cv=splits, method=method, params=params)


def _agree(ours: Any, theirs: np.ndarray) -> None:
    assert_allclose(ours, theirs, rtol=0, atol=_TOLERANCE * abs(theirs).max())


def trial_regressors(rng: np.random.Generator) -> None:
    X, y = _rows(rng)
    y *= 10.0 ** rng.integers(-6, 10)
    encoded = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["count"]), remainder=StandardScaler()
    )
    estimator = pick(
        rng,
        [
            Ridge(copy_X=False),
            make_pipeline(encoded, Ridge()),
            make_pipeline(StandardScaler(copy=False), KNeighborsRegressor(3)),
            StackingRegressor([("ridge", Ridge())], Ridge(), cv=2),
            GridSearchCV(DecisionTreeRegressor(random_state=0), {"max_depth": [0, 1, 3]}, cv=2),
        ],
    )
    result, theirs = _compare(rng, estimator, X.assign(y=y), (estimator, X, y))
    _agree(result.predictions, theirs)


def trial_classifiers(rng: np.random.Generator) -> None:
    X, latent = _rows(rng)
    labels = np.array(pick(rng, [[True, False], ["no", "yes"], [7, -1, 3], list("dacb")]))
    y = labels[pd.qcut(latent, len(labels), labels=False)]
    logistic = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10))
    estimator = pick(rng, [logistic, GaussianNB(), DecisionTreeClassifier(random_state=0)])
    weights = rng.lognormal(size=len(y))
    result, theirs = _compare(
        rng,
        estimator,
        X.assign(y=pd.Categorical(y, labels)),
        (estimator, X, y),
        "predict_proba",
        criterion="roc_auc_ovr",
        weights=weights,
        stratify=True,
    )
    classes = np.unique(y)
    _agree(result.probabilities.reindex(columns=classes), theirs)
    if len(np.unique(theirs.round(12))) != len(np.unique(theirs)):
        raise NoReference  # rounding error decides some ranks
    areas = [
        metrics.roc_auc_score(y == label, theirs[:, j], sample_weight=weights)
        for j, label in enumerate(classes)
    ]
    assert_allclose(result.value, np.mean(areas), rtol=_TOLERANCE)


def trial_labels(rng: np.random.Generator) -> None:
    """Where labels are taken from the probabilities, whose ties must go as in ``predict``."""
    X, latent = _rows(rng)
    labels = rng.permutation(list("abcd"))[: rng.integers(2, 5)]
    y = labels[pd.qcut(latent, len(labels), labels=False)]
    tree = DecisionTreeClassifier(min_samples_leaf=4, random_state=0)
    estimator = pick(rng, [tree, KNeighborsClassifier(4), GaussianNB()])
    data = X.assign(y=pd.Categorical(y, labels))
    result, theirs = _compare(
        rng, estimator, data, (estimator, X, y), criterion="bayes_rule", stratify=True
    )
    assert_allclose(result.value, np.mean(theirs != y))


def trial_decision_function(rng: np.random.Generator) -> None:
    X, latent = _rows(rng)
    y = np.where(latent > np.median(latent), "yes", "no")
    data = X.assign(y=pd.Categorical(y, rng.permutation(["no", "yes"])))
    reference = RidgeClassifier(), X, y
    result, theirs = _compare(
        rng, reference[0], data, reference, "decision_function", criterion="roc_auc", stratify=True
    )
    assert_allclose(result.value, metrics.roc_auc_score(y, theirs), rtol=_TOLERANCE)


def trial_weights_and_groups(rng: np.random.Generator) -> None:
    X, y = _rows(rng)
    weights = rng.lognormal(size=len(y)) * 10.0 ** rng.integers(-3, 4)
    groups = np.sort(np.arange(len(y)) % 12)
    pipeline = make_pipeline(StandardScaler(), Ridge())
    search = GridSearchCV(pipeline, {"ridge__alpha": [0.1, 10]}, cv=GroupKFold(2))
    result, theirs = _compare(
        rng,
        WithColumns(search, sample_weight="w"),
        X.assign(y=y, w=weights, site=groups),
        (search, X, y),
        params={"ridge__sample_weight": weights, "groups": groups},
        clusters="site",
    )
    _agree(result.predictions, theirs)


def trial_precomputed(rng: np.random.Generator) -> None:
    X, y = _rows(rng)
    kernel = metrics.pairwise.rbf_kernel(StandardScaler().fit_transform(X))
    estimator = KernelRidge(kernel="precomputed")
    data = pd.DataFrame(kernel, X.index).assign(y=y)
    result, theirs = _compare(rng, estimator, data, (estimator, kernel, y))
    _agree(result.predictions, theirs)
