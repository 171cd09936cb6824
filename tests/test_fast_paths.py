"""Each fast path against refitting, on generated designs."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from support import has_note, line

import cvkit
from benchmarks.harness import peak_memory

F, L = sm.families, sm.families.links
pytestmark = pytest.mark.filterwarnings("ignore")
FOLDS = st.sampled_from([2, 5, 10, 25, "loo"])


@st.composite
def designs(draw, rows=(30, 90)):
    """A generator, a design with some of the usual troubles, and a tame linear predictor."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, p = draw(st.integers(*rows)), draw(st.integers(2, 6))
    X = rng.normal(size=(n, p))
    signal = X @ rng.normal(size=p) / (2 * np.sqrt(p))
    troubles = draw(
        st.sets(st.sampled_from(["scaling", "collinear", "leverage", "aliased", "far"]))
    )
    if "collinear" in troubles:
        X[:, 1] = X[:, 0] + 10.0 ** -draw(st.integers(2, 5)) * X[:, 1]
    if "leverage" in troubles:
        X[0] *= draw(st.sampled_from([10, 100]))
    if "far" in troubles:
        X[:, -1] += 1000
    if "aliased" in troubles:
        X = np.column_stack([X, X[:, 0] + X[:, -1]])
    if "scaling" in troubles:
        X *= 10.0 ** rng.integers(-4, 5, X.shape[1])
    return rng, sm.add_constant(X), signal


def assert_same(fit, tolerance, **options):
    fast, slow = (cvkit.cv(fit, seed=1, method=method, **options) for method in ("auto", "refit"))
    size = abs(slow.predictions).clip(lower=slow.predictions.abs().median())
    assert (abs(fast.predictions - slow.predictions) <= tolerance * size).all()
    for name in fast.criteria:
        ours, theirs = fast[name], slow[name]
        assert (ours.value, ours.adjusted) == pytest.approx(
            (theirs.value, theirs.adjusted), 10 * tolerance
        )
    return fast


@given(designs(), FOLDS, st.booleans(), st.booleans())
def test_least_squares_equals_refitting(design, k, precision, scored):
    rng, X, signal = design
    y = 5 + signal + rng.normal(size=len(X))
    fit = sm.WLS(y, X, rng.uniform(0.1, 10, len(X)) if precision else 1.0).fit()
    weights = rng.uniform(size=len(X)) if scored else None
    assert (
        assert_same(fit, 1e-8, k=k, weights=weights, criterion=["mse", "mae", "log_score"]).method
        == "exact update"
    )


@given(designs(), FOLDS)
def test_refitting_equals_an_orthogonal_solve(design, k):
    rng, X, signal = design
    y = 5 + signal + rng.normal(size=len(X))
    result = cvkit.cv(sm.OLS(y, X).fit(), k=k, seed=1, method="refit")
    X = X / np.linalg.norm(X, axis=0)
    for j, test in enumerate(result.folds):
        train = result.folds.train(j)
        want = X[test] @ np.linalg.lstsq(X[train], y[train], 1e-12)[0]
        np.testing.assert_allclose(result.predictions[test], want, 1e-6)


def simulate(family, rng, signal):
    if isinstance(family, F.Binomial):
        return rng.binomial(1, family.fitted(signal))
    mean = np.exp(1.5 + signal)
    return rng.gamma(8, mean / 8) if isinstance(family, F.Gamma | F.Gaussian) else rng.poisson(mean)


FAMILIES = [
    F.Binomial(),
    F.Binomial(L.Probit()),
    F.Binomial(L.CLogLog()),
    F.Poisson(),
    F.Gamma(L.Log()),
    F.NegativeBinomial(alpha=0.3),
]


@given(designs((120, 160)), FOLDS, st.sampled_from(FAMILIES), st.booleans())
def test_glms_equal_refitting(design, k, family, extras):
    rng, X, signal = design
    options = (
        {"offset": rng.normal(0, 0.2, len(X)), "var_weights": rng.integers(1, 4, len(X))}
        if extras
        else {}
    )
    fit = sm.GLM(simulate(family, rng, signal), X, family, **options).fit()
    assert assert_same(fit, 1e-6, k=k, criterion=["mse", "deviance"]).method == "exact iteration"


@pytest.mark.parametrize("family", [*FAMILIES, F.Gaussian(L.Log()), F.Poisson(L.Sqrt())])
def test_large_leave_one_out_is_within_a_millionth(family):
    rng = np.random.default_rng(1)
    X = np.column_stack(
        [np.ones(12_000), rng.standard_t(5, (12_000, 3)).clip(-8, 8), np.arange(12_000) < 40]
    )
    y = simulate(family, rng, X @ [0, 0.2, -0.1, 0.1, 0.3])
    fit = sm.GLM(y, X, family).fit()
    result = cvkit.cv(fit, k="loo")
    leverage = np.einsum("np,np->n", X @ np.linalg.inv(X.T @ X), X)
    rows = np.r_[(-leverage).argsort()[[0, 1, 39, 40, 41, 50, 80, 200, 500]], rng.choice(12_000, 6)]
    for row in rows:
        refit = sm.GLM(np.delete(y, row), np.delete(X, row, 0), family).fit(
            fit.params, tol=1e-12, tol_criterion="params"
        )
        assert result.predictions[row] == pytest.approx(refit.predict(X[row])[0], abs=1e-6)
    assert result.adjusted == pytest.approx(result.value, rel=1e-5)
    assert has_note(cvkit.cv(fit, k="loo", criterion="mae"), "adjustment was skipped")


def test_a_fold_that_cannot_be_downdated_is_refitted():
    rng = np.random.default_rng(0)
    X, y = sm.add_constant(rng.normal(size=40)), rng.normal(size=40)
    X[3, 1], y[8] = 1e7, 1e9
    for k in [5, "loo"]:
        assert "2 folds refitted" in str(assert_same(sm.OLS(y, X).fit(), 1e-8, k=k))


