"""Rolling origins, against a plain loop over the periods."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx
from scipy import signal, stats
from sklearn.model_selection import TimeSeriesSplit
from support import line

import cvkit
from cvkit import Rolling

pytestmark = pytest.mark.filterwarnings("ignore")


def panel(periods=12, size=10, seed=0):
    """Shuffled rows, with uneven gaps between the years."""
    d = line(periods * size, seed)
    d["year"] = 1990 + np.repeat(np.arange(periods) * 3 // 2, size)
    d["unit"] = np.tile(np.arange(size), periods)
    return d.sample(frac=1, random_state=seed)


def splits(times, initial, horizon=1, gap=0, window=None):
    periods = sorted(set(times))
    for origin in range(initial, len(periods) - gap, horizon):
        train, test = periods[:origin][-(window or origin) :], periods[origin + gap :][:horizon]
        yield np.flatnonzero(times.isin(train)), np.flatnonzero(times.isin(test))


def ols(d):
    return smf.ols("y ~ x + z", d).fit()


def rolled(d, times, fit, **settings):
    predicted = np.full(len(d), np.nan)
    for train, test in splits(times, **settings):
        predicted[test] = fit(d.iloc[train]).predict(d.iloc[test])
    return pd.Series(predicted, d.index).dropna()


@given(
    seed=st.integers(0, 99),
    initial=st.integers(1, 8),
    horizon=st.integers(1, 6),
    gap=st.integers(0, 3),
    window=st.none() | st.integers(1, 14),
)
def test_least_squares_follows_the_definition(seed, **settings):
    d = panel(seed=seed)
    fit = ols(d)
    X, y = fit.model.exog, fit.model.endog
    result = cvkit.cv(fit, folds=Rolling("year", **settings))
    expected, predicted = list(splits(d.year, **settings)), np.full(len(d), np.nan)
    assert len(result.folds) == len(expected)
    for j, (train, test) in enumerate(expected):
        assert_array_equal(np.sort(result.folds.train(j)), train)
        assert_array_equal(np.sort(result.folds[j]), test)
        predicted[test] = X[test] @ np.linalg.lstsq(X[train], y[train])[0]
    tested = ~np.isnan(predicted)
    assert result.predictions.index.equals(d.index[tested])
    assert_allclose(result.predictions, predicted[tested], atol=1e-8)
    assert result.value == approx(np.nanmean((y - predicted) ** 2))


FITS = {
    "WLS": lambda d: smf.wls("y ~ x", d, weights=d.w).fit(),
    "trend": lambda d: smf.ols("y ~ x + year", d).fit(),
    "learned": lambda d: smf.ols("y ~ I(center(x) ** 2) + cr(z, df=3) - 1", d).fit(),
    "Logit": lambda d: smf.logit("event ~ x", d).fit(disp=0),
    "Poisson": lambda d: smf.glm("count ~ x + g", d, family=sm.families.Poisson()).fit(),
}


@pytest.mark.parametrize("settings", [{}, {"horizon": 3, "gap": 1, "window": 4}], ids=str)
@pytest.mark.parametrize("name", FITS)
def test_fits_and_functions_on_a_panel(name, settings):
    d, fit = panel(), FITS[name]
    expected, scheme = (
        rolled(d, d.year, fit, initial=6, **settings),
        Rolling("year", initial=6, **settings),
    )
    result = cvkit.cv(fit(d), folds=scheme)
    assert_allclose(result.predictions, expected, atol=1e-7)
    assert name == "learned" or "refit" not in str(result)
    function = cvkit.cv(fit, d, response=fit(d).model.endog_names, folds=scheme)
    assert_allclose(function.predictions, expected, atol=1e-7)


MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
TIMES = {
    "dates": lambda n: pd.Timestamp("2020-03-01") + pd.to_timedelta(n, "D"),
    "zoned": lambda n: pd.Timestamp("2020-03-01", tz="UTC") + pd.to_timedelta(n, "D"),
    "periods": lambda n: pd.period_range("2019-11", periods=12, freq="M")[n],
    "ISO text": lambda n: [f"2020-{each + 1:02}-01" for each in n],
    "weeks": lambda n: [f"{2020 + each // 5}-W{each % 5 + 1:02}" for each in n],
    "categories": lambda n: pd.Categorical.from_codes(n, MONTHS, ordered=True),
    "fractions": lambda n: n / 4 - 1,
}


@pytest.mark.parametrize("place", ["column", "index", "level"])
@pytest.mark.parametrize("kind", TIMES)
def test_time_may_be_any_ordered_column_or_level(kind, place):
    d = panel()
    expected = cvkit.cv(ols(d), folds=Rolling("year", initial=5)).predictions
    d["when"] = TIMES[kind](pd.factorize(d.year, sort=True)[0])
    d = d if place == "column" else d.set_index("when" if place == "index" else ["unit", "when"])
    assert_allclose(cvkit.cv(ols(d), folds=Rolling("when", initial=5)).predictions, expected)


def test_a_series_with_a_lag_counts_the_rows_that_the_model_used():
    d = line(40).rename_axis("t").assign(lag=lambda d: d.y.shift())

    def fit(rows):
        return smf.ols("y ~ lag", rows).fit()

    result = cvkit.cv(fit(d), folds=Rolling("t", initial=30))
    assert_allclose(result.predictions, rolled(d[1:], d.index[1:], fit, initial=30))
    assert list(result.fold_values.index) == list(range(31, 40))
    assert "9 were tested" in str(result)
    assert pickle.loads(pickle.dumps(result)).folds == result.folds


def test_a_long_trend_loses_no_digits():
    d = line(1000).assign(t=1.7e9 + 60.0 * np.arange(1000))
    for window in (None, 25):
        result = cvkit.cv(
            smf.ols("y ~ x + I(t / 1e5)", d).fit(), folds=Rolling("t", initial=25, window=window)
        )
        for row in (25, 26, 500, 999):
            train = d[:row].tail(window or row)
            X = np.c_[np.ones(len(train)), train.x - d.x[row], train.t - d.t[row]]
            assert result.predictions[row] == approx(np.linalg.lstsq(X, train.y)[0][0], abs=1e-5)


@pytest.mark.parametrize("scheme", ["rolling", "window", "splitter"])
def test_inner_folds_never_train_on_the_future(scheme):
    d, seen = panel(20, 4), []
    folds = Rolling("year", initial=12, horizon=2, gap=1, window=9 if scheme == "window" else None)
    if scheme == "splitter":
        d = d.assign(year=np.arange(80))
        folds = TimeSeriesSplit(3)

    def step(training):
        inner, years = training.inner_folds(), training.data.year.to_numpy()
        seen.extend((years[inner.train(j)], years[test]) for j, test in enumerate(inner))
        return training

    cvkit.cv(ols(d), d, folds=folds, select=step)
    assert len(seen) > 8
    for train, test in seen:
        between = set(d.year[(d.year > train.max()) & (d.year < test.min())])
        assert train.max() < test.min()
        assert len(between) == (scheme != "splitter")


@pytest.mark.parametrize("select", ["best of", "stepwise"])
def test_the_future_changes_no_earlier_prediction(select):
    def predictions(d):
        fits = [smf.ols(f, d).fit() for f in ("y ~ x + z + w", "y ~ x", "y ~ x + g")]
        steps = cvkit.BestOf(fits) if select == "best of" else select
        return cvkit.cv(fits[0], d, select=steps, folds=Rolling("year", initial=6)).predictions

    d = panel()
    changed = d.assign(y=d.y + 50 * d.z * (d.year >= 2003))
    before, after = predictions(d), predictions(changed)
    early = d.year[before.index] <= 2003
    assert_allclose(before[early], after[early])
    assert not np.allclose(before[~early], after[~early])


def test_the_standard_error_allows_for_serial_correlation():
    d = line(600).assign(t=np.arange(600))
    d["y"] = d.x + signal.lfilter([1], [1, -0.9], np.random.default_rng(1).normal(size=600))
    result = cvkit.cv(ols(d), folds=Rolling("t", initial=100))
    losses, df = result.losses.to_numpy(), round(0.4 * 500 ** (2 / 3))
    cosines = np.sqrt(2 / 500) * np.cos(np.pi * np.c_[1 : df + 1] * (np.arange(500) + 0.5) / 500)
    assert result.se == approx(np.sqrt(np.mean((cosines @ losses) ** 2) / 500))
    assert result.se > 2 * losses.std() / np.sqrt(500)
    assert result.confint[0] < result.value < result.confint[1]


def test_a_comparison_shares_the_origins():
    d, scheme = panel(), Rolling("year", initial=4, horizon=2)
    fits = {"large": ols, "small": lambda rows: smf.ols("y ~ 1", rows).fit()}
    found = cvkit.compare({name: fit(d) for name, fit in fits.items()}, folds=scheme)
    large, small = ((d.y - rolled(d, d.year, f, initial=4, horizon=2)) ** 2 for f in fits.values())
    assert found.differences.loc["small", "difference"] == approx((small - large).mean())
    assert found["large"].baseline == approx(small.mean())


@pytest.mark.parametrize(
    ("time", "settings", "words"),
    [
        ("gappy", {}, "missing for 10 rows"),
        ("year", {"initial": 12}, "nothing to test"),
        ("year", {"initial": 100}, "periods, not rows"),
        ("year", {"initial": 10, "gap": 2}, "nothing to test"),
        ("year", {"initial": 0}, "initial=0"),
        ("year", {"initial": 0.5}, "initial=0.5"),
        ("year", {"horizon": 0}, "horizon=0"),
        ("year", {"gap": -1}, "gap=-1"),
        ("year", {"window": 0}, "window=0"),
        ("yaer", {}, "year"),
        ("month", {}, "order of time"),
        ("numbered", {}, "order of time"),
        ("day first", {}, "order of time"),
        ("quarter first", {}, "order of time"),
        ([1, 2], {}, "name of a column"),
    ],
)
def test_bad_input_is_refused(time, settings, words):
    d = panel()
    number = pd.factorize(d.year, sort=True)[0]
    d["gappy"], d["month"] = d.year.where(number != 3), np.array(MONTHS)[number]
    d["numbered"] = [f"week {each}" for each in number]
    d["day first"] = [f"01/{each % 6 + 1:02}/{2020 + each // 6}" for each in number]
    d["quarter first"] = [f"Q{each % 4 + 1} {2020 + each // 4}" for each in number]
    with pytest.raises((ValueError, TypeError), match=words):
        cvkit.cv(ols(d), folds=Rolling(time, **{"initial": 4} | settings))


@pytest.mark.parametrize("weighted", [False, True])
def test_short_windows_of_a_long_trend_need_no_refit(weighted):
    data = line(5000).assign(t=np.arange(5000))
    weights = data.w.to_numpy() if weighted else np.ones(5000)
    fit = smf.wls("y ~ t + x", data, weights=weights).fit()
    rolling = cvkit.Rolling("t", initial=12, window=12, horizon=50)
    result = cvkit.cv(fit, folds=rolling, criterion="log_score")
    assert "refitted" not in result.summary()
    X, y = fit.model.exog, fit.model.endog
    for split, test in enumerate(result.folds):
        train = result.folds.train(split)
        own = sm.WLS(y[train], X[train], weights[train]).fit()
        mean, deviation = own.predict(X[test]), np.sqrt(own.scale / weights[test])
        np.testing.assert_allclose(result.predictions.loc[test], mean, atol=1e-7)
        np.testing.assert_allclose(
            result.losses.loc[test], -stats.norm.logpdf(y[test], mean, deviation), rtol=1e-6
        )
