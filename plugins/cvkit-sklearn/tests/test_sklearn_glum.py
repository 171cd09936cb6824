"""glum's weights and offsets: passed as in its own loop, and never dropped unawares."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import cvkit
from cvkit_sklearn import WithColumns

glum = pytest.importorskip("glum")
pytestmark = pytest.mark.filterwarnings("ignore")
FOLDS, X = np.arange(120) % 3, ["x", "g"]


def policies():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.normal(50, 10, 120), "g": pd.Categorical([*"abcd"] * 30)})
    d = d.assign(years=rng.uniform(0.6, 1.4, 120), w=rng.integers(1, 5, 120))
    return d.assign(y=rng.poisson(d.years * np.exp(d.x / 50)), o=np.log(d.years))


D = policies()
POISSON = glum.GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True)
MODELS = {
    "poisson": POISSON,
    "lasso": glum.GeneralizedLinearRegressor(family="tweedie (1.5)", alpha=0.01, l1_ratio=1),
    "normal": glum.GeneralizedLinearRegressor(alpha=0.1, scale_predictors=True),
    "formula": clone(POISSON).set_params(formula="np.log(x) + g"),
    "tuned": glum.GeneralizedLinearRegressorCV(family="poisson", n_alphas=3, cv=2),
}


def cv(model, data=D, **options):
    return cvkit.cv(model, data, response="y", folds=FOLDS, **options)


def fitted(model, rows, **columns):
    return clone(model).fit(rows[X], rows.y, **{name: rows[c] for name, c in columns.items()})


def own_loop(model, **columns):
    found = np.empty(len(D))
    for fold in range(3):
        train, test = D[fold != FOLDS], D[fold == FOLDS]
        offset = test.o if "offset" in columns else None
        found[fold == FOLDS] = fitted(model, train, **columns).predict(test[X], offset=offset)
    return found


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"sample_weight": "w"}, "with the weights in 'w'\\. .*sample_weight='w'\\)"),
        ({"offset": "o"}, "with the logarithm of 'years' as an offset"),
        ({"sample_weight": "w", "offset": "o"}, "the weights in 'w' and the logarithm of 'years'"),
    ],
)
def test_lost_arguments_are_refused_and_the_advice_gives_glums_loop(name, columns, message):
    fit = fitted(MODELS[name], D, **columns)
    with pytest.raises(ValueError, match=message):
        cv(fit)
    result = cv(WithColumns(fit, **columns))
    assert_allclose(result.predictions, own_loop(MODELS[name], **columns), rtol=1e-6)
    assert not result.notes


def test_each_way_of_passing_them_gives_glums_loop():
    columns, d = {"sample_weight": "w", "offset": "o"}, D.drop(columns="years")
    want = own_loop(POISSON, **columns)
    for same in (
        POISSON,
        clone(POISSON).set_params(formula="y ~ x + g"),
        GridSearchCV(make_pipeline(FunctionTransformer(), POISSON), {}, cv=2),
    ):
        assert_allclose(cv(WithColumns(same, **columns), d).predictions, want, rtol=1e-6)
    result = cv(lambda train: WithColumns(fitted(POISSON, train, **columns), **columns))
    assert_allclose(result.predictions, want, rtol=1e-6)


def test_one_lost_argument_is_found_beside_the_other():
    fit = fitted(POISSON, D, sample_weight="w", offset="o")
    with pytest.raises(ValueError, match="the weights in 'w'"):
        cv(WithColumns(fit, offset="o"))
    with pytest.raises(ValueError, match="the offset in 'o'"):
        cv(WithColumns(fit, sample_weight="w"), D.drop(columns="years"))
    with pytest.raises(ValueError, match="an offset, or a response other than 'y'"):
        cv(WithColumns(fit, sample_weight="w"), D.drop(columns=["years", "o"]))


def test_they_are_found_in_a_pipeline_and_on_arrays():
    steps = make_pipeline(FunctionTransformer(np.sqrt), POISSON)
    fit = clone(steps).fit(D[["x"]], D.y, generalizedlinearregressor__offset=D.o)
    with pytest.raises(ValueError, match="offset"):
        cv(fit)
    with pytest.raises(ValueError, match="the weights in 'w'"):
        cv(clone(POISSON).fit(D[["x"]].to_numpy(), D.y, D.w), D[["x", "y", "w"]], weights="w")


@pytest.mark.parametrize("weights", [{}, {"sample_weight": "w"}])
def test_a_returned_fit_may_not_predict_without_its_offset(weights):
    with pytest.raises((ValueError, cvkit.FoldError), match="the logarithm of 'years'"):
        cv(lambda train: fitted(POISSON, train, offset="o", **weights))
    result = cv(lambda train: fitted(POISSON, train, **weights))
    assert_allclose(result.predictions, own_loop(POISSON, **weights))
    assert not result.notes


def test_what_cannot_be_known_gets_only_a_warning():
    for model, words in [
        (fitted(POISSON, D[:50]), "already fitted"),
        (fitted(POISSON, D).set_params(alpha=5), "already fitted"),
        (clone(POISSON).fit(D[X], D.y, np.sqrt(D.w)), "already fitted"),
        (lambda train: fitted(POISSON, train.assign(y=train.y.clip(0, 3))), "do not average"),
    ]:
        with pytest.warns(cvkit.CVWarning, match=words):
            cv(model)
