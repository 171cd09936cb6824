"""statsmodels' MixedLM on the fast path."""

import inspect

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.base._penalties import L2, PSD
from statsmodels.regression.mixed_linear_model import MixedLMParams

import cvkit
from cvkit.testing import check_model
from cvkit_mixed import lmm
from cvkit_mixed.plugin import plugin

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")


@pytest.fixture
def frame():
    rng = np.random.default_rng(1)
    number, part, x = np.arange(192) % 12, rng.integers(0, 3, 192), rng.normal(size=192)
    intercepts, slopes, *parts = rng.normal(size=(5, 12))
    y = 2 * intercepts[number] + slopes[number] * x + np.array(parts)[part, number]
    columns = {"g": [f"g{each}" for each in number], "part": part, "x": x}
    return pd.DataFrame(columns).assign(y=y + rng.normal(size=192))


def mixedlm(rows, **options):
    return smf.mixedlm("y ~ x", rows, groups=rows.g, **options)


DIAGONAL = MixedLMParams.from_components(np.ones(2), np.eye(2))
FITS = {
    "(1 | g)": lambda d: mixedlm(d).fit(),
    "(x | g)": lambda d: mixedlm(d, re_formula="~x").fit(reml=False),
    "(x || g)": lambda d: mixedlm(d, re_formula="~x").fit(free=DIAGONAL),
    "(C(part) | g)": lambda d: mixedlm(d, re_formula="~C(part)").fit(),
    "(1 | g/part)": lambda d: mixedlm(d, re_formula="1", vc_formula={"p": "0 + C(part)"}).fit(),
    "(0 + x | g)": lambda d: mixedlm(d, vc_formula={"x": "0 + x"}).fit(),
}


@pytest.mark.parametrize("structure", FITS)
def test_it_is_the_same_model(frame, structure):
    theirs = FITS[structure](frame)
    ours = lmm(f"y ~ x + {structure}", frame, reml=theirs.method == "REML")
    assert ours.llf == pytest.approx(theirs.llf, abs=1e-3)
    for options in ({"k": 4}, {"clusters": "g", "criterion": "log_score"}):
        got, want = (cvkit.cv(fit, seed=0, **options) for fit in (theirs, ours))
        assert got.method == "batched refits" and got.model is theirs and got.notes == want.notes
        assert [got.value, got.adjusted] == pytest.approx([want.value, want.adjusted], rel=1e-6)


@pytest.mark.filterwarnings("ignore:ConvergenceWarning")
@pytest.mark.parametrize("structure", FITS)
def test_a_function_that_returns_one(frame, structure):
    through = cvkit.cv(FITS[structure], frame, response="y", k=2, seed=0)
    direct = cvkit.cv(FITS[structure](frame), k=2, seed=0)
    assert_allclose(through.predictions, direct.predictions, atol=1e-5)


def test_arrays_and_missing_values(frame):
    complete = frame.drop([3, 8])
    want = cvkit.cv(lmm("y ~ x + (1 | g)", complete), k=3, seed=0).predictions
    frame.loc[[3, 8], "x"] = np.nan
    fits = [
        smf.mixedlm("y ~ x", frame, groups="g", missing="drop").fit(),
        sm.MixedLM(complete.y, sm.add_constant(complete.x), complete.g).fit(),
    ]
    for fit in fits:
        pd.testing.assert_series_equal(
            cvkit.cv(fit, k=3, seed=0).predictions, want, check_names=False
        )


def test_a_fit_that_stopped_short_is_noted(frame):
    with pytest.warns(cvkit.CVWarning, match="stopped short"):
        cvkit.cv(mixedlm(frame, re_formula="~x").fit(maxiter=1, method="cg"), k=3)


def test_an_edited_response_is_refused(frame):
    fit = mixedlm(frame).fit()
    frame["y"] = frame.y[::-1].to_numpy()
    with pytest.raises(ValueError, match="response y differs"):
        cvkit.cv(fit)


def test_models_that_the_engine_lacks_are_left_to_others(frame):
    shared = mixedlm(frame, vc_formula={"both": "0 + x + part"}).fit()
    held = MixedLMParams.from_components(np.ones(2), np.diag([1.0, 0.0]))
    for fit in (shared, mixedlm(frame, re_formula="~x").fit(free=held)):
        assert plugin.cvkit_describe(fit, None) is None


