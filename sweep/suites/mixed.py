"""Mixed models' fits and folds, against a global search of the likelihood."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats
from statsmodels.genmod.families import links

import cvkit
from cvkit.kit import Array
from cvkit_glmm_pql import AR1, glmm_pql
from cvkit_mixed import glmm, lmm
from sweep.harness import NoReference
from sweep.mixed_data import Generator, clustered, discrete, normal, series
from sweep.mixed_likelihoods import LINKS, Likelihood
from sweep.mixed_reference import (
    STRUCTURES,
    LogLinked,
    ManyIntercepts,
    Serial,
    fixed_design,
    reference_for,
)

GAP = 1e-3  # in standard deviations of the response; a polish without gradients reaches 1e-5


def splitting(rng: Generator) -> dict[str, Any]:
    choices: list[dict[str, Any]]
    choices = [{"k": 5}, {"k": 10}, {"clusters": "g"}, {"clusters": "g", "k": 4}]
    return choices[rng.integers(len(choices))] | {"seed": int(rng.integers(1000))}


class Case(NamedTuple):
    """A data set and the ways to fit it.

    Attributes:
        refit: Fits a frame with the plugin's own fitter.
        reference: Gives the linear predictor of every row, without and with the random effects,
            and the log-likelihood if there is one, from a mask of training rows. Without it,
            folds are compared with fresh fits alone.
        link: Turns a mean into a linear predictor.
        unit: What counts as a large difference between linear predictors.
    """

    frame: pd.DataFrame
    refit: Callable[[pd.DataFrame], Any]
    reference: Callable[[Array], tuple[Array, Array, float | None]] | None
    link: Callable[[Array], Array] = np.asarray
    unit: float = 1.0

    def check(self, options: dict[str, Any], fit: Any = None) -> None:
        """Compare the folds that moved most and least with fresh fits, and one with the search."""
        frame, full, by_cases = self.frame, self.refit(self.frame), "clusters" not in options
        fit = full if fit is None else fit
        result = cvkit.cv(fit, new_groups="zero", adjust=False, progress=False, **options)
        folds, found = result.folds, self.link(result.predictions.to_numpy())
        # A probability within 1e-10 of one no longer gives its linear predictor.
        near_one = abs(result.predictions.to_numpy() - 1) < 1e-10
        has_digits = np.isfinite(found) & ~near_one

        def predicted(model: Any, rows: pd.DataFrame) -> Array:
            mean = model.predict(rows, random_effects=by_cases, new_groups="zero")
            if len(model.inflation_params):
                return self.link(mean.to_numpy())
            return model.predict(rows, random_effects=by_cases, which="linear").to_numpy()

        moves = abs(found - predicted(full, frame))
        order = np.argsort([moves[test].mean() for test in folds])
        for fold in order[[0, 1, -2, -1]]:
            train, test = folds.train(fold), folds.test(fold)
            fresh = self.refit(frame.iloc[train])
            expected = predicted(fresh, frame.iloc[test])
            gap = abs(found[test] - expected)[has_digits[test]] / self.unit
            assert (gap < GAP).all(), f"fold {fold} is {gap.max():.2g} from a fresh fit"
        self.check_optimum(fresh, np.isin(np.arange(len(frame)), train))

    def check_optimum(self, fit: Any, train: Array) -> None:
        if self.reference is None:
            return
        *expected, log_likelihood = self.reference(train)
        found = [fit.predict(self.frame, random_effects=each, which="linear") for each in (0, 1)]
        gap = abs(np.array(found) - expected).max() / self.unit
        if log_likelihood is not None:
            shortfall = log_likelihood - fit.llf
            assert abs(shortfall) < 1e-4 or shortfall < 0, f"{shortfall:.2g} below the maximum"
            if gap > GAP and shortfall < 0:
                raise NoReference  # the search stopped below cvkit's maximum
        assert gap < GAP, f"{gap:.2g} from the reference"


def linear_case(rng: Generator, groups: int, structure: str, weighted: bool = True) -> Case:
    frame, reml = normal(rng, groups, structure), bool(rng.integers(2))
    frame = frame if weighted else frame.assign(w=1.0)
    dense, centre, unit = reference_for(frame, structure), frame.y.mean(), frame.y.std()

    def reference(train: Array) -> tuple[Array, Array, float]:
        weights, freedom = frame.w.to_numpy() * train, train.sum() - 2 * reml
        best = dense.best_linear((frame.y.to_numpy() - centre) / unit, weights, reml)
        fixed = centre + unit * dense.X @ best.coefficients
        deviance = best.deviance + freedom * (1 + np.log(2 * np.pi * unit**2 / freedom))
        deviance += 2 * reml * np.log(frame.x.std())
        deviance -= np.log(weights[train] / weights[train].mean()).sum()
        return fixed, fixed + unit * best.effects, -deviance / 2

    def refit(rows: pd.DataFrame) -> Any:
        return lmm(f"y ~ x + {structure}", rows, reml, weights="w")

    return Case(frame, refit, reference, unit=unit)


def discrete_case(
    rng: Generator, groups: int, structure: str, pql: bool = False, link: str | None = None
) -> Case:
    link = link or ["Log", "Logit"][rng.integers(2)]
    return case_of(discrete(rng, groups, structure, link), structure, link, pql)


def case_of(frame: pd.DataFrame, structure: str, link: str, pql: bool) -> Case:
    """A binomial or Poisson model. If the frame has times, its errors are AR(1)."""
    y, weights, binomial = frame.y.to_numpy(), frame.w.to_numpy(), link != "Log"
    dense = Serial(frame, structure) if "t" in frame else reference_for(frame, structure)
    family = (sm.families.Binomial if binomial else sm.families.Poisson)(getattr(links, link)())

    def by_laplace(train: Array) -> tuple[Array, Array, float]:
        best = dense.best_laplace(Likelihood(link, y, weights * train))
        if binomial:
            saturated = stats.binom.logpmf(np.round(y * weights), weights, y)
        else:
            saturated = stats.poisson.logpmf(y, y)
        fixed = dense.X @ best.coefficients
        return fixed, fixed + best.effects, saturated[train].sum() - best.deviance / 2

    def by_pql(train: Array) -> tuple[Array, Array, None]:
        return *dense.pql(Likelihood(link, y, weights * train)), None

    def refit(rows: pd.DataFrame) -> Any:
        fitter: Any = partial(glmm_pql, correlation=AR1("t") if "t" in frame else None)
        return (fitter if pql else glmm)(f"y ~ x + {structure}", rows, family, weights="w")

    return Case(frame, refit, by_pql if pql else by_laplace, LINKS[link])


def log_linked_case(
    rng: Generator, family: str, inflation: str | None = None, structure: str = "(1 | g)"
) -> Case:
    """The dispersion and the inflation are often truly zero."""
    frame = clustered(rng, rng.choice([10, 20, 55]), largest=10)
    eta = (frame.eta + (structure != "(1 | g)") * frame.others).clip(-4, 4).to_numpy()
    if family == "gamma":
        shape = rng.choice([0.5, 3, 200])
        y = rng.gamma(shape, np.exp(eta) / shape) * rng.choice([1e-6, 1, 1e6])
    else:
        shape = 1e9 if family == "poisson" else rng.choice([0.7, 5, 1e9])
        y = rng.poisson(rng.gamma(shape, np.exp(eta + rng.choice([0.5, 2, 4])) / shape))
    if inflation is not None:
        logit = rng.choice([-30, -2, -0.5]) + (inflation == "z") * frame.z.to_numpy()
        y = y * (rng.random(len(y)) > special.expit(logit))
    frame["y"], X, g = y * 1.0, fixed_design(frame), frame.g.to_numpy()
    W = frame[["one", "z"]].to_numpy()[:, : [None, "1", "z"].index(inflation)]

    def reference(train: Array) -> tuple[Array, Array, float]:
        best = LogLinked(family, y[train] * 1.0, g[train], X[train], W[train], g.max() + 1).best()
        return X @ best.coefficients, X @ best.coefficients + best.effects[g], -best.deviance / 2

    def refit(rows: pd.DataFrame) -> Any:
        return glmm(f"y ~ x + {structure}", rows, family, zero_inflation=inflation)

    return Case(frame, refit, reference if structure == "(1 | g)" else None, np.log)


def trial_intercepts(rng: Generator) -> None:
    linear_case(rng, rng.choice([6, 12, 20, 60]), "(1 | g)").check(splitting(rng))


def trial_rival_peaks(rng: Generator) -> None:
    """The noise is near the level at which the two peaks change places. Every fold is checked."""
    frame = clustered(rng, rng.choice([10, 25, 55, 120]))
    noise, weights = rng.standard_t(rng.choice([3, 30]), len(frame)), np.ones(len(frame))
    model, levels = ManyIntercepts(frame), np.geomspace(0.05, 5, 12)
    fits = [model.best_linear(frame.eta + each * noise, weights, False) for each in levels]
    slopes = [fit.coefficients[1] for fit in fits]
    level = levels[abs(np.diff(slopes)).argmax()] * rng.uniform(0.9, 1.7)
    frame["y"], reml = frame.eta + level * noise, bool(rng.integers(2))
    options: dict[str, Any] = splitting(rng) | {"k": int(rng.choice([5, 10]))}
    result = cvkit.cv(lmm("y ~ x + (1 | g)", frame, reml), **options)
    for fold, test in enumerate(result.folds):
        train = ~np.isin(np.arange(len(frame)), test)
        best = model.best_linear(frame.y.to_numpy(), weights * train, reml)
        effects = 0 if "clusters" in options else best.effects
        gap = abs(result.predictions.to_numpy() - model.X @ best.coefficients - effects)
        assert gap[test].max() < GAP * frame.y.std(), f"fold {fold} is on another peak"


def trial_leave_one_case_out(rng: Generator) -> None:
    linear_case(rng, rng.choice([6, 20, 60]), "(1 | g)").check({"k": "loo"})


def trial_polynomial(rng: Generator) -> None:
    linear_case(rng, 600, "(1 | g)").check({"clusters": "g"} if rng.integers(2) else {"k": "loo"})


def trial_slopes(rng: Generator) -> None:
    structure = rng.choice(["(z | g)", "(z || g)"])
    linear_case(rng, rng.choice([8, 16]), structure).check(splitting(rng))


def trial_crossed_and_nested(rng: Generator) -> None:
    structure = rng.choice(["(1 | g) + (1 | h)", "(1 | a/g)"])
    linear_case(rng, rng.choice([12, 24]), structure).check(splitting(rng))


def trial_mixedlm(rng: Generator) -> None:
    case = linear_case(rng, rng.choice([8, 20]), "(1 | g)", weighted=False)
    frame = case.frame.assign(x=stats.zscore(case.frame.x))  # which statsmodels needs
    try:
        model = smf.mixedlm("y ~ x", frame, groups="g")
        fit = model.fit(reml=case.refit(case.frame).method == "REML")
    except np.linalg.LinAlgError:
        raise NoReference from None
    case.check(splitting(rng), fit)


def trial_laplace_intercepts(rng: Generator) -> None:
    discrete_case(rng, rng.choice([8, 20, 52]), "(1 | g)").check(splitting(rng))


def trial_laplace_structures(rng: Generator) -> None:
    discrete_case(rng, 12, rng.choice(list(STRUCTURES)[1:])).check(splitting(rng))


def trial_taylor(rng: Generator) -> None:
    discrete_case(rng, 510, "(1 | g)").check({"clusters": "g"})


def trial_pql(rng: Generator) -> None:
    discrete_case(rng, rng.choice([8, 20, 52]), "(1 | g)", pql=True).check(splitting(rng))


def check_link(rng: Generator, link: str) -> None:
    structure = rng.choice(list(STRUCTURES), p=[0.6, 0.1, 0.1, 0.1, 0.1])
    groups = rng.choice([8, 20, 52]) if structure == "(1 | g)" else 12
    discrete_case(rng, groups, structure, link=link).check(splitting(rng))


def trial_probit(rng: Generator) -> None:
    check_link(rng, "Probit")


def trial_cloglog(rng: Generator) -> None:
    check_link(rng, "CLogLog")


def trial_pql_ar1(rng: Generator) -> None:
    structure, link = rng.choice(["(1 | g)", "(1 | a/g)"], p=[0.8, 0.2]), rng.choice(list(LINKS))
    try:
        case_of(series(rng, structure, link), structure, link, pql=True).check(splitting(rng))
    except (ValueError, cvkit.FoldError) as error:
        if "PQL diverged" not in str(error):
            raise
        raise NoReference from None  # a path that has run off leaves nothing to compare


def trial_negative_binomial(rng: Generator) -> None:
    log_linked_case(rng, "negative_binomial").check(splitting(rng))


def trial_gamma(rng: Generator) -> None:
    log_linked_case(rng, "gamma").check(splitting(rng))


def trial_zero_inflated(rng: Generator) -> None:
    family, inflation = rng.choice(["poisson", "negative_binomial"]), rng.choice(["1", "z"])
    log_linked_case(rng, family, inflation).check(splitting(rng) | {"k": 5})


def trial_dispersed_structures(rng: Generator) -> None:
    family = rng.choice(["poisson", "negative_binomial", "gamma"])
    inflation, structure = "1" if family == "poisson" else None, rng.choice(list(STRUCTURES)[1:])
    log_linked_case(rng, family, inflation, structure).check(splitting(rng) | {"k": 5})
