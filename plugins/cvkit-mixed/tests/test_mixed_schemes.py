"""Bootstraps, rolling origins, new rows and quantiles, against plain loops and definitions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import cvkit
from cvkit_mixed import glmm, lmm

BINOMIAL, POISSON = sm.families.Binomial(), sm.families.Poisson()
FITTERS = {
    "y": lambda rows: lmm("y ~ x + (1 | g) + (1 | t)", rows),
    "c": lambda rows: glmm("c ~ x + (1 | g)", rows, POISSON, offset="o", exposure="e"),
}


def panel(seed=0, groups=14, level=0.5):
    rng = np.random.default_rng(seed)
    g, t = np.divmod(np.arange(groups * 6), 6)
    x, z, o = rng.normal(size=(3, len(g)))
    e, n = rng.uniform(1, 3, len(g)), rng.integers(2, 30, len(g))
    eta = 0.5 * x + 0.8 * rng.normal(size=groups)[g]
    s = rng.binomial(n, special.expit(eta))
    frame = pd.DataFrame({"g": g, "t": t, "x": x, "z": z, "o": o / 4, "e": e, "n": n, "s": s})
    y = eta + np.sin(t) + rng.normal(size=len(g))
    return frame.assign(y=y, c=rng.poisson(e * np.exp(level + eta + o / 4)), f=n - s, p=s / n)


def optimism_by_loop(result, frame, fitter, response, by_clusters):
    gaps = []
    for split in range(len(result.folds)):
        rows = frame.iloc[result.folds.train(split)]
        if by_clusters:
            rows = rows.assign(g=rows.g + 1000 * rows.groupby(level=0).cumcount().to_numpy())
        fit = fitter(rows := rows.reset_index(drop=True))
        own, whole = (
            np.mean((each[response] - fit.predict(each, random_effects=not by_clusters)) ** 2)
            for each in (rows, frame)
        )
        gaps.append(own - whole)
    return np.mean(gaps)


@pytest.mark.parametrize("clusters", ["g", None])
@pytest.mark.parametrize("response", FITTERS)
def test_bootstrap_counts_a_cluster_drawn_twice_as_two(response, clusters):
    frame, fitter = panel(), FITTERS[response]
    result = cvkit.cv(fitter(frame), folds=cvkit.Bootstrap(4), clusters=clusters, seed=1)
    expected = optimism_by_loop(result, frame, fitter, response, clusters is not None)
    assert result.optimism == pytest.approx(expected, rel=1e-5)


@pytest.mark.filterwarnings("ignore")
def test_bootstrap_of_a_mixedlm():
    frame = panel().drop(index=[0, 1, 2, 8, 9, 20]).reset_index(drop=True)
    fit = smf.mixedlm("y ~ x", frame, groups="g").fit()
    result = cvkit.cv(fit, folds=cvkit.Bootstrap(4), clusters="g", seed=1)
    expected = optimism_by_loop(result, frame, lambda d: lmm("y ~ x + (1 | g)", d), "y", True)
    assert result.optimism == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("response", FITTERS)
def test_rolling_origins_on_a_panel(response):
    frame, fitter = panel(), FITTERS[response]
    result = cvkit.cv(fitter(frame), folds=cvkit.Rolling("t", initial=3))
    for period in (3, 4, 5):
        expected = fitter(frame[frame.t < period]).predict(frame[frame.t == period])
        assert_allclose(result.predictions[expected.index], expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("named", [True, False])
def test_validate_applies_an_offset_and_an_exposure_once(named):
    frame, new = panel(), panel(1, groups=20)
    given = {"offset": "o", "exposure": "e" if named else frame.e.to_numpy()}
    fit = glmm("c ~ x + (1 | g)", frame, POISSON, **given)
    effects = fit.random_effects["g"].Intercept.reindex(new.g).to_numpy()
    effects = np.nan_to_num(effects, nan=fit.cov_re["g"].iloc[0, 0] / 2)
    mean = new.e * np.exp(fit.params.Intercept + fit.params.x * new.x + new.o + effects)
    assert cvkit.validate(fit, new).value == pytest.approx(np.mean((new.c - mean) ** 2))


@pytest.mark.parametrize(
    ("response", "weights"), [("p", "n"), ("s + f", None), ("cbind(s, f)", None)]
)
def test_validate_reads_the_trials_of_new_rows(response, weights):
    new = panel(1)
    fit = glmm(f"{response} ~ x + (1 | g)", panel(), BINOMIAL, weights=weights)
    expected = -stats.binom.logpmf(new.s, new.n, fit.predict(new)).mean()
    assert cvkit.validate(fit, new, criterion="log_score").value == pytest.approx(expected)


def test_validate_leaves_out_rows_that_lack_a_random_slope():
    fit, new = lmm("y ~ x + (z | g)", panel()), panel(1)
    new.loc[3, "z"] = np.nan
    expected = ((new.y - fit.predict(new.drop(3))) ** 2).mean()
    assert cvkit.validate(fit, new).value == pytest.approx(expected)


@pytest.mark.parametrize("response", FITTERS)
def test_a_selected_model_can_be_cross_validated(response):
    frame = panel()
    fitter = lmm if response == "y" else lambda *given: glmm(*given, POISSON)
    chosen = cvkit.cv(fitter(f"{response} ~ x + z + (1 | g)", frame), select="stepwise", k=2).model
    expected = cvkit.cv(fitter(chosen.formula, frame), seed=1).value
    assert cvkit.cv(chosen, seed=1).value == pytest.approx(expected)


def pinball(y, quantile, q):
    return np.mean(np.maximum(q * (y - quantile), (q - 1) * (y - quantile)))


@pytest.mark.parametrize("q", [0.05, 0.5, 0.9])
@pytest.mark.parametrize("level", [-1, 1, 4, None])
def test_quantiles_of_a_new_group(level, q):
    """The reference adds up the conditional cdf over a fine grid of effects."""
    frame, new = panel(level=level or 0), panel(1, 1, level or 0).assign(g=99)
    family, y = (BINOMIAL, "p") if level is None else (POISSON, "c")
    fit = glmm(f"{y} ~ x + (1 | g)", frame, family, weights="n" if level is None else None)
    nodes = np.linspace(-7, 7, 1401)
    found = []
    for eta, n in zip(fit.predict(new, which="linear"), new.n, strict=True):
        eta = eta + fit.random_sd["g"].iloc[0] * nodes
        given = stats.binom(n, special.expit(eta)) if level is None else stats.poisson(np.exp(eta))
        low, high = -1, 4096
        while high - low > 1:
            middle = (low + high) // 2
            reached = given.cdf(middle) @ special.softmax(-(nodes**2) / 2) >= q
            low, high = (low, middle) if reached else (middle, high)
        found.append(high / n if level is None else high)
    value = cvkit.validate(fit, new, criterion=f"pinball@{q}").value
    assert value == pytest.approx(pinball(new[y], np.array(found), q))


def test_normal_quantiles_of_a_new_group():
    fit, new = lmm("y ~ x + (1 | g)", panel()), panel(1).assign(g=99)
    deviation = np.sqrt(fit.scale + fit.cov_re["g"].iloc[0, 0])
    expected = pinball(new.y, stats.norm.ppf(0.8, fit.predict(new), deviation), 0.8)
    assert cvkit.validate(fit, new, criterion="pinball@0.8").value == pytest.approx(expected)


@pytest.mark.parametrize("clusters", ["g", None])
@pytest.mark.parametrize("response", FITTERS)
def test_quantiles_on_the_fast_path(response, clusters):
    fit = FITTERS[response](panel())
    for criterion in ("pinball@0.8", "coverage@0.7"):
        options = {"criterion": criterion, "k": 3, "seed": 1, "clusters": clusters}
        fast, slow = (cvkit.cv(fit, method=each, **options) for each in ("auto", "refit"))
        assert fast.method == "batched refits"
        assert fast.value == pytest.approx(slow.value, rel=1e-5)
