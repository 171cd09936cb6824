"""Every fast path against cold fits of each training frame."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import cvkit
from cvkit_mixed import glmm, lmm
from cvkit_mixed.engine.expansion import Expansion
from cvkit_mixed.engine.polynomial import LocalPolynomial

BINOMIAL, POISSON = sm.families.Binomial(), sm.families.Poisson()
STRUCTURES = ["(1 | g)", "(x | g)", "(x || g)", "(1 | g) + (1 | h)", "(1 | a/g)"]
QUICK = settings(max_examples=12, derandomize=True, deadline=None, database=None)


def simulated(seed, groups=20, sd=1.0, most=12):
    rng = np.random.default_rng(seed)
    g = np.arange(groups).repeat(rng.integers(3, most, groups))
    x, h = rng.normal(size=len(g)), rng.integers(0, 6, len(g))
    intercepts, slopes = sd * rng.normal(size=(2, groups))
    eta = 0.5 * x + intercepts[g] + slopes[g] * x / 2
    return pd.DataFrame({"g": g, "a": g // 3, "h": h, "x": x}).assign(
        y=eta + rng.normal(size=len(g)),
        b=(rng.logistic(size=len(g)) < eta).astype(int),
        c=rng.poisson(np.exp(eta / 2)),
        w=rng.uniform(0.5, 2, len(g)),
    )


def assert_equals_cold_fits(fitter, frame, most=6, atol=2e-6, **options):
    """The reference is the public fitter on a training frame, which shares nothing with the run."""
    result = cvkit.cv(fitter(frame), seed=0, **options)
    assert result.method == "batched refits"
    for split in np.unique(np.linspace(0, len(result.folds) - 1, most).astype(int)):
        train, test = frame.iloc[result.folds.train(split)], frame.iloc[result.folds.test(split)]
        cold = fitter(train).predict(test, random_effects="clusters" not in options)
        assert_allclose(result.predictions[test.index], cold, atol=atol, rtol=atol)
    return result


@QUICK
@given(
    st.integers(0, 10**6),
    st.sampled_from(STRUCTURES),
    st.sampled_from([0, 0.3, 3]),
    st.booleans(),
    st.sampled_from([{"k": 4}, {"clusters": "g"}, {"k": "loo"}]),
)
def test_linear(seed, structure, sd, reml, options):
    def fitter(rows):
        return lmm(f"y ~ x + {structure}", rows, reml, weights="w")

    assert_equals_cold_fits(fitter, simulated(seed, 12, sd), 4, **options)


@QUICK
@given(
    st.integers(0, 10**6),
    st.sampled_from(STRUCTURES),
    st.sampled_from([0, 1]),
    st.sampled_from([("b", BINOMIAL), ("c", POISSON)]),
    st.sampled_from([{"k": 3}, {"clusters": "g", "k": 3}]),
)
def test_generalised(seed, structure, sd, response, options):
    def fitter(rows):
        return glmm(f"{response[0]} ~ x + {structure}", rows, response[1])

    assert_equals_cold_fits(fitter, simulated(seed, sd=sd), **options)


@pytest.mark.parametrize("groups", [10, 80])
@pytest.mark.parametrize(
    "fitter",
    [lambda d: lmm("y ~ x + (1 | g)", d), lambda d: glmm("b ~ x + (1 | g)", d, BINOMIAL)],
    ids=["lmm", "glmm"],
)
def test_a_fold_leaves_the_boundary_that_the_full_fit_is_on(fitter, groups):
    for seed in range(40):
        frame = simulated(seed, groups, sd=0)
        if fitter(frame).random_sd["g"].item() == 0:
            folds = np.arange(len(frame)) % 5
            if max(fitter(frame[folds != j]).random_sd["g"].item() for j in range(5)) > 0.1:
                assert_equals_cold_fits(fitter, frame, folds=folds)
                return
    pytest.fail("no seed gave a full fit on the boundary with a fold off it")


@pytest.mark.parametrize("options", [{"clusters": "g"}, {"k": "loo"}], ids=["clusters", "cases"])
@pytest.mark.parametrize(
    ("fitter", "shortcut"),
    [
        (lambda d: lmm("y ~ x + (x | g)", d), LocalPolynomial),
        (lambda d: glmm("b ~ x + (1 | g)", d, BINOMIAL), Expansion),
    ],
    ids=["lmm", "glmm"],
)
def test_very_many_groups(fitter, shortcut, options, monkeypatch):
    covered, covers = [], shortcut.covers
    monkeypatch.setattr(shortcut, "covers", lambda *a: covered.append(covers(*a)) or covered[-1])
    frame = simulated(1, groups=700, most=7)
    frame.loc[0, "y"] = 25  # so that the first linear fold moves far
    assert_equals_cold_fits(fitter, frame, adjust=False, **options)
    assert np.concatenate(covered).mean() > 0.5


@pytest.mark.parametrize(
    ("fitter", "groups"),
    [
        (lambda d: lmm("y ~ x + (x | g)", d), 60),
        (lambda d: glmm("b ~ x + (1 | g)", d, BINOMIAL), 520),
    ],
    ids=["lmm", "glmm"],
)
def test_all_rows_predictions_of_folds_that_touch_few_groups(fitter, groups):
    frame = simulated(2, groups, most=6)
    fit, tests = fitter(frame), [[0], [7, 8], np.flatnonzero(frame.g == 9), [40], [41, 90]]
    solver = fit.template.solver(frame, False, cvkit.kit.Effects())
    solution = solver.solve(cvkit.Folds.from_tests(len(frame), tests))
    for test, found in zip(tests, solution.predict("mean", slice(0, len(frame))), strict=True):
        assert_allclose(found, fitter(frame.drop(test)).predict(frame), atol=2e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"k": "loo", "weights": "w"},
        {"clusters": "g", "weights": "w"},
        {"folds": [(np.arange(50), np.arange(60, 80)), (np.arange(30, 70), np.arange(5))]},
        {"k": 4, "reps": 2},
    ],
)
@pytest.mark.parametrize("new_groups", ["average", "zero"])
@pytest.mark.parametrize("criterion", ["mse", "log_score"])
def test_adjustment_and_given_splits(options, new_groups, criterion):
    frame = simulated(3, 50, most=5)
    frame.loc[0, "g"] = -1  # a group with one row
    options = options | {"new_groups": new_groups, "criterion": criterion}
    fit = lmm("y ~ x + (1 | g)", frame, offset="w")
    fast, slow = (cvkit.cv(fit, seed=1, method=m, **options) for m in ("auto", "refit"))
    assert fast.value == pytest.approx(slow.value) and fast.adjusted == pytest.approx(slow.adjusted)


def test_a_level_that_only_one_cluster_has():
    frame = simulated(4)
    frame["f"] = np.where(frame.g == 0, "rare", np.where(frame.x > 0, "up", "down"))
    fit = lmm("y ~ f + (1 | g)", frame)
    with pytest.warns(cvkit.CVWarning, match="level of f is absent.*'rare'"):
        result = cvkit.cv(fit, clusters="g")
    train = frame[frame.g > 0]
    seen = lmm("y ~ f + (1 | g)", train).predict(train, random_effects=False)
    assert_allclose(result.predictions[frame.g == 0], seen.mean(), rtol=1e-6)


@pytest.mark.parametrize("formula", ["y ~ cr(x, df=4) - 1 + (1 | g)", "y ~ x + (center(x) || g)"])
def test_terms_are_learned_again_in_every_fold(formula):
    frame = simulated(5)
    result = cvkit.cv(lmm(formula, frame), k=3, seed=0)
    for split, test in enumerate(result.folds):
        cold = lmm(formula, frame.iloc[result.folds.train(split)]).predict(frame.iloc[test])
        assert_allclose(result.predictions.iloc[test], cold, atol=1e-6)


def test_a_cluster_with_wild_responses():
    frame = simulated(6)
    frame.loc[frame.g == 0, "y"] *= 1e7
    assert_equals_cold_fits(lambda rows: lmm("y ~ x + (1 | g)", rows), frame, 1, clusters="g")


def test_separation_in_one_fold_is_named():
    frame = simulated(7)
    frame["rare"] = frame.index < 6
    frame.loc[:5, "b"] = [0, 1, 1, 1, 1, 1]
    with pytest.warns(cvkit.CVWarning, match=r"separation on rare.*fold 0\b"):
        cvkit.cv(glmm("b ~ x + rare + (1 | g)", frame, BINOMIAL), folds=frame.index % 6)


def test_a_fold_left_with_one_group_is_an_error():
    with pytest.raises(cvkit.FoldError, match="g has a single level"):
        cvkit.cv(lmm("y ~ x + (1 | g)", simulated(8, groups=2)), clusters="g")


@pytest.mark.parametrize("options", [{"k": 3}, {"k": 3, "clusters": "g"}])
def test_a_function_that_returns_a_fit(options):
    frame = simulated(9)

    def fitter(rows):
        return glmm("c ~ x + (x | g)", rows, POISSON, exposure="w")

    options = options | {"seed": 1, "criterion": "log_score"}
    through = cvkit.cv(fitter, frame, response="c", **options)
    assert through.value == pytest.approx(cvkit.cv(fitter(frame), **options).value, rel=1e-6)


def test_stepwise_compares_maximum_likelihoods():
    frame = simulated(10)
    result = cvkit.cv(lmm("y ~ x + w + C(h) + (1 | g)", frame), select="stepwise", k=3, seed=0)
    choices = [f"y ~ x + {more}(1 | g)" for more in ("", "w + ", "C(h) + ", "w + C(h) + ")]
    best = lmm(min(choices, key=lambda formula: lmm(formula, frame, reml=False).aic), frame)
    assert dict(result.model.params) == pytest.approx(dict(best.params))
    assert dict(result.model.bse) == pytest.approx(dict(best.bse))
    assert_allclose(result.model.predict(frame), best.predict(frame))


def test_a_random_slope_is_not_transformed_by_halves():
    with pytest.raises(ValueError, match="'w' cannot be transformed"):
        cvkit.cv(
            lmm("y ~ w + (w | g)", simulated(11)), select=cvkit.Transform(["w"], rounded=False)
        )


def test_pickles_reaches_workers_and_changes_nothing():
    frame = simulated(12)
    fit, original = glmm("b ~ np.tanh(x) + (1 | g) + (1 | h)", frame, BINOMIAL), frame.copy()
    params, serial = fit.params.copy(), cvkit.cv(fit, k=4, seed=1)
    copied = pickle.loads(pickle.dumps(fit))
    for method in ("auto", "refit"):
        parallel = cvkit.cv(copied, k=4, seed=1, n_jobs=2, method=method)
        assert_allclose(parallel.predictions, serial.predictions, atol=1e-6)
    assert pickle.loads(pickle.dumps(serial)).value == serial.value
    assert frame.equals(original) and fit.params.equals(params) and serial.model is fit


def test_an_edit_of_the_frame_does_not_reach_the_fit():
    frame = simulated(13)
    fit = lmm("y ~ x + (x | g)", frame)
    before = cvkit.cv(fit, seed=0, method="refit").value
    frame.loc[:, ["x", "y", "g"]] = 1
    assert cvkit.cv(fit, seed=0, method="refit").value == before
