"""A model of every supported class on real data: how to fit it, and how statsmodels predicts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.discrete import count_model, discrete_model
from statsmodels.gam.api import BSplines, CyclicCubicSplines, GLMGam
from statsmodels.othermod.betareg import BetaModel
from statsmodels.regression.mixed_linear_model import MixedLMParams
from support import dataset, mroz

F, L, COV = sm.families, sm.families.links, sm.cov_struct
TIGHT = {"disp": 0, "maxiter": 2000, "method": "bfgs", "gtol": 1e-9}


class Animal(NamedTuple):
    data: Callable
    fit: Callable
    predict: Callable = lambda fit, test: fit.predict(test)
    rtol: float = 1e-6


def auto():
    return dataset("ISLR", "Auto").assign(weight=lambda d: d.weight / 1000)


def duncan():
    return dataset("carData", "Duncan")


def quine():
    return dataset("MASS", "quine").assign(terms=lambda d: 1.0 + d.index % 3)


def articles():
    return dataset("pscl", "bioChemists").iloc[::2].assign(years=lambda d: 2.0 + d.index % 3)


def epilepsy():
    return dataset("MASS", "epil").assign(visit=lambda d: d.period - 1)


def sleep():
    return dataset("lme4", "sleepstudy")


def menarche():
    return dataset("MASS", "menarche").assign(Not=lambda d: d.Total - d.Menarche)


def women():
    return dataset("carData", "Prestige").dropna().assign(share=lambda d: d.prestige / 100)


def with_exposure(fit, test):
    return fit.predict(test, exposure=test.terms.to_numpy())


def with_log_exposure(fit, test):
    return fit.predict(test, exposure=0, offset=np.log(test.terms.to_numpy()))


def count(cls, **options):
    def fit(d):
        return cls.from_formula("Days ~ Eth + Sex + Age", d, exposure=d.terms, **options).fit(
            **TIGHT
        )

    own_exposure = cls is discrete_model.NegativeBinomial
    return Animal(quine, fit, with_exposure if own_exposure else with_log_exposure, 1e-5)


def inflated(cls, data=articles, formula="art ~ fem + kid5 + ment", by="ment", **options):
    def inflation(d):
        return np.column_stack([np.ones(len(d)), d[by] / 10])

    def fit(d):
        return cls.from_formula(
            formula, d, exog_infl=inflation(d), offset=np.log(d.years), **options
        ).fit(**TIGHT)

    def predict(fit, test):
        return fit.predict(test, exog_infl=inflation(test), offset=np.log(test.years.to_numpy()))

    return Animal(data, fit, predict, 1e-4)


def gls(d):
    rows = d.index.to_numpy()
    return smf.gls("mpg ~ weight + year", d, sigma=0.5 ** abs(rows[:, None] - rows) * 2).fit()


def gee(structure, family=F.Poisson, **options):
    def fit(d):
        model = smf.gee(
            "y ~ lbase + trt + lage",
            "subject",
            d,
            family=family(),
            cov_struct=structure(),
            **options,
        )
        return model.fit(ctol=1e-9)

    return Animal(epilepsy, fit)


def gam(family, smoother):
    def fit(d):
        x = d[["weight", "acceleration"]]
        return GLMGam.from_formula(
            "mpg ~ C(origin)", d, smoother=smoother(x), alpha=[0.5, 20], family=family
        ).fit()

    return Animal(
        auto, fit, lambda fit, test: fit.predict(test, exog_smooth=test[["weight", "acceleration"]])
    )


def pinned_splines(x):
    bounds = [{"lower_bound": 1.613, "upper_bound": 5.14}, {"lower_bound": 8, "upper_bound": 24.8}]
    return BSplines(x, df=[6, 5], degree=[3, 3], knot_kwds=bounds)


def with_effects(fit, test):
    effects = np.array([fit.random_effects[subject] for subject in test.Subject])
    columns = np.column_stack([np.ones(len(test)), test.Days])[:, : effects.shape[1]]
    return fit.predict(test) + (effects * columns).sum(axis=1)


def mixed(fit_options=None, **options):
    def fit(d):
        model = smf.mixedlm("Reaction ~ Days", d, groups="Subject", **options)
        return model.fit(gtol=1e-9, **(fit_options or {}))

    return Animal(sleep, fit, with_effects, 1e-5)


def glm(family, formula="mpg ~ weight + year + C(origin)", data=auto, **fit_options):
    return Animal(data, lambda d: smf.glm(formula, d, family=family).fit(tol=1e-13, **fit_options))


def rlm(norm, **options):
    formula = "prestige ~ income + education"
    return Animal(
        duncan,
        lambda d: smf.rlm(formula, d, M=norm).fit(conv="coefs", tol=1e-11, maxiter=500, **options),
    )


LFP = "lfp ~ k5 + age + wc + inc"
ZOO = {
    "ols": Animal(auto, lambda d: smf.ols("mpg ~ weight * C(origin)", d).fit(cov_type="HC3")),
    "ols-ignored-weights": Animal(auto, lambda d: smf.ols("mpg ~ weight", d, weights=d.year).fit()),
    "wls": Animal(auto, lambda d: smf.wls("mpg ~ weight + year", d, weights=1 / d.weight).fit()),
    "gls": Animal(auto, gls),
    "gls-diagonal": Animal(auto, lambda d: smf.gls("mpg ~ year", d, sigma=d.weight).fit()),
    "logit": Animal(mroz, lambda d: smf.logit(LFP, d).fit(disp=0)),
    "probit": Animal(mroz, lambda d: smf.probit(LFP, d).fit(disp=0)),
    "logit-l1": Animal(mroz, lambda d: smf.logit(LFP, d).fit_regularized(alpha=8, disp=0)),
    "poisson": Animal(
        quine,
        lambda d: smf.poisson("Days ~ Eth + Age", d, exposure=d.terms).fit(disp=0),
        with_exposure,
    ),
    "glm-cloglog": glm(F.Binomial(L.CLogLog()), LFP, mroz),
    "glm-cauchy": glm(F.Binomial(L.Cauchy()), LFP, mroz),
    "glm-two-column": glm(F.Binomial(L.Probit()), "Menarche + Not ~ Age", menarche),
    "glm-gaussian": glm(F.Gaussian()),
    "glm-gaussian-log": glm(F.Gaussian(L.Log())),
    "glm-gamma-inverse": glm(F.Gamma(L.InversePower())),
    "glm-gamma-identity": glm(F.Gamma(L.Identity())),
    "glm-inverse-gaussian": glm(F.InverseGaussian(L.Log())),
    "glm-tweedie": glm(F.Tweedie(var_power=1.5), "Days ~ Eth + Age", quine),
    "glm-negative-binomial": glm(F.NegativeBinomial(alpha=0.7), "Days ~ Eth + Age", quine),
    "glm-poisson-sqrt": glm(F.Poisson(L.Sqrt()), "Days ~ Eth + Age", quine),
    "rlm-huber": rlm(sm.robust.norms.HuberT(1.1)),
    "rlm-biweight": rlm(sm.robust.norms.TukeyBiweight()),
    "rlm-one-scale": rlm(sm.robust.norms.HuberT(), update_scale=False),
    "rlm-huber-scale": rlm(sm.robust.norms.Hampel(), scale_est=sm.robust.HuberScale()),
    "quantile": Animal(
        auto, lambda d: smf.quantreg("mpg ~ weight + year", d).fit(q=0.8), rtol=1e-5
    ),
    "nb2": count(discrete_model.NegativeBinomial),
    "nb1": count(discrete_model.NegativeBinomial, loglike_method="nb1"),
    "geometric": count(discrete_model.NegativeBinomial, loglike_method="geometric"),
    "nbp": count(discrete_model.NegativeBinomialP, p=1.5),
    "generalized-poisson": count(discrete_model.GeneralizedPoisson),
    "generalized-poisson-2": count(discrete_model.GeneralizedPoisson, p=2),
    "zip": inflated(count_model.ZeroInflatedPoisson),
    "zip-probit": inflated(count_model.ZeroInflatedPoisson, inflation="probit"),
    "zinb": inflated(count_model.ZeroInflatedNegativeBinomialP),
    "zigp": inflated(count_model.ZeroInflatedGeneralizedPoisson),
    "beta": Animal(
        women,
        lambda d: BetaModel.from_formula(
            "share ~ education + type", d, exog_precision_formula="education"
        ).fit(**TIGHT),
    ),
    "gee-independence": gee(COV.Independence),
    "gee-exchangeable": gee(COV.Exchangeable),
    "gee-gaussian": gee(COV.Exchangeable, F.Gaussian),
    "gee-ar-grid": gee(lambda: COV.Autoregressive(grid=True)),
    "gee-stationary": Animal(
        auto,
        lambda d: smf.gee(
            "mpg ~ weight + year", "year", d, cov_struct=COV.Stationary(2, grid=True)
        ).fit(ctol=1e-9),
    ),
    "gee-unstructured": gee(COV.Unstructured, time="visit"),
    "gee-ar-time": gee(lambda: COV.Autoregressive(grid=False), time="period"),
    "gam": gam(F.Gaussian(), pinned_splines),
    "gam-gamma": gam(F.Gamma(L.Log()), pinned_splines),
    "gam-cyclic": gam(
        F.Gaussian(), lambda x: CyclicCubicSplines(x, df=[5, 5], constraints="center")
    ),
    "mixed": mixed(),
    "mixed-slopes-ml": mixed({"reml": False}, re_formula="Days"),
    "mixed-components": mixed(re_formula="1", vc_formula={"Days": "0 + Days"}),
    "mixed-uncorrelated": mixed(
        {"free": MixedLMParams.from_components(np.ones(2), np.eye(2))}, re_formula="Days"
    ),
}
