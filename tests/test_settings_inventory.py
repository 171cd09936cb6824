"""Every setting of statsmodels, patsy and formulaic is reproduced, passed on, harmless or refused.

A setting is written ``Owner.argument``, or ``Owner`` for a whole class or transform. Except for the
harmless ones, it is classed by naming it in the key of a case, so each claim has its evidence.
When a new release adds a setting, the first test fails until somebody has looked at it.
"""

import inspect
import re
import warnings
from functools import partial

import numpy as np
import patsy.builtins
import pytest
import statsmodels.api as sm
from cases import COUNTS, MODELS, ZIGP, ZINB, ZIP, Case, rows, splines
from formulaic.transforms import TRANSFORMS
from scipy import stats
from statsmodels.base import _penalties, optimizer
from statsmodels.formula import options as formula_options
from statsmodels.gam import smooth_basis
from statsmodels.gam.api import GLMGam
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.regression.mixed_linear_model import MixedLMParams

import cvkit
from cvkit.builtin.statsmodels import _RECIPES

pytestmark = pytest.mark.filterwarnings("ignore")
F, L, V = sm.families, sm.families.links, sm.families.varfuncs
COV, NORMS = sm.cov_struct, sm.robust.norms


class ArrayLasso(Case):
    """MixedLM's ``fit_regularized`` works only on arrays."""

    def fit(self, d):
        model = self.model(d)
        return self.kind(model.endog, model.exog, model.groups).fit_regularized(alpha=0.5)


def glm(family, response=None, **arguments):
    return Case(sm.GLM, response, family=family, **arguments)


def binomial(link):
    return glm(F.Binomial(link, check_link=False), "event")


def gee(structure, **arguments):
    return Case(sm.GEE, cov_struct=lambda d: structure(), **arguments)


def rlm(norm=None, **fit):
    return Case(sm.RLM, M=norm, fit=fit)


def gam(smoother, **arguments):
    return Case(GLMGam, smoother=lambda d: smoother(d), **arguments)


def with_variance(variance):
    family = F.Gamma(L.Log())
    family.variance = variance
    return glm(family)


def mean_square(model, residuals):
    return np.sqrt(residuals @ residuals / model.df_resid)


def squared_distance(a, b):
    return ((a - b) ** 2).sum()


OFFSET = {"offset": lambda d: d.z.to_numpy() / 3}
OFFSETS = OFFSET | {"exposure": lambda d: 1 + d.w.to_numpy() / 10}
INFLATION = OFFSETS | {
    "exog_infl": lambda d: sm.add_constant(d.z.to_numpy()),
    "inflation": "probit",
}
WEIGHT = lambda d: d.w.to_numpy(float)  # noqa: E731
LAGS = lambda d: abs(np.subtract.outer(d.index.to_numpy(), d.index.to_numpy()))  # noqa: E731
LASSO = {"by": "fit_regularized", "fit": {"alpha": 3.0, "disp": 0}}
with warnings.catch_warnings(action="ignore"):  # the lower-case aliases are deprecated
    _BINARY = (L.logit(), L.probit(), L.cauchy(), L.cloglog(), L.loglog())
    _POSITIVE = (L.log(), L.identity(), L.sqrt(), L.inverse_power(), L.inverse_squared())
    ALIASES = {
        **{f"links.{type(link).__name__}": binomial(link) for link in _BINARY},
        **{f"links.{type(link).__name__}": glm(F.Gamma(link, False)) for link in _POSITIVE},
        "links.logc": glm(F.Binomial(L.logc(), check_link=False), "share"),
        "links.nbinom": glm(F.NegativeBinomial(L.nbinom(0.3), 0.3), "n"),
    }

