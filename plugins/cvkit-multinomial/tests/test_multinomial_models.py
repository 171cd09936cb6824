"""The fast path against refitting, and refitting against statsmodels in a plain loop."""

import pickle
import subprocess
import sys
import tracemalloc
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import cvkit
from cvkit.testing import check_model

pytestmark = pytest.mark.filterwarnings("ignore")
GRADES = ["low", "mid", "high", "top"]


def rows(n=150, classes=4, seed=0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n)})
    d["g"] = rng.permutation(np.resize(list("abc"), n))
    d["y"] = pd.qcut(d.x + 0.5 * (d.g == "b") + rng.logistic(size=n), classes, labels=False)
    d["fold"] = np.arange(n) % 3
    return d


def multinomial(d, formula="y ~ x + g"):
    return smf.mnlogit(formula, d).fit(disp=0)


def ordered(d, formula="y ~ x + g", distr="logit", **options):
    model = OrderedModel.from_formula(formula, d, distr=distr, **options)
    return model.fit(method="bfgs", gtol=1e-9, maxiter=500, disp=0)


both = pytest.mark.parametrize("fitter", [multinomial, ordered])


def plain_loop(d, predict):
    parts = [
        pd.DataFrame(np.asarray(predict(d[d.fold != j], d[d.fold == j])), d.index[d.fold == j])
        for j in range(3)
    ]
    return pd.concat(parts).loc[d.index]


def notes_with(result, words):
    return [note for note in result.notes if words in note]


def assert_fast_equals_refit(fit, **options):
    fast, slow = (
        cvkit.cv(fit, criterion="brier", seed=1, method=method, **options)
        for method in ("auto", "refit")
    )
    assert_allclose(fast.probabilities, slow.probabilities, atol=1e-6)
    assert fast.adjusted == pytest.approx(slow.adjusted, abs=1e-6)
    return fast, slow


@both
@pytest.mark.parametrize("classes", [2, 4])
def test_keeps_the_contract(fitter, classes):
    check_model(fitter(rows(classes=classes)))


@both
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("formula", ["y ~ x * g", "y ~ bs(z, df=4, lower_bound=-5, upper_bound=5)"])
def test_equals_a_plain_loop(fitter, classes, formula):
    d = rows(classes=classes)
    r = cvkit.cv(fitter(d, formula), folds="fold", criterion=["log_score", "brier"])
    want = plain_loop(d, lambda train, test: fitter(train, formula).predict(test)).to_numpy()
    assert_allclose(r.probabilities, want, atol=1e-5)
    assert r.value == pytest.approx(-np.log(want[d.index, d.y]).mean(), rel=1e-5)


@both
def test_fold_coefficients_are_statsmodels_own(fitter):
    d = rows()
    want = np.ravel(fitter(d[d.fold != 1]).params, order="F")
    for r in assert_fast_equals_refit(fitter(d), folds="fold"):
        assert_allclose(r.fold_coefficients.iloc[1], want, atol=1e-5)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(["multinomial", "logit", "probit"]),
    st.integers(25, 90),
    st.integers(2, 5),
    st.sampled_from([3, 10, 20, "loo"]),
    st.sampled_from([1e-3, 1, 1e4]),
    st.integers(0, 1000),
)
def test_fast_equals_refit(kind, n, classes, k, scale, seed):
    d = rows(n, classes, seed)
    d.loc[0, "z"] = 8
    d["z"] = scale * (d.z + 3 * d.x)
    formula = "y ~ x + z + g"
    fit = multinomial(d, formula) if kind == "multinomial" else ordered(d, formula, kind)
    assert_fast_equals_refit(fit, k=k)


@pytest.mark.parametrize(
    "distr", ["probit", stats.gumbel_l, stats.cauchy, stats.hypsecant, stats.moyal]
)
def test_distribution_and_offset(distr):
    def fit(d):
        return ordered(d, distr=distr, offset=d.z / 2)

    d = rows()
    fast, _ = assert_fast_equals_refit(fit(d), folds="fold")
    want = plain_loop(d, lambda train, test: fit(train).predict(test, offset=test.z.values / 2))
    assert_allclose(fast.probabilities, want, atol=1e-5)
    assert_fast_equals_refit(fit(d[:50]), k="loo")


