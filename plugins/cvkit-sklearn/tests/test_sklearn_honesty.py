"""Nothing leaks, and nothing that the user's fit had is dropped in silence."""

import time
from decimal import Decimal

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import clone, config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingRegressor as Boosting
from sklearn.ensemble import HistGradientBoostingRegressor as Hist
from sklearn.ensemble import RandomForestRegressor, StackingRegressor, VotingRegressor
from sklearn.feature_selection import SelectFromModel, SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LassoCV, LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, GroupKFold, PredefinedSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import cvkit
from cvkit_sklearn import WithColumns

pytestmark = pytest.mark.filterwarnings("ignore")
FOLDS, X = np.arange(60) % 3, ["x", "z"]
ALPHAS = {"alpha": [0.1, 3, 10, 30, 100]}


def rows():
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.normal(size=(60, 2)), np.arange(60)[::-1], X)
    return d.assign(y=d.x + rng.normal(size=60))


D = rows()
WEIGHTED = D.assign(w=np.arange(60) % 7 + 0.5)
SITES = D.assign(site=np.arange(60) % 12)
RIDGE, PCA_FIT = Ridge().fit(D[X], D.y), PCA(1).fit(D[X])


def cv(model, d=D, **options):
    return cvkit.cv(model, d, **{"response": "y", "folds": FOLDS} | options)


def loop(fit, d=D, predict=lambda fitted, test: fitted.predict(test[X])):
    predicted = np.empty(len(d))
    for j in range(3):
        predicted[j == FOLDS] = predict(fit(d[j != FOLDS]), d[j == FOLDS])
    return predicted


def says(result, text):
    return any(text in note for note in result.notes)


class Sticky(Ridge):
    def __sklearn_clone__(self):
        return self


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(FrozenEstimator(PCA_FIT), Ridge()),
        VotingRegressor([("a", Ridge()), ("b", make_pipeline(FrozenEstimator(RIDGE)))]),
        GridSearchCV(Pipeline([("last", Ridge())]), {"last": [FrozenEstimator(RIDGE)]}),
        StackingRegressor([("a", RIDGE)], cv="prefit"),
        make_pipeline(SelectFromModel(RIDGE, prefit=True), Ridge()),
        make_pipeline(FunctionTransformer(PCA_FIT.transform), Ridge()),
        Sticky(),
    ],
)
def test_learning_that_a_clone_keeps_is_refused(model):
    with pytest.raises(cvkit.UnsupportedModelError, match="no row would be held out"):
        cv(model)


def test_a_fit_that_a_step_calls_is_pointed_out():
    model = make_pipeline(FunctionTransformer(lambda X: PCA_FIT.transform(X)), Ridge())
    assert says(cv(model), "PCA_FIT, a fitted PCA")


def test_a_function_may_freeze_what_it_fits():
    def fit(train):
        frozen = FrozenEstimator(LogisticRegression().fit(train[X], train.y))
        return CalibratedClassifierCV(frozen).fit(train[X], train.y)

    d = D.assign(y=(D.y > 0) * 1)
    want = loop(fit, d, lambda fitted, test: fitted.predict_proba(test[X])[:, 1])
    assert_allclose(cv(fit, d).predictions, want)


@pytest.mark.parametrize("method", ["auto", "refit"])
@pytest.mark.parametrize(
    "model",
    [
        RandomForestRegressor(3, warm_start=True, random_state=1).fit(D[X], D.y),
        StackingRegressor([("a", Ridge())], cv=2),
        GridSearchCV(StackingRegressor([("a", Ridge())], cv=2), {"a__alpha": [1]}, cv=2),
        GridSearchCV(Pipeline([("last", "passthrough")]), {"last": [Ridge()]}, cv=2, scoring="r2"),
        GridSearchCV(DecisionTreeRegressor(random_state=0), {"max_depth": [0, 9]}, cv=2),
    ],
)
def test_meta_estimators_and_warm_starts(model, method):
    want = loop(lambda train: clone(model).fit(train[X], train.y))
    assert_allclose(cv(model, method=method).predictions, want)


def test_a_classifier_whose_mixin_comes_last_is_a_classifier():
    class Prior(BaseEstimator, ClassifierMixin):
        def fit(self, X, y):
            self.classes_, self.counts_ = np.unique(y, return_counts=True)
            return self

        def predict(self, X):
            return np.full(len(X), self.classes_[self.counts_.argmax()])

    assert cv(Prior(), D.assign(y=[5] * 45 + [9] * 15)).value == pytest.approx(0.25)