# cvkit's own code does the fitting.
REPRODUCED = {
    "OLS.offset": Case(sm.OLS, **OFFSET),
    "GLM.n_trials": glm(F.Binomial(), "share", n_trials=WEIGHT),
    "WLS.weights": Case(sm.WLS, weights=WEIGHT),
    "GLS.sigma": Case(sm.GLS, sigma=lambda d: 0.6 ** LAGS(d)),
    "GLM.family,offset,exposure family.Poisson,link links.Log": glm(
        F.Poisson(L.Log()), "n", **OFFSETS
    ),
    "GLM.freq_weights,var_weights family.Gamma": glm(
        F.Gamma(L.Log()), freq_weights=WEIGHT, var_weights=lambda d: 1 + d.z.to_numpy()
    ),
    "GLM.scale family.Gaussian links.Identity varfuncs.VarianceFunction": glm(
        F.Gaussian(L.Identity()), fit={"scale": "dev"}
    ),
    "family.InverseGaussian links.InverseSquared": glm(F.InverseGaussian(L.InverseSquared())),
    "family.NegativeBinomial,alpha": glm(F.NegativeBinomial(alpha=0.3), "n"),
    "family.Tweedie,var_power,eql": glm(F.Tweedie(var_power=1.4, eql=True), "inflated"),
    "family.Binomial links.Logit varfuncs.Binomial": binomial(L.Logit()),
    "links.Probit": binomial(L.Probit()),
    "links.dbn": binomial(L.Probit(stats.logistic)),
    "links.CDFLink": binomial(L.CDFLink(stats.t(5))),
    "links.Cauchy": binomial(L.Cauchy()),
    "links.CLogLog": binomial(L.CLogLog()),
    "links.LogLog": binomial(L.LogLog()),
    "links.LogC": glm(F.Binomial(L.LogC(), check_link=False), "share"),
    "links.Power,power": glm(F.Gamma(L.Power(0.3), check_link=False)),
    "links.InversePower": glm(F.Gamma(L.InversePower())),
    "links.Sqrt": glm(F.Poisson(L.Sqrt()), "n"),
    "links.NegativeBinomial,alpha": glm(F.NegativeBinomial(L.NegativeBinomial(0.3), 0.3), "n"),
    **ALIASES,
    "Logit.offset": Case(sm.Logit, **OFFSET),
    "Probit.offset": Case(sm.Probit, **OFFSET),
    "Poisson.offset,exposure": Case(sm.Poisson, **OFFSETS),
    "NegativeBinomial.loglike_method,offset,exposure": Case(
        sm.NegativeBinomial, loglike_method="nb1", **OFFSETS
    ),
    "NegativeBinomialP.p,offset,exposure": Case(sm.NegativeBinomialP, p=1.5, **OFFSETS),
    "GeneralizedPoisson.p,offset,exposure": Case(sm.GeneralizedPoisson, p=2, **OFFSETS),
    "ZeroInflatedPoisson.exog_infl,inflation,offset,exposure": Case(ZIP, **INFLATION),
    "ZeroInflatedNegativeBinomialP.exog_infl,inflation,offset,exposure,p": Case(
        ZINB, p=1, **INFLATION
    ),
    "ZeroInflatedGeneralizedPoisson.exog_infl,inflation,offset,exposure,p": Case(
        ZIGP, p=1, **INFLATION
    ),
    "BetaModel.link,link_precision,exog_precision,exog_precision_formula": Case(
        BetaModel, exog_precision_formula="z", link=L.CLogLog(), link_precision=L.Identity()
    ),
    "OrderedModel.offset,distr": Case(OrderedModel, distr=stats.gumbel_l, **OFFSET),
    "QuantReg.q": Case(sm.QuantReg, fit={"q": 0.3}),
    "RLM.M norms.HuberT,t": rlm(NORMS.HuberT(0.9)),
    "RLM.update_scale norms.Hampel,a,b,c": rlm(NORMS.Hampel(1, 2, 5), update_scale=False),
    "RLM.start_scale norms.RamsayE": rlm(NORMS.RamsayE(0.4), start_scale=0.7, update_scale=False),
    "norms.LeastSquares": rlm(NORMS.LeastSquares()),
    "norms.AndrewWave": rlm(NORMS.AndrewWave(1.2)),
    "norms.TrimmedMean": rlm(NORMS.TrimmedMean(2.2)),
    "norms.TukeyBiweight": rlm(NORMS.TukeyBiweight(4), scale_est=sm.robust.HuberScale(2)),
    "norms.TukeyQuartic,k": rlm(NORMS.TukeyQuartic(4, 3)),
    "norms.StudentT,df": rlm(NORMS.StudentT(2, 3)),
    "norms.MQuantileNorm,q,base_norm": rlm(NORMS.MQuantileNorm(0.3, NORMS.HuberT())),
    "GEE.groups,family,offset,exposure cov_struct.Independence": gee(
        COV.Independence, response="n", family=F.Poisson(), **OFFSETS
    ),
    "GEE.cov_struct,ddof_scale cov_struct.Exchangeable": gee(
        COV.Exchangeable, fit={"ddof_scale": 9}
    ),
    "GEE.scale": gee(COV.Exchangeable, fit={"scale": 2.0}),
    "GEE.time cov_struct.Stationary,max_lag,grid": gee(partial(COV.Stationary, 4, False), time="t"),
    "cov_struct.Autoregressive": gee(partial(COV.Autoregressive, grid=True)),
    "cov_struct.Unstructured": gee(COV.Unstructured, time="visit", groups="trio"),
    "GLMGam.smoother,alpha,family,offset,exposure smooth_basis.BSplines,x,df,degree": gam(
        partial(splines, degree=2), response="n", family=F.Poisson(), **OFFSETS
    ),
    "GLMGam.weights": gam(splines, fit={"weights": WEIGHT}),
    "GLMGam.penal": gam(splines, penal=_penalties.L2(5.0)),
    "GLMGam.scale smooth_basis.knot_kwds": gam(
        partial(splines, knots={"knots": [0.3, 0.5]}), fit={"scale": 2.0}
    ),
    "smooth_basis.include_intercept,constraints": gam(
        partial(splines, include_intercept=True, constraints="center")
    ),
    "smooth_basis.CyclicCubicSplines": gam(
        lambda d: smooth_basis.CyclicCubicSplines(d[["z"]], [5], constraints="center")
    ),
    "MixedLM.groups,reml,re_formula,exog_re": Case(sm.MixedLM, re_formula="x", fit={"reml": False}),
    "MixedLM.vc_formula,exog_vc": Case(sm.MixedLM, re_formula="1", vc_formula={"x": "0 + x"}),
    "MixedLM.free": Case(
        sm.MixedLM,
        re_formula="x",
        fit={"free": lambda d: MixedLMParams.from_components(np.ones(3), np.eye(2))},
    ),
}

