"""Criteria and their standard errors, against their definitions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from cases import ZINB, ZIP, Case, rows
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special, stats
from sklearn import metrics
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.othermod.betareg import BetaModel
from support import cycle, line, refit_loop

import cvkit

pytestmark = pytest.mark.filterwarnings("ignore")
F = sm.families


def logistic_fit(y, X, w=None, offset=None):
    return sm.GLM(y, X, F.Binomial(), var_weights=w, offset=offset).fit(tol=1e-12)


def mean_of(loss):
    return lambda y, p, w: np.average(loss(y, p), weights=w)


# Each takes the responses, the predictions and the weights. Other test modules use them too.
NUMERIC = {
    "mse": mean_of(lambda y, p: (y - p) ** 2),
    "rmse": lambda y, p, w: metrics.root_mean_squared_error(y, p, sample_weight=w),
    "mae": mean_of(lambda y, p: abs(y - p)),
    "r2": lambda y, p, w: metrics.r2_score(y, p, sample_weight=w),
    "calibration_slope": lambda y, p, w: np.polyfit(p, y, 1, w=np.sqrt(w))[0],
    "calibration_intercept": mean_of(lambda y, p: y - p),
    "oe_ratio": lambda y, p, w: (w @ y) / (w @ p),
}
BINARY = {
    "brier": NUMERIC["mse"],
    "log_score": mean_of(lambda y, p: -stats.bernoulli.logpmf(y, p)),
    "auc": lambda y, p, w: (
        (w * y) @ (1 + np.sign(np.subtract.outer(p, p))) @ (w * (1 - y))
        / (2 * (w @ y) * (w @ (1 - y)))
    ),
    "calibration_slope": lambda y, p, w: logistic_fit(
        y, sm.add_constant(special.logit(p)), w
    ).params[1],
    "calibration_intercept": lambda y, p, w: logistic_fit(
        y, np.ones(len(y)), w, special.logit(p)
    ).params[0],
    "oe_ratio": NUMERIC["oe_ratio"],
    "sensitivity@0.4": lambda y, p, w: np.average(p >= 0.4, weights=w * y),
    "specificity@0.4": lambda y, p, w: np.average(p < 0.4, weights=w * (1 - y)),
    "net_benefit@0.4": lambda y, p, w: (w * (p >= 0.4)) @ (y - (1 - y) * 0.4 / 0.6) / w.sum(),
}  # fmt: skip


def figure(definition, y, p, w=None):
    w = np.ones(len(y)) if w is None else w
    return definition(*(np.asarray(each, float) for each in (y, p, w)))


def scored(n=60, seed=0):
    """Rows with a fixed risk and a fixed mean, neither of them calibrated."""
    d = line(n, seed)
    return d.assign(risk=special.expit(0.2 + 1.3 * d.x + 0.2 * (d.z - 3)), guess=1 + 1.6 * d.x)


def standard_error(shares):
    """From each independent unit's share in the error."""
    shares = np.asarray(shares)
    return np.sqrt(len(shares) * shares.var(ddof=1))


def derivatives(definition, y, p, w, units):
    """The infinitesimal jackknife: how the figure moves with each unit's weight."""
    step = 1e-4
    return [
        (
            figure(definition, y, p, w * (1 + step * own))
            - figure(definition, y, p, w * (1 - step * own))
        )
        / (2 * step)
        for own in (units == unit for unit in np.unique(units))
    ]


SMOOTH = [("y", "guess", name) for name in NUMERIC if name != "rmse"]
SMOOTH += [("event", "risk", name) for name in BINARY if name not in ("auc", "log_score")]


@pytest.mark.parametrize("options", [{}, {"clusters": "site", "weights": "w"}], ids=str)
@pytest.mark.parametrize(("response", "column", "name"), SMOOTH)
def test_a_standard_error_is_the_infinitesimal_jackknifes(response, column, name, options):
    d, definition = scored(30), (NUMERIC if response == "y" else BINARY)[name]
    result = cvkit.validate(
        lambda new: new[column], d, response=response, criterion=name, **options
    )
    w, units = (d.w, d.site) if options else (np.ones(len(d)), d.index)
    assert result.value == approx(figure(definition, d[response], d[column], w))
    shares = derivatives(definition, d[response], d[column], w, units)
    assert result.se == approx(standard_error(shares), rel=1e-5)