@both
@pytest.mark.parametrize("labels", [[-3, 10, 20, 45], GRADES, [*GRADES[:2], "unused", *GRADES[2:]]])
def test_labels_are_the_users(fitter, labels):
    d = rows()
    want = cvkit.cv(fitter(d), folds="fold")
    used = [label for label in labels if label != "unused"]
    d["y"] = np.array(used)[d.y]
    if "low" in labels:
        d["y"] = pd.Categorical(d.y, labels, ordered=True)
    if fitter is multinomial and "low" in labels:  # its formulas take only numbers
        fit = sm.MNLogit(d.y, want.model.model.exog).fit(disp=0, method="bfgs")
    else:
        fit = fitter(d)
    r = cvkit.cv(fit, folds=d.fold)
    assert list(map(repr, r.probabilities.columns.tolist())) == list(map(repr, used))
    assert r.predictions.tolist() == [used[code] for code in want.predictions]
    assert_allclose(r.probabilities, want.probabilities, atol=1e-6)


def test_strings_and_missing_rows_in_arrays():
    d = rows()
    d.loc[[0, 7], "x"] = np.nan
    want = cvkit.cv(multinomial(d, "y ~ x + z"), folds="fold").probabilities
    labels, X = np.array(GRADES)[d.y], sm.add_constant(d[["x", "z"]])
    for y, exog in [(pd.Series(labels), X), (labels, X.to_numpy())]:
        r = cvkit.cv(sm.MNLogit(y, exog, missing="drop").fit(disp=0), folds=d.fold)
        assert_allclose(r.probabilities[GRADES], want, atol=1e-7)


def test_ordered_arrays_missing_rows_and_no_intercept():
    d = rows()
    d.loc[[0, 7], "x"] = np.nan
    want = cvkit.cv(ordered(d.dropna(), "y ~ x + z"), folds="fold").probabilities
    arrays = OrderedModel(
        d.y.to_numpy() * 2, d[["x", "z"]].to_numpy(), None, "logit", missing="drop"
    )
    for fit in [ordered(d, "y ~ x + z"), ordered(d, "y ~ 0 + x + z"), arrays.fit(disp=0)]:
        assert_allclose(cvkit.cv(fit, folds=d.fold).probabilities, want, atol=1e-7)
        assert cvkit.cv(fit, folds=d.fold, select="stepwise").selection.terms in [("x",), ("x1",)]


@both
@pytest.mark.parametrize("absent", [0, 1, 3])
def test_an_absent_class_keeps_its_column(fitter, absent):
    d = rows()
    d.loc[d.y == absent, "fold"] = 0
    fast, _ = assert_fast_equals_refit(fitter(d), folds="fold")
    probabilities = fast.probabilities[d.fold == 0]
    assert (probabilities[absent] == 0).all()
    want = fitter(d[d.fold != 0]).predict(d[d.fold == 0])
    assert_allclose(probabilities.drop(columns=absent), want, atol=1e-5)
    by_function = cvkit.cv(fitter, d, response="y", folds="fold")
    assert_allclose(by_function.probabilities, fast.probabilities, atol=1e-5)


@both
def test_a_function_with_two_classes_coded_one_and_two(fitter):
    d = rows(classes=2).eval("y = y + 1")
    r, want = cvkit.cv(fitter, d, response="y", folds="fold"), cvkit.cv(fitter(d), folds="fold")
    assert_allclose(r.probabilities[[1, 2]], want.probabilities, atol=1e-5)


@both
def test_training_on_one_class(fitter):
    d = rows(classes=2)
    assert cvkit.cv(fitter(d), folds=d.y).value == 1


@both
def test_an_absent_reference_level_is_averaged_over(fitter):
    d = rows()
    d.loc[d.g == "a", "fold"] = 0
    fast, _ = assert_fast_equals_refit(fitter(d), folds="fold")
    train, test = d[d.fold != 0], d[d.g == "a"]
    proportions, fit = train.g.value_counts(normalize=True), fitter(train)
    want = sum(
        proportion * fit.predict(test.assign(g=level)) for level, proportion in proportions.items()
    )
    assert_allclose(fast.probabilities.loc[test.index], want, atol=1e-5)


@both
@pytest.mark.parametrize("spoiler", [0, 1])
def test_separation_is_noted_once(fitter, spoiler):
    d = rows(80, 3)
    d["flag"] = 0.0
    d.loc[d.index[d.y == 2][:6], "flag"] = 1
    d.loc[[d.index[d.y == k][0] for k in (0, 1)], "flag"] = spoiler
    d.loc[(d.flag == 1) & (d.y < 2), "fold"] = 0
    for r in assert_fast_equals_refit(fitter(d, "y ~ x + flag"), folds="fold"):
        assert len(notes_with(r, "separation on flag")) == 1


def test_a_fit_that_stopped_short_is_converged():
    d, formula = rows(), "y ~ x * g + z"
    short = OrderedModel.from_formula(formula, d, distr="logit").fit(disp=0)
    before = short.params.copy()
    r, want = (cvkit.cv(fit, folds="fold") for fit in (short, ordered(d, formula)))
    assert notes_with(r, "stopped short") and not notes_with(want, "stopped short")
    assert_allclose(r.probabilities, want.probabilities, atol=1e-7)
    assert short.params.equals(before)


