"""``validate``, against each library's own predictions of the new rows."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from cases import MODELS, Case, rows
from definitions import BINARY, NUMERIC, figure
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special, stats
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import has_note, line

import cvkit

pytestmark = pytest.mark.filterwarnings("ignore")
F = sm.families


@pytest.fixture
def new():
    """Other rows, shifted, so that a term learned again from them would show."""
    d = line(45, seed=1).set_axis(np.arange(45)[::-1] + 30)
    return d.assign(x=d.x + 0.5)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.__name__)
def test_every_class_predicts_as_its_library_does(model):
    d, case = rows(), Case(model)
    old, new = d[d.id < 16], d[d.id >= 16]
    result = cvkit.validate(case.fit(old), new)
    found = result.probabilities if "grade" in case.formula else result.predictions
    assert_allclose(found, case.predict(old, new), atol=1e-4)
    assert found.index.equals(new.index)
    assert result.confint[0] < result.value < result.confint[1]
    assert result.full is result.adjusted is None


@settings(max_examples=10)
@given(seed=st.integers(0, 999), weighted=st.booleans(), binary=st.booleans())
def test_every_criterion_follows_its_definition(seed, weighted, binary):
    old, new = line(80, seed), line(70, seed + 1)
    response, definitions = ("event", BINARY) if binary else ("y", NUMERIC)
    fit = smf.glm(f"{response} ~ x + z", old, family=F.Binomial() if binary else None).fit()
    before = new.copy()
    result = cvkit.validate(
        fit, new, criterion=list(definitions), weights="w" if weighted else None
    )
    for name, definition in definitions.items():
        expected = figure(definition, new[response], fit.predict(new), new.w if weighted else None)
        assert result[name].value == approx(expected, abs=1e-8)
        assert result[name].confint is not None
    pd.testing.assert_frame_equal(new, before)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ cr(x, df=4) + standardize(z)",
        "y ~ bs(z, df=5, lower_bound=1, upper_bound=5) + center(x):g",
        "y ~ C(g, Sum) * np.log(z)",
        "np.log(z) ~ x",
    ],
)
def test_terms_keep_what_they_learned(data, new, formula):
    fit, new = smf.ols(formula, data).fit(), new[new.g != "a"]
    observed = new.y if formula[0] == "y" else np.log(new.z)
    result = cvkit.validate(fit, new, criterion=["mse", "log_score"])
    assert_allclose(result.predictions, fit.predict(new))
    density = stats.norm.logpdf(observed, fit.predict(new), np.sqrt(fit.scale))
    assert result["log_score"].value == approx(-density.mean())


@pytest.mark.parametrize(
    "extra",
    [
        lambda d: {"exposure": d.z},
        lambda d: {"offset": np.log(d.z)},
        lambda d: {"offset": d.x, "exposure": d.w},
    ],
)
@pytest.mark.parametrize("discrete", [False, True])
def test_offsets_and_exposures_come_from_the_new_rows(data, new, extra, discrete):
    model = smf.poisson if discrete else lambda *a, **k: smf.glm(*a, family=F.Poisson(), **k)
    fit = model("count ~ g", data, **extra(data)).fit(disp=0)
    expected = fit.predict(new, **extra(new))
    result = cvkit.validate(fit, new, criterion="log_score")
    assert_allclose(result.predictions, expected)
    assert result.value == approx(-stats.poisson.logpmf(new["count"], expected).mean())


def test_trials_and_precision_weights_come_from_the_new_rows(data, new):
    fit = smf.glm("count + w ~ x", data, family=F.Binomial()).fit()
    density = stats.binom.logpmf(new["count"], new["count"] + new.w, fit.predict(new))
    assert cvkit.validate(fit, new, criterion="log_score").value == approx(-density.mean())
    fit = smf.wls("y ~ x", data, weights=1 / data.z).fit()
    density = stats.norm.logpdf(new.y, fit.predict(new), np.sqrt(fit.scale * new.z))
    assert cvkit.validate(fit, new, criterion="log_score").value == approx(-density.mean())


def test_a_text_response_keeps_its_event(data, new):
    old, new = (d.assign(event=np.where(d.event, "yes", "no")) for d in (data, new))
    fit = smf.glm("event ~ x", old, family=F.Binomial()).fit()  # which models "no"
    expected = figure(BINARY["oe_ratio"], new.event == "yes", 1 - fit.predict(new))
    assert cvkit.validate(fit, new, criterion="oe_ratio").value == approx(expected)
    reordered = new.assign(event=pd.Categorical(new.event, ["yes", "no"]))
    assert cvkit.validate(fit, reordered, criterion="oe_ratio").value == approx(expected)


@pytest.mark.parametrize("event", [0, 1])
def test_new_rows_may_hold_one_class(data, new, event):
    fit, new = smf.logit("event ~ x", data).fit(disp=0), new[new.event == event]
    result = cvkit.validate(fit, new, criterion="brier")
    assert result.value == approx(((event - fit.predict(new)) ** 2).mean())
    with pytest.raises(ValueError, match="class"):
        cvkit.validate(fit, new, criterion="auc")


@pytest.mark.parametrize("estimator", [False, True])
def test_new_rows_may_lack_a_class(data, new, estimator):
    old, new = data[["x", "g"]], new.loc[new.g != "a", ["x", "g"]]
    if estimator:
        fit = LogisticRegression().fit(old[["x"]], old.g)
        expected = fit.predict_proba(new[["x"]])
    else:
        fit = sm.MNLogit(old.g, old[["x"]]).fit(disp=0)
        expected = fit.predict(new[["x"]]).to_numpy()
    result = cvkit.validate(fit, new, response="g", criterion="log_score")
    own = np.where(new.g == "b", expected[:, 1], expected[:, 2])
    assert result.value == approx(-np.log(own).mean())


def test_a_fit_from_a_frame_finds_its_columns_by_name(data, new):
    fit = sm.OLS(data.y, sm.add_constant(data[["x", "z"]])).fit()
    expected = fit.predict(sm.add_constant(new[["x", "z"]]))
    for frame in (new[["z", "y", "x"]], new.assign(const=1.0)):
        assert_allclose(cvkit.validate(fit, frame).predictions, expected)


def test_a_fit_from_bare_arrays_is_not_guessed_at(data, new):
    fit = sm.OLS(data.y.to_numpy(), data[["x", "z"]].to_numpy()).fit()
    with pytest.raises(ValueError, match="x1"):
        cvkit.validate(fit, new, response="y")
    result = cvkit.validate(lambda d: fit.predict(d[["x", "z"]].to_numpy()), new, response="y")
    assert_allclose(result.predictions, new[["x", "z"]] @ fit.params)


def test_a_chosen_model_needs_only_its_own_columns(data, new):
    chosen = cvkit.cv(smf.ols("y ~ x + z + g", data).fit(), select=cvkit.Stepwise(8), k=2, seed=1)
    assert "z" not in chosen.selection.terms
    expected = smf.ols("y ~ " + " + ".join(chosen.selection.terms), data).fit().predict(new)
    assert_allclose(cvkit.validate(chosen.model, new.drop(columns="z")).predictions, expected)


def test_a_transformed_model_is_scored_on_the_original_scale(data, new):
    old, new = (d.assign(y=np.exp(d.y / 2)) for d in (data, new))
    step = cvkit.Transform(["z"], response=True, rounded=False)
    chosen = cvkit.cv(smf.ols("y ~ x + z", old).fit(), select=step, k=2, seed=1)
    powers = chosen.selection.powers

    def transformed(d):
        return d.assign(**{name: special.boxcox(d[name], power) for name, power in powers.items()})

    predicted = smf.ols("y ~ x + z", transformed(old)).fit().predict(transformed(new))
    expected = ((new.y - special.inv_boxcox(predicted, powers["y"])) ** 2).mean()
    assert cvkit.validate(chosen.model, new, response="y").value == approx(expected)


def test_a_fitted_estimator_is_not_fitted_again(data, new):
    ridge = make_pipeline(StandardScaler(), Ridge()).fit(data[["x", "z"]], data.y)
    assert_allclose(
        cvkit.validate(ridge, new, response="y").predictions, ridge.predict(new[["x", "z"]])
    )
    classifier = LogisticRegression().fit(data[["z", "x"]], data.event)
    result = cvkit.validate(classifier, new, response="event", criterion="calibration_slope")
    risks = classifier.predict_proba(new[["z", "x"]])[:, 1]
    assert result.value == approx(figure(BINARY["calibration_slope"], new.event, risks))
    with pytest.raises(ValueError, match="not fitted"):
        cvkit.validate(Ridge(), new[["x", "y"]], response="y")
    with pytest.raises(ValueError, match="'z', which is not a column"):
        cvkit.validate(ridge, new.drop(columns="z"), response="y")


def test_a_published_score(new):
    def points(d):
        return 2 * (d.x > 0) + (d.z > 3)

    result = cvkit.validate(points, new, response="event", criterion="auc")
    assert result.value == approx(figure(BINARY["auc"], new.event, points(new)))
    with pytest.raises(ValueError, match="between 0 and 1"):
        cvkit.validate(points, new, response="event", criterion="net_benefit@0.2")
    with pytest.raises(ValueError, match="response"):
        cvkit.validate(points, new)


def test_incomplete_rows_are_left_out_and_counted(fit, new):
    new.loc[[31, 40], "x"], new.loc[50, "y"], new.loc[60, "z"] = np.nan, np.nan, np.nan
    complete = new.drop([31, 40, 50])
    result = cvkit.validate(fit, new, weights=new.w.to_numpy(), clusters="site")
    assert result.n == 42
    assert has_note(result, "3 rows")
    assert result.value == approx(
        figure(NUMERIC["mse"], complete.y, fit.predict(complete), complete.w)
    )
    assert result.by("g").n.sum() == 42


def test_a_new_level_gets_the_mean_over_the_fitted_rows_levels(data, new):
    old = data[:50]
    fit, shares = smf.logit("event ~ x + g", old).fit(disp=0), old.g.value_counts(normalize=True)
    result = cvkit.validate(fit, new.assign(g="unheard of"))
    expected = sum(share * fit.predict(new.assign(g=level)) for level, share in shares.items())
    assert_allclose(result.predictions, expected)
    assert has_note(result, "unheard of")


def test_other_frames_levels_and_pickling(fit, new):
    result = cvkit.validate(fit, new)
    assert cvkit.validate(fit, pl.DataFrame(new.to_dict("list"))).value == approx(result.value)
    assert (
        cvkit.validate(fit, new.rename(columns={"y": "later"}), response="later").value
        == result.value
    )
    assert pickle.loads(pickle.dumps(result)).confint == result.confint
    assert np.ptp(cvkit.validate(fit, new, level=0.5).confint) < np.ptp(result.confint) / 2


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d.drop(columns="x"), "'x'"),
        (lambda d: d.drop(columns="y"), "'y'"),
        (lambda d: d.assign(x=np.nan), "missing"),
        (lambda d: d.assign(x=d.x.where(d.index != 33, np.inf)), "finite"),
        (lambda d: d.assign(x="high"), "'x' is not numeric"),
        (lambda d: d.assign(y="high"), "not numeric"),
        (lambda d: d[:0], "no rows"),
    ],
)
def test_bad_new_rows_are_refused(fit, new, change, words):
    with pytest.raises(ValueError, match=words):
        cvkit.validate(fit, change(new))


def test_what_cannot_be_made_for_new_rows_is_refused(data, new):
    fit = smf.poisson("count ~ x", data, exposure=np.linspace(1, 2, 60)).fit(disp=0)
    with pytest.raises(ValueError, match="offset"):
        cvkit.validate(fit, new)
    fit = smf.poisson("count ~ x", data, exposure=data.z).fit(disp=0)
    with pytest.raises(ValueError, match="'z'"):
        cvkit.validate(fit, new.drop(columns="z"))
    with pytest.raises(ValueError, match="event"):
        cvkit.validate(smf.logit("event ~ x", data).fit(disp=0), new.assign(event=new.event + 1))


def test_a_result_is_not_a_model(fit, new):
    with pytest.raises((TypeError, ValueError), match=r"\.model"):
        cvkit.validate(cvkit.cv(fit), new)
