"""Absent levels, separation, unconverged fits, and fits that cannot be repeated."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import linalg
from statsmodels.discrete.truncated_model import HurdleCountModel
from support import cycle, dataset, has_note, line, loop, refit_loop

import cvkit

LABELS = cycle(60)
POISSON = sm.families.Poisson()


def warned_once(words, *arguments, **options):
    with pytest.warns(cvkit.CVWarning) as caught:
        result = cvkit.cv(*arguments, **options)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert has_note(result, *words), result.notes
    return result


@pytest.mark.parametrize("method", ["auto", "refit"])
@pytest.mark.parametrize("lone", ["A", "z"])  # the reference level, or the last
@pytest.mark.parametrize("formula", ["count ~ x + g", "count ~ center(x) + C(g, Sum)"])
def test_an_absent_level_averages_over_those_seen(data, formula, lone, method):
    def fit(rows):
        return smf.glm(formula, rows, family=POISSON).fit()

    def averaged(train, test):
        model, shares = fit(train), train.g.value_counts(normalize=True)
        each = [
            model.predict(test.assign(g=test.g.where(test.g.isin(shares.index), g)))
            for g in shares.index
        ]
        return shares.to_numpy() @ np.array(each)

    data["g"] = [lone] + ["b"] * 39 + ["c"] * 20
    result = warned_once(
        [f"'{lone}'", "g", "fold 0", "row 0"], fit(data), folds=LABELS, method=method
    )
    np.testing.assert_allclose(result.predictions, loop(data, LABELS, averaged), 1e-6)


@pytest.mark.filterwarnings("ignore:The design matrix is rank")
def test_an_empty_cell_is_named(data):
    data["h"] = np.where(
        (data.g == "a") & (data.index != data.g.eq("a").idxmax()), 0, data.event + 0
    )
    row = data.g.eq("a").idxmax()
    data.loc[row, "h"] = 1
    warned_once(["empty cell", f"row {row}"], smf.ols("y ~ g * C(h)", data).fit(), folds=LABELS)


@pytest.mark.parametrize("model", [smf.logit, smf.probit])
def test_separation_names_the_fold_and_the_term(data, model):
    data["ward"] = ["b"] * 10 + ["a"] * 50
    data.loc[:9, "event"] = [1] + [0] * 9
    fit = model("event ~ x + ward", data).fit(disp=0)
    result = warned_once(
        ["separation on ward:", "log_score", "(fold 0)"], fit, folds=LABELS, criterion="brier"
    )
    want = refit_loop(data, LABELS, lambda rows: model("event ~ x + ward", rows).fit(disp=0))
    np.testing.assert_allclose(result.predictions, want, atol=1e-6)


@pytest.mark.filterwarnings("ignore")
def test_separation_in_the_whole_sample_is_reported_once(data):
    def fit(rows):
        return smf.glm("count ~ x + g", rows, family=POISSON).fit()

    data.loc[data.g == "c", "count"] = 0
    result = cvkit.cv(fit(data), k="loo")
    assert len(result.notes) == 1
    assert has_note(result, "separation on g:")
    np.testing.assert_allclose(result.predictions, refit_loop(data, range(60), fit), atol=1e-6)


@pytest.mark.parametrize(
    "fit",
    [
        lambda d, **o: smf.glm("count ~ x + g", d, family=POISSON).fit(**o),
        lambda d, **o: smf.glm(
            "z ~ x + g", d, family=sm.families.Gamma(sm.families.links.Log())
        ).fit(**o),
        lambda d, **o: smf.logit("event ~ x + g", d).fit(disp=0, **o),
        lambda d, **o: smf.logit("event ~ x + g", d).fit(disp=0, method="bfgs", **o),
        lambda d, **o: smf.negativebinomial("I(count * site) ~ x", d).fit(disp=0, **o),
        lambda d, **o: smf.rlm("I(y ** 3) ~ x", d).fit(**o),
    ],
)
def test_a_fit_that_stopped_short_is_converged_properly(data, fit):
    with warnings.catch_warnings(action="ignore"):
        hasty = fit(data, maxiter=1)
    result = warned_once(["stopped short"], hasty, folds=LABELS)
    want = cvkit.cv(fit(data), folds=LABELS)
    assert (result.value, result.full) == pytest.approx((want.value, want.full), 1e-5)


@pytest.mark.filterwarnings("ignore")
def test_a_count_model_at_the_poisson_limit():
    data = line(200).assign(
        count=lambda d: np.random.default_rng(0).binomial(8, 1 / (1 + np.exp(-d.x / 2)))
    )
    want = cvkit.cv(smf.poisson("count ~ x", data).fit(disp=0), seed=1, criterion="log_score")
    for model in (sm.NegativeBinomial, sm.ZeroInflatedPoisson):
        got = cvkit.cv(
            model.from_formula("count ~ x", data).fit(disp=0), seed=1, criterion="log_score"
        )
        assert got.value == pytest.approx(want.value, 1e-6)
        assert not has_note(got, "did not converge")


@pytest.mark.filterwarnings("ignore:The design matrix is rank")
def test_a_design_that_pinv_truncates_gets_exact_least_squares(data):
    data["h"] = 50 + 40 * data.z
    fit = smf.ols("y ~ " + " + ".join(f"I(h ** {power})" for power in range(1, 8)), data).fit()
    result = warned_once(["ill conditioned"], fit, folds=LABELS)
    want = loop(data, LABELS, lambda a, b: np.polynomial.Polynomial.fit(a.h, a.y, 7)(b.h))
    np.testing.assert_allclose(result.predictions, want, atol=1e-6)


def cleared(fit):
    fit.remove_data()
    return fit


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (
            lambda d: smf.ols("y ~ x + z", d).fit_regularized(alpha=0.3),
            "penalised.*function of the training",
        ),
        (lambda d: smf.ols("y ~ x + z", d).fit_regularized(alpha=0.3, L1_wt=0), "penalised"),
        (lambda d: smf.ols("y ~ x + z", d).fit_regularized(alpha=0.3, refit=True), "penalised"),
        (lambda d: smf.glm("count ~ x", d, family=POISSON).fit_regularized(alpha=0.3), "penalised"),
        (
            lambda d: smf.glm("count ~ x", d, family=POISSON).fit_regularized(alpha=0.3, L1_wt=0),
            "penalised",
        ),
        (
            lambda d: sm.NegativeBinomial(d["count"].values, d[["x", "z"]].values).fit_regularized(
                alpha=2, disp=0
            ),
            "penalised",
        ),
        (
            lambda d: sm.MixedLM(d.y.values, d[["x", "z"]].values, d.site).fit_regularized(alpha=9),
            "penalised",
        ),
        (
            lambda d: smf.glm("count ~ x + z", d, family=POISSON).fit_constrained("x = z"),
            "constrained",
        ),
        (lambda d: smf.poisson("count ~ x + z", d).fit_constrained("x = z", disp=0), "constrained"),
        (
            lambda d: smf.gee("y ~ x", "site", d, constraint=(np.ones((1, 2)), np.ones(1))).fit(),
            "constrained",
        ),
        (lambda d: cleared(smf.ols("y ~ x", d).fit()), "remove_data"),
        (lambda d: cleared(smf.glm("y ~ x", d).fit()), "remove_data"),
        (lambda d: cleared(smf.negativebinomial("count ~ x", d).fit(disp=0)), "remove_data"),
        (lambda d: sm.OLS(d[["y", "z"]], d.x).fit(), "2 responses"),
        (lambda d: smf.ols("y ~ x", d), r"not fitted. Call \.fit\(\)"),
        (lambda d: smf.glsar("y ~ x", d, rho=1).iterative_fit(), "No plugin supports GLSAR"),
        (
            lambda d: HurdleCountModel(d["count"], sm.add_constant(d.x)).fit(disp=0),
            "HurdleCountModel",
        ),
        (lambda d: "y ~ x", "No plugin supports str"),
    ],
)
def test_fits_that_cannot_be_repeated_are_refused(data, fit, message):
    with pytest.raises(ValueError, match=message):
        cvkit.cv(fit(data))


def change_cell(column, value):
    def edit(frame):
        frame.loc[7, column] = value

    return edit


@pytest.mark.parametrize(
    "edit",
    [
        change_cell("x", 0.5),
        change_cell("y", 0.5),
        change_cell("g", "new"),
        lambda frame: frame.sort_values("x", inplace=True),
        lambda frame: frame.drop(index=3, inplace=True),
        lambda frame: frame.pop("x"),
    ],
)
@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_an_edited_frame_is_refused_and_the_original_serves(data, fit, edit):
    original, want = data.copy(), cvkit.cv(fit, seed=1).value
    edit(data)
    with pytest.raises(ValueError, match=r"edited since the fit.*data="):
        cvkit.cv(fit)
    assert cvkit.cv(fit, original, seed=1).value == want


@pytest.mark.parametrize(
    "fit",
    [
        lambda y, X: sm.OLS(y, X).fit(),
        lambda y, X: sm.GLM(y, X, POISSON).fit(),
        lambda y, X: sm.Poisson(y, X).fit(disp=0),
        lambda y, X: sm.RLM(y, X).fit(),
        lambda y, X: sm.QuantReg(y, X).fit(),
        lambda y, X: sm.GLS(y, X, linalg.toeplitz(0.3 ** np.arange(60))).fit(),
    ],
)
def test_edited_arrays_are_refused(data, fit):
    X = sm.add_constant(data.x.to_numpy())
    fitted = fit(data["count"].to_numpy(float), X)
    X[:, 1] *= 2
    with pytest.raises(ValueError, match="edited after fitting"):
        cvkit.cv(fitted)


def test_a_failed_refit_names_its_fold_and_cause(data):
    def fussy(train):
        if 2 not in train.index:
            raise ArithmeticError("row 2 is needed")
        return smf.ols("y ~ x", train).fit()

    with pytest.raises(cvkit.FoldError, match=r"Fold c failed.*row 2 is needed"):
        cvkit.cv(fussy, data, response="y", folds=list("abcde" * 12))


def test_a_warning_from_every_fold_is_raised_once(data):
    def noisy(train):
        warnings.warn(f"only {len(train)} rows", UserWarning, stacklevel=1)
        return smf.ols("y ~ x", train).fit()

    warned_once(["UserWarning", "rows", "folds 0, 1"], noisy, data, response="y", k=7)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("link", [sm.families.links.Logit(), sm.families.links.CLogLog()])
def test_folds_do_not_inherit_a_fit_that_ran_away(data, link):
    model = smf.glm("event ~ x", data, family=sm.families.Binomial(link))
    want = cvkit.cv(model.fit(), folds=LABELS)
    runaway = model.fit(
        np.array([1e6, 1e14]), method="newton", maxiter=0, max_start_irls=0, skip_hessian=True
    )
    assert cvkit.cv(runaway, folds=LABELS).value == pytest.approx(want.value)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("index", [range(60), [0, 1] * 30])
def test_a_gee_with_missing_rows_and_an_aliased_column(data, index):
    def fit(rows):
        return smf.gee(
            "y ~ x + z + I(x + z)", "site", rows, cov_struct=sm.cov_struct.Exchangeable()
        ).fit()

    data.loc[[5, 50], "z"] = np.nan
    used = data.z.notna()
    result = cvkit.cv(fit(data.set_axis(index)), folds=LABELS)
    np.testing.assert_allclose(result.predictions, refit_loop(data[used], LABELS[used], fit), 1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [sm.ZeroInflatedPoisson, sm.NegativeBinomial])
def test_separation_in_a_count_model_is_named(model):
    data = dataset("MASS", "quine").assign(rare=lambda d: 1 * (d.index < 6))
    data.loc[1:5, "Days"] = 0
    result = cvkit.cv(
        model.from_formula("Days ~ rare + Eth", data).fit(disp=0, maxiter=200), folds=cycle(146)
    )
    assert has_note(result, "separation on rare:", "(fold 0)")
    assert result.predictions[0] < 1e-4


@pytest.mark.filterwarnings("ignore")
def test_a_fold_may_leave_the_limit_that_the_full_fit_is_at():
    data = pd.DataFrame(
        {"y": np.r_[[3] * 60, np.random.default_rng(0).negative_binomial(4, 4 / 7, 40)]}
    )
    labels = np.r_[[0] * 60, cycle(40, 2) + 1]
    alphas = cvkit.cv(
        smf.negativebinomial("y ~ 1", data).fit(disp=0), folds=labels
    ).fold_coefficients.alpha
    assert alphas[0] == pytest.approx(
        smf.negativebinomial("y ~ 1", data[60:]).fit(disp=0, gtol=1e-9).params.alpha
    )
    assert alphas[0] > 0.05 > 1e-6 > alphas[1:].max()
