"""PHReg, against its own fits of each training set."""

import inspect
import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.duration.hazard_regression import PHReg

import cvkit
from cvkit.kit import Basis
from cvkit.testing import check_model
from cvkit_survival import at_horizon
from cvkit_survival.cox_rank import RankCheck
from cvkit_survival.response import SurvivalResponse
from cvkit_survival.risk_sets import RiskSets

OF_TIMES = ["c_index", "partial_likelihood", "calibration_slope"]
FORMULA = "t ~ x + z + g"


def rows(n=150, seed=0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=n), "z": rng.normal(size=n), "o": rng.normal(0, 0.3, n)})
    d = d.assign(g=rng.choice(list("abc"), n), s=rng.choice(["u", "v"], n), id=np.arange(n) // 5)
    t, c = rng.exponential(8 * np.exp(-d.x - d.o)), rng.exponential(20, n)
    d = d.assign(t=np.ceil(np.minimum(t, c)), e=(t < c).astype(int))
    return d.assign(start=np.floor(d.t * rng.random(n) ** 2))


D, NEW = rows(), rows(120, seed=1)


def cox(data=D, formula=FORMULA, **settings):
    return smf.phreg(formula, data, "e", **settings).fit()


def linear(fit, data, offset=None):
    X = patsy.dmatrix(fit.model.data.model_spec, data)
    return X @ fit.params + (0 if offset is None else data[offset].to_numpy())


def loop(result, data=D, formula=FORMULA, **settings):
    found = np.full(len(data), np.nan)
    for j, test in enumerate(result.folds):
        fit = cox(data.iloc[result.folds.train(j)], formula, **settings)
        found[test] = linear(fit, data.iloc[test], settings.get("offset"))
    return found


SETTINGS = [
    {},
    {"ties": "efron"},
    {"strata": "s"},
    {"entry": "start"},
    {"offset": "o"},
    {"ties": "efron", "strata": "s", "entry": "start", "offset": "o"},
]


def test_every_argument_of_phreg_is_known():
    repeated = {"endog", "exog", "formula", "data", "status", "entry", "strata", "offset", "ties"}
    choose_rows = {"missing", "subset"}
    # groups changes only the standard errors; args, the route to an optimum that cvkit checks.
    harmless = {"groups", "args", "kwargs", "self"}
    for function in (PHReg.__init__, PHReg.from_formula, PHReg.fit):
        assert set(inspect.signature(function).parameters) <= repeated | choose_rows | harmless
    assert {name for name in dir(PHReg) if name.startswith("fit")} == {"fit", "fit_regularized"}


@pytest.mark.parametrize("method", ["auto", "refit"])
@pytest.mark.parametrize("settings", SETTINGS, ids="-".join)
def test_each_setting_is_repeated(settings, method):
    result = cvkit.cv(cox(**settings), k=4, seed=1, method=method)
    assert_allclose(result.predictions, loop(result, **settings), atol=1e-6)
    assert list(result.fold_coefficients.columns) == ["g[T.b]", "g[T.c]", "x", "z"]


@pytest.mark.parametrize("settings", SETTINGS[::5], ids="-".join)
def test_the_promises_are_kept(settings):
    check_model(cox(**settings), criterion=OF_TIMES, folds=cvkit.Bootstrap(5))


def test_the_promises_are_kept_at_a_horizon():
    check_model(at_horizon(cox(strata="s"), 5), criterion=["brier", "auc", "oe_ratio", "c_index"])


@pytest.mark.parametrize(
    "options",
    [
        {"k": "loo", "criterion": "partial_likelihood"},
        {"clusters": "id", "k": 5},
        {"reps": 2, "stratify": True},
        {"folds": cvkit.Bootstrap(10)},
        {"folds": cvkit.Bootstrap(10), "clusters": "id"},
        {"folds": cvkit.Bootstrap(10, "632+"), "criterion": "c_index"},
        {"folds": cvkit.Rolling("id", initial=20, horizon=5), "criterion": "c_index"},
    ],
    ids="-".join,
)
@pytest.mark.parametrize("horizon", [None, 5])
def test_the_fast_path_is_refitting(options, horizon):
    model, options = cox(ties="efron", strata="s", offset="o"), {"criterion": OF_TIMES} | options
    if horizon:
        model, options["criterion"] = at_horizon(model, horizon), "brier"
    fast, slow = (cvkit.cv(model, seed=2, method=m, **options) for m in ("auto", "refit"))
    assert fast.method == "exact iteration"
    figures = ["value", "full", "se"]
    assert_allclose(fast.to_frame()[figures], slow.to_frame()[figures], atol=1e-6)


def test_optimism_is_that_of_phreg_on_each_resample():
    result = cvkit.cv(cox(ties="efron"), folds=cvkit.Bootstrap(4), criterion="calibration_slope")
    slopes = []
    for j in range(4):
        eta = linear(cox(D.iloc[result.folds.train(j)], ties="efron"), D)
        slopes.append(PHReg(D.t, eta[:, None], D.e, ties="efron").fit().params[0])
    assert result.value == pytest.approx(np.mean(slopes), abs=1e-6)


def test_arrays_and_missing_rows():
    data = D.assign(x=D.x.mask(D.id == 3), e=D.e.mask(D.id == 7))
    expected = cvkit.cv(cox(data.dropna(), "t ~ x + z"), seed=1).value
    for fit in (
        cox(data, "t ~ x + z"),
        PHReg(data.t, data[["x", "z"]], data.e).fit(),
        PHReg(data.t.to_numpy(), data[["x", "z"]].to_numpy(), data.e.to_numpy()).fit(),
    ):
        assert cvkit.cv(fit, seed=1).value == pytest.approx(expected)


def test_formulaic_gives_the_same_model(monkeypatch):
    options = {"select": "stepwise", "k": 3, "seed": 1}
    expected = cvkit.cv(cox(), **options)
    monkeypatch.setattr("statsmodels.formula.options.formula_engine", "formulaic")
    assert_allclose(cvkit.cv(cox(), **options).predictions, expected.predictions, atol=1e-6)


def test_splines_are_learned_in_each_fold():
    formula = "t ~ bs(x, df=4, lower_bound=-5, upper_bound=5) + g"
    result = cvkit.cv(cox(formula=formula), k=3, seed=1)
    assert_allclose(result.predictions, loop(result, formula=formula), atol=1e-6)


@pytest.mark.parametrize("method", ["auto", "refit"])
def test_stepwise_is_backward_selection_by_aic(method):
    def chosen(data):
        def aic(terms):
            fit = cox(data, f"t ~ {' + '.join(terms)}")
            return -2 * fit.llf + 2 * len(fit.params)

        terms = ["x", "z", "g"]
        while len(terms) > 1:
            best = min([terms, *([t for t in terms if t != out] for out in terms)], key=aic)
            if best == terms:
                break
            terms = best
        return cox(data, f"t ~ {' + '.join(terms)}")

    result = cvkit.cv(cox(), select="stepwise", k=3, seed=1, method=method)
    expected = cvkit.cv(chosen, D, response=("t", "e"), k=3, seed=1)
    assert_allclose(result.predictions, expected.predictions, atol=1e-6)
    assert_allclose(result.model.params, expected.model.params, atol=1e-6)
    assert_allclose(result.model.bse, expected.model.bse, atol=1e-6)
    for wrap in (lambda fit: fit, lambda fit: at_horizon(fit, 5)):
        ours, theirs = (cvkit.validate(wrap(each.model), NEW) for each in (result, expected))
        assert ours.value == pytest.approx(theirs.value)
    risks = cvkit.cv(at_horizon(cox(), 5), select="stepwise", k=3, seed=1, method=method)
    plain = cvkit.cv(at_horizon(chosen, 5), D, response=("t", "e"), k=3, seed=1)
    assert_allclose(risks.predictions, plain.predictions, atol=1e-6)
    assert cvkit.validate(risks.model, NEW).value == pytest.approx(theirs.value)


def test_stepwise_may_drop_every_term():
    result = cvkit.cv(cox(formula="t ~ z"), select=cvkit.Stepwise(50), seed=1)
    assert result.selection.terms == ()
    assert result.value == result.baseline == 0.5


@pytest.mark.parametrize("criterion", ["c_index", "partial_likelihood"])
def test_models_are_compared_and_chosen(criterion):
    models = {"noise": cox(formula="t ~ z"), "signal": cox(formula="t ~ x")}
    comparison = cvkit.compare(models, criterion=criterion, seed=1)
    assert comparison.best == "signal"
    chosen = cvkit.cv(cvkit.BestOf(models, k=3), criterion=criterion, seed=1)
    assert chosen.value == pytest.approx(comparison["signal"].value)


def test_a_figure_has_one_meaning():
    plain, efron, stratified = cox(), cox(ties="efron"), cox(strata="s")
    with pytest.raises(ValueError, match="2 strata"):
        cvkit.compare([plain, stratified])
    with pytest.raises(ValueError, match="Efron"):
        cvkit.compare([plain, efron], criterion="partial_likelihood")
    with pytest.raises(ValueError, match="different responses"):
        cvkit.compare([at_horizon(plain, 5), at_horizon(plain, 6)])
    assert cvkit.compare([plain, efron], seed=1)[0].value == cvkit.cv(plain, seed=1).value
    pair = cvkit.compare([at_horizon(plain, 5), at_horizon(stratified, 5)], seed=1)
    assert pair[1].value == cvkit.cv(at_horizon(stratified, 5), seed=1).value


@pytest.mark.parametrize("model", [cox(), at_horizon(cox(strata="s"), 5)], ids=["times", "horizon"])
def test_workers_and_pickles(model):
    result = cvkit.cv(model, seed=1, method="refit")
    assert cvkit.cv(model, seed=1, method="refit", n_jobs=2).value == result.value
    again = pickle.loads(pickle.dumps(result))
    assert (str(again), again.baseline) == (str(result), result.baseline)


@pytest.mark.parametrize("settings", SETTINGS, ids="-".join)
def test_new_rows_are_scored_with_their_own_strata_and_offsets(settings):
    fit, new = cox(**settings), NEW.assign(e=NEW.e.mask(NEW.id == 2), x=NEW.x.mask(NEW.id == 4))
    result, new = cvkit.validate(fit, new, criterion=OF_TIMES), new.dropna()
    eta = linear(fit, new, settings.get("offset"))
    own = {name: value for name, value in settings.items() if name != "offset"}
    line = cox(new.assign(eta=eta), "t ~ eta", **own)
    assert result.predictions.index.equals(new.index)
    assert_allclose(result.predictions, eta)
    assert result["calibration_slope"].value == pytest.approx(line.params[0])
    expected = -line.model.loglike(np.ones(1)) / new.e.sum()
    assert result["partial_likelihood"].value == pytest.approx(expected)


def test_risks_of_new_rows_come_from_the_training_hazard():
    fit = cox(strata="s")
    new = NEW.rename(columns={"t": "days", "e": "died"}).sort_values("s", ascending=False)
    result = cvkit.validate(at_horizon(fit, 5), new, response=("days", "died"))
    expected = []
    for eta, stratum in zip(linear(fit, new), new.s, strict=True):
        own = D.assign(risk=np.exp(linear(fit, D))).query(f"s == {stratum!r}")
        hazard = sum(1 / own.risk[own.t >= t].sum() for t in own.query("e == 1 and t <= 5").t)
        expected.append(1 - np.exp(-hazard * np.exp(eta)))
    assert_allclose(result.predictions, expected)


@pytest.mark.filterwarnings("ignore::cvkit.CVWarning")
@pytest.mark.parametrize("settings", [{}, {"strata": "s"}], ids="-".join)
@pytest.mark.parametrize(
    "held",
    [D.e == 1, D.t > 4, D.t <= 5, D.g == "a", D.s == "u"],
    ids=["events", "late", "early", "level", "stratum"],
)
def test_no_fold_is_too_unlucky(held, settings):
    model = at_horizon(cox(**settings), 5)
    options = {"folds": held.to_numpy(), "criterion": ["brier", "partial_likelihood"]}
    fast, slow = (cvkit.cv(model, method=method, **options) for method in ("auto", "refit"))
    assert np.isfinite(fast.to_frame()["value"]).all()
    assert_allclose(fast.predictions, slow.predictions, atol=1e-6)


def test_a_coefficient_that_a_fold_cannot_estimate_owes_nothing_to_its_test_rows():
    data = D.assign(rare=0.0)
    data.loc[[0, 1, 2], ["rare", "t", "e"]] = [[1, 0.5, 0], [1, 6, 1], [1, 9, 1]]
    folds = np.r_[0, 1, 1, np.arange(len(D) - 3) % 3]
    result = cvkit.cv(cox(data, "t ~ x + rare"), folds=folds)
    assert result.fold_coefficients["rare"][1] == pytest.approx(0, abs=1e-9)
    refit = cvkit.cv(cox(data, "t ~ x + rare"), folds=folds, method="refit")
    assert_allclose(result.predictions, refit.predictions, atol=1e-6)


def test_separation_is_named():
    data = D.assign(immune=(D.e == 0) & (D.id < 10) | (D.index == D.e.idxmax()))
    with pytest.warns(cvkit.CVWarning, match="separation on immune"):
        cvkit.cv(cox(data, "t ~ x + immune"), seed=1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cox(D.assign(e=D.e * (1 + D.id % 2))), "one kind of event"),
        (lambda: cox(D.assign(e=D.e + 1)), "values 1 and 2|values 1, 2"),
        (lambda: smf.phreg(FORMULA, D, "e").fit_regularized(alpha=0.1), "fit_regularized"),
        (lambda: smf.phreg(FORMULA, D, "e").fit_regularized(alpha=0.1, refit=True), "regularized"),
        (
            lambda: smf.phreg("t ~ x + z", D, "e").fit(method="lbfgs", bounds=[(0, 0.3), (-9, 9)]),
            "constrained",
        ),
        (lambda: at_horizon(cox(), 1e4), "past the end of follow-up"),
        (lambda: at_horizon(cox(), 0.1), "no events by the horizon"),
        (lambda: at_horizon(cox(), -1), "not a time"),
        (lambda: at_horizon(cox(entry="start"), 5), "delayed entry"),
        (lambda: at_horizon(smf.ols("t ~ x", D).fit(), 5), "time to an event"),
    ],
)
def test_what_cannot_be_scored_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        cvkit.cv(make())