@pytest.mark.parametrize("method", ["auto", "refit"])
def test_a_precomputed_matrix_loses_its_held_out_columns(method):
    distances = pd.DataFrame(abs(np.subtract.outer(D.x.to_numpy(), D.x.to_numpy())), D.index)
    y = D.y.where(np.arange(60) != 7)
    for matrix, precomputed, plain in [
        (np.exp(-(distances**2)), KernelRidge(kernel="precomputed"), KernelRidge(kernel="rbf")),
        (distances, KNeighborsRegressor(metric="precomputed"), KNeighborsRegressor()),
    ]:
        want = cv(plain, D[["x"]].assign(y=y)).predictions
        for model in (precomputed, TransformedTargetRegressor(precomputed)):
            assert_allclose(cv(model, matrix.assign(y=y), method=method).predictions, want)
    assert says(cv(precomputed, distances.assign(y=D.y)[::-1]), "not symmetric")
    with pytest.raises(ValueError, match="precomputed"):
        cv(precomputed)


@pytest.mark.parametrize("dtype", ["Decimal", "Int64", "Float32", "int64[pyarrow]", "object"])
def test_types_of_response(dtype):
    for model, y in [(Ridge(), D.y.round()), (LogisticRegression(), (D.y > 0) * 1)]:
        y = y.astype(int)
        typed = y.map(Decimal) if dtype == "Decimal" else y.astype(dtype)
        assert cv(model, D.assign(y=typed)).value == pytest.approx(cv(model, D.assign(y=y)).value)


@pytest.mark.parametrize("dtype", ["boolean", "bool[pyarrow]", "string[pyarrow]", "category"])
def test_types_of_label(dtype):
    d, model = D.assign(y=D.y > 0), LogisticRegression()
    assert cv(model, d.astype({"y": dtype})).value == pytest.approx(cv(model, d).value)


def test_a_fit_that_is_not_reproduced_gets_a_warning():
    weighted = Ridge().fit(D[X], D.y, sample_weight=WEIGHTED.w)
    for fit in (weighted, Ridge().fit(D[X[::-1]].to_numpy(), D.y), Ridge().fit(D[X][:9], D.y[:9])):
        with pytest.warns(cvkit.CVWarning, match="WithColumns"):
            cv(fit)
    for honest in (
        RIDGE,
        Ridge().fit(D[X].to_numpy(), D.y),
        RandomForestRegressor(5).fit(D[X], D.y),
        WithColumns(weighted, sample_weight="w"),
    ):
        assert not cv(honest, WEIGHTED if isinstance(honest, WithColumns) else D).notes


@pytest.mark.parametrize("method", ["auto", "refit"])
@pytest.mark.parametrize(
    ("model", "argument"),
    [
        (Ridge(), "sample_weight"),
        (make_pipeline(StandardScaler(), Ridge()), "ridge__sample_weight"),
        (GridSearchCV(Ridge(), ALPHAS, cv=2), "sample_weight"),
        (GridSearchCV(make_pipeline(PCA(), Ridge()), {}, cv=2), "ridge__sample_weight"),
    ],
)
def test_weights_reach_the_fit(model, argument, method):
    want = loop(lambda t: clone(model).fit(t[X], t.y, **{argument: t.w}), WEIGHTED)
    result = cv(WithColumns(model, sample_weight="w"), WEIGHTED, method=method)
    assert_allclose(result.predictions, want)


def test_weights_and_groups_under_metadata_routing():
    with config_context(enable_metadata_routing=True):
        ridge = Ridge().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        model, d = GridSearchCV(ridge, ALPHAS, cv=GroupKFold(2)), SITES.assign(w=WEIGHTED.w)
        want = loop(lambda t: clone(model).fit(t[X], t.y, sample_weight=t.w, groups=t.site), d)
        result = cv(WithColumns(model, sample_weight="w"), d, clusters="site")
    assert_allclose(result.predictions, want)


def test_early_stopping_on_copies_gets_a_warning():
    def bootstrap(model, data):
        return cvkit.cv(model, data, response="y", folds=cvkit.Bootstrap(2), seed=1)

    large, histogram = (
        D.sample(10_001, replace=True, ignore_index=True, random_state=0),
        Hist(max_iter=1),
    )
    assert says(bootstrap(histogram, large), "hold copies")
    assert not says(bootstrap(histogram, D), "hold copies")
    assert says(bootstrap(Boosting(n_estimators=2, n_iter_no_change=1), D), "hold copies")


def test_the_columns_of_an_array_are_not_guessed():
    def fit(train):
        return Ridge().fit(train.drop(columns="y").to_numpy()[:, ::-1], train.y)

    with pytest.raises((ValueError, cvkit.FoldError), match="columns by name"):
        cv(fit)
    assert cv(fit, D[["x", "y"]]).value == pytest.approx(cv(Ridge(), D[["x", "y"]]).value)


