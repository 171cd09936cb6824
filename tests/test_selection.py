"""Selection steps, against plain searches in each fold."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats
from support import cycle, line, refit_loop

import cvkit
from cvkit import BestOf, Stepwise, Training, Transform

LABELS = cycle(60)


def test_backward_elimination_moves_whole_terms_in_every_fold():
    rng = np.random.default_rng(15)
    data = pd.DataFrame(rng.normal(size=(40, 5)), columns=["y", "a", "b", "c", "d"])
    data["g"] = rng.permutation(list("pqrs" * 10))

    def backward(rows, terms=("a", "b", "c", "d", "g")):
        options = [terms, *([t for t in terms if t != gone] for gone in terms)]
        fits = [smf.ols(" + ".join(["y ~ 1", *each]), rows).fit() for each in options]
        best = np.argmin([each.aic for each in fits])
        return backward(rows, options[best]) if best else fits[0]

    result = cvkit.cv(
        smf.ols("y ~ a + b + c + d + g", data).fit(), folds=cycle(40), select="stepwise"
    )
    np.testing.assert_allclose(result.predictions, refit_loop(data, cycle(40), backward))
    pd.testing.assert_series_equal(result.model.params, backward(data).params)
    assert set(result.selection_frequency.index) == set("abcdg")
    assert (
        result.selection_frequency["a"]
        == result.fold_coefficients.reindex(columns=["a"]).notna().mean().item()
    )


MODELS = {
    "ols": lambda d: smf.wls("y ~ x * g + z * event + w", d, weights=d.z).fit(),
    "aliased": lambda d: smf.ols("y ~ x + z + I(x + z) + g", d).fit(),
    "no intercept": lambda d: smf.ols("y ~ 0 + g + x + z", d).fit(),
    "spline": lambda d: smf.ols("y ~ bs(z, df=4) + x + w", d).fit(),
    "logit": lambda d: smf.logit("event ~ x * z + g + w", d).fit(disp=0),
    "poisson": lambda d: smf.poisson("count ~ x * g + z", d, exposure=d.w).fit(disp=0),
    "gamma": lambda d: smf.glm(
        "z ~ x + g + w", d, family=sm.families.Gamma(sm.families.links.Log())
    ).fit(),
    "negative binomial": lambda d: smf.negativebinomial("I(count * w) ~ x + z", d).fit(disp=0),
}


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=30)
@given(
    st.integers(0, 999),
    st.sampled_from(sorted(MODELS)),
    st.sampled_from(["backward", "forward", "both"]),
)
def test_a_search_on_arrays_chooses_what_refitting_chooses(seed, model, direction):
    fit, step = MODELS[model](line(80, seed)), Stepwise(direction=direction)
    fast, slow = (cvkit.cv(fit, k=2, seed=1, select=step, method=m) for m in ("auto", "refit"))
    assert list(fast.selections) == list(slow.selections)
    assert fast.value == pytest.approx(slow.value)


@pytest.mark.parametrize(
    "step",
    [Stepwise(), Transform(["z"], response=True, family="yeo-johnson", rounded=False), "best of"],
)
def test_held_out_responses_never_change_a_folds_choice(data, step):
    def choices(rows):
        fits = [smf.ols(f"y ~ {terms}", rows).fit() for terms in ("x + z + g + w", "x + g", "x")]
        select = BestOf(fits) if step == "best of" else step
        result = cvkit.cv(fits[0], folds=LABELS, select=select, seed=1)
        return result.selections[0], result.fold_coefficients.loc[0].dropna()

    before, after = choices(data), choices(data.assign(y=data.y.mask(LABELS == 0, 30 * data.w)))
    assert before[0] == after[0]
    pd.testing.assert_series_equal(before[1], after[1])


def test_keep_scope_and_marginality(data):
    data["y"] += 3 * data.x * data.z + 5 * data.z
    small = Training.of(smf.ols("y ~ w", data).fit())
    grown = Stepwise("bic", "both", keep="w", scope="x * z + event")(small)
    assert set(grown.terms) == {"w", "x", "z", "x:z"}
    assert grown.fit().aic == pytest.approx(smf.ols("y ~ w + x * z", data).fit().aic)
    large = Training.of(smf.ols("y ~ x * z + g * w", data).fit())
    assert set(Stepwise(1e9, keep=["w:g"])(large).terms) == {"g", "w", "g:w"}
    assert Stepwise(1e9)(large).formula == "y ~ 1"


def test_the_empty_model_predicts_zero(data):
    result = cvkit.cv(smf.ols("y ~ 0 + x", data).fit(), select=Stepwise(1e9))
    assert result.value == pytest.approx((data.y**2).mean())


def test_a_mixed_model_is_searched_by_maximum_likelihood(data):
    data["y"] += data.site % 3
    formula = "y ~ x + z + w"
    result = cvkit.cv(
        smf.mixedlm(formula, data, groups="site").fit(),
        k=3,
        seed=1,
        select="stepwise",
        plugin="statsmodels",
    )
    aic = {
        t: smf.mixedlm(f"y ~ {t}", data, groups="site").fit(reml=False).aic
        for t in ["x", "x + z", "x + w", "x + z + w"]
    }
    assert " + ".join(result.selection.terms) == min(aic, key=aic.get)


def test_powers_maximise_the_likelihood(data):
    data["u"] = np.exp(data.x)
    training = Training.of(smf.ols("y ~ u + x", data).fit())
    for column, family, peer in [
        ("u", "box-cox", stats.boxcox_llf),
        ("x", "yeo-johnson", stats.yeojohnson_llf),
    ]:
        power = Transform(column, family=family, rounded=False)(training).selection.powers[column]
        best = optimize.minimize_scalar(lambda p, f=peer, c=column: -f(p, data[c]))
        assert power == pytest.approx(best.x, abs=1e-6)


def test_the_chosen_model_predicts_from_raw_data(data):
    data["y"] = np.exp(data.y / 3) * 1e6
    steps = [Transform(["z"], response=True, rounded=False), Stepwise(keep="z")]
    result = cvkit.cv(smf.ols("y ~ x + z + g + w", data).fit(), select=steps)
    powers, new = result.selection.powers, line(5, 9).drop(columns="y")
    raised = data.assign(
        z=special.boxcox(data.z, powers["z"]), y=special.boxcox(data.y, powers["y"])
    )
    plain = smf.ols(result.model.formula, raised).fit()
    want = special.inv_boxcox(
        plain.predict(new.assign(z=special.boxcox(new.z, powers["z"]))), powers["y"]
    )
    np.testing.assert_allclose(result.model.predict(new), want)
    assert result.full == pytest.approx(np.mean((result.model.predict(data) - data.y) ** 2))
    assert "Dep. Variable" in str(result.model.summary())


def test_best_of_keeps_clusters_whole_in_its_inner_folds(data):
    data["y"] = data.x + np.random.default_rng(0).normal(0, 3, 12)[data.site]
    data["tag"] = np.random.default_rng(1).permutation(12)[data.site] / 12
    models = {
        "plain": smf.ols("y ~ x", data).fit(),
        "memorising": smf.ols("y ~ x + cr(tag, df=8) - 1", data).fit(),
    }
    assert cvkit.cv(BestOf(models), seed=1).selection.model == "memorising"
    result = cvkit.cv(BestOf(models), clusters="site", seed=1)
    assert result.selection.model == "plain"
    assert result.model is models["plain"]
    inner = cvkit.compare(
        {n: smf.ols(m.model.formula, data[data.site != 0]).fit() for n, m in models.items()},
        clusters="site",
    )
    assert result.selections.iloc[0].model == inner.best


def test_best_of_takes_functions_and_follows_the_criterions_direction(data):
    models = [
        lambda t: smf.logit("event ~ z", t).fit(disp=0),
        smf.probit("event ~ x", data).fit(disp=0),
    ]
    result = cvkit.cv(
        BestOf(models, k=3), data, response="event", criterion="auc", k=3, stratify=True, seed=1
    )
    assert result.selection_frequency.to_dict() == {1: 1, 0: 0}


def test_a_users_step_is_a_plain_function(data):
    def strongest(rows):
        return rows[["x", "z", "w"]].corrwith(rows["count"]).abs().idxmax()

    def step(training):
        assert len(training.data) in (48, 60)
        return training.with_terms([strongest(training.data)])

    result = cvkit.cv(smf.ols("count ~ z", data).fit(), folds=LABELS, select=step)
    want = refit_loop(data, LABELS, lambda rows: smf.ols(f"count ~ {strongest(rows)}", rows).fit())
    np.testing.assert_allclose(result.predictions, want)


@pytest.mark.parametrize(
    ("select", "message"),
    [
        (lambda: Transform(["x"]), r"'x' holds -2.*family='yeo-johnson'"),
        (lambda: Transform(response=True), r"'y' holds.*yeo-johnson"),
        (lambda: Transform(["q"]), "'q', which is not a column"),
        (lambda: Transform(["g"]), "not numeric"),
        (lambda: Transform(["event"], family="yeo-johnson"), "fewer than three"),
        (lambda: Transform(), "nothing to do"),
        (lambda: Stepwise("cp"), "penalty='cp'"),
        (lambda: Stepwise(direction="up"), "direction='up'"),
        (lambda: Stepwise(keep="z"), "keep names 'z'"),
        (lambda: Stepwise(scope="z"), "adds none"),
        (lambda: Stepwise(direction="both", scope="nowhere"), "cannot be evaluated"),
        (lambda: "stepwize", "Unknown procedure"),
        (lambda: Stepwise, "not a selection step"),
        (lambda: lambda training: None, "returned NoneType"),
        (lambda: lambda training: training.with_formula("z ~ x"), "changes the response"),
        (lambda: BestOf([smf.ols("y ~ x", line(50)).fit()]), "different rows"),
    ],
)
def test_bad_procedures_are_explained(fit, select, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cvkit.cv(fit, select=select())


def test_stepwise_needs_a_likelihood(data):
    with pytest.raises(ValueError, match="no log-likelihood"):
        cvkit.cv(smf.rlm("y ~ x", data).fit(), select="stepwise")


def test_best_of_takes_models_that_code_the_classes_differently(data):
    data["answer"] = np.where(data.event, "yes", "no")
    flipped = smf.glm("answer ~ x", data, family=sm.families.Binomial()).fit()
    result = cvkit.cv(BestOf([smf.logit("event ~ w", data).fit(disp=0), flipped]), folds=LABELS)
    want = cvkit.cv(smf.logit("event ~ x", data).fit(disp=0), folds=LABELS)
    assert (result.value, result.full) == pytest.approx((want.value, want.full))


@pytest.mark.parametrize("family", ["box-cox", "yeo-johnson"])
def test_a_large_negative_power_keeps_its_digits(data, family):
    def value(unit):
        scaled = data.assign(
            y=unit * (10 + data.y / 2) ** -0.125, z=unit * (4 + data.x / 3 + data.z / 9) ** -0.2
        )
        step = Transform("z", response=True, family=family, rounded=False)
        result = cvkit.cv(smf.ols("y ~ z + g", scaled).fit(), select=step, seed=1)
        assert result.selection.powers["y"] < -3
        return result.value / unit**2

    assert value(1e7) == pytest.approx(value(1 if family == "box-cox" else 1e9), 1e-5)


def test_a_step_may_drop_training_rows(data):
    def step(training):
        return training.with_rows(training.data.y < training.data.y.max())

    result = cvkit.cv(smf.ols("y ~ x", data).fit(), folds=LABELS, select=step)
    want = refit_loop(data, LABELS, lambda rows: smf.ols("y ~ x", rows.drop(rows.y.idxmax())).fit())
    np.testing.assert_allclose(result.predictions, want)
