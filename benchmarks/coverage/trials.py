"""Ways to get intervals from one sample, each paired with the truth that it should cover."""

from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import special

import cvkit
from benchmarks.coverage.samples import Sample

Trial = dict[str, tuple[Any, float]]  # for each column, the limits (or None) and the truth

NUMERIC = ["mse", "r2", "calibration_slope", "calibration_intercept"]
BINARY = [
    "brier", "auc", "calibration_slope", "calibration_intercept", "oe_ratio", "sensitivity@0.3",
    "net_benefit@0.3",
]  # fmt: skip


def criteria_for(sample: Sample) -> list[str]:
    return NUMERIC if sample.model is sm.OLS else BINARY


def limits_in(row: pd.Series) -> tuple[float, float] | None:
    return None if pd.isna(row["lower"]) else (row["lower"], row["upper"])


def methods(
    sample: Sample, seed: int, intervals: Any = ("auto", "normal", "nested"), **options: Any
) -> Trial:
    """Each kind of interval, for one criterion."""
    fit, trial = sample.fit(), {}
    for kind in intervals:
        result = cvkit.cv(fit, seed=seed, interval=kind, clusters=sample.clusters, **options)
        trial[kind] = result.confint, sample.truth(result.model.params)[result.criterion]
    return trial


def criteria(sample: Sample, seed: int, **options: Any) -> Trial:
    """Each criterion's interval."""
    options.setdefault("criterion", criteria_for(sample))
    result = cvkit.cv(sample.fit(), seed=seed, clusters=sample.clusters, **options)
    truth = sample.truth(result.model.params)
    return {name: (result[name].confint, truth[name]) for name in result.criteria}


def external(sample: Sample, seed: int) -> Trial:
    """Fit 200 rows, and validate on the others."""
    fit, new = sample.fit(slice(200)), sample.X.assign(y=sample.y).iloc[200:]
    names, truth = criteria_for(sample), sample.truth(fit.params)
    clusters = None if sample.clusters is None else sample.clusters[200:]
    result = cvkit.validate(fit, new, response="y", criterion=names, clusters=clusters)
    return {name: (result[name].confint, truth[name]) for name in names}


def groups(sample: Sample, seed: int, pooled: bool = False) -> Trial:
    """The first of eight like groups, or all of them pooled."""
    fit, labels = sample.fit(), np.arange(len(sample.y)) % 8
    names, truth = criteria_for(sample), sample.truth(fit.params)
    result, trial = cvkit.cv(fit, seed=seed, criterion=names), {}
    for name in names:
        row = result[name].meta_analysis(labels) if pooled else result[name].by(labels).iloc[0]
        trial[name] = limits_in(row), truth[name]
    return trial


def paired(sample: Sample, seed: int, **options: Any) -> Trial:
    """The whole model against one that lacks a real predictor, and one that lacks a useless one."""
    fits = {
        "whole": sample.fit(),
        "real": sample.fit(without=["x0"]),
        "useless": sample.fit(without=["x4"]),
    }
    names = ["mse"] if sample.model is sm.OLS else ["brier", "auc"]
    found = cvkit.compare(
        fits, reference="whole", criterion=names, seed=seed, clusters=sample.clusters, **options
    )
    truths, trial = {name: sample.truth(fit.params) for name, fit in fits.items()}, {}
    for name in names:
        for rival, row in found[name].differences.iloc[1:].iterrows():
            column = f"{'auc' if name == 'auc' else 'loss'}, {rival}"
            trial[column] = limits_in(row), truths[rival][name] - truths["whole"][name]
    return trial


def rolling(sample: Sample, seed: int) -> Trial:
    """Test the later half of the periods. Each run of rows that share an error is one period."""
    periods = np.arange(len(sample.y)) if sample.clusters is None else sample.clusters
    fit, scheme = sample.fit(), cvkit.Rolling("period", initial=int(periods[-1] + 1) // 2)
    result = cvkit.cv(
        fit, sample.X.assign(y=sample.y, period=periods), folds=scheme, criterion=NUMERIC[:2]
    )
    truth = sample.truth(fit.params)
    return {name: (result[name].confint, truth[name]) for name in result.criteria}


def curve(sample: Sample, seed: int) -> Trial:
    """The band of the cross-validated calibration curve, at the median prediction."""
    fit = sample.fit()
    table = cvkit.cv(fit, seed=seed, clusters=sample.clusters, k=10).calibration_curve()
    median = special.expit(fit.params["const"])
    limits = [np.interp(median, table["predicted"], table[side]) for side in ("lower", "upper")]
    return {"band": (limits, sample.truth(fit.params)["median risk"])}