def test_a_subclass_is_not_claimed():
    class Other(PHReg):
        pass

    with pytest.raises(cvkit.UnsupportedModelError):
        cvkit.cv(Other(D.t, D[["x"]], D.e).fit())


@pytest.mark.parametrize("column", ["x", "t", "e"])
def test_arrays_edited_after_the_fit_are_refused(column):
    arrays = {name: D[name].to_numpy(float, copy=True) for name in ("x", "t", "e")}
    fit = PHReg(arrays["t"], arrays["x"][:, None], arrays["e"], missing="none").fit()
    arrays[column][:] = arrays[column][::-1].copy()
    with pytest.raises(ValueError, match=r"edited|not the fit that you passed"):
        cvkit.cv(fit)


@pytest.mark.filterwarnings("ignore:Maximum Likelihood")
def test_a_fit_that_stopped_short_or_has_groups_is_noted():
    with pytest.warns(cvkit.CVWarning, match="stopped short"):
        result = cvkit.cv(smf.phreg(FORMULA, D, "e").fit(method="nm", maxiter=20), seed=1)
    assert result.value == pytest.approx(cvkit.cv(cox(), seed=1).value)
    with pytest.warns(cvkit.CVWarning, match="clusters="):
        cvkit.cv(smf.phreg(FORMULA, D, "e").fit(groups=D.id))