@pytest.mark.parametrize("structure", ["(x | g)", "(1 | g/part)"])
def test_it_agrees_with_the_cores_refits_of_statsmodels(frame, structure):
    fit, options = FITS[structure](frame), {"k": 3, "seed": 0, "criterion": "log_score"}
    ours, theirs = cvkit.cv(fit, **options), cvkit.cv(fit, plugin="statsmodels", **options)
    assert_allclose(ours.losses, theirs.losses, rtol=1e-4)


@pytest.mark.parametrize("structure", ["(x | g)", "(1 | g/part)"])
def test_promises(frame, structure):
    check_model(FITS[structure](frame))


@pytest.mark.filterwarnings("ignore:The fit stopped short")
def test_a_learned_term_of_re_formula_is_learned_in_each_fold(frame):
    frame["v"], folds = frame.x + frame.index // 64, frame.index // 64
    for terms in ["0 + center(v)", "center(v)"]:
        fits = mixedlm(frame, re_formula=terms).fit(), lmm(f"y ~ x + ({terms} | g)", frame)
        got, want = (cvkit.cv(fit, folds=folds) for fit in fits)
        assert_allclose(got.predictions, want.predictions, atol=1e-6)


def test_a_learned_term_of_vc_formula_is_learned_within_each_group(frame):
    frame["v"], folds = frame.x + frame.index // 64, frame.index // 64

    def fitter(rows):
        return mixedlm(rows, re_formula="1", vc_formula={"v": "0 + center(v)"}).fit()

    result = cvkit.cv(fitter(frame), folds=folds)
    for fold in range(3):
        centred = frame.assign(v=frame.v - frame.g.map(frame[folds != fold].groupby("g").v.mean()))
        fresh = lmm("y ~ x + (v || g)", centred[folds != fold]).predict(centred[folds == fold])
        assert_allclose(result.predictions[folds == fold], fresh, atol=1e-5)
    through = cvkit.cv(fitter, frame, response="y", folds=folds)
    assert_allclose(through.predictions, result.predictions, atol=1e-5)


def test_a_term_that_cannot_be_recovered_is_named(frame):
    arrays = frame.y, sm.add_constant(frame.x), frame.g
    fit = sm.MixedLM(*arrays, exog_re=pd.DataFrame({"rank(x)": frame.x.rank() / 100})).fit()
    with pytest.warns(cvkit.CVWarning, match=r"how to evaluate rank\(x\)"):
        cvkit.cv(fit, k=3)


def test_parameters_that_statsmodels_would_not_leave_are_refused(frame):
    fit = sm.MixedLM(frame.y.to_numpy().copy(), sm.add_constant(frame.x.to_numpy()), frame.g).fit()
    fit.model.endog += frame.x.to_numpy()  # the model's copies by group keep the old values
    with pytest.raises(ValueError, match="does not confirm"):
        cvkit.cv(fit, k=3)


def test_every_argument_of_mixedlm_is_accounted_for():
    reproduced = {"endog", "exog", "groups", "exog_re", "exog_vc", "missing", "reml", "free"}
    reproduced |= {"formula", "data", "re_formula", "vc_formula", "subset", "use_sparse"}
    left_to_the_core = {"use_sqrt", "fe_pen", "cov_pen"}
    only_steer_the_search = {"start_params", "niter_sa", "do_cg", "full_output", "method"}
    passed_on = {"self", "args", "kwargs", "fit_kwargs"}  # MixedLM drops or refuses strangers
    methods = sm.MixedLM.__init__, sm.MixedLM.from_formula, sm.MixedLM.fit
    arguments = {name for each in methods for name in inspect.signature(each).parameters}
    assert arguments <= reproduced | left_to_the_core | only_steer_the_search | passed_on


def test_other_settings_and_subclasses_are_left_to_the_core(frame):
    arrays = frame.y.to_numpy(), frame[["x"]].to_numpy(), frame.g.to_numpy()
    subclass = type("MixedLM", (sm.MixedLM,), {})
    fits = [
        mixedlm(frame, use_sqrt=False).fit(),
        mixedlm(frame).fit(cov_pen=PSD(0.1)),
        sm.MixedLM(*arrays).fit(fe_pen=L2(0.1)),
        sm.MixedLM(*arrays).fit_regularized(alpha=1.0),
        subclass.from_formula("y ~ x", frame, groups="g").fit(),
    ]
    assert [plugin.cvkit_describe(fit, None) for fit in fits] == [None] * len(fits)


def test_variance_parameters_are_counted(frame):
    assert plugin.cvkit_describe(FITS["(x | g)"](frame), None).n_parameters == 5
