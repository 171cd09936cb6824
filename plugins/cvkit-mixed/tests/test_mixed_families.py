"""The families with a dispersion or extra zeros: boundaries, distributions, folds and errors."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import cvkit
from cvkit_mixed import glmm

MODELS = {
    "negative binomial": ("spread", "negative_binomial", None),
    "gamma": ("size", "gamma", None),
    "inflated Poisson": ("thinned", "poisson", "z"),
    "inflated negative binomial": ("both", "negative_binomial", "1"),
}


def simulated(seed=0, groups=20, size=12):
    rng = np.random.default_rng(seed)
    g = np.arange(groups).repeat(size)
    x, z = rng.normal(size=(2, len(g)))
    mean = np.exp(1.5 + x / 2 + rng.normal(size=groups)[g] / 2)
    frame = pd.DataFrame({"g": g, "x": x, "z": z, "size": rng.gamma(3, mean / 3)})
    frame["plain"], frame["spread"] = rng.poisson(mean), rng.poisson(frame["size"])
    frame["narrow"] = np.round(mean) + 1
    kept = rng.random(len(g)) > special.expit(z - 1)
    return frame.assign(thinned=frame.plain * kept, both=frame.spread * kept)


def fitted(name, rows):
    response, family, inflation = MODELS[name]
    return glmm(f"{response} ~ x + (1 | g)", rows, family, zero_inflation=inflation)


@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6), st.sampled_from(list(MODELS)), st.sampled_from(["g", None]))
def test_folds_equal_fresh_fits(seed, name, clusters):
    frame = simulated(seed)
    result = cvkit.cv(fitted(name, frame), k=4, clusters=clusters, seed=0)
    train, test = frame.iloc[result.folds.train(0)], frame.iloc[result.folds.test(0)]
    fresh = fitted(name, train).predict(test, random_effects=clusters is None)
    assert_allclose(result.predictions[test.index], fresh, rtol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_the_fast_path_gives_the_distributions_of_refits(name):
    fit = fitted(name, simulated())
    options = {"k": 3, "clusters": "g", "seed": 0, "adjust": False}
    for criterion in ("log_score", "pinball@0.8"):
        fast, slow = (
            cvkit.cv(fit, criterion=criterion, method=m, **options) for m in ("auto", "refit")
        )
        assert fast.method == "batched refits"
        assert fast.value == pytest.approx(slow.value, rel=1e-5)


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize("name", MODELS)
def test_means_densities_and_quantiles_follow_the_definitions(name, known):
    response, family, _ = MODELS[name]
    fit, new = fitted(name, simulated()), simulated(1, groups=2, size=4)
    new["g"] += 0 if known else 100
    nodes = np.linspace(-8, 8, 401)[:, None]
    weights = special.softmax(-(nodes[:, 0] ** 2) / 2)
    deviation = 0 if known else fit.random_sd["g"].iloc[0]
    mean = np.exp(fit.predict(new, which="linear").to_numpy() + deviation * nodes)
    shape, y = 1 / fit.scale, new[response].to_numpy()
    conditional = {
        "gamma": stats.gamma(shape, scale=mean / shape),
        "poisson": stats.poisson(mean),
        "negative_binomial": stats.nbinom(shape, shape / (shape + mean)),
    }[family]
    logit = (
        fit.inflation_params.get("Intercept", -np.inf) + fit.inflation_params.get("z", 0) * new.z
    )
    extra = special.expit(logit.to_numpy())
    assert_allclose(fit.predict(new), (1 - extra) * (weights @ mean))

    own = weights @ (conditional.pdf(y) if family == "gamma" else conditional.pmf(y))
    expected = -np.log((1 - extra) * own + extra * (y == 0)).mean()
    assert cvkit.validate(fit, new, criterion="log_score").value == pytest.approx(expected)

    for q in (0.2, 0.9):
        low, high = np.full(len(y), -1.0), np.full(len(y), 500.0)
        for _ in range(40):
            middle = (low + high) / 2
            cdf = extra * (middle >= 0) + (1 - extra) * (weights @ conditional.cdf(middle))
            low, high = np.where(cdf < q, middle, low), np.where(cdf < q, high, middle)
        expected = np.maximum(q * (y - high), (q - 1) * (y - high)).mean()
        assert cvkit.validate(fit, new, criterion=f"pinball@{q}").value == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("family", "inflation", "remarks"),
    [
        ("negative_binomial", None, ["dispersion is at its boundary"]),
        ("poisson", "1", ["inflation is at its boundary"]),
        (
            "negative_binomial",
            "z",
            ["dispersion is at its boundary", "inflation is at its boundary"],
        ),
    ],
)
def test_a_model_on_its_boundary_is_the_poisson_model(family, inflation, remarks):
    frame, formula = simulated(), "narrow ~ x + (1 | g)"
    fit = glmm(formula, frame, family, zero_inflation=inflation)
    poisson = glmm(formula, frame, "poisson")
    assert fit.converged
    assert all(remark in fit.summary() for remark in remarks)
    assert fit.llf == pytest.approx(poisson.llf, abs=1e-5)
    assert_allclose(fit.bse, poisson.bse, rtol=1e-3)
    ours, theirs = (cvkit.cv(each, criterion="log_score", k=3, seed=0) for each in (fit, poisson))
    assert ours.value == pytest.approx(theirs.value)


def test_estimates_and_standard_errors_are_those_of_glmmtmb():
    fit = glmm("both ~ x + (1 | g)", simulated(), "negative_binomial", zero_inflation="z")
    estimates, errors = [*fit.params, *fit.inflation_params], [*fit.bse, *fit.inflation_bse]
    assert_allclose(estimates, [1.4463789, 0.4539574, -1.0547558, 0.7207687], rtol=1e-4)
    assert_allclose(errors, [0.1149749, 0.06069669, 0.1943933, 0.1910639], rtol=1e-4)
    assert fit.aic == pytest.approx(2 * (529.0202 + 6), abs=1e-3)


@pytest.mark.parametrize("name", ["negative binomial", "gamma"])
def test_leaving_out_one_of_very_many_groups(name):
    frame = simulated(groups=600, size=4)
    tests = [np.flatnonzero(frame.g == group) for group in (0, 1, 2)]
    result = cvkit.cv(fitted(name, frame), folds=cvkit.Folds.from_tests(len(frame), tests))
    fresh = fitted(name, frame.drop(tests[1])).predict(frame.iloc[tests[1]])
    assert_allclose(result.predictions[tests[1]], fresh, rtol=1e-6)


def test_log_scores_compare_count_families_and_deviances_do_not():
    frame = simulated().assign(both=lambda d: d.both + 1)
    fits = {
        name: glmm("both ~ x + (1 | g)", frame, name)
        for name in ("poisson", "negative_binomial", "gamma")
    }
    counts = {name: fits[name] for name in ("poisson", "negative_binomial")}
    assert "Best: negative_binomial" in str(
        cvkit.compare(counts, criterion="log_score", k=3, seed=0)
    )
    with pytest.raises((ValueError, TypeError), match="deviance"):
        cvkit.compare(counts, criterion="deviance")
    for criterion in ("deviance", "log_score"):
        with pytest.raises(ValueError, match=criterion):
            cvkit.compare({name: fits[name] for name in ("poisson", "gamma")}, criterion=criterion)


def test_the_inflation_learns_its_terms_in_each_fold_and_drops_missing_rows():
    frame = simulated()
    frame.loc[5, "z"] = np.nan

    def fitter(rows):
        return glmm("thinned ~ x + (1 | g)", rows, "poisson", zero_inflation="center(z) - 1")

    assert fitter(frame).nobs == len(frame) - 1
    frame = frame.dropna()
    result = cvkit.cv(fitter(frame), k=2, seed=0)
    train, test = frame.iloc[result.folds.train(0)], frame.iloc[result.folds.test(0)]
    assert_allclose(result.predictions[test.index], fitter(train).predict(test), rtol=1e-5)


@pytest.mark.parametrize(
    ("response", "family", "inflation", "message"),
    [
        ("plain", "tweedie", None, "'tweedie' is not supported.*'negative_binomial'"),
        ("size", sm.families.Gamma(), None, "InversePower link is not supported.*'gamma'"),
        ("plain", sm.families.NegativeBinomial(alpha=2), None, "fixes alpha.*'negative_binomial'"),
        ("thinned", "gamma", None, "must be positive"),
        ("size", "gamma", "1", "needs a count"),
        ("plain", "poisson", "(1 | g)", "cannot have random effects"),
        ("plain", "poisson", "plain ~ z", "not a right-hand side"),
        ("plain", "poisson", "0", "has no columns"),
    ],
)
def test_errors(response, family, inflation, message):
    with pytest.raises(ValueError, match=message):
        glmm(f"{response} ~ x + (1 | g)", simulated(), family, zero_inflation=inflation)


@pytest.mark.parametrize(
    ("case", "higher"),
    [("half zeros", -616.0348), ("few extra zeros", -340.9585), ("rival mode", -430.7966)],
)
def test_an_inflated_likelihood_with_two_peaks(case, higher):
    """Each figure is the sweep's reference likelihood at the higher peak, 0.1 or more ahead."""
    rows = pd.read_csv(Path(__file__).with_name("mixed_two_peaks.csv")).query("case == @case")
    fit = glmm("y ~ x + (1 | g)", rows, "poisson", zero_inflation="1")
    assert fit.converged and fit.llf == pytest.approx(higher, abs=1e-3)
