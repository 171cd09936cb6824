"""The criteria, against their definitions."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from numpy.testing import assert_allclose
from statsmodels.duration.survfunc import SurvfuncRight

import cvkit
from cvkit_survival import at_horizon, concordance, likelihoods
from cvkit_survival.horizon_response import censoring_weights
from cvkit_survival.response import SurvivalResponse

seeds = given(st.integers(0, 2**32 - 1))
quick = settings(max_examples=40, deadline=None, derandomize=True)


def tied_rows(seed, n=40):
    rng = np.random.default_rng(seed)
    t = rng.integers(1, 8, n).astype(float)
    entry = np.floor(t * rng.random(n)) * rng.integers(2)
    columns = {"t": t, "e": rng.integers(0, 2, n), "entry": entry, "s": rng.integers(0, 2, n)}
    return pd.DataFrame(columns | {"x": rng.integers(0, 6, n) - t / 4, "w": rng.integers(0, 4, n)})


def table(d, efron=True):
    return SurvivalResponse.of(d.t, d.e, d.entry, d.s.to_numpy(), efron=efron).values


@quick
@seeds
def test_c_index_counts_every_pair(seed):
    d = tied_rows(seed)
    t, e, entry, s, x, w = (d[name].to_numpy(float) for name in d)
    folds = np.arange(len(d)) % 2
    outlives = (t > t[:, None]) | ((t == t[:, None]) & (e == 0))
    together = (s == s[:, None]) & (folds == folds[:, None])
    pairs = (e[:, None] > 0) & outlives & (entry < t[:, None]) & together
    assume(w @ pairs @ w)
    right = pairs * (np.sign(x[:, None] - x) + 1) / 2
    value = concordance.c_index(table(d), x, w, folds)
    assert value == pytest.approx(w @ right @ w / (w @ pairs @ w))
    excess = right - value * pairs
    expected = (excess + excess.T) @ w * w.sum() / (w @ pairs @ w)
    influence = concordance.c_index_influence(table(d), x, w, folds, value)
    assert_allclose(influence, expected, atol=1e-10)


@quick
@seeds
@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_counts_are_repeated_rows_to_phreg(ties, seed):
    d = tied_rows(seed)
    copies = d.loc[d.index.repeat(d.w)]
    fit = smf.phreg("t ~ x", copies, "e", copies.entry + 0.5, "s", ties=ties).fit()
    assume(abs(fit.params[0]) < 3)
    y, x, w = table(d, ties == "efron"), d.x.to_numpy(), d.w.to_numpy(float)
    expected = -fit.model.loglike(np.ones(1)) / copies.e.sum()
    one_fold = np.zeros(len(y), dtype=int)
    assert likelihoods.partial_likelihood(y, x, w, one_fold) == pytest.approx(expected)
    slope = likelihoods.slope_batch(y, x[None], w[None, None]).item()
    assert slope == pytest.approx(fit.params[0], abs=1e-7)


def test_the_slope_has_the_robust_standard_error():
    d = tied_rows(1, 200).assign(t=lambda d: d.t + np.linspace(0, 0.5, 200))
    fit = smf.phreg("t ~ x", d, "e").fit(groups=np.arange(200))
    result = cvkit.validate(
        lambda rows: rows.x, d, response=("t", "e"), criterion="calibration_slope"
    )
    x, slope, step = d.x.to_numpy(), result.value, 1e-5
    y, zero = table(d.assign(entry=0, s=0), efron=False), np.zeros(200, int)
    moves = [
        (likelihoods.calibration_slope(y, x, 1 + step * own, zero) - slope) / step
        for own in np.eye(200)
    ]
    assert slope == pytest.approx(fit.params[0])
    assert result.se == pytest.approx(np.linalg.norm(moves) * np.sqrt(200 / 199), rel=1e-3)


def test_a_perfect_order_has_no_slope():
    d = pd.DataFrame({"t": np.arange(1.0, 21), "e": 1})
    y, ones, zero = SurvivalResponse.of(d.t, d.e).values, np.ones(20), np.zeros(20, int)
    with pytest.raises(ValueError, match="vary"):
        likelihoods.calibration_slope(y, ones, ones, zero)
    assert likelihoods.slope_batch(y, -d.t.to_numpy()[None], ones[None, None]).item() == np.inf


@quick
@seeds
def test_weights_give_the_kaplan_meier_risk(seed):
    d = tied_rows(seed)
    horizon, curve = min(seed % 7 + 1, d.t.max()), SurvfuncRight(d.t, d.e)
    weights = censoring_weights(d.t.to_numpy(), d.e.to_numpy(), horizon)
    survival = np.r_[1, curve.surv_prob][curve.surv_times.searchsorted(horizon, "right")]
    assert weights.mean() == pytest.approx(1)
    assert np.mean(weights * d.e * (d.t <= horizon)) == pytest.approx(1 - survival)


def test_curves_allow_for_censoring():
    d = tied_rows(0, 300)
    result = cvkit.cv(at_horizon(smf.phreg("t ~ x", d, "e").fit(), 4), criterion="oe_ratio", seed=1)
    curve = SurvfuncRight(d.t, d.e)
    risk = 1 - curve.surv_prob[curve.surv_times <= 4][-1]
    assert len(result.predictions) == len(d)
    assert result.value == pytest.approx(risk / result.predictions.mean())
    assert result.calibration(1)["observed"].item() == pytest.approx(risk)
    assert result.decision_curve([0.2])["all"].item() == pytest.approx(risk - (1 - risk) / 4)
    for name in ("calibration", "decision"):
        assert result.plot(name).lines
    pyplot.close("all")


def test_loading_the_plugin_does_not_load_numba():
    code = "import sys, cvkit; cvkit.plugins(); assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