@pytest.mark.parametrize("method", ["auto", "refit"])
def test_clusters_reach_a_group_splitter(method):
    search = GridSearchCV(Ridge(), ALPHAS, cv=GroupKFold(2))
    want = loop(lambda t: clone(search).fit(t[X], t.y, groups=t.site), SITES)
    result = cv(search, SITES, clusters="site", method=method)
    assert_allclose(result.predictions, want)
    assert result.model.best_score_ == clone(search).fit(D[X], D.y, groups=SITES.site).best_score_
    assert isinstance(result.model.cv, GroupKFold)
    assert_allclose(cv(WithColumns(search, groups="site"), SITES, method=method).predictions, want)

    def lasso(t):
        splits = list(GroupKFold(2).split(t, groups=t.site))
        return make_pipeline(StandardScaler(), LassoCV(cv=splits)).fit(t[X], t.y)

    model = make_pipeline(StandardScaler(), LassoCV(cv=GroupKFold(2)))
    result = cv(model, SITES, clusters="site", method=method)
    assert_allclose(result.predictions, loop(lasso, SITES))


def test_clusters_reach_the_candidates_of_best_of():
    search = GridSearchCV(Ridge(), ALPHAS, cv=GroupKFold(2))
    chosen = cv(cvkit.BestOf([search, Ridge(1e6)], k=2), SITES, clusters="site")
    assert_allclose(chosen.predictions, cv(search, SITES, clusters="site").predictions)


def test_clusters_reach_a_splitter_of_the_users():
    class ByParity:
        def get_n_splits(self, X=None, y=None, groups=None):
            return 2

        def split(self, X, y=None, groups=None):
            return GroupKFold(2).split(X, y, np.unique(groups, return_inverse=True)[1] % 2)

    search = GridSearchCV(Ridge(), ALPHAS, cv=ByParity())
    want = loop(lambda t: clone(search).fit(t[X], t.y, groups=t.site), SITES)
    assert_allclose(cv(search, SITES, clusters="site").predictions, want)


def test_copies_of_a_row_stay_together():
    """Were they parted, one neighbour would win, as it finds a held-out row's copy."""
    rng = np.random.default_rng(0)
    splits = [(rng.permutation(np.tile(np.arange(40), 4)), np.arange(40, 60))]
    search = GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 24]}, cv=4)
    result = cv(make_pipeline(FunctionTransformer(), search), folds=splits)
    assert result.value == pytest.approx(cv(KNeighborsRegressor(24), folds=splits).value)
    noise = pd.DataFrame(rng.normal(size=(60, 35))).add_prefix("x").assign(y=D.y)
    result = cv(RidgeCV([1e-3, 1e3]), noise, folds=splits)
    assert result.value == pytest.approx(cv(Ridge(1e3), noise, folds=splits).value)
    nested = StackingRegressor([("a", RidgeCV())], cv=2)
    assert says(cv(nested, folds=splits), "RidgeCV may put on both sides")


def test_threads_take_turns_at_the_global_generator():
    def slow_and_random(X, y):
        time.sleep(0.01)  # so that folds overlap
        return np.random.random(2)  # noqa: NPY002

    model = make_pipeline(SelectKBest(slow_and_random, k=1), Ridge())
    with joblib.parallel_config(backend="threading"):
        threaded = cv(model, folds=np.arange(60) % 12, n_jobs=4)
    assert threaded.predictions.equals(cv(model, folds=np.arange(60) % 12).predictions)


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_workers_get_the_configuration(backend):
    model = make_pipeline(StandardScaler(), make_column_transformer(("passthrough", X)), Ridge())
    with config_context(transform_output="pandas"), joblib.parallel_config(backend=backend):
        want = loop(lambda train: clone(model).fit(train[X], train.y))
        assert_allclose(cv(model, n_jobs=2).predictions, want)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: WithColumns(Ridge(), sample_weight=D.x), "Put the values in the data"),
        (lambda: WithColumns(Ridge(), sample_weight="ww"), "sample_weight names 'ww'"),
        (lambda: WithColumns(len, sample_weight="x"), "not a scikit-learn"),
        (lambda: GridSearchCV(Ridge(), ALPHAS, cv=GroupKFold(2)), "clusters="),
        (lambda: GridSearchCV(LassoCV(cv=GroupKFold(2)), {}), "cannot reach"),
        (lambda: GridSearchCV(Ridge(), ALPHAS, cv=PredefinedSplit(FOLDS)), "row numbers"),
        (lambda: GridSearchCV(Ridge(), ALPHAS, cv=2, refit=False), "refit=True"),
    ],
)
def test_bad_input(model, message):
    with pytest.raises((TypeError, ValueError, cvkit.UnsupportedModelError), match=message):
        cv(model())
