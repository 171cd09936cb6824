"""PQL in other shapes: against MASS, against cold fits, and on bad input."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats

import cvkit
from cvkit.testing import check_model
from cvkit_glmm_pql import AR1, glmm_pql, problem

HERE = Path(__file__).parent
ROWS = pd.read_csv(HERE / "pql_rows.csv")  # shuffled, and with gaps in time
MASS = json.loads((HERE / "pql_mass.json").read_text())  # from pql_mass.R
BINOMIAL, POISSON = sm.families.Binomial(), sm.families.Poisson()
PROBIT = sm.families.Binomial(sm.families.links.Probit())
MODELS = {
    "slopes": lambda d: glmm_pql("c ~ x + (x | g)", d, POISSON),
    "nested": lambda d: glmm_pql("s + I(m - s) ~ x + (1 | a/g)", d, PROBIT),
    "exposure": lambda d: glmm_pql("c ~ x + (1 | g)", d, POISSON, exposure="m"),
    "gaps": lambda d: glmm_pql("I(s / m) ~ x + (1 | g)", d, BINOMIAL, AR1("t"), weights="m"),
    "nested_gaps": lambda d: glmm_pql("c ~ x + (1 | a/g)", d, POISSON, AR1("t")),
    "slopes_gaps": lambda d: glmm_pql("c ~ x + (x | g)", d, POISSON, AR1("t")),
}


@pytest.mark.parametrize("name", MODELS)
def test_matches_mass(name):
    fit = MODELS[name](ROWS)
    found = [*fit.params, *fit.bse, fit.residual_sd, getattr(fit, "ar1", 0)]
    assert found == pytest.approx(MASS[name], rel=1e-4)


@pytest.mark.parametrize("name", ["slopes", "nested", "gaps"])
def test_promises(name):
    check_model(MODELS[name](ROWS))


@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6), st.sampled_from(sorted(MODELS)), st.sampled_from([None, "g"]))
def test_fast_path_equals_cold_fits(seed, name, clusters):
    rows = ROWS.sample(frac=0.8, random_state=seed)
    result = cvkit.cv(MODELS[name](rows), k=3, clusters=clusters, seed=seed)
    assert result.method == "batched refits"
    for fold, test in enumerate(result.folds):
        cold = MODELS[name](rows.iloc[result.folds.train(fold)])
        want = cold.predict(rows.iloc[test], random_effects=clusters is None)
        assert list(result.predictions.iloc[test]) == pytest.approx(list(want), rel=1e-5)


def test_times_two_steps_apart_give_the_root_of_phi():
    once, twice = MODELS["gaps"](ROWS), MODELS["gaps"](ROWS.assign(t=2 * ROWS.t))
    assert twice.ar1**2 == pytest.approx(once.ar1, rel=1e-5)
    assert list(twice.params) == pytest.approx(list(once.params), rel=1e-5)


@pytest.mark.parametrize("step", [7, 365])
@pytest.mark.parametrize("sign", [1, -1])
def test_an_odd_unit_of_time_changes_only_phi(step, sign):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(20, 9))
    rows = pd.DataFrame({"g": np.arange(160) // 8, "t": np.arange(160) % 8})
    rows["c"] = rng.poisson(np.exp(3 + (noise[:, 1:] + sign * noise[:, :-1]).ravel() / 4))
    once, spread = (
        glmm_pql("c ~ 1 + (1 | g)", rows.assign(t=unit * rows.t), POISSON, AR1("t"))
        for unit in (1, step)
    )
    assert sign * once.ar1 > 0.2
    assert spread.ar1**step == pytest.approx(once.ar1, rel=1e-5)
    assert list(spread.fittedvalues) == pytest.approx(list(once.fittedvalues), rel=1e-5)


@pytest.mark.parametrize(
    ("times", "message"),
    [(pd.to_datetime(ROWS.t, unit="D"), "what its unit is"), (ROWS.t * 1e19, r"up to 1e\+15")],
)
def test_times_that_cannot_be_counted(times, message):
    with pytest.raises(ValueError, match=message):
        glmm_pql("c ~ x + (1 | g)", ROWS.assign(t=times), POISSON, AR1("t"))


def test_running_out_of_iterations_is_noted(monkeypatch):
    monkeypatch.setattr(problem, "MOST_ITERATIONS", 1)
    with pytest.warns(cvkit.CVWarning, match="still changing"):
        fit = MODELS["slopes"](ROWS)
    with pytest.warns(cvkit.CVWarning, match=r"still changing.*folds 0, 1"):
        cvkit.cv(fit, k=2)


def test_pickles_and_reaches_workers():
    fit = MODELS["gaps"](ROWS)
    again = pickle.loads(pickle.dumps(fit))
    assert again.summary() == fit.summary() and "ar1 = " in fit.summary()
    values = [
        cvkit.cv(fit, k=2, seed=1, criterion="log_score").value,
        cvkit.cv(again, k=2, seed=1, criterion="log_score", method="refit", n_jobs=2).value,
    ]
    assert values[0] == pytest.approx(values[1], rel=1e-6)


@pytest.mark.parametrize(
    ("random", "correlation", "message"),
    [
        ("(1 | g)", lambda: "t", "not a correlation structure"),
        ("(1 | g)", lambda: AR1(np.arange(3)), "name of the column"),
        ("(1 | g)", lambda: AR1("tt"), "'tt', which is not a column"),
        ("(1 | g)", lambda: AR1("x"), "counts whole steps"),
        ("(1 | a)", lambda: AR1("t"), "occurs twice in one level of a"),
        ("(1 | g) + (1 | m)", lambda: AR1("t"), "m is crossed with g"),
    ],
)
def test_bad_correlations(random, correlation, message):
    with pytest.raises((TypeError, ValueError), match=message):
        glmm_pql(f"c ~ x + {random}", ROWS, POISSON, correlation())


def test_stepwise_is_refused():
    with pytest.raises(ValueError, match="PQL has no likelihood"):
        cvkit.cv(MODELS["slopes"](ROWS), select="stepwise")


@pytest.mark.parametrize("name", MODELS)
def test_tame_data_needs_no_refits(name):
    summary = str(cvkit.cv(MODELS[name](ROWS), k=4, seed=0))
    assert "batched refits" in summary and "refitted" not in summary


def test_log_score_is_scipys_density():
    held = (ROWS.g % 2 == 0).to_numpy()
    options = {"clusters": "g", "criterion": "log_score", "new_groups": "zero"}
    losses = cvkit.cv(MODELS["exposure"](ROWS), folds=held * 1, **options).losses[held]
    mean = MODELS["exposure"](ROWS[~held]).predict(ROWS[held], new_groups="zero")
    assert list(losses) == pytest.approx(-stats.poisson.logpmf(ROWS.c[held], mean), rel=1e-5)


def test_the_serial_correlation_counts_as_a_parameter():
    assert MODELS["gaps"](ROWS).template.info(None).n_parameters == 4


def large_counts(seed):
    """One group's counts are about 150 times the others', so the first step overshoots it."""
    rng = np.random.default_rng(seed)
    groups = int(rng.choice([6, 12, 30]))
    g = np.arange(groups).repeat(rng.choice([1, 3, 6], groups))
    x, effects = rng.lognormal(0, 1, len(g)), rng.normal(size=groups) * rng.choice([0.5, 2])
    effects[0] += 5
    y = rng.poisson(np.exp(np.minimum(x / 2 + effects[g], 8) + 6))
    return pd.DataFrame({"y": y, "x": x, "g": g})


@pytest.mark.filterwarnings("ignore:PQL's linear predictor was still changing")
@pytest.mark.parametrize(
    ("seed", "mass"), [(3, [7.252839, 0.4997939]), (24, [7.038971, 0.4961937])]
)
def test_large_counts_at_the_iteration_limit(seed, mass):
    def fitter(rows):
        return glmm_pql("y ~ x + (1 | g)", rows, POISSON)

    rows = large_counts(seed)
    fit = fitter(rows)
    assert fit.iterations == 10 and list(fit.params) == pytest.approx(mass, rel=1e-4)
    result = cvkit.cv(fit, k=3, seed=1)
    for fold, found in enumerate(result.fold_coefficients.to_numpy()):
        assert found == pytest.approx(list(fitter(rows.iloc[result.folds.train(fold)]).params))


@pytest.mark.parametrize("phi", [-0.75, 0.75])
def test_the_sign_of_phi_is_found_with_no_gap_of_one_step(phi):
    rng = np.random.default_rng(0)
    g, t = np.arange(400) // 10, np.cumsum(rng.choice([2, 3], 400))
    noise = signal.lfilter([1], [1, -phi], rng.normal(size=t[-1] + 1))[t]
    rows = pd.DataFrame({"g": g, "t": t, "c": rng.poisson(np.exp(5 + noise / 6))})
    assert glmm_pql("c ~ 1 + (1 | g)", rows, POISSON, AR1("t")).ar1 == pytest.approx(phi, abs=0.1)


@pytest.mark.filterwarnings("error")
def test_a_path_that_runs_off_is_followed_in_short_steps(monkeypatch):
    """The first step overshoots one huge rate by over a thousand on the scale of the link."""
    rows = pd.DataFrame({"g": np.arange(60) // 3, "c": np.arange(60) % 4 + 1, "t": 1.0})
    rows.loc[:2, ["c", "t"]] = [[100, 0.001], [101, 0.001], [99, 0.001]]
    fit = glmm_pql("c ~ 1 + (1 | g)", rows, POISSON, exposure="t")
    assert "shorter steps" in fit.summary()
    # At PQL's fixed point, each level's residuals balance the shrinkage of its effect.
    effects = fit.random_effects["g"].Intercept * fit.scale / fit.cov_re["g"].iloc[0, 0]
    assert list(fit.resid.groupby(rows.g).sum()) == pytest.approx(list(effects), abs=0.01)
    monkeypatch.setattr(problem, "_MOST_DAMPED", 1)
    with pytest.raises(ValueError, match="PQL diverged: a linear predictor reached"):
        glmm_pql("c ~ 1 + (1 | g)", rows, POISSON, exposure="t")