@both
def test_stepwise_and_its_model(fitter):
    d = rows(300)
    r = cvkit.cv(fitter(d, "y ~ x + z"), folds="fold", select=cvkit.Stepwise("bic"))
    want = fitter(d, "y ~ x")
    assert r.selection.terms == ("x",)
    assert_allclose(r.model.predict(d), want.predict(d), atol=1e-5)
    assert r.model.llf == pytest.approx(want.llf)
    assert pickle.loads(pickle.dumps(r)).value == r.value


@both
def test_no_predictors_gives_the_training_proportions(fitter):
    d = rows()
    r = cvkit.cv(fitter(d), folds="fold", select=lambda training: training.with_terms([]))
    proportions = d.y[d.fold != 0].value_counts(normalize=True).sort_index()
    assert_allclose(r.probabilities.iloc[0], proportions, atol=1e-8)
    assert cvkit.cv(fitter(d), folds="fold").baseline == pytest.approx(r.value)


@both
def test_one_newton_step_is_close(fitter):
    fit = fitter(rows(400))
    exact, rough = (cvkit.cv(fit, k="loo", method=method) for method in ("auto", "approximate"))
    assert 0 < abs(exact.probabilities - rough.probabilities).max(axis=None) < 1e-3


@both
def test_leave_one_out_memory_is_bounded(fitter):
    fit = fitter(rows(3000, 3), "y ~ x")
    tracemalloc.start()
    cvkit.cv(fit, k="loo", adjust=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # one 3,000 x 3,000 array takes 72e6


def test_refusals():
    d = rows()
    lasso = smf.mnlogit("y ~ x + z", d).fit_regularized(alpha=3, disp=0)
    with pytest.raises(ValueError, match="penalised"):
        cvkit.cv(lasso)
    with pytest.raises(ValueError, match="not exactly one class in 150 rows"):
        cvkit.cv(sm.MNLogit(np.eye(4)[d.y] * 0.6 + 0.1, d[["x"]].to_numpy()).fit(disp=0))
    with pytest.raises(ValueError, match="removed the intercept"):
        cvkit.cv(ordered(d), select=lambda training: training.with_columns(["x"]))
    fit = multinomial(d)
    d["y"] = d.y.to_numpy()[::-1]
    with pytest.raises(ValueError, match="edited"):
        cvkit.cv(fit)


def test_settings_that_cannot_be_repeated_are_refused():
    d = rows()
    cauchit = OrderedModel.from_formula("y ~ x", d, distr=stats.cauchy)
    with pytest.raises(ValueError, match="start_params"):
        cvkit.cv(cauchit.fit([1, -1, 0, 0], disp=0))
    lookalike = SimpleNamespace(
        name="own", cdf=stats.norm.cdf, pdf=stats.norm.pdf, ppf=stats.norm.ppf
    )
    with pytest.raises(ValueError, match="distr is a SimpleNamespace"):
        cvkit.cv(ordered(d, distr=lookalike))


def test_too_many_parameters_are_refused(monkeypatch):
    monkeypatch.setattr("cvkit_multinomial.fits.MAX_PARAMETERS", 11)
    with pytest.raises(ValueError, match="12 parameters for its 4 classes"):
        cvkit.cv(multinomial(rows()))


@pytest.mark.parametrize("fitter", [multinomial, ordered, partial(ordered, distr="probit")])
@pytest.mark.parametrize("k", [5, "loo"])
def test_tame_data_needs_no_refits(fitter, k):
    summary = str(cvkit.cv(fitter(rows(300)), k=k, seed=1))
    assert "exact iteration" in summary and "refit" not in summary


@pytest.mark.parametrize("model", [sm.MNLogit, OrderedModel])
@pytest.mark.parametrize("order", [[False, True], [-1, 1], ["no", "yes"], ["well", "ill"]])
def test_the_event_is_the_second_of_two_classes(model, order):
    d = rows(classes=2).sort_values("y", ascending=False)
    y = pd.Series(np.array(order)[d.y], d.index, name="y")
    if isinstance(order[0], str):
        y = y.astype(pd.CategoricalDtype(order, ordered=True))
    X = d[["x"]] if model is OrderedModel else sm.add_constant(d[["x"]])
    r = cvkit.cv(model(y, X).fit(method="bfgs", disp=0), folds=d.fold)
    assert list(r.probabilities.columns) == order
    assert np.corrcoef(r.predictions, d.y)[0, 1] > 0.2


def test_the_entry_point_is_light():
    code = "import sys, cvkit_multinomial.plugin; print({'scipy', 'statsmodels'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
