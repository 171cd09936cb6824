"""Mixed models: cross-validation and single fits, beside the glmm package, glmmTMB and MASS."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import glmm as peer
import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit

import cvkit
from benchmarks.harness import Race, Timed, best_time, dataset, r_loop, workload
from cvkit_glmm_pql import glmm_pql
from cvkit_mixed import glmm, lmm


class Model(NamedTuple):
    """``groups`` gives each grouping factor's random slope, or None."""

    load: Callable[[], pd.DataFrame]
    fixed: str
    groups: dict[str, str | None]
    binary: bool = False

    def formula(self, fixed: str | None = None) -> str:
        random = [f"(1{f' + {x}' if x else ''} | {group})" for group, x in self.groups.items()]
        return " + ".join([fixed or self.fixed, *random])

    def fit(self, data: pd.DataFrame) -> Any:
        if self.binary:
            return glmm(self.formula(), data, sm.families.Binomial())
        return lmm(self.formula(), data)


def many_clusters() -> pd.DataFrame:
    """10,000 clusters of 2 to 18 rows, in 2,000 areas."""
    rng = np.random.default_rng(0)
    cluster = np.arange(10_000).repeat(rng.integers(2, 19, 10_000))
    frame = pd.DataFrame(rng.normal(size=(len(cluster), 3)), columns=["x", "z", "w"])
    intercepts, slopes, areas = rng.normal(size=(3, 10_000))
    eta = intercepts[cluster] + (0.5 + 0.4 * slopes[cluster]) * frame.x + areas[cluster // 5] / 2
    return frame.assign(
        cluster=cluster,
        area=cluster // 5,
        y=eta + rng.normal(size=len(eta)),
        event=(rng.logistic(size=len(eta)) < eta).astype(int),
    )


SCHOOLS = Model(
    partial(dataset, "nlme", "MathAchieve"),
    "MathAch ~ SES + MEANSES + Sex + Minority",
    {"School": "SES"},
)
DISTRICTS = Model(
    partial(dataset, "mlmRev", "Contraception"),
    "use ~ age + I(age**2) + urban + livch",
    {"district": None},
    binary=True,
)
ITEMS = Model(
    partial(dataset, "lme4", "VerbAgg"),
    "r2 ~ Anger + Gender + btype + situ",
    {"id": None, "item": None},
    binary=True,
)
RATINGS = Model(
    lambda: dataset("lme4", "InstEval")[:20_000],
    "y ~ service + studage + lectage",
    {"s": None, "d": None},
)
ALL_RATINGS = Model(
    partial(dataset, "lme4", "InstEval"), "y ~ service", {"s": None, "d": None, "dept": None}
)
PUPILS = Model(
    lambda: dataset("mlmRev", "star").dropna(subset=["math", "read"]),
    "math ~ read",
    {"id": None, "tch": None},
)
MANY = Model(many_clusters, "y ~ x + z + w", {"cluster": None})


class Peer:
    """The glmm package on a ready numeric design, with its extra tests and tables turned off."""

    def __init__(self, model: Model, data: pd.DataFrame) -> None:
        arrays = model.fit(data).model
        self.model, self.X = model, arrays.exog
        names = [x if x.isidentifier() else f"x{j}" for j, x in enumerate(arrays.exog_names)]
        fixed = dict(zip(names[1:], self.X.T[1:], strict=True))
        self.columns = {"y": arrays.endog, **fixed}
        self.codes = {group: pd.factorize(data[group])[0] for group in model.groups}
        self.formula = model.formula(f"y ~ {' + '.join(fixed)}")

    def rows(self, rows: Any) -> dict[str, Any]:
        groups = {name: pd.Categorical(c[rows].astype(str)) for name, c in self.codes.items()}
        return {name: values[rows] for name, values in self.columns.items()} | groups

    def fit(self, rows: dict[str, Any], start: Any = None) -> Any:
        family = "binomial" if self.model.binary else "gaussian"
        options = {"wald_se": "rx"} if self.model.binary else {"satterthwaite": False}
        return peer.fit(rows, self.formula, family, warm_start=start, anova_test="Wald", **options)

    def warm_start(self) -> dict[str, Any]:
        full, theta = self.fit(self.rows(slice(None))), []
        for packed in full.varcorr:
            upper = np.triu_indices(1 + (len(packed) > 1))
            covariance = np.zeros((upper[0].max() + 1,) * 2)
            covariance[upper] = covariance.T[upper] = np.array(packed) / full.dispersion
            theta += list(np.linalg.cholesky(covariance).T[upper])
        return {"beta": full.beta, "theta": theta}

    def predict(self, fit: Any, test: Any, by_cases: bool) -> Any:
        eta = self.X[test] @ fit.beta
        for block in fit.ranef_blocks if by_cases else ():
            codes, slope = self.codes[block["group"]], self.model.groups[block["group"]]
            table = np.zeros((codes.max() + 1, len(block["terms"])))
            table[np.array(block["levels"], dtype=int)] = block["values"]
            eta += table[codes[test], 0]
            if slope:
                eta += table[codes[test], 1] * self.columns[slope][test]
        return expit(eta) if self.model.binary else eta

    def loop(self, folds: cvkit.Folds, count: int, by_cases: bool) -> Timed:
        """The faster of a cold and a warm start. Slicing the data is not timed."""
        chosen = np.linspace(0, len(folds) - 1, count).round().astype(int)
        splits = [(self.rows(folds.train(j)), folds.test(j)) for j in chosen]

        def run(start: Any) -> Any:
            predictions = np.full(folds.n, np.nan)
            for train, test in splits:
                predictions[test] = self.predict(self.fit(train, start), test, by_cases)
            return predictions

        runs = [best_time(partial(run, start)) for start in (None, self.warm_start())]
        return Timed(*min(runs, key=lambda timed: timed[0]))


def cross_validation(model: Model, some: int | None = None, **options: Any) -> Race:
    """With ``some``, the peer is timed on that many folds."""
    data = model.load()
    ours = partial(cvkit.cv, model.fit(data), seed=1, progress=False, **options)
    zeroed = ours(new_groups="zero", adjust=False)  # the peer cannot average over new groups
    count = some or len(zeroed.folds)
    loop = partial(Peer(model, data).loop, zeroed.folds, count, "clusters" not in options)
    share = count / len(zeroed.folds)
    return Race(ours, "glmm", lambda _: loop, share, lambda _: zeroed.predictions)


def single_fit(model: Model) -> Race:
    """Ours includes reading the formula."""
    data = model.load()
    rival = Peer(model, data)
    rows = rival.rows(slice(None))
    return Race(
        partial(model.fit, data),
        "glmm",
        lambda _: lambda: rival.fit(rows).fitted,
        read=lambda fit: fit.fittedvalues,
    )


GLMM_PQL = """
    library(MASS)
    function(train, test) {
        fit <- glmmPQL(use ~ age + I(age^2) + urban + livch, ~ 1 | district, binomial, %s,
                       verbose = FALSE)
        plogis(predict(fit, test, level = 0))
    }
"""


def pql(single: bool) -> Race:
    data = DISTRICTS.load()
    fit = partial(glmm_pql, DISTRICTS.formula(), data, sm.families.Binomial())
    ours = partial(cvkit.cv, fit(), clusters="district")
    zeroed = ours(new_groups="zero")
    if not single:
        loop = r_loop(zeroed, data, GLMM_PQL % "train")
        return Race(ours, "MASS::glmmPQL loop", lambda _: loop, read=lambda _: zeroed.predictions)

    def mean_of_twenty() -> Timed:
        seconds, predictions = r_loop(zeroed, data, GLMM_PQL % "d", 20)()
        return Timed(seconds / 20, predictions)

    fixed_part = fit().predict(random_effects=False, new_groups="zero")
    return Race(fit, "MASS::glmmPQL", lambda _: mean_of_twenty, read=lambda _: fixed_part)


GLMM_TMB = """
    library(glmmTMB)
    function(train, test) {
        fit <- glmmTMB(%s, train, nbinom2, se = FALSE)
        x <- model.matrix(~ lbase * trt + lage + V4, test)
        effects <- ranef(fit, condVar = FALSE)$cond$subject[as.character(test$subject), 1]
        exp(drop(x %%*%% fixef(fit)$cond) + ifelse(is.na(effects), 0, effects))
    }
"""


def seizures() -> Race:
    data, formula = dataset("MASS", "epil"), "y ~ lbase * trt + lage + V4 + (1 | subject)"
    ours = partial(cvkit.cv, glmm(formula, data, "negative_binomial"), seed=1, progress=False)
    zeroed = ours(new_groups="zero")
    loop = r_loop(zeroed, data, GLMM_TMB % formula)
    return Race(ours, "glmmTMB loop", lambda _: loop, read=lambda _: zeroed.predictions)


def _race(name: str, target: float | None, model: Model, **options: Any) -> None:
    workload(name, target)(partial(cross_validation, model, **options))


_race("LMM, MathAchieve, leave one school out", 5, SCHOOLS, clusters="School")
_race("LMM, MathAchieve, 10-fold by cases", 3, SCHOOLS)
_race(
    "LMM without slopes, MathAchieve, 10-fold by cases",
    5,
    SCHOOLS._replace(groups={"School": None}),
)
_race("Logistic GLMM, Contraception, leave one district out", 5, DISTRICTS, clusters="district")
_race("Crossed logistic GLMM, VerbAgg, 10-fold", 3, ITEMS)
_race("Crossed LMM, InstEval's first 20,000 rows, 10-fold", 2, RATINGS)
_race("Crossed LMM, star, 10-fold", 2, PUPILS)
workload("Negative-binomial GLMM, epil, 10-fold", 20)(seizures)
workload("PQL, Contraception, leave one district out", 100)(partial(pql, single=False))

for name, each in [
    ("LMM, MathAchieve", SCHOOLS),
    ("logistic GLMM, Contraception", DISTRICTS),
    ("crossed logistic GLMM, VerbAgg", ITEMS),
    ("crossed LMM, InstEval's first 20,000 rows", RATINGS),
]:
    workload(f"One fit: {name}")(partial(single_fit, each))
workload("One fit: PQL, Contraception")(partial(pql, single=True))

_race("LMM, MathAchieve, leave one case out", None, SCHOOLS, some=100, k="loo")
_race("Logistic GLMM, Contraception, leave one case out", None, DISTRICTS, some=50, k="loo")
_race("Three crossed factors, all of InstEval, 10-fold", 2, ALL_RATINGS, some=2)
for name, each in [
    ("LMM", MANY),
    ("LMM with slopes", MANY._replace(groups={"cluster": "x"})),
    ("Logistic GLMM", MANY._replace(fixed="event ~ x + z + w", binary=True)),
]:
    _race(f"{name}, 10,000 clusters, leave one out", None, each, some=4, clusters="cluster")
