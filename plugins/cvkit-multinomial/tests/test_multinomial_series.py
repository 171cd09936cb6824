"""Many small splits of a large model go by a series."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import cvkit
from cvkit_multinomial.cumulative import Cumulative
from cvkit_multinomial.cumulative_series import CumulativeSeries, Intervals
from cvkit_multinomial.latent import Latent


@pytest.mark.parametrize(("count", "size"), [(2, 1), (3, 1), (4, 1), (3, 4)])
def test_the_series_gives_what_statsmodels_refits(count, size):
    rng, n = np.random.default_rng(count), 12_000
    X = np.column_stack([np.ones(n), rng.normal(2000, 1, n), np.arange(n) < 150])
    utility = (X - [0, 2000, 0]) @ rng.normal(0, 0.6, (3, count)) + rng.gumbel(size=(n, count))
    y, clusters = utility.argmax(axis=1), np.arange(n) // size
    result = cvkit.cv(sm.MNLogit(y, X).fit(disp=0), clusters=clusters, adjust=False)
    for cluster in clusters[[0, X[:, 1].argmax(), 3000, 7000]]:
        held = clusters == cluster
        expected = sm.MNLogit(y[~held], X[~held]).fit(disp=0).predict(X[held])
        np.testing.assert_allclose(result.probabilities[held], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("distr", "shares", "size"),
    [
        ("logit", [0.4], 1),
        ("logit", [0.3, 0.31, 0.8], 1),
        ("probit", [0.2, 0.6, 0.998], 1),
        ("probit", [0.3, 0.7], 4),
    ],
)
def test_the_ordered_series_gives_what_statsmodels_refits(distr, shares, size, monkeypatch):
    rng, n = np.random.default_rng(size), 12_000
    X, offset = np.column_stack([rng.standard_t(8, n), np.arange(n) < 400]), rng.normal(0, 0.3, n)
    latent = X @ [0.7, -0.5] + offset + rng.normal(size=n)
    y, clusters = np.quantile(latent, shares).searchsorted(latent), np.arange(n) // size
    settled, leave_out = [], CumulativeSeries.leave_out

    def recorded(series, folds):
        changes, flags = leave_out(series, folds)
        settled.extend(flags)
        return changes, flags

    def fit(rows, start=None):
        model = OrderedModel(y[rows], X[rows], offset[rows], distr)
        return model.fit(start, method="newton", disp=0)

    monkeypatch.setattr(CumulativeSeries, "leave_out", recorded)
    full = fit(slice(None))
    result = cvkit.cv(full, clusters=clusters, adjust=False)
    assert np.mean(settled) > 0.5
    for cluster in clusters[[0, X[:, 0].argmax(), latent.argmax(), 7000]]:
        held = clusters == cluster
        expected = fit(~held, full.params).predict(X[held], offset=offset[held])
        np.testing.assert_allclose(result.probabilities[held], expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("distribution", [stats.norm, stats.logistic])
@pytest.mark.parametrize("width", [0.01, 0.1, 0.5, 1, 2, 4, 8])
def test_information_changes_no_faster_than_its_bound(distribution, width):
    eta, y = np.tile(np.linspace(-8, 8, 161) + width / 2, 3), np.arange(3).repeat(161)
    likelihood = Cumulative(eta[:, None], y, None, 3, Latent.of(distribution))
    intervals, step = Intervals(likelihood, np.array([1, width])), 0.02
    centre, rates = intervals.information(), intervals.rates()
    rounding = 1e-9 * abs(centre).max(axis=(0, 1))
    for move in np.array([(a, b) for a in (-1, -0.5, 0, 0.5, 1) for b in (0, 0.5, 1)])[..., None]:
        ahead, behind = (intervals.information(sign * step * move) for sign in (1, -1))
        first, second = (ahead - behind) / (2 * step), (ahead + behind - 2 * centre) / step**2
        for change in (first / rates, second / rates**2):
            # A hundredth allows for the differences.
            for slack in (1.01 * centre - change, 1.01 * centre + change):
                assert (np.linalg.eigvalsh(slack.T)[:, 0] > -rounding).all()
    third = [[intervals.third_derivative(slice(None), a, b, 0) for a in (0, 1)] for b in (0, 1)]
    along = [intervals.information(np.array([[each], [0]])) for each in (1e-4, -1e-4)]
    np.testing.assert_allclose(third, (along[1] - along[0]) / 2e-4, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("distribution", [stats.norm, stats.logistic, stats.gumbel_l])
def test_class_probabilities_keep_their_digits_in_both_tails(distribution):
    cuts = np.array([-0.5, 0, 1.5])[:, None] + np.array([-25, -3, 0, 0.2, 3])
    cuts = np.hstack([cuts, -cuts[::-1, :1] / (8 if distribution is stats.gumbel_l else 1)])
    edges = np.pad(cuts, ((1, 1), (0, 0)), constant_values=((-np.inf, np.inf), (0, 0)))
    from_below, from_above = (
        np.diff(distribution.cdf(edges), axis=0),
        -np.diff(distribution.sf(edges), axis=0),
    )
    expected = np.where(edges[:-1] > 0, from_above, from_below)
    np.testing.assert_allclose(Latent.of(distribution).probabilities(cuts), expected, rtol=1e-10)