def placements(y, p, folds):
    """For each row, the share of its fold's other class that it is rightly ranked against."""
    y, p, folds = map(np.asarray, (y, p, folds))
    return np.array([
        np.mean(1 + np.sign(p[i] - p[(folds == folds[i]) & (y != y[i])]) * (2 * y[i] - 1)) / 2
        for i in range(len(y))
    ])  # fmt: skip


def delong(values, y):
    y = np.asarray(y)
    return np.sqrt(sum(values[y == c].var(ddof=1) / (y == c).sum() for c in (0, 1)))


@settings(max_examples=15)
@given(seed=st.integers(0, 999), n=st.integers(25, 90), digits=st.integers(1, 3))
def test_auc_on_new_rows_has_delongs_standard_error(seed, n, digits):
    d = scored(n, seed).round({"risk": digits})
    result = cvkit.validate(lambda new: new.risk, d, response="event", criterion="auc")
    assert result.value == approx(metrics.roc_auc_score(d.event, d.risk))
    assert result.se == approx(delong(placements(d.event, d.risk, np.zeros(n)), d.event))
    assert 0 <= result.confint[0] <= result.value <= result.confint[1] <= 1


def balanced(n=200):
    """Rows whose five folds, or any stratified ones, each have the same numbers of both classes."""
    d = line(4 * n).groupby("event").head(n // 2).sort_values("event", kind="stable")
    return d.assign(fold=cycle(n)).reset_index(drop=True)


def logit(d, terms="x + z"):
    return smf.logit(f"event ~ {terms}", d).fit(disp=0)


def test_cross_validated_auc_takes_placements_within_folds():
    d = balanced()
    result = cvkit.cv(logit(d), folds=d.fold, criterion="auc")
    placed = placements(d.event, refit_loop(d, d.fold, logit), d.fold)
    assert (result.value, result.se) == approx((placed.mean(), delong(placed, d.event)))


def test_auc_sums_pairs_over_unequal_folds():
    d = line(150)
    folds = np.repeat([0, 1, 2], [20, 40, 90])
    parts = [each for _, each in d.assign(p=refit_loop(d, folds, logit)).groupby(folds)]
    aucs = [metrics.roc_auc_score(each.event, each.p) for each in parts]
    pairs = [each.event.sum() * (1 - each.event).sum() for each in parts]
    result = cvkit.cv(logit(d), folds=folds, criterion="auc")
    assert result.value == approx(np.average(aucs, weights=pairs))


def test_repeats_average_each_rows_placement():
    d = balanced()
    result = cvkit.cv(logit(d), k=5, reps=3, stratify=True, seed=1, criterion="auc")
    placed = []
    for run in result.runs:
        folds = np.empty(len(d))
        for number, test in enumerate(run.folds):
            folds[test] = number
        placed.append(placements(d.event, refit_loop(d, folds, logit), folds))
    placed = np.mean(placed, axis=0)
    assert (result.value, result.se) == approx((placed.mean(), delong(placed, d.event)))


def test_a_difference_of_aucs_is_paired():
    d = balanced(400)
    fits = {"x": lambda rows: logit(rows, "x"), "z": lambda rows: logit(rows, "I(x + z)")}
    found = cvkit.compare(
        {name: fit(d) for name, fit in fits.items()}, folds=d.fold, criterion="auc", reference="z"
    )
    x, z = (placements(d.event, refit_loop(d, d.fold, fit), d.fold) for fit in fits.values())
    gap, se = (x - z).mean(), delong(x - z, d.event)
    half = stats.norm.ppf(0.975) * se
    assert_allclose(found.differences.loc["x"], [gap, se, gap - half, gap + half])


def test_auc_counts_clusters():
    d = scored(100)
    result = cvkit.validate(
        lambda new: new.risk, d, response="event", criterion="auc", clusters="site"
    )
    shares = derivatives(BINARY["auc"], d.event, d.risk, np.ones(100), d.site)
    # DeLong's divisors, one for each class, enlarge it by about 1 / (2 n).
    assert result.se == approx(standard_error(shares), rel=0.01)


def test_a_difference_of_r2_is_paired_within_clusters():
    d = line(100)
    fits = {f: (lambda rows, f=f: smf.ols(f"y ~ {f}", rows).fit()) for f in ("x", "x + g")}
    found = cvkit.compare(
        {f: fit(d) for f, fit in fits.items()}, d, clusters="site", criterion="r2"
    )
    small, large = (
        np.array(derivatives(NUMERIC["r2"], d.y, refit_loop(d, d.site, fit), np.ones(100), d.site))
        for fit in fits.values()
    )
    assert found.differences.se["x"] == approx(standard_error(small - large), rel=1e-5)


@pytest.mark.parametrize("k", [4, 25])
def test_small_folds_get_the_conditional_slope(k):
    d = line(200)
    folds = cycle(200, k)
    logits = special.logit(refit_loop(d, folds, logit))
    expected = ConditionalLogit(d.event, logits[:, None], groups=folds).fit(method="newton", disp=0)
    result = cvkit.cv(logit(d), folds=folds, criterion="calibration_slope")
    assert result.value == approx(expected.params.iloc[0], rel=1e-6)
    assert result.full == approx(1)


def test_large_folds_get_an_intercept_each():
    d = line(303)
    folds = cycle(303, 3)
    X = np.c_[special.logit(refit_loop(d, folds, logit)), np.eye(3)[folds]]
    expected = sm.GLM(d.event, X, F.Binomial()).fit(cov_type="HC0")
    result = cvkit.cv(logit(d), folds=folds, criterion="calibration_slope")
    assert result.value == approx(expected.params.iloc[0])
    assert result.se == approx(expected.bse.iloc[0] * np.sqrt(303 / 302))


def test_a_linear_model_of_events_gets_the_linear_slope():
    d = line(120)
    folds, fit = cycle(120), lambda rows: smf.ols("event ~ z", rows).fit()
    X = np.c_[refit_loop(d, folds, fit), np.eye(5)[folds]]
    expected = sm.OLS(d.event, X).fit(cov_type="HC0")
    result = cvkit.cv(fit(d), folds=folds, criterion="calibration_slope")
    assert result.value == approx(expected.params.iloc[0])
    assert result.se == approx(expected.bse.iloc[0] * np.sqrt(120 / 119))


@pytest.mark.parametrize("name", [n for n in BINARY if n not in ("auc", "calibration_slope")])
def test_other_binary_criteria_pool_the_folds(name):
    d = line(120)
    predicted = refit_loop(d, cycle(120), logit)
    result = cvkit.cv(logit(d), folds=cycle(120), criterion=name, weights=d.w)
    assert result.value == approx(figure(BINARY[name], d.event, predicted, d.w))


def test_a_probability_at_the_threshold_is_positive():
    d = pd.DataFrame({"y": [1, 1, 0, 0, 0], "p": [0.25, 0.1, 0.25, 0.1, 0.1]})
    names = ["sensitivity@0.25", "specificity@0.25", "net_benefit@0.25"]
    result = cvkit.validate(lambda new: new.p, d, response="y", criterion=names)
    assert_allclose(result.to_frame()["value"], [1 / 2, 2 / 3, 1 / 5 - 1 / 5 / 3])
    assert result.decision_curve(0.25)["model"].item() == approx(result[names[2]].value)


@pytest.mark.parametrize("power", [-1, 0, 1, 1.5, 2, 3])
def test_the_tweedie_deviance_is_scikit_learns(data, power):
    result = cvkit.cv(smf.ols("z ~ x", data).fit(), seed=1, criterion=f"tweedie@{power}")
    assert result.value == approx(
        metrics.mean_tweedie_deviance(data.z, result.predictions, power=power)
    )


def negative_binomial(mean, size):
    return stats.nbinom(size, size / (size + mean))


def inflated(distribution):
    def quantile(q, fit, mean, test):
        zero = special.expit(fit.params.iloc[0])
        main = distribution(mean / (1 - zero), fit.params.iloc[-1])
        return 0 * mean if q <= zero else main.ppf((q - zero) / (1 - zero))

    return quantile


def beta(q, fit, mean, test):
    precision = np.exp(fit.params.iloc[-1])
    return stats.beta.ppf(q, mean * precision, (1 - mean) * precision)


QUANTILES = {
    "OLS": (Case(sm.OLS), lambda q, fit, m, test: stats.norm.ppf(q, m, np.sqrt(fit.scale))),
    "WLS": (
        Case(sm.WLS, weights=lambda d: d.w),
        lambda q, fit, m, test: stats.norm.ppf(q, m, np.sqrt(fit.scale / test.w)),
    ),
    "gamma": (
        Case(sm.GLM, family=F.Gamma(F.links.Log()), var_weights=lambda d: d.w),
        lambda q, fit, m, test: stats.gamma.ppf(
            q, test.w / fit.scale, scale=m * fit.scale / test.w
        ),
    ),
    "inverse Gaussian": (
        Case(sm.GLM, family=F.InverseGaussian(F.links.Log())),
        lambda q, fit, m, test: stats.invgauss.ppf(q, m * fit.scale, scale=1 / fit.scale),
    ),
    "Logit": (Case(sm.Logit), lambda q, fit, m, test: stats.bernoulli.ppf(q, m)),
    "binomial": (
        Case(sm.GLM, "n + w", family=F.Binomial()),
        lambda q, fit, m, test: stats.binom.ppf(q, test.n + test.w, m) / (test.n + test.w),
    ),
    "Poisson": (
        Case(sm.Poisson, exposure=lambda d: d.w),
        lambda q, fit, m, test: stats.poisson.ppf(q, m),
    ),
    "GLM negative binomial": (
        Case(sm.GLM, "n", family=F.NegativeBinomial(alpha=0.4)),
        lambda q, fit, m, test: negative_binomial(m, 1 / 0.4).ppf(q),
    ),
    "NB2": (
        Case(sm.NegativeBinomial),
        lambda q, fit, m, test: negative_binomial(m, 1 / fit.params.iloc[-1]).ppf(q),
    ),
    "NB1": (
        Case(sm.NegativeBinomial, loglike_method="nb1"),
        lambda q, fit, m, test: negative_binomial(m, m / fit.params.iloc[-1]).ppf(q),
    ),
    "generalized Poisson": (
        Case(sm.GeneralizedPoisson),
        lambda q, fit, m, test: (
            sm.distributions.genpoisson_p.pmf(np.c_[:200], m, fit.params.iloc[-1], 1).cumsum(0) < q
        ).sum(0),
    ),
    "ZIP": (Case(ZIP), inflated(lambda mean, _: stats.poisson(mean))),
    "ZINB": (Case(ZINB), inflated(lambda mean, alpha: negative_binomial(mean, 1 / alpha))),
    "beta": (Case(BetaModel), beta),
    "GEE": (Case(sm.GEE), lambda q, fit, m, test: stats.norm.ppf(q, m, np.sqrt(fit.scale))),
    "MixedLM": (
        Case(sm.MixedLM),
        lambda q, fit, m, test: stats.norm.ppf(q, m, np.sqrt(fit.scale + fit.cov_re.iloc[0, 0])),
    ),
}


@pytest.mark.parametrize("name", QUANTILES)
def test_pinball_and_coverage_use_scipys_quantiles(name):
    d, (case, quantile) = rows(), QUANTILES[name]
    fit, folds, quantiles = case.fit(d), case.folds(d), np.empty((2, len(d)))
    for fold in (0, 1):
        train, test = d[folds != fold], d[folds == fold]
        known = case.fit(train), np.asarray(case.predict(train, test)), test
        quantiles[:, folds == fold] = [quantile(q, *known) for q in (0.1, 0.9)]
    y = d.n / (d.n + d.w) if name == "binomial" else fit.model.endog
    for method in ("auto", "refit"):
        result = cvkit.cv(
            fit, folds=folds, criterion=["pinball@0.9", "coverage@0.8"], method=method
        )
        assert_allclose(
            result.losses, np.maximum(0.9 * (y - quantiles[1]), 0.1 * (quantiles[1] - y)), atol=1e-4
        )
        assert_allclose(result["coverage@0.8"].losses, (quantiles[0] <= y) & (y <= quantiles[1]))


def test_a_quantile_regression_is_scored_at_its_own_quantile(data):
    def fit(d):
        return smf.quantreg("y ~ x", d).fit(q=0.8)

    result, predicted = cvkit.cv(fit(data), folds=cycle(60, 3)), refit_loop(data, cycle(60, 3), fit)
    assert result.criterion == "pinball@0.8"
    assert result.value == approx(metrics.mean_pinball_loss(data.y, predicted, alpha=0.8), rel=1e-4)
    with pytest.raises(ValueError, match="quantile"):
        cvkit.cv(fit(data), criterion="pinball@0.3")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("net_benefit@20", "between 0 and 1"),
        ("sensitivity@0", "between 0 and 1"),
        ("specificity@1", "between 0 and 1"),
        ("sensitivity@nan", "nan"),
        ("coverage@95", "between 0 and 1"),
        ("pinball@-0.1", "between 0 and 1"),
        ("net_benefit@20%", "20%"),
        ("net_benefit", "@"),
        ("auc@0.5", "auc"),
        ("tweedie@0.5", "power 0.5"),
        ("tweedie@2", "not defined for the response 0"),
    ],
)
def test_a_bad_parameter_is_refused(data, name, words):
    with pytest.raises(ValueError, match=words):
        cvkit.cv(logit(data), criterion=name)