# The library's own fit runs on each training set.
PASSED = {
    "Logit.fit_regularized": Case(sm.Logit, **LASSO),
    "Probit.fit_regularized": Case(sm.Probit, **LASSO),
    "Poisson.fit_regularized": Case(sm.Poisson, **LASSO),
    "family.variance varfuncs.Power,power": with_variance(V.Power(1.3)),
    "varfuncs.NegativeBinomial,alpha": with_variance(V.NegativeBinomial(0.4)),
    "RLM.scale_est": rlm(scale_est=mean_square),
    "GEE.weights": gee(COV.Exchangeable, weights=lambda d: 1.0 + d.id.to_numpy() % 3),
    "GEE.update_dep": gee(COV.Exchangeable, update_dep=False),
    "GEE.dep_data cov_struct.Nested": gee(COV.Nested, dep_data="0 + I(t // 3)"),
    "cov_struct.dist_func": gee(partial(COV.Autoregressive, squared_distance, False), time="t"),
    "MixedLM.fe_pen": Case(sm.MixedLM, fit={"fe_pen": _penalties.L2(5.0)}),
    "MixedLM.cov_pen": Case(sm.MixedLM, fit={"cov_pen": _penalties.PSD(0.5)}),
    "OrderedModel.distr": Case(OrderedModel, distr=stats.cauchy),
}

_PENALISED = (sm.OLS, sm.WLS, sm.GLS, sm.GLM, sm.MNLogit, *COUNTS, ZIP, ZINB, ZIGP)
_CONSTRAINT = {
    "by": "fit_constrained",
    "fit": {"constraints": (np.array([[0, 1.0, 0]]), np.zeros(1))},
}
_EQUAL = {"type": "eq", "fun": lambda params: params[1] - params[2]}
_GENERIC = lambda d: smooth_basis.GenericSmoothers(d[["z"]], splines(d).smoothers)  # noqa: E731

