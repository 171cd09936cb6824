"""Every feature, alone and combined, on two real data sets and on each at ten times its size.

Rows are ranked by their ratio to a plain loop of statsmodels fits on ready arrays, whose time is
that of one fit times the number of fits. Run ``python -m benchmarks.survey [TEXT]``.
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from threadpoolctl import threadpool_limits

import cvkit
from benchmarks.harness import best_time, dataset, peak_memory

_TERMS = ["x", "z", "a", "b", "c", "d", "e"]
_CRITERIA = {
    "y": ["mse", "mae", "r2", "log_score", "pinball@0.9", "calibration_slope"],
    "event": ["brier", "auc", "log_score", "calibration_slope", "oe_ratio", "net_benefit@0.2"],
    "count": ["mse", "mae", "deviance", "log_score", "oe_ratio"],
}
_MODELS: dict[str, tuple[str, Callable[..., Any]]] = {
    "OLS": ("y", smf.ols),
    "logistic": ("event", partial(smf.glm, family=sm.families.Binomial())),
    "Poisson": ("count", partial(smf.glm, family=sm.families.Poisson())),
}


def wage_panel() -> pd.DataFrame:
    data = dataset("wooldridge", "wagepan").query("nr % 9 == 0")
    names = "lwage union exper hours educ married black hisp south nrthcen nr year"
    data = data[names.split()].set_axis(["y", "event", "count", *_TERMS, "site", "time"], axis=1)
    return data.assign(x=data.x / 1000)


def vietnam() -> pd.DataFrame:
    data = dataset("Ecdat", "VietNamI").assign(time=lambda d: d.commune // 4)
    names = "lnhhexp insurance illness age educ sex married illdays pharvis injury commune time"
    return data[names.split()].set_axis(["y", "event", "count", *_TERMS, "site", "time"], axis=1)


def tenfold(data: pd.DataFrame) -> pd.DataFrame:
    """Ten copies, each with sites of its own, and a little noise so that no two rows are equal."""
    copies = pd.concat([data.assign(site=data.site * 10 + k) for k in range(10)], ignore_index=True)
    noise = np.random.default_rng(0).normal(0, 0.1, (len(copies), 2))
    return copies.assign(x=copies.x + noise[:, 0] * data.x.std(), y=copies.y + noise[:, 1])


class Case(NamedTuple):
    """One kind of model on one data set."""

    data: pd.DataFrame
    response: str
    make: Callable[..., Any]

    def fit(self, *terms: str) -> Any:
        formula = f"{self.response} ~ {' + '.join([*terms, *_TERMS])}"
        return self.make(formula, self.data).fit()


def features(case: Case) -> dict[str, tuple[Callable[[], Any], float]]:
    """Each call, and how many fits a plain loop would make."""
    data, fit, criteria = case.data, case.fit(), _CRITERIA[case.response]
    curved = [fit, case.fit("I(x ** 2)"), case.fit("I(x ** 2)", "I(z ** 2)")]
    spline = case.fit("bs(x, df=5):z")
    separated = Case(data.assign(rare=(data.site % 7 == 0) & (data[case.response] <= 0)), *case[1:])
    separated = separated.fit("rare")
    n, sites, periods, search = len(data), data.site.nunique(), data.time.nunique(), 20
    cv = partial(cvkit.cv, seed=1)
    bootstrap, rolling = cvkit.Bootstrap(100), cvkit.Rolling("time", initial=periods // 2)
    result = cv(fit, criterion=criteria)
    by_formula = best_time(case.fit, 0.2)[0] / one_fit(case)  # where no array is ready
    return {
        "10 folds": (lambda: cv(fit), 10),
        "stratified": (lambda: cv(fit, stratify=True), 10),
        "weights": (lambda: cv(fit, weights=data.z + 1), 10),
        "leave one out": (lambda: cv(fit, k="loo"), n),
        "leave one out, log_score": (lambda: cv(fit, k="loo", criterion="log_score"), n),
        "leave one out, mae": (lambda: cv(fit, k="loo", criterion="mae"), n),
        "leave one out, separation": (lambda: cv(separated, k="loo"), n),
        "clusters": (lambda: cv(fit, clusters="site"), sites),
        "many criteria": (lambda: cv(fit, criterion=criteria), 10),
        "many criteria, 20 repeats": (lambda: cv(fit, criterion=criteria, reps=20), 200),
        "nested interval": (lambda: cv(fit, interval="nested"), 1385),
        "nested, clusters": (lambda: cv(fit, clusters="site", k=10, interval="nested"), 1385),
        "bootstrap": (lambda: cv(fit, folds=bootstrap), 100),
        "bootstrap, many criteria": (lambda: cv(fit, folds=bootstrap, criterion=criteria), 100),
        "bootstrap of clusters": (lambda: cv(fit, folds=bootstrap, clusters="site"), 100),
        ".632+": (lambda: cv(fit, folds=cvkit.Bootstrap(100, "632+")), 100),
        "rolling": (lambda: cv(fit, folds=rolling), periods / 2),
        "spline": (lambda: cv(spline), 10 * by_formula),
        "spline, bootstrap": (lambda: cv(spline, folds=bootstrap), 100 * by_formula),
        "stepwise": (lambda: cv(fit, select="stepwise"), 10 * search),
        "stepwise, bootstrap": (lambda: cv(fit, select="stepwise", folds=bootstrap), 100 * search),
        "compare": (lambda: str(cvkit.compare(curved, seed=1)), 30),
        "compare, many criteria": (lambda: cvkit.compare(curved, criterion=criteria, seed=1), 30),
        "BestOf": (lambda: cv(cvkit.BestOf(curved)), 310),
        "BestOf, inner leave one out": (lambda: cv(cvkit.BestOf(curved, "loo")), 27 * n),
        "function": (lambda: cv(_refit(case, fit), data, response=case.response), 10 * by_formula),
        "validate": (lambda: cvkit.validate(fit, data, criterion=criteria), 1),
        "by site": (lambda: result.by("site"), 1),
        "calibration curve": (result.calibration_curve, 1),
        "baseline": (lambda: result.baseline, 10),
    }


def _refit(case: Case, fit: Any) -> Callable[[pd.DataFrame], Any]:
    return lambda train: case.make(fit.model.formula, train).fit()


def one_fit(case: Case) -> float:
    model = case.fit().model
    extra = {"family": model.family} if hasattr(model, "family") else {}
    return best_time(lambda: type(model)(model.endog, model.exog, **extra).fit().params, 0.2)[0]


def main(text: str = "") -> None:
    rows = []
    for data in (wage_panel(), vietnam()):
        for model, (response, make) in _MODELS.items():
            case, large = Case(data, response, make), Case(tenfold(data), response, make)
            fit_time, enlarged = one_fit(case), features(large)
            for feature, (call, fits) in features(case).items():
                if text in (name := f"{model}, {len(data):,} rows, {feature}"):
                    call()
                    seconds = best_time(call, 0.2)[0]
                    growth = best_time(enlarged[feature][0], 0.2)[0] / seconds
                    memory = peak_memory(enlarged[feature][0])
                    rows.append([name, seconds, fits * fit_time / seconds, growth, memory])
                    print(name, *(f"{each:.3g}" for each in rows[-1][1:]), file=sys.stderr)
    columns = ["task", "seconds", "ratio", "time at 10x rows", "MB at 10x rows"]
    table = pd.DataFrame(rows, columns=columns).sort_values("ratio")
    print(table.to_string(index=False, float_format="{:.3g}".format))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        main(*sys.argv[1:])
