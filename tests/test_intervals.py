"""The skew-corrected, cluster and nested intervals, against their definitions."""

from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from definitions import hall
from scipy import stats
from support import has_note, line

import cvkit
from cvkit.scoring import nested


def test_the_default_interval_corrects_for_skewness():
    fit = smf.ols("y ~ x", line(400)).fit()
    result = cvkit.cv(fit, criterion=["mse", "rmse"], level=0.9, seed=1)
    totals = (result.losses - result.value) / 400
    assert result.confint == pytest.approx(hall(result.adjusted, totals, 0.9))
    assert result["rmse"].confint == pytest.approx(np.sqrt(hall(result.value, totals, 0.9)))
    assert "Interval: skew-corrected" in str(result)
    normal = cvkit.cv(fit, level=0.9, seed=1, interval="normal")
    assert normal.confint == pytest.approx(
        stats.norm.interval(0.9, result.adjusted, result.losses.sem())
    )
    assert cvkit.cv(fit, interval=None).confint is None


@pytest.mark.parametrize(
    ("formula", "rows", "reason"),
    [("y ~ x", 399, "below 400"), ("y ~ C(site // 3)", 400, "20 rows per")],
)
def test_too_few_rows_get_the_nested_interval_if_it_is_cheap(formula, rows, reason):
    fit = smf.ols(formula, line(rows)).fit()
    found, symmetric = (
        cvkit.cv(fit, seed=1).interval,
        cvkit.cv(fit, seed=1, interval="nested").interval,
    )
    assert found[2:6] == symmetric[2:6]
    assert found.lower > symmetric.lower and found.upper > symmetric.upper  # losses skew right
    assert cvkit.cv(fit, k="loo").confint == cvkit.cv(fit, k="loo").confint
    withheld = cvkit.cv(fit, method="refit")
    assert withheld.confint is None
    assert reason in str(withheld)
    assert "nested" in str(withheld)


def test_the_cluster_interval_counts_clusters():
    data = line(80).assign(site=np.repeat(range(8), [2, 3, 5, 6, 9, 12, 18, 25]))
    fit = smf.ols("y ~ x", data).fit()
    result = cvkit.cv(fit, clusters="site")
    totals = (result.losses - result.value).groupby(data.site).sum()
    assert result.value == pytest.approx(result.losses.mean())
    assert result.se == pytest.approx(np.sqrt(8 / 7 * (totals**2).sum()) / 80)
    assert result.confint == pytest.approx(hall(result.adjusted, totals / 80))
    assert cvkit.cv(fit, clusters="site", interval="normal").confint == pytest.approx(
        stats.t.interval(0.95, 7, result.adjusted, result.se)
    )
    assert has_note(result, "only 8 clusters")


def test_a_few_rows_that_carry_the_loss_are_noted():
    data = line(400)
    data.loc[:1, "y"] += 30
    assert has_note(cvkit.cv(smf.ols("y ~ x", data).fit()), "4 rows carry")


def test_the_nested_interval_matches_its_authors_package(monkeypatch):
    i = np.arange(40)
    data = pd.DataFrame({"x": np.sin(i + 1), "y": 1 + 2 * np.sin(i + 1) + np.cos(3 * (i + 1) ** 2)})
    monkeypatch.setattr(nested, "nested_partitions", lambda *_: np.array([i % 4, i // 10]))
    interval = cvkit.cv(smf.ols("y ~ x", data).fit(), interval="nested").interval
    assert interval.se == pytest.approx(np.sqrt(3 / 4 * (0.03873044863 - 0.01960688257)), 1e-8)
    assert interval.centre == pytest.approx(
        0.60188518991 - 1.5 * (0.60188518991 - 0.58711362495), 1e-9
    )
    assert (interval.se, interval.centre) == pytest.approx((0.119761, 0.579728), abs=1e-6)
    assert "clipped" not in interval.detail


def plain_nested(partitions, units, loss_without):
    """The method's steps, on the mean loss of each of some equal units."""
    k, a, b, inner, outer = partitions.max() + 1, [], [], [], []
    for labels in partitions:
        pairs = combinations_with_replacement(range(k), 2)
        losses = {
            frozenset(p): loss_without(np.isin(labels, p)).groupby(units).mean() for p in pairs
        }
        own = pd.Series(labels).groupby(units).first()
        for j in range(k):
            outer.append(losses[frozenset([j])][own == j])
            inner.append(
                np.concatenate([losses[frozenset([i, j])][own == i] for i in range(k) if i != j])
            )
            a.append((inner[-1].mean() - outer[-1].mean()) ** 2)
            b.append(outer[-1].sem() ** 2)
    inner, outer = np.concatenate(inner), np.concatenate(outer)
    naive = inner.std(ddof=1) / np.sqrt(len(own))
    se = np.clip(
        np.sqrt(max(0, (k - 1) / k * (np.mean(a) - np.mean(b)))), naive, np.sqrt(k) * naive
    )
    return inner.mean() - (1 + (k - 2) / k) * (inner.mean() - outer.mean()), se


@pytest.mark.parametrize("clusters", [None, "site"])
def test_nested_intervals_for_clusters_and_differences(data, monkeypatch, clusters):
    def loss(formula):
        return lambda held: (data.y - smf.ols(formula, data[~held]).fit().predict(data)) ** 2

    partitions = np.array([data.site % 3, data.site // 4])
    monkeypatch.setattr(nested, "nested_partitions", lambda *_: partitions)
    formulas, units = ["y ~ x", "y ~ z"], data.site if clusters else data.index
    found = cvkit.compare(
        [smf.ols(f, data).fit() for f in formulas], interval="nested", clusters=clusters
    )
    assert found[0].interval[2:4] == pytest.approx(plain_nested(partitions, units, loss("y ~ x")))
    centre, se = plain_nested(
        partitions, units, lambda held: loss("y ~ z")(held) - loss("y ~ x")(held)
    )
    assert found.differences.loc[1, ["lower", "upper"]].tolist() == pytest.approx(
        stats.norm.interval(0.95, centre, se)
    )


def test_the_nested_interval_repeats_the_selection(fit):
    sizes = []

    def step(training):
        sizes.append(len(training.data))
        return training

    result = cvkit.cv(fit, select=step, interval="nested", seed=1)
    assert pd.Series(sizes).value_counts().to_dict() == {48: 25 * 45, 54: 25 * 10 + 10, 60: 1}
    assert result.confint == pytest.approx(cvkit.cv(fit, interval="nested", seed=1).confint)
    assert "nested (10 folds, 25 repeats" in str(result)


def test_nested_folds_keep_clusters_whole(fit):
    def step(training):
        assert set(training.data.site.value_counts()) == {5}
        return training

    assert (
        "6 folds" in cvkit.cv(fit, clusters="site", interval="nested", select=step).interval.detail
    )
    with pytest.raises(ValueError, match="at least 6 clusters"):
        cvkit.cv(fit, clusters="g", interval="nested")
