"""The path: its curve against `cv` at each penalty, its summary and its plots."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import cvkit
from cvkit_elastic_net import ElasticNet, curve

RNG = np.random.default_rng(0)
D = pd.DataFrame(RNG.normal(size=(80, 3)), columns=list("abc"))
D["y"], D["trials"] = D.a + RNG.normal(size=80), RNG.integers(1, 6, 80)
D["hits"], D["site"] = RNG.binomial(D.trials, 1 / (1 + np.exp(-D.a))), np.arange(80) // 4
D["misses"], D["event"] = D.trials - D.hits, np.where(D.y > 0, "yes", "no")
BINOMIAL, POISSON = sm.families.Binomial(), sm.families.Poisson()
FITS = {
    "ols": smf.ols("y ~ a + b + c", D).fit(),
    "wls": smf.wls("y ~ a + b + c", D, weights=D.trials).fit(),
    "spline": smf.ols("y ~ bs(a, df=5) + b", D).fit(),
    "labels": smf.glm("event ~ a + b + c", D, family=BINOMIAL).fit(),
    "trials": smf.glm("hits + misses ~ a + b + c", D, family=BINOMIAL).fit(),
    "exposure": smf.glm("hits ~ a + b + c", D, family=POISSON, exposure=D.trials).fit(),
}


@pytest.mark.filterwarnings("ignore::cvkit.CVWarning")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ols", {}),
        ("ols", {"criterion": "rmse"}),
        ("ols", {"criterion": "r2"}),
        ("ols", {"criterion": "pinball@0.8"}),
        ("ols", {"criterion": "coverage@0.8"}),
        ("ols", {"clusters": "site"}),
        ("ols", {"weights": "trials"}),
        ("wls", {"criterion": "log_score"}),
        ("spline", {}),
        ("spline", {"criterion": "log_score"}),
        ("labels", {}),
        ("labels", {"criterion": "auc"}),
        ("labels", {"criterion": "bayes_rule"}),
        ("labels", {"criterion": "deviance"}),
        ("trials", {}),
        ("trials", {"criterion": "log_score"}),
        ("exposure", {"criterion": "deviance"}),
    ],
)
def test_the_curve_is_cv_at_each_penalty(name, options):
    options = options | {"k": 4, "seed": 3}
    table = ElasticNet(0.8, [0.1, 0.01]).path(FITS[name], **options).to_frame()
    for penalty, row in table.iterrows():
        result = cvkit.cv(FITS[name], select=ElasticNet(0.8, [penalty]), **options)
        assert row["value"] == pytest.approx(result.value, rel=1e-6)
        if result.se is not None:  # cv gives none for a function of a mean, such as the RMSE
            assert row["se"] == pytest.approx(result.se, rel=1e-5)


@pytest.mark.parametrize(("criterion", "sign"), [("mse", 1), ("r2", -1)])
def test_best_and_one_se_follow_the_criterions_direction(criterion, sign):
    path = ElasticNet(penalties=30).path(FITS["ols"], seed=1, criterion=criterion)
    table = path.to_frame()
    assert list(table) == ["value", "se", "nonzero"]
    badness = sign * table["value"]
    assert path.best == badness.idxmin()
    assert path.one_se == table.index[badness <= badness.min() + table["se"][path.best]].max()


def test_the_summary_says_how_to_get_an_honest_figure():
    path = ElasticNet().path(FITS["ols"], seed=1)
    assert "flatters" in repr(path)
    assert 'select="lasso"' in repr(path)


def test_a_criterion_without_a_standard_error_has_no_one_se():
    path = ElasticNet(penalties=5).path(FITS["ols"], seed=1, criterion="median_absolute_error")
    assert path.one_se is None
    assert path.to_frame()["se"].isna().all()


def test_other_steps_are_refused():
    with pytest.raises(TypeError, match="cannot follow select='stepwise'"):
        ElasticNet().path(FITS["ols"], select="stepwise")


def test_names_stay_text():
    names = [r"$\nonsense$", "_first", "<b>"]
    fit = sm.OLS(D.y, D[list("abc")].set_axis(names, axis=1)).fit()
    criterion = cvkit.casewise(cvkit.squared_error, name=r"<i>$\nonsense$")
    path = ElasticNet(penalties=[1, 0.1, 0]).path(fit, seed=1, criterion=criterion)
    assert "<i>" not in path._repr_html_()
    curve, coefficients = path.plot(), path.plot("coefficients")
    for ax in (curve, coefficients):
        ax.figure.canvas.draw()
    np.testing.assert_array_equal(curve.lines[0].get_ydata(), path.to_frame()["value"])
    escaped = {name.replace("$", r"\$") for name in names}
    assert escaped <= {text.get_text() for text in coefficients.get_legend().get_texts()}
    plt.close("all")


@pytest.mark.parametrize("criterion", ["mae", "log_score"])
def test_scoring_a_few_penalties_at_a_time_changes_nothing(criterion, monkeypatch):
    def results():
        step, options = ElasticNet(penalties=7, rule="one_se"), {"criterion": criterion, "seed": 1}
        path = step.path(FITS["ols"], **options)
        return path.to_frame(), cvkit.cv(FITS["ols"], select=step, k=3, **options).predictions

    at_once = results()
    monkeypatch.setattr(curve, "_MOST_PREDICTIONS", 250)
    for found, expected in zip(results(), at_once, strict=True):
        np.testing.assert_allclose(found, expected)
