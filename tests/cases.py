"""One frame that suits every supported model, and a way to fit any of them to its rows."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.gam import smooth_basis
from statsmodels.gam.api import GLMGam
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

ZIP, ZINB = sm.ZeroInflatedPoisson, sm.ZeroInflatedNegativeBinomialP
ZIGP = sm.ZeroInflatedGeneralizedPoisson


def rows(n=144):
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.normal(size=n), "z": rng.uniform(size=n), "u": rng.normal(size=n)})
    d["id"], d["t"] = np.divmod(np.arange(n), 6)
    d["trio"], d["visit"] = np.divmod(np.arange(n), 3)
    d["w"], d["fold"] = rng.integers(1, 5, n), rng.permutation(n) % 2
    eta = 0.4 * d.x - 0.5 * d.z + rng.normal(0, 0.4, n)[d.id]
    d["y"] = 2 * eta + d.x * rng.normal(size=n)[d.id] + rng.normal(size=n)
    d["positive"] = np.exp(eta / 3) * rng.gamma(20, 0.1, n)
    d["event"] = rng.binomial(1, special.expit(eta))
    d["n"] = rng.poisson(np.exp(eta + 2) * rng.gamma(4, 0.25, n))
    d["inflated"] = d.n * rng.binomial(1, 0.7, n)
    d["share"] = rng.beta(12 * special.expit(eta), 12 * special.expit(-eta))
    d["grade"] = pd.qcut(d.y, 3, labels=False)
    return d


def splines(d, **options):
    knots = {"lower_bound": 0, "upper_bound": 1} | options.pop("knots", {})
    return smooth_basis.BSplines(
        d[["z"]], [6], [options.pop("degree", 3)], knot_kwds=[knots], **options
    )


BFGS = {"method": "bfgs", "gtol": 1e-8, "maxiter": 500, "disp": 0}
COUNTS = (sm.NegativeBinomial, sm.NegativeBinomialP, sm.GeneralizedPoisson)
# For each model: its response, the arguments that it needs, and how to fit it tightly.
MODELS = {
    **dict.fromkeys((sm.OLS, sm.WLS, sm.GLS), ("y", {}, {})),
    **dict.fromkeys((sm.Logit, sm.Probit), ("event", {}, {"disp": 0})),
    **dict.fromkeys((sm.Poisson, *COUNTS), ("n", {}, BFGS)),
    **dict.fromkeys((ZIP, ZINB, ZIGP), ("inflated", {}, BFGS)),
    **dict.fromkeys((sm.MNLogit, OrderedModel), ("grade", {}, BFGS)),
    sm.GLM: ("positive", {}, {"tol": 1e-12}),
    BetaModel: ("share", {}, BFGS),
    sm.RLM: ("y", {}, {"conv": "coefs", "tol": 1e-10, "maxiter": 500}),
    sm.QuantReg: ("y", {}, {}),
    sm.GEE: ("positive", {"groups": "id"}, {"ctol": 1e-8}),
    GLMGam: ("positive", {"smoother": lambda d: splines(d), "alpha": 0.1}, {"tol": 1e-12}),
    sm.MixedLM: ("y", {"groups": "id"}, {"gtol": 1e-8}),
}


class Case:
    """A model and its arguments. A lambda among them is a function of the rows."""

    def __init__(self, model, response=None, terms="x + u", fit=None, by="fit", **arguments):
        own, needed, tight = MODELS[model]
        self.kind, self.formula, self.by = model, f"{response or own} ~ {terms}", by
        self.arguments = needed | arguments
        self.options = (tight if by == "fit" else {}) | (fit or {})

    def model(self, d):
        return self.kind.from_formula(self.formula, data=d, **self.evaluated(self.arguments, d))

    def fit(self, d):
        return getattr(self.model(d), self.by)(**self.evaluated(self.options, d))

    @staticmethod
    def evaluated(arguments, d):
        return {
            name: value(d) if getattr(value, "__name__", "") == "<lambda>" else value
            for name, value in arguments.items()
        }

    def predict(self, train, test):
        fit = self.fit(train)
        if self.kind is GLMGam:
            held = self.model(test)
            offset = np.zeros(len(test)) + held._offset_exposure
            return fit.predict(test, exog_smooth=test[["z"]], offset=offset)
        if self.arguments.keys() & {"offset", "exposure", "exog_infl"}:
            return self.model(test).predict(np.asarray(fit.params))  # with its own offsets
        return fit.predict(test)

    def assert_agrees(self, result, d, folds):
        got = result.probabilities if "grade" in self.formula else result.predictions
        for fold in (0, 1):
            want = np.asarray(self.predict(d[folds != fold], d[folds == fold]))
            assert_allclose(got[folds == fold], want, rtol=1e-4, atol=1e-4)

    def folds(self, d):
        """statsmodels predicts without group effects, so a mixed model holds out whole groups."""
        return d.id % 2 if self.kind is sm.MixedLM else d.fold