@pytest.mark.parametrize("criterion", ["mse", "auc", lambda y, yhat: 0.0])
def test_a_criterion_that_ignores_censoring_is_refused(criterion):
    with pytest.raises(ValueError, match="censored"):
        cvkit.cv(cox(), criterion=criterion)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (D.assign(t=D.t - 2), "negative"),
        (D.assign(t=D.t.mask(D.id == 1)), "missing or infinite in 5 rows"),
        (D.assign(t=pd.to_timedelta(D.t, "D")), "not a number"),
        (D.assign(e=0), "no events"),
        (D.assign(e=D.g), "one kind of event"),
    ],
)
def test_a_bad_response_of_a_function_is_refused(data, message):
    with pytest.raises(ValueError, match=message):
        cvkit.cv(cox, data, response=("t", "e"))


def test_a_function_may_return_a_risk_score():
    def score(train):
        fit = cox(train, ties="efron")
        return lambda frame: linear(fit, frame)

    ours = cvkit.cv(score, D, response=("t", "e"), criterion=OF_TIMES, k=3, seed=1)
    theirs = cvkit.cv(cox(ties="efron"), criterion=OF_TIMES, k=3, seed=1)
    assert_allclose(ours.to_frame(), theirs.to_frame(), atol=1e-6)
    scored = cvkit.validate(score(D), NEW, response=("t", "e"))
    assert scored.value == cvkit.validate(cox(ties="efron"), NEW).value
    with pytest.raises(ValueError, match="no survival function"):
        cvkit.cv(at_horizon(score, 5), D, response=("t", "e"))


