"""scikit-learn estimators, against cross_val_predict on the same folds."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.feature_selection import SelectKBest, mutual_info_regression
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

import cvkit
from cvkit.testing import check_model

pytestmark = pytest.mark.filterwarnings("ignore")
FOLDS = np.arange(90) % 3
SPLIT = PredefinedSplit(FOLDS)


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with threadpool_limits(1):  # OpenMP threads spin on a busy machine
        yield


def rows(cuts=None, labels=None, seed=0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=90), "z": rng.integers(0, 5, 90)}, np.arange(90)[::-1])
    d["y"] = d.x + rng.normal(size=90)
    if cuts is not None:
        d["y"] = np.array(labels)[np.digitize(d.y, cuts)]
    return d


def by_name():
    columns = make_column_transformer((OneHotEncoder(), ["g"]), (SimpleImputer(), ["x"]))
    return make_pipeline(columns, Ridge())


def with_text():
    d = rows().assign(g=np.resize(list("abcd"), 90))
    d.loc[5, "x"] = np.nan
    return d


def cv(model, d, **options):
    return cvkit.cv(model, d, **{"response": "y", "folds": FOLDS} | options)


def theirs(estimator, d, method="predict"):
    return cross_val_predict(estimator, d.drop(columns="y"), d.y, cv=SPLIT, method=method)


@pytest.mark.parametrize("method", ["auto", "refit"])
@pytest.mark.parametrize(
    "estimator",
    [
        Ridge(copy_X=False),
        make_pipeline(StandardScaler(copy=False), Ridge(30)),
        make_pipeline(FunctionTransformer(lambda X: X[["x"]]), Ridge()),
        RandomForestRegressor(5, random_state=3),
        HistGradientBoostingRegressor(max_iter=5, categorical_features=["z"]),
        GridSearchCV(Ridge(), {"alpha": [1, 100]}, cv=2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_regressors(estimator, method):
    d = rows()
    r = cv(estimator, d, method=method)
    assert d.equals(rows()) and r.predictions.index.equals(d.index)
    assert_allclose(r.predictions, theirs(estimator, d), atol=1e-10)

    def error(train):
        fit = clone(estimator).fit(train[["x", "z"]], train.y)
        return np.mean((fit.predict(d[["x", "z"]]) - d.y) ** 2)

    folds = np.mean([error(d[j != FOLDS]) for j in range(3)])
    assert r.adjusted == pytest.approx(r.value + error(d) - folds)


@settings(max_examples=15, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([[0, 1], [False, True], ["yes", "no"], [7, -1, 3], ["c", "a", "b"]]),
    st.sampled_from([LogisticRegression(tol=1e-10), KNeighborsClassifier()]),
    st.sampled_from(["auto", "refit"]),
    st.integers(0, 100),
)
def test_classifiers(labels, estimator, method, seed):
    d = rows([-0.5, 0.5][: len(labels) - 1], labels, seed)
    r = cv(estimator, d, criterion="bayes_rule", method=method)
    assert r.probabilities.columns.tolist() == sorted(labels)
    assert_allclose(r.probabilities, theirs(estimator, d, "predict_proba"), atol=1e-8)
    assert r.value == pytest.approx(np.mean(theirs(estimator, d) != d.y))


def test_categories_keep_their_order_and_an_absent_class_its_column():
    d = rows([0], ["low", "high"])
    d.iloc[0, 2] = "rare"
    estimator = LogisticRegression(class_weight={"low": 2, "high": 1, "rare": 1})
    want = clone(estimator).fit(d[FOLDS > 0][["x", "z"]], d.y[FOLDS > 0])
    d["y"] = pd.Categorical(d.y, ["rare", "low", "unused", "high"])
    chances = cv(estimator, d).probabilities[FOLDS == 0]
    assert chances.columns.tolist() == ["rare", "low", "high"] and not chances.rare.any()
    assert_allclose(chances[want.classes_], want.predict_proba(d[FOLDS == 0][["x", "z"]]))


def test_a_classifier_without_probabilities():
    d = rows([0], ["no", "yes"])
    r = cv(LinearSVC(), d)
    assert r.criteria[0] == "bayes_rule"
    assert r.value == pytest.approx(np.mean(theirs(LinearSVC(), d) != d.y))


def test_columns_by_name_polars_and_missing_responses():
    polars, d = pytest.importorskip("polars"), with_text()
    assert_allclose(cv(by_name(), polars.from_pandas(d)).predictions, theirs(by_name(), d))
    d.iloc[:3, 2] = np.nan
    want = cv(by_name(), d[3:], folds=FOLDS[3:])
    assert cv(by_name(), d).predictions.equals(want.predictions)


def test_a_fitted_estimator_keeps_to_its_columns_and_is_unchanged():
    d = with_text()
    fitted = Ridge().fit(d[["z"]][:20], d.y[:20])
    before, r = pickle.dumps(fitted), cv(fitted, d)
    assert pickle.dumps(fitted) == before
    assert_allclose(r.predictions, theirs(Ridge(), d[["z", "y"]]))
    assert type(r.model) is Ridge and r.model.feature_names_in_.tolist() == ["z"]
    assert_allclose(r.model.coef_, Ridge().fit(d[["z"]], d.y).coef_)


def test_reserved_columns_are_not_features():
    d = rows().assign(site=np.arange(90) % 9, fold=FOLDS, w=np.arange(90) + 1.0)
    for estimator in (Ridge(), Ridge().fit(d, d.y)):
        r = cv(estimator, d, folds="fold", clusters="site", weights="w")
        assert_allclose(r.predictions, theirs(Ridge(), rows()))
    assert any("y, site, fold, w among its features" in note for note in r.notes)


def test_chance_is_repeatable_and_leaves_the_global_generator_alone():
    chancy = make_pipeline(SelectKBest(mutual_info_regression, k=1), RandomForestRegressor(3))
    search = GridSearchCV(chancy, {"selectkbest__k": [1, 2]}, cv=KFold(2, shuffle=True))
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    serial, parallel = (cv(search, rows(), n_jobs=n_jobs) for n_jobs in (1, 2))
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002
    assert serial.predictions.equals(parallel.predictions) and serial.full == parallel.full
    assert chancy[-1].random_state is None


def test_beside_statsmodels():
    d, e = rows(), rows([0], [0, 1])
    for frame, fit, twin in [
        (d, smf.ols("y ~ x + z", d).fit(), LinearRegression()),
        (e, smf.logit("y ~ x + z", e).fit(disp=0), LogisticRegression(C=np.inf, tol=1e-10)),
    ]:
        models = {"statsmodels": fit, "sklearn": twin}
        c = cvkit.compare(models, frame, response="y", folds=FOLDS)
        assert_allclose(c["sklearn"].predictions, c["statsmodels"].predictions, atol=1e-6)
        for order in (models, dict(reversed(models.items()))):
            best = cv(cvkit.BestOf(order, k=3), frame)
            assert best.value == pytest.approx(c["sklearn"].value, rel=1e-5)


@pytest.mark.parametrize("columns", [lambda d: d[["x"]], lambda d: d[["z", "x"]]])
def test_returned_by_a_function(columns):
    d = rows([-0.5, 0.5], list("abc"))
    r = cv(lambda train: LogisticRegression().fit(columns(train), train.y), d)
    want = cross_val_predict(
        LogisticRegression(), columns(d), d.y, cv=SPLIT, method="predict_proba"
    )
    assert_allclose(r.probabilities, want, atol=1e-8)


def test_keeps_the_contract():
    check_model(by_name(), with_text(), response="y")
    check_model(RandomForestRegressor(3), rows(), response="y")
    check_model(LogisticRegression(), rows([-0.5, 0.5], list("abc")), response="y")
    check_model(LinearSVC(), rows([0], [0, 1]), response="y")


@pytest.mark.parametrize(
    ("model", "d", "options", "message"),
    [
        (Ridge(), rows(), {"response": None}, "needs a frame and the name"),
        (Ridge(), rows(), {"response": "yy"}, "Did you mean 'y'"),
        (Ridge, rows(), {}, r"Pass Ridge\(\)"),
        (Ridge(), rows([0], ["a", "b"]), {}, "Use a classifier"),
        (Ridge(), rows()[["y"]], {}, "no column for the estimator"),
        (Ridge(), with_text(), {}, "could not be fitted to the columns x, z, g"),
        (Ridge().fit(np.eye(3), [1, 2, 3]), rows(), {}, "3 unnamed columns"),
        (Ridge().fit(rows()[["z"]], FOLDS), rows()[["x", "y"]], {}, "names 'z'"),
        (LogisticRegression(), rows(), {}, "Use a regressor"),
        (KMeans(), rows(), {}, "neither a regressor nor a classifier"),
        (FrozenEstimator(Ridge().fit(np.eye(2), [1, 2])), rows(), {}, "no row would be held out"),
    ],
)
def test_bad_input(model, d, options, message):
    with pytest.raises((TypeError, ValueError, cvkit.UnsupportedModelError), match=message):
        cv(model, d, **options)


def test_the_entry_point_is_light():
    code = "import sys, cvkit_sklearn.plugin; print({'scipy', 'sklearn'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