def test_approximate_is_one_newton_step():
    rng = np.random.default_rng(0)
    X = sm.add_constant(rng.normal(size=(80, 2)))
    y = rng.poisson(np.exp(X @ [1, 0.3, 0]))
    fit = sm.Poisson(y, X, offset=X[:, 2] / 5).fit(disp=0)
    result = cvkit.cv(fit, k=4, seed=0, method="approximate")
    for j in range(4):
        train = result.folds.train(j)
        model = sm.Poisson(y[train], X[train], offset=X[train, 2] / 5)
        step = np.linalg.solve(model.hessian(fit.params), model.score(fit.params))
        np.testing.assert_allclose(result.fold_coefficients.loc[j], fit.params - step, 1e-6)
    assert result.method == "approximate"


def test_leave_one_out_needs_little_memory_and_still_has_coefficients():
    rng = np.random.default_rng(0)
    X = sm.add_constant(rng.normal(size=(60_000, 19)))
    fit = sm.OLS(rng.normal(size=60_000), X).fit()
    cvkit.cv(fit)
    assert peak_memory(lambda: cvkit.cv(fit, k="loo")) < 2 * X.nbytes / 1e6
    result = cvkit.cv(fit, k="loo")
    want = sm.OLS(fit.model.endog[1:], X[1:]).fit().params
    np.testing.assert_allclose(result.fold_coefficients.iloc[0], want, 1e-8)


@pytest.mark.parametrize("model", [sm.OLS, sm.Poisson])
def test_a_wide_design_with_rare_levels_equals_a_plain_loop(model):
    rng = np.random.default_rng(0)
    levels = np.r_[1, 2, rng.integers(3, 70, 1500)]
    X = np.column_stack([np.eye(70)[levels][:, 1:], rng.normal(size=(1502, 2))])
    y, options = 1.0 + rng.poisson(5, 1502), {} if model is sm.OLS else {"disp": 0}
    result = cvkit.cv(model(y, X).fit(**options), k=5, seed=1)
    for j, test in enumerate(result.folds):
        train = result.folds.train(j)
        seen = X[train].any(axis=0)
        want = model(y[train], X[train][:, seen]).fit(**options).predict(X[test][:, seen])
        np.testing.assert_allclose(result.predictions[test], want, 1e-7, 1e-9)
    assert has_note(result, "rows 0, 1")


@pytest.mark.parametrize("options", [{"k": "loo"}, {"k": 5}, {"folds": cvkit.Bootstrap(10)}])
def test_a_level_with_no_events_keeps_the_fast_path(options):
    data = line(150)
    data.loc[data.g == "a", "event"] = 0
    fit = smf.glm("event ~ x + g", data, family=sm.families.Binomial()).fit()
    with pytest.warns(cvkit.CVWarning, match="separation on g"):
        fast, refit = (
            cvkit.cv(fit, seed=1, method=method, **options) for method in ("auto", "refit")
        )
    assert "exact iteration\n" in fast.summary()
    np.testing.assert_allclose(fast.predictions, refit.predictions, atol=1e-7)
    np.testing.assert_allclose(fast.fold_coefficients.x, refit.fold_coefficients.x, atol=1e-6)


def test_the_only_row_of_a_separated_level_is_refitted():
    data = line(150)
    data.loc[0, ["g", "event"]] = "d", 0
    fit = smf.glm("event ~ x + g", data, family=sm.families.Binomial()).fit()
    with pytest.warns(cvkit.CVWarning):
        fast, refit = (cvkit.cv(fit, k="loo", method=method) for method in ("auto", "refit"))
    assert "1 fold refitted" in fast.summary()
    np.testing.assert_allclose(fast.predictions, refit.predictions, atol=1e-7)


def glm(response, family):
    return lambda d: smf.glm(f"{response} ~ x + g", d, family=family).fit()


FAST = {
    "OLS": lambda d: smf.ols("y ~ x + g", d).fit(),
    "WLS": lambda d: smf.wls("y ~ x + g", d, weights=d.w).fit(),
    "Logit": lambda d: smf.logit("event ~ x + g", d).fit(disp=0),
    "Probit": lambda d: smf.probit("event ~ x + g", d).fit(disp=0),
    "Poisson": lambda d: smf.poisson("count ~ x + g", d, exposure=d.z).fit(disp=0),
    "binomial": glm("count + w", F.Binomial()),
    "cloglog": glm("event", F.Binomial(L.CLogLog())),
    "Gaussian": glm("y", F.Gaussian()),
    "gamma": glm("z", F.Gamma()),
    "gamma, log": glm("z", F.Gamma(L.Log())),
    "inverse Gaussian": glm("z", F.InverseGaussian()),
    "negative binomial": glm("count", F.NegativeBinomial(alpha=0.5)),
    "Tweedie": glm("count", F.Tweedie(var_power=1.5)),
}


SCHEMES = {
    "k-fold": (300, {"k": 10}),
    "leave-one-out": (300, {"k": "loo"}),
    "long leave-one-out": (1600, {"k": "loo", "adjust": False}),
    "clusters": (300, {"clusters": "site"}),
    "given": (300, {"folds": [(np.arange(end), np.arange(end, end + 30)) for end in (240, 270)]}),
}


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("name", FAST)
def test_tame_data_needs_no_refits(name, scheme):
    n, options = SCHEMES[scheme]
    summary = str(cvkit.cv(FAST[name](line(n)), seed=1, **options))
    (method,) = (row for row in summary.splitlines() if row.startswith("Method"))
    assert "exact" in method and "refit" not in method