@pytest.mark.parametrize("entry", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_split_that_passes_the_rank_check_has_full_information(entry, seed):
    rng, n = np.random.default_rng(seed), 240
    strata, times = np.arange(n) % 3, rng.exponential(size=n)
    # Only rows 0 and 3 tell the second column from a stratum's indicator.
    X = np.column_stack([rng.normal(size=n), (strata == 0) * (np.arange(n) > 3)])
    times[[0, 3]] = np.quantile(times, [0.9, 0.95])
    starts = np.where(np.arange(n) > 3, times * rng.uniform(0, 0.5, n), 0) if entry else None
    table = SurvivalResponse.of(times, rng.random(n) < 0.8, starts, strata).values
    sets = RiskSets.of(table)
    check = RankCheck.of(sets, Basis.of(np.column_stack([np.ones(n), X]), None))
    codes = np.r_[0, 1, 2, 0, np.arange(4, n) % 8]
    assert check.passes(cvkit.Folds.from_codes(codes)).tolist() == [False] + [True] * 7
    for fold in range(8):
        counts = sets.sort(1.0 * (codes != fold))
        information = sets.derivatives(X[sets.order], np.zeros(n), counts)[1]
        assert (np.linalg.eigvalsh(information)[0] > 1e-6) == (fold > 0)
