"""The standard errors of criteria, and how folds are pooled, against their definitions."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from definitions import BINARY, NUMERIC, delong, figure, placements
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special, stats
from sklearn import metrics
from statsmodels.discrete.conditional_models import ConditionalLogit
from support import cycle, line, logit, refit_loop, scored

import cvkit

pytestmark = pytest.mark.filterwarnings("ignore")
F = sm.families


def standard_error(shares):
    """From each independent unit's share in the error."""
    shares = np.asarray(shares)
    return np.sqrt(len(shares) * shares.var(ddof=1))


def derivatives(definition, y, p, w, units):
    """The infinitesimal jackknife: how the figure moves with each unit's weight."""
    step = 1e-4
    return [
        (
            figure(definition, y, p, w * (1 + step * own))
            - figure(definition, y, p, w * (1 - step * own))
        )
        / (2 * step)
        for own in (units == unit for unit in np.unique(units))
    ]


SMOOTH = [("y", "guess", name) for name in NUMERIC if name != "rmse"]
SMOOTH += [("event", "risk", name) for name in BINARY if name not in ("auc", "log_score")]


@pytest.mark.parametrize("options", [{}, {"clusters": "site", "weights": "w"}], ids=str)
@pytest.mark.parametrize(("response", "column", "name"), SMOOTH)
def test_a_standard_error_is_the_infinitesimal_jackknifes(response, column, name, options):
    d, definition = scored(30), (NUMERIC if response == "y" else BINARY)[name]
    result = cvkit.validate(
        lambda new: new[column], d, response=response, criterion=name, **options
    )
    w, units = (d.w, d.site) if options else (np.ones(len(d)), d.index)
    assert result.value == approx(figure(definition, d[response], d[column], w))
    shares = derivatives(definition, d[response], d[column], w, units)
    assert result.se == approx(standard_error(shares), rel=1e-5)


@settings(max_examples=15)
@given(seed=st.integers(0, 999), n=st.integers(25, 90), digits=st.integers(1, 3))
def test_auc_on_new_rows_has_delongs_standard_error(seed, n, digits):
    d = scored(n, seed).round({"risk": digits})
    result = cvkit.validate(lambda new: new.risk, d, response="event", criterion="auc")
    assert result.value == approx(metrics.roc_auc_score(d.event, d.risk))
    assert result.se == approx(delong(placements(d.event, d.risk, np.zeros(n)), d.event))
    assert 0 <= result.confint[0] <= result.value <= result.confint[1] <= 1


def balanced(n=200):
    """Rows whose five folds, or any stratified ones, each have the same numbers of both classes."""
    d = line(4 * n).groupby("event").head(n // 2).sort_values("event", kind="stable")
    return d.assign(fold=cycle(n)).reset_index(drop=True)


def test_cross_validated_auc_takes_placements_within_folds():
    d = balanced()
    result = cvkit.cv(logit(d), folds=d.fold, criterion="auc")
    placed = placements(d.event, refit_loop(d, d.fold, logit), d.fold)
    assert (result.value, result.se) == approx((placed.mean(), delong(placed, d.event)))


def test_auc_sums_pairs_over_unequal_folds():
    d = line(150)
    folds = np.repeat([0, 1, 2], [20, 40, 90])
    parts = [each for _, each in d.assign(p=refit_loop(d, folds, logit)).groupby(folds)]
    aucs = [metrics.roc_auc_score(each.event, each.p) for each in parts]
    pairs = [each.event.sum() * (1 - each.event).sum() for each in parts]
    result = cvkit.cv(logit(d), folds=folds, criterion="auc")
    assert result.value == approx(np.average(aucs, weights=pairs))


def test_repeats_average_each_rows_placement():
    d = balanced()
    result = cvkit.cv(logit(d), k=5, reps=3, stratify=True, seed=1, criterion="auc")
    placed = []
    for run in result.runs:
        folds = np.empty(len(d))
        for number, test in enumerate(run.folds):
            folds[test] = number
        placed.append(placements(d.event, refit_loop(d, folds, logit), folds))
    placed = np.mean(placed, axis=0)
    assert (result.value, result.se) == approx((placed.mean(), delong(placed, d.event)))


def test_a_difference_of_aucs_is_paired():
    d = balanced(400)
    fits = {"x": lambda rows: logit(rows, "x"), "z": lambda rows: logit(rows, "I(x + z)")}
    found = cvkit.compare(
        {name: fit(d) for name, fit in fits.items()}, folds=d.fold, criterion="auc", reference="z"
    )
    x, z = (placements(d.event, refit_loop(d, d.fold, fit), d.fold) for fit in fits.values())
    gap, se = (x - z).mean(), delong(x - z, d.event)
    half = stats.norm.ppf(0.975) * se
    assert_allclose(found.differences.loc["x"], [gap, se, gap - half, gap + half])


def test_auc_counts_clusters():
    d = scored(100)
    result = cvkit.validate(
        lambda new: new.risk, d, response="event", criterion="auc", clusters="site"
    )
    shares = derivatives(BINARY["auc"], d.event, d.risk, np.ones(100), d.site)
    # DeLong's divisors, one for each class, enlarge it by about 1 / (2 n).
    assert result.se == approx(standard_error(shares), rel=0.01)


def test_a_difference_of_r2_is_paired_within_clusters():
    d = line(100)
    fits = {f: (lambda rows, f=f: smf.ols(f"y ~ {f}", rows).fit()) for f in ("x", "x + g")}
    found = cvkit.compare(
        {f: fit(d) for f, fit in fits.items()}, d, clusters="site", criterion="r2"
    )
    small, large = (
        np.array(derivatives(NUMERIC["r2"], d.y, refit_loop(d, d.site, fit), np.ones(100), d.site))
        for fit in fits.values()
    )
    assert found.differences.se["x"] == approx(standard_error(small - large), rel=1e-5)


@pytest.mark.parametrize("k", [4, 25])
def test_small_folds_get_the_conditional_slope(k):
    d = line(200)
    folds = cycle(200, k)
    logits = special.logit(refit_loop(d, folds, logit))
    expected = ConditionalLogit(d.event, logits[:, None], groups=folds).fit(method="newton", disp=0)
    result = cvkit.cv(logit(d), folds=folds, criterion="calibration_slope")
    assert result.value == approx(expected.params.iloc[0], rel=1e-6)
    assert result.full == approx(1)


def test_large_folds_get_an_intercept_each():
    d = line(303)
    folds = cycle(303, 3)
    X = np.c_[special.logit(refit_loop(d, folds, logit)), np.eye(3)[folds]]
    expected = sm.GLM(d.event, X, F.Binomial()).fit(cov_type="HC0")
    result = cvkit.cv(logit(d), folds=folds, criterion="calibration_slope")
    assert result.value == approx(expected.params.iloc[0])
    assert result.se == approx(expected.bse.iloc[0] * np.sqrt(303 / 302))


def test_a_linear_model_of_events_gets_the_linear_slope():
    d = line(120)
    folds, fit = cycle(120), lambda rows: smf.ols("event ~ z", rows).fit()
    X = np.c_[refit_loop(d, folds, fit), np.eye(5)[folds]]
    expected = sm.OLS(d.event, X).fit(cov_type="HC0")
    result = cvkit.cv(fit(d), folds=folds, criterion="calibration_slope")
    assert result.value == approx(expected.params.iloc[0])
    assert result.se == approx(expected.bse.iloc[0] * np.sqrt(120 / 119))
