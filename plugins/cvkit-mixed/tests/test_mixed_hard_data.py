"""Likelihoods with two peaks, huge counts, and what a fit takes from its surroundings."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import cvkit
from cvkit_mixed import glmm, lmm
from cvkit_mixed.engine import search

BINOMIAL, POISSON = sm.families.Binomial(), sm.families.Poisson()


def opposite_slopes(seed, groups, noise):
    """The slope is 1 between groups and -1 within them."""
    rng = np.random.default_rng(seed)
    g, within = np.arange(groups).repeat(4), np.tile([-0.6, -0.2, 0.2, 0.6], groups)
    between = np.linspace(-2, 2, groups)[g]
    y = between - within + rng.normal(0, noise, len(g))
    return pd.DataFrame({"g": g, "x": between + within, "y": y})


def highest_peak(frame):
    """The log-likelihood and the slope, by generalised least squares on a fine grid."""
    X, same = sm.add_constant(frame.x.to_numpy()), frame.g.to_numpy()[:, None] == frame.g.to_numpy()
    ratios = np.append(0, np.geomspace(0.01, 1000, 40))
    fits = [sm.GLS(frame.y.to_numpy(), X, np.eye(len(X)) + each * same).fit() for each in ratios]
    best = max(fits, key=lambda fit: fit.llf)
    return best.llf, best.params[1]


@pytest.mark.parametrize("groups", [15, 52])
@pytest.mark.parametrize("library", ["cvkit-mixed", "statsmodels"])
@pytest.mark.filterwarnings("ignore")  # statsmodels itself may stop on the lower peak
def test_each_fold_finds_its_own_highest_peak(groups, library):
    frame = opposite_slopes(1, groups, noise={15: 0.88, 52: 0.7}[groups])
    fit = lmm("y ~ x + (1 | g)", frame, reml=False)
    assert fit.llf >= highest_peak(frame)[0] - 1e-8
    if library == "statsmodels":
        fit = smf.mixedlm("y ~ x", frame, groups="g").fit(reml=False)
    result = cvkit.cv(fit, k=6, clusters="g", seed=0)
    slopes = [highest_peak(frame.iloc[result.folds.train(fold)])[1] for fold in range(6)]
    assert min(slopes) < 0 < max(slopes)
    assert_allclose(result.fold_coefficients["x"], slopes, atol=0.05)


def test_a_fold_without_the_one_cluster_that_rules_out_the_other_peak():
    frame = opposite_slopes(2, 60, noise=1.0)
    far = pd.DataFrame({"g": 60, "x": [-30.0, -10, 10, 30], "y": [30.0, 10, -10, -30]})
    fit = lmm("y ~ x + (1 | g)", pd.concat([frame, far], ignore_index=True), reml=False)
    slope = cvkit.cv(fit, clusters="g").fold_coefficients["x"].iloc[-1]
    assert fit.params["x"] < 0 < slope
    assert slope == pytest.approx(highest_peak(frame)[1], abs=0.05)


def test_a_search_that_stops_early_is_not_called_converged(monkeypatch):
    def stays_put(evaluate, start, tolerance):
        found = descend(evaluate, start, tolerance)
        return found._replace(parameters=found.parameters + 0.01)

    descend = search.descend
    monkeypatch.setattr(search, "descend", stays_put)
    with pytest.warns(cvkit.CVWarning, match="did not converge"):
        assert not lmm("y ~ x + (1 | g)", opposite_slopes(3, 20, noise=0.2)).converged


@pytest.mark.parametrize("level", [1e4, 1e6, 1e8])
def test_huge_counts_give_the_slope_within_groups(level):
    rng = np.random.default_rng(4)
    g, x = np.arange(40).repeat(3), rng.lognormal(size=120)
    eta = np.minimum(x / 2, 3) + 2 * rng.normal(size=40)[g] + 5 * (g == 0)
    frame = pd.DataFrame({"g": g, "x": x, "y": rng.poisson(level * np.exp(eta - 6))})
    fit = glmm("y ~ x + (1 | g)", frame, POISSON)
    within = smf.glm("y ~ x + C(g)", frame, family=POISSON).fit()
    assert fit.converged and fit.params["x"] == pytest.approx(within.params["x"], rel=1e-3)
    assert np.isfinite(cvkit.cv(fit, k=4, seed=0).predictions).all()


@pytest.fixture
def tame():
    rng = np.random.default_rng(5)
    g, x, m = np.arange(60).repeat(6), rng.normal(size=360), rng.integers(2, 9, 360)
    eta = x / 2 + rng.normal(0, 0.8, 60)[g] + rng.normal(0, 0.5, 60)[g] * x
    columns = {"g": g, "a": g // 4, "h": rng.integers(0, 8, 360), "x": x, "m": m}
    return pd.DataFrame(columns).assign(
        y=eta + rng.normal(size=360) / np.sqrt(m),
        count=rng.poisson(m * np.exp(eta)),
        successes=rng.binomial(m, special.expit(eta)),
    )


@pytest.mark.parametrize("random", ["(1 | g)", "(x | g)", "(1 | g) + (1 | h)", "(1 | a/g)"])
@pytest.mark.parametrize("options", [{"k": 3}, {"clusters": "g", "k": 5}])
def test_tame_data_needs_no_refits(tame, random, options):
    for fit in (lmm(f"y ~ x + {random}", tame), glmm(f"count ~ x + {random}", tame, POISSON)):
        summary = str(cvkit.cv(fit, seed=0, **options))
        assert "batched refits" in summary and "refitted" not in summary


def test_tame_folds_are_spared_the_scan(tame, monkeypatch):
    fit = lmm("y ~ x + (1 | g)", tame)
    monkeypatch.delattr(search.Scan, "of")
    assert "refitted" not in str(cvkit.cv(fit, clusters="g"))


NODES, NODE_WEIGHTS = np.linspace(-8, 8, 4001), stats.norm.pdf(np.linspace(-8, 8, 4001)) / 250
DENSITIES = {
    "normal": (
        lambda d: lmm("y ~ x + (1 | g)", d, weights="m"),
        lambda d, eta, fit: stats.norm.pdf(d.y.values, eta, np.sqrt(fit.scale / d.m.values)),
    ),
    "counts": (
        lambda d: glmm("count ~ x + (1 | g)", d, POISSON, exposure="m"),
        lambda d, eta, fit: stats.poisson.pmf(d["count"].values, np.exp(eta)),
    ),
    "rates": (
        lambda d: glmm("I(count / m) ~ x + (1 | g)", d, POISSON, weights="m"),
        lambda d, eta, fit: stats.poisson.pmf(d["count"].values, d.m.values * np.exp(eta)),
    ),
    "proportions": (
        lambda d: glmm("I(successes / m) ~ x + (1 | g)", d, BINOMIAL, weights="m"),
        lambda d, eta, fit: stats.binom.pmf(d.successes.values, d.m.values, special.expit(eta)),
    ),
    "probit": (
        lambda d: glmm(
            "successes + I(m - successes) ~ x + (1 | g)",
            d,
            sm.families.Binomial(sm.families.links.Probit()),
        ),
        lambda d, eta, fit: stats.binom.pmf(d.successes.values, d.m.values, stats.norm.cdf(eta)),
    ),
}


@pytest.mark.parametrize("name", DENSITIES)
@pytest.mark.parametrize("new_groups", ["zero", "average"])
def test_log_score_is_scipys_density(tame, name, new_groups):
    (fitter, density), held = DENSITIES[name], (tame.g % 2 == 0).to_numpy()
    options = {"clusters": "g", "criterion": "log_score", "new_groups": new_groups}
    losses = cvkit.cv(fitter(tame), folds=held * 1, **options).losses[held]
    fit = fitter(tame[~held])
    eta = fit.predict(tame[held], random_effects=False, which="linear").to_numpy()
    sd = fit.random_sd["g"].item() * (new_groups == "average")
    expected = NODE_WEIGHTS @ density(tame[held], eta + sd * NODES[:, None], fit)
    assert_allclose(losses, -np.log(expected), rtol=1e-5, atol=1e-5)


def test_rates_have_the_likelihood_of_their_counts(tame):
    rates, counts = DENSITIES["rates"][0](tame), DENSITIES["counts"][0](tame)
    assert rates.llf == pytest.approx(counts.llf)
    deviances = [cvkit.cv(fit, k=3, seed=0, criterion="deviance").value for fit in (rates, counts)]
    assert deviances[0] == pytest.approx(deviances[1])


@pytest.mark.parametrize("formula", ["y ~ x + (center(x) || g)", "y ~ x + (x | g)"])
def test_a_function_that_returns_a_fit_with_slopes(tame, formula):
    through = cvkit.cv(lambda rows: lmm(formula, rows), tame, response="y", k=3, seed=0)
    for fold, test in enumerate(through.folds):
        fresh = lmm(formula, tame.iloc[through.folds.train(fold)])
        assert_allclose(through.predictions.iloc[test], fresh.predict(tame.iloc[test]))


def test_variance_parameters_count_towards_simplicity(tame):
    structures = {"(1 | g)": 3, "(x || g)": 4, "(x | g)": 5, "(1 | a/g)": 4}
    for random, count in structures.items():
        template = lmm(f"y ~ x + {random}", tame).template
        assert template.info(None).n_parameters == template.full.estimates().n_parameters == count


@pytest.mark.parametrize(
    "formula", ["y ~ dose + (1 | g)", "y ~ x + (dose | g)", "np.abs(dose) ~ x + (1 | g)"]
)
def test_a_column_is_not_taken_from_a_distant_caller(tame, formula):
    def analyse():
        return lmm(formula, tame)

    dose = tame.x.to_numpy() ** 2  # noqa: F841
    with pytest.raises(ValueError, match="dose"):
        analyse()
