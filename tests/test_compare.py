"""Paired comparisons, and the choice of a model."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from support import line

import cvkit


@pytest.fixture
def models(data):
    return {
        "null": smf.ols("y ~ 1", data).fit(),
        "large": smf.rlm("y ~ x + g", data).fit(),
        "small": sm.OLS(data.y.to_numpy(), sm.add_constant(data.x.to_numpy())).fit(),
    }


@pytest.mark.parametrize("reps", [1, 3])
def test_differences_are_paired_on_identical_folds(models, reps):
    found = cvkit.compare(models, reps=reps, seed=2)
    alone = {name: cvkit.cv(model, reps=reps, seed=found.seed) for name, model in models.items()}
    assert {name: found[name].value for name in found} == {n: r.value for n, r in alone.items()}
    assert (found.best, found.one_se) == ("large", "small")
    gaps = alone["small"].losses - alone["large"].losses
    assert found.differences.loc["small", ["difference", "se"]].tolist() == pytest.approx(
        [gaps.mean(), gaps.sem()]
    )
    assert found.to_frame().difference["large"] == 0


def test_best_respects_each_criterions_direction(models):
    found = cvkit.compare(models, criterion=["r2", "rmse", "mse"], seed=2)
    assert (found.best, found.one_se) == ("large", "small")
    assert found.differences.difference["null"] < 0
    by_root, by_square = found["rmse"], found["mse"]
    assert (by_root.best, by_root.one_se) == ("large", "small")
    assert by_root.differences.se["small"] == pytest.approx(
        by_square.differences.se["small"] / (2 * by_root["small"].value), 0.2
    )


def test_clustered_differences_count_clusters(models, data):
    found = cvkit.compare(models, clusters="site")
    gaps = found["null"].losses - found[found.best].losses
    totals = (gaps - gaps.mean()).groupby(data.site).sum()
    assert found.differences.se["null"] == pytest.approx(np.sqrt(12 / 11 * (totals**2).sum()) / 60)
    assert found.differences.lower["null"] > 0


def test_different_rows_are_refused_before_any_fitting(data):
    calls = []
    data["u"], data["v"] = data.z.mask(data.index < 5), data.z.mask(data.index >= 55)
    models = {
        "with_u": smf.ols("y ~ u", data).fit(),
        "with_v": smf.ols("y ~ v", data).fit(),
        "f": calls.append,
    }
    with pytest.raises(ValueError, match=r"'with_u' and 'with_v'.*different rows.*50 in common"):
        cvkit.compare(models, data, response="y")
    assert not calls


def test_different_scales_are_refused(data):
    with pytest.raises(ValueError, match=r"responses, z and np.log\(z\).*scale"):
        cvkit.compare([smf.ols("z ~ x", data).fit(), smf.ols("np.log(z) ~ x", data).fit()])


def test_either_class_may_be_the_event(data):
    data["answer"] = np.where(data.event, "yes", "no")
    models = [
        smf.logit("event ~ x", data).fit(disp=0),
        smf.glm("answer ~ x", data, family=sm.families.Binomial()).fit(),
    ]
    assert cvkit.compare(models, criterion="brier").differences.difference.abs().max() < 1e-9
    data["absent"] = 1 - data.event
    with pytest.raises(ValueError, match="different responses"):
        cvkit.compare(
            [models[1], smf.logit("absent ~ x", data).fit(disp=0)],
            criterion=lambda y, yhat: yhat.mean(),
        )


def test_a_note_names_the_models_that_it_concerns(data, fit):
    found = cvkit.compare({"line": fit, "curve": smf.ols("y ~ bs(x, df=4)", data).fit()})
    assert [note.partition(" ")[0] for note in found.notes] == ["curve:"]


def test_mistaken_calls_are_explained(fit):
    with pytest.raises(TypeError, match=r"cvkit\.compare"):
        cvkit.cv({"a": fit})
    with pytest.raises(TypeError, match="dict of models"):
        cvkit.compare(fit)
    with pytest.raises(TypeError, match="no option 'fold'"):
        cvkit.compare([fit], fold=3)


FORMULAS = ["y ~ 1", "y ~ x", "y ~ x + g", "y ~ x * g + z"]


def leave_one_out(formula, d):
    return smf.ols(formula, d).fit().get_influence().resid_press ** 2


def within_one_se(d):
    losses = {formula: leave_one_out(formula, d) for formula in FORMULAS}
    best = min(losses.values(), key=np.mean)
    return [f for f in FORMULAS if losses[f].mean() <= best.mean() + stats.sem(best)]


@settings(max_examples=8)
@given(seed=st.integers(0, 999), order=st.permutations(FORMULAS))
def test_reference_simplest_and_one_se(seed, order):
    d = line(50, seed)
    fits, near = {f: smf.ols(f, d).fit() for f in order}, within_one_se(d)
    found = cvkit.compare(fits, k="loo", reference=order[1], interval="normal")
    assert (found.reference, found.one_se) == (order[1], near[0])
    for formula in order:
        gaps = leave_one_out(formula, d) - leave_one_out(order[1], d)
        assert_allclose(
            found.differences.loc[formula][:2], [gaps.mean(), stats.sem(gaps)], atol=1e-12
        )
    listed = [f for f in order if f in near]
    for simplest, expected in {None: near[0], "first": listed[0], "last": listed[-1]}.items():
        assert cvkit.compare(fits, k="loo", simplest=simplest, interval="normal").one_se == expected
        best = cvkit.BestOf(fits, "loo", rule="one_se", simplest=simplest)
        result = cvkit.cv(best, k=2, seed=1)
        assert result.selection.model == expected
    near = within_one_se(d.iloc[result.folds.train(0)])
    assert result.selections.iloc[0].model == [f for f in order if f in near][-1]


def test_a_nested_difference_is_from_the_reference(data):
    fits = {f: smf.ols(f, data).fit() for f in FORMULAS[:2]}
    one, other = (cvkit.compare(fits, seed=1, reference=f).differences for f in fits)
    assert one.iloc[1]["upper"] < 0
    assert_allclose(one.iloc[1][["lower", "upper"]], -other.iloc[0][["upper", "lower"]])


def test_a_useless_parameter_widens_the_paired_interval():
    d = line(400)
    found = cvkit.compare(
        [smf.ols(f, d).fit() for f in ("y ~ x + g", "y ~ x + g + z + w")], reference=0, seed=1
    )
    optimism = [found[each].value - found[each].full for each in found]
    _, se, lower, upper = found.differences.loc[1]
    assert upper - lower == pytest.approx(
        2 * stats.norm.ppf(0.975) * np.sqrt(se**2 + np.ptp(optimism) ** 2 / 2)
    )
