"""Thinly crossed factors, which the sparse factorisation serves."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import splu

import cvkit
from cvkit_mixed import glmm, lmm
from cvkit_mixed.engine import design, factorisers, kernels


def thinly_crossed(levels, seed=0):
    """Each level of ``a`` meets four of the nearby levels of ``b``."""
    rng = np.random.default_rng(seed)
    a = np.arange(levels).repeat(4)
    b = (a + rng.integers(0, 6, len(a))) % levels
    x, z = rng.normal(size=(2, len(a)))
    first, second, slopes = rng.normal(size=(3, levels))
    eta = x / 2 + first[a] + second[b] / 2 + slopes[b] * z / 2
    frame = pd.DataFrame({"a": a, "b": b, "h": a % 5, "x": x, "z": z})
    return frame.assign(y=eta + rng.normal(size=len(a)), c=rng.poisson(np.exp(1 + eta / 2)))


FITTERS = {
    "intercepts": lambda rows: lmm("y ~ x + (1 | a) + (1 | b) + (1 | h)", rows),
    "slopes": lambda rows: lmm("y ~ x + (1 | a) + (z | b)", rows, reml=False),
    "counts": lambda rows: glmm("c ~ x + (1 | a) + (z || b)", rows, "poisson"),
}


@pytest.mark.parametrize("name", FITTERS)
def test_sparse_and_dense_factorisations_agree(name, monkeypatch):
    frame, found = thinly_crossed(60), []
    for cells in (design._MOST_DENSE_CELLS, 0):
        monkeypatch.setattr(design, "_MOST_DENSE_CELLS", cells)
        fit = FITTERS[name](frame)
        assert (fit._problem.design.crossing is not None) == (cells == 0)
        result = cvkit.cv(fit, criterion="log_score", k=2, seed=1)
        found.append([fit.llf, result.value, *fit.bse, *fit.fittedvalues])
    assert_allclose(*found, atol=1e-5)


@pytest.mark.parametrize(
    "formula", ["c ~ x + (1 | a) + (z | b)", "c ~ x + (1 | a) + (1 | b) + (1 | h)"]
)
@pytest.mark.parametrize("levels", [40, 110])
def test_a_dense_remainder_agrees_with_the_bins(formula, levels, monkeypatch):
    """The more levels, the thinner the crossing, and the more rows are eliminated with fill."""
    frame, found = thinly_crossed(250), []
    frame["b"] = np.random.default_rng(0).integers(0, levels, len(frame))
    frame["c"] *= 1 + frame.b % 3
    for size in (design._SMALL_BIN, 0):
        monkeypatch.setattr(design, "_SMALL_BIN", size)
        fits = lmm(formula, frame), glmm(formula, frame, "poisson")
        found.append([value for fit in fits for value in (fit.llf, *fit.fittedvalues)])
    assert isinstance(fits[0]._problem.design.factoriser, factorisers.DenseRemainder)
    assert_allclose(*found, atol=1e-5)


def test_two_factors_of_twenty_thousand_levels():
    """The reference is the likelihood's definition, with SuperLU for the algebra."""
    frame = thinly_crossed(20_000)
    fit, n = lmm("y ~ x + (1 | a) + (1 | b)", frame, reml=False), len(frame)
    indicators = [sparse.csc_array((np.ones(n), (np.arange(n), frame[g]))) for g in "ab"]
    residuals = (frame.y - fit.params.Intercept - fit.params.x * frame.x).to_numpy()

    def log_likelihood(deviations):
        Z = sparse.hstack([sd * each for sd, each in zip(deviations, indicators, strict=True)])
        factors = splu(sparse.csc_array(Z.T @ Z + sparse.eye(Z.shape[1])))
        squares = residuals @ (residuals - Z @ factors.solve(Z.T @ residuals))
        determinant = np.log(abs(factors.U.diagonal())).sum()
        return -(determinant + n * (1 + np.log(2 * np.pi * squares / n))) / 2

    best = np.array([fit.random_sd[g].iloc[0] for g in "ab"]) / fit.residual_sd
    assert fit.llf == pytest.approx(log_likelihood(best), rel=1e-10)
    for step in 1e-3 * np.vstack([np.eye(2), -np.eye(2)]):
        assert log_likelihood(best + step) < fit.llf


def test_folds_of_a_pickled_fit_equal_fresh_fits():
    frame, fitter = thinly_crossed(400), FITTERS["intercepts"]
    fit = pickle.loads(pickle.dumps(fitter(frame)))
    assert fit._problem.design.crossing is not None
    result = cvkit.cv(fit, k=5, seed=1)
    train, test = (frame.iloc[rows] for rows in (result.folds.train(0), result.folds.test(0)))
    assert_allclose(result.predictions[test.index], fitter(train).predict(test), atol=1e-5)


def test_the_limit_on_fill_tells_thin_crossing_from_random(monkeypatch):
    monkeypatch.setattr(design, "_MOST_DENSE_CELLS", 0)
    monkeypatch.setattr(factorisers, "MOST_FILL", 30_000)
    frame = thinly_crossed(1000)
    assert FITTERS["intercepts"](frame).converged
    frame["b"] = np.random.default_rng(0).permutation(frame.b)
    with pytest.raises(ValueError, match=r"a \(1,000 levels\).*more than 30,000 entries"):
        FITTERS["intercepts"](frame)


def test_fill_is_that_of_a_dense_factorisation():
    edges = np.random.default_rng(0).random((60, 60)) < 0.03
    matrix = 60 * np.eye(60) - (edges | edges.T)  # with no positive entry, nothing cancels
    pattern = sparse.csr_array(matrix)
    counts = kernels.fill_of_rows(pattern.indptr, pattern.indices, 10**6)
    assert list(counts) == list(np.count_nonzero(np.linalg.cholesky(matrix), axis=1) - 1)