# Each with words that its error must hold.
REFUSED = {
    **{
        f"{model.__name__}.fit_regularized": (
            Case(model, by="fit_regularized", fit={"alpha": 0.5}),
            "penalised",
        )
        for model in _PENALISED
    },
    "MixedLM.fit_regularized": (ArrayLasso(sm.MixedLM), "penalised"),
    "GEE.fit_regularized": (Case(sm.GEE, by="fit_regularized", fit={"pen_wt": 0.1}), "penalised"),
    **{
        f"{model.__name__}.fit_constrained": (Case(model, **_CONSTRAINT), "constrained")
        for model in (sm.GLM, sm.Logit, sm.Probit, sm.Poisson)
    },
    "GEE.constraint": (
        Case(sm.GEE, constraint=(np.array([[0, 1.0, 0]]), np.zeros(1))),
        "constrained",
    ),
    "optimizer.bounds": (
        Case(sm.Poisson, fit={"method": "lbfgs", "bounds": [(None, None), (None, 0), (0, 1)]}),
        "bounds",
    ),
    "optimizer.constraints": (
        Case(sm.Poisson, fit={"method": "minimize", "min_method": "SLSQP", "constraints": _EQUAL}),
        "constraints",
    ),
    "GLM.bounds": (
        Case(sm.GLM, fit={"method": "lbfgs", "bounds": [(None, None), (None, 0), (0, 1)]}),
        "constrain",
    ),
    "RLM.start_params": (rlm(NORMS.TukeyBiweight(), start_params=np.ones(3)), "start_params"),
    "cov_struct.Equivalence,pairs,labels,return_cov": (
        Case(
            sm.GEE,
            cov_struct=lambda d: COV.Equivalence(labels=d.t.to_numpy() // 3, return_cov=True),
        ),
        "Equivalence",
    ),
    "smooth_basis.GenericSmoothers,smoothers": (gam(_GENERIC), "GenericSmoothers"),
    "smooth_basis.PolynomialSmoother,degrees": (
        gam(lambda d: smooth_basis.PolynomialSmoother(d[["z"]].to_numpy(), [3])),
        "PolynomialSmoother",
    ),
    "smooth_basis.CubicSplines,transform": (
        gam(lambda d: smooth_basis.CubicSplines(d[["z"]].to_numpy(), [5])),
        "CubicSplines",
    ),
}

# The stateful transforms, all learned again in each fold.
_SHARED_TERMS = {
    "center": "center(x):z",
    "standardize": "0 + standardize(x, ddof=1)",
    "scale": "0 + scale(x, center=False)",
    "bs": "bs(z, df=5, degree=2, lower_bound=0, upper_bound=1)",
    "cr": "cr(z, df=4, constraints='center')",
    "cc": "0 + cc(z, df=4)",
}
LEARNED = {
    "patsy": _SHARED_TERMS | {"te": "0 + te(cr(x, df=3), cc(z, df=3))"},
    "formulaic": _SHARED_TERMS | {"cs": "0 + cs(z, df=4)", "poly": "0 + poly(x, 2)", "Q": "Q('x')"},
}

# Which rows and columns there are. Any model may have these; see the test of rows and columns.
DATA = "endog exog formula data subset drop_cols missing eval_env"
# These change the route to the optimum, what is printed, or the standard errors. Any model may
# have them. A fit that they leave short of its optimum is noted, and its folds are converged.
HARMLESS_ANYWHERE = """
    hasconst check_rank start_params method maxiter tol full_output disp callback retall
    cov_type cov_kwds use_t optim_kwds_prelim use_transparams
"""
HARMLESS = """
    GLM.max_start_irls,optim_hessian,attach_wls,atol,rtol,tol_criterion,wls_method
    GLMGam.max_start_irls RLM.cov,conv QuantReg.vcov,kernel,bandwidth,max_iter,p_tol
    GEE.ctol,params_niter,first_dep_update,scaling_factor
    MixedLM.use_sqrt,use_sparse,niter_sa,do_cg
    family.check_link varfuncs.n cov_struct.cov_nearest_method smooth_basis.variable_names
    optimizer.tol,ridge_factor,gtol,norm,epsilon,xtol,ftol,maxfun,fhess_p,avextol,start_direc
    optimizer.m,pgtol,factr,approx_grad,loglike_and_score,iprint,min_method,method
    optimizer.niter,niter_success,T,stepsize,interval,minimizer,seed,rng
"""
# No supported model can be fitted with these: they are abstract, serve only other models, or are
# inherited methods that fail.
UNUSABLE = """
    family.Family links.Link norms.RobustNorm smooth_basis.AdditiveGamSmoother
    cov_struct.CovStruct,CategoricalCovStruct,GlobalOddsRatio,endog_type
    cov_struct.OrdinalIndependence,NominalIndependence
    GEE.fit_constrained GLMGam.fit_constrained,fit_regularized MNLogit.fit_constrained
"""


def expanded(*keys):
    """``"A.x,y B.z"`` names A.x, A.y and B.z."""
    groups = (group.split(".") for key in keys for group in key.split())
    return {f"{owner}.{name}" for owner, names in groups for name in names.split(",")}


def arguments_of(function):
    """Its named parameters, and the names that it reads from its further keywords."""
    parameters = inspect.signature(function).parameters.values()
    named = {p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    return named - {"self"} | keywords_of(function)


def keywords_of(function):
    source = inspect.getsource(function) if inspect.isroutine(function) else ""
    read = re.findall(r'kw\w+\.(?:setdefault|get|pop)\(\s*"(\w+)"', source)
    listed = re.findall(r"(?:check_kwargs\(\s*kwargs,|_allowed =)\s*[(\[]([^)\]]*)", source)
    return {*read, *re.findall(r'"(\w+)"', " ".join(listed))}


def settings_of_models():
    anywhere = {*DATA.split(), *HARMLESS_ANYWHERE.split()}
    for model in MODELS:
        methods = [model.__init__, model.from_formula, model.fit]
        # These take the further keywords of fit.
        methods += {sm.GLM: [sm.GLM._fit_irls], GLMGam: [GLMGam._fit_pirls]}.get(model, [])
        names = set().union(*map(arguments_of, methods)) - anywhere
        names |= {name for name in dir(model) if name.startswith("fit_")}
        yield from (f"{model.__name__}.{name}" for name in names)


def settings_of_parts():
    for module in (F.family, L, V, NORMS, COV, smooth_basis):
        owner = module.__name__.rpartition(".")[2]
        for name, kind in inspect.getmembers(module, inspect.isclass):
            # GLMGam takes only additive smoothers, of which the univariate ones are the pieces.
            if kind.__module__ == module.__name__ and not name.startswith(("Univariate", "_")):
                own = set() if kind.__init__ is object.__init__ else arguments_of(kind.__init__)
                yield from (f"{owner}.{each}" for each in {name, *own})
    for name, function in vars(optimizer).items():
        if name.startswith("_fit_"):
            yield from (f"optimizer.{each}" for each in keywords_of(function))


def test_every_setting_is_classed():
    classed = expanded(*REPRODUCED, *PASSED, *REFUSED, HARMLESS, UNUSABLE)
    assert sorted({*settings_of_models(), *settings_of_parts()} - classed) == []


def test_every_supported_model_is_listed():
    assert {model.__name__ for model in MODELS} == {*_RECIPES, "MNLogit", "OrderedModel"}


def test_every_stateful_transform_is_classed():
    def stateful(names, mark):
        return {name for name, function in names.items() if hasattr(function, mark)}

    assert stateful(vars(patsy.builtins), "__patsy_stateful_transform__") == {*LEARNED["patsy"]}
    assert stateful(TRANSFORMS, "__is_stateful_transform__") == {*LEARNED["formulaic"]}


def assert_equals_a_plain_loop(case):
    d = rows()
    case.assert_agrees(cvkit.cv(case.fit(d), folds=case.folds(d)), d, case.folds(d))


@pytest.mark.parametrize("settings", [*REPRODUCED, *PASSED])
def test_a_setting_is_kept_in_each_fold(settings):
    assert_equals_a_plain_loop((REPRODUCED | PASSED)[settings])


@pytest.mark.parametrize(("engine", "name"), [(e, name) for e in LEARNED for name in LEARNED[e]])
def test_a_transform_is_learned_in_each_fold(engine, name, monkeypatch):
    monkeypatch.setattr(formula_options, "formula_engine", engine)
    assert_equals_a_plain_loop(Case(sm.OLS, terms=LEARNED[engine][name]))


@pytest.mark.parametrize("settings", REFUSED)
def test_a_setting_is_refused_by_name(settings):
    case, words = REFUSED[settings]
    fit = case.fit(rows())
    with pytest.raises((ValueError, cvkit.UnsupportedModelError), match=words):
        cvkit.cv(fit, k=2, seed=1)


@pytest.mark.parametrize("model", [m for m in MODELS if m is not GLMGam], ids=lambda m: m.__name__)
def test_rows_and_columns_that_a_fit_left_out_stay_out(model):
    d, plain = rows(), Case(model)
    d.loc[[3, 40], "x"] = np.nan
    chosen = {"missing": "drop", "terms": "x + u + z", "drop_cols": ["z"], "subset": d.id != 2}
    if model in (sm.MixedLM, OrderedModel, sm.GEE, BetaModel):  # these ignore subset, or fail
        chosen = {"missing": "drop"}
    if model is BetaModel:  # it cannot drop rows at all
        d = d.dropna()
    result = cvkit.cv(Case(model, **chosen).fit(d), d, folds=plain.folds(d))
    used = d[d.x.notna() & chosen.get("subset", True)]
    plain.assert_agrees(result, used, plain.folds(used))


OPTIMISERS = {
    "newton": {"tol": 1e-6, "ridge_factor": 1e-8},
    "bfgs": {"gtol": 1e-3, "norm": 2, "epsilon": 1e-7},
    "lbfgs": {"m": 5, "pgtol": 1e-4, "factr": 1e9, "maxfun": 99},
    "nm": {"xtol": 1e-2, "ftol": 1e-2, "maxiter": 20},
    "cg": {"gtol": 1e-3},
    "ncg": {"avextol": 1e-4},
    "powell": {"start_direc": np.eye(3)[::-1]},
    "minimize": {"min_method": "dogleg"},
    "basinhopping": {"niter": 2, "T": 2, "stepsize": 0.1, "minimizer": {"method": "BFGS"}},
}
ROUTES = {
    **{
        method: Case(sm.Logit, fit={"method": method, **options})
        for method, options in OPTIMISERS.items()
    },
    "OLS": Case(sm.OLS, hasconst=True, fit={"method": "qr", "cov_type": "HC3", "use_t": True}),
    "GLM by IRLS": Case(
        sm.GLM, fit={"start_params": np.ones(3), "wls_method": "qr", "tol_criterion": "params"}
    ),
    "GLM by gradient": Case(sm.GLM, fit={"method": "bfgs", "max_start_irls": 0, "maxiter": 2}),
    "NegativeBinomialP": Case(
        sm.NegativeBinomialP, check_rank=False, fit={"use_transparams": True}
    ),
    "RLM": rlm(cov="H2", conv="weights", maxiter=3),
    "QuantReg": Case(sm.QuantReg, fit={"vcov": "iid", "kernel": "gau", "max_iter": 5}),
    "GEE": Case(sm.GEE, fit={"params_niter": 2, "first_dep_update": 2, "scaling_factor": 3}),
    "MixedLM": Case(sm.MixedLM, use_sqrt=False, fit={"method": "cg"}),
}


@pytest.mark.parametrize("route", ROUTES)
def test_the_route_to_the_optimum_is_harmless(route):
    d, case = rows(), ROUTES[route]
    Case(case.kind).assert_agrees(cvkit.cv(case.fit(d), folds=case.folds(d)), d, case.folds(d))
