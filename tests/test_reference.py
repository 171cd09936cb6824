"""cvkit against R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.stats import rankdata
from support import dataset

import cvkit
from cvkit.splitting.rseed import RGenerator

REFERENCE = Path(__file__).parent / "reference"
CASES = json.loads((REFERENCE / "cases.json").read_text())
PERMUTATIONS = json.loads((REFERENCE / "rng.json").read_text())


def auc_complement(y, yhat):
    events = y.sum()
    wins = rankdata(yhat)[y == 1].sum() - events * (events + 1) / 2
    return 1 - wins / (events * (len(y) - events))


def steps_for(select, models):
    if select["name"] == "best_of":
        return cvkit.BestOf(models, k=select["k"])
    steps = []
    if "transform" in select["name"]:
        keys = ["predictors", "response", "family", "rounded"]
        steps.append(cvkit.Transform(**{key: select[key] for key in keys}))
    if "stepwise" in select["name"]:
        steps.append(cvkit.Stepwise(select["penalty"]))
    return steps


def run(case, method):
    frame = dataset(*case["data"]) if "data" in case else pd.DataFrame(case["inline_data"])
    names = {"d": frame, "sm": sm, "smf": smf, "np": np}
    for statement in case["prepare"]:
        exec(statement, names)
    fit, asked = case["fit"], case["cv"]
    fit = eval(fit, names) if isinstance(fit, str) else {k: eval(f, names) for k, f in fit.items()}
    options = {
        "criterion": {"auc_complement": auc_complement}.get(asked["criterion"], asked["criterion"]),
        "seed": asked["r_seed"] and cvkit.RSeed(asked["r_seed"]),
        "clusters": asked["clusters"],
        "interval": "auto" if asked["clusters"] else "normal",
        "level": asked.get("level", 0.95),
        "method": method,
    }
    options |= {"folds": asked["folds"]} if "folds" in asked else {"k": asked["k"]}
    if case["kind"] == "compare":
        return cvkit.compare(fit, **options)
    if case["kind"] == "meta":
        return cvkit.cv(steps_for(asked["select"], fit), **options)
    return cvkit.cv(fit, select=asked["select"] and steps_for(asked["select"], fit), **options)


READERS = {
    "fold_sizes": lambda r: r.folds.sizes,
    "predictions": lambda r: r.predictions.iloc[:5],
    "coefficients": lambda r: r.model.params.to_dict(),
    "fold_coefficients": lambda r: [
        row.dropna().to_dict() for _, row in r.fold_coefficients.iterrows()
    ],
    "powers": lambda r: r.selection.powers,
    "fold_powers": lambda r: [each.powers for each in r.selections],
    "selected": lambda r: r.selection.model,
    "fold_selected": lambda r: [each.model for each in r.selections],
}


def assert_matches(got, want, rtol, key):
    if isinstance(want, dict):
        assert set(got) == set(want), key
        for name in want:
            assert_matches(got[name], want[name], rtol, f"{key}[{name}]")
    elif isinstance(want, list):
        for place, (ours, theirs) in enumerate(zip(got, want, strict=True)):
            assert_matches(ours, theirs, rtol, f"{key}[{place}]")
    elif isinstance(want, str):
        assert got == want, key
    else:
        assert abs(got - want) <= rtol * (abs(want) or 1), key


def assert_rounds_to(got, printed):
    if isinstance(printed, str):
        assert f"{got:.{len(printed.partition('.')[2])}f}" == printed
    elif isinstance(printed, dict):
        assert_rounds_to([got[name] for name in printed], printed.values())
    else:
        for ours, theirs in zip(got, printed, strict=True):
            assert_rounds_to(ours, theirs)


def figure_of(result, key):
    return READERS[key](result) if key in READERS else getattr(result, key)


def assert_result(result, expected, rtol):
    for key, want in expected.items():
        assert_matches(figure_of(result, key), want, rtol, key)
    if "adjusted" not in expected:
        assert result.adjusted is None


@pytest.mark.parametrize("method", ["auto", "refit"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_case_from_r(case, method):
    result, expected = run(case, method), case["expect"]
    if case["kind"] == "compare":
        assert result.best == expected["best"]
        for name, figures in expected["models"].items():
            assert_result(result[name], figures, case["rtol"])
    else:
        assert_result(result, expected, case["rtol"])
    for key, printed in case.get("published", {}).items():
        assert_rounds_to(figure_of(result, key), printed)


@pytest.mark.parametrize("drawn", PERMUTATIONS, ids=lambda each: f"{each['seed']}-{each['n']}")
def test_rseed_gives_rs_permutation(drawn):
    order = (RGenerator(cvkit.RSeed(drawn["seed"])).permutation(drawn["n"]) + 1).tolist()
    if "sample" in drawn:
        assert order == np.ravel(drawn["sample"]).tolist()
    else:
        assert (order[:20], order[-5:]) == (drawn["first"], drawn["last"])
