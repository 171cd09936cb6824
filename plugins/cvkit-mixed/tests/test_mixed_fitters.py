"""The fitters on awkward data and bad input."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import cvkit
from cvkit_mixed import glmm, lmm
from cvkit_mixed.engine import bfgs, coupling

BINOMIAL, POISSON = sm.families.Binomial(), sm.families.Poisson()


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    g, x = np.arange(150) % 15, rng.normal(size=150)
    y = x + rng.normal(size=15)[g] * (1 + x / 2) + rng.normal(size=150)
    columns = {"g": g, "h": rng.integers(0, 8, 150), "x": x, "y": y, "b": (y > 0).astype(int)}
    return pd.DataFrame(columns, index=np.arange(150) * 2 + 7)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x", "no random-effect term"),
        ("y ~ x + 1 | g", "needs brackets"),
        ("y ~ x + (1 | )", "malformed"),
        ("y ~ x + ( | g)", "malformed"),
        ("y ~ x + (1 | g | h)", "malformed"),
        ("y ~ x + (1 ||| g)", "malformed"),
        ("y ~ x + (0 | g)", "no usable columns"),
        ("y ~ x + (1 | g + h)", "not a column's name"),
        ("y ~ x + (1 | g/)", "not a column's name"),
        ("y ~ x + (1 | g", "cannot be read"),
        ("y ~ x * (1 | g)", "Join it to the other terms with"),
        ("y ~ x + (1 | gg)", "'gg', which is not a column.*Did you mean 'g'"),
        ("y ~ x + (nothing | g)", "nothing"),
        ("yy ~ x + (1 | g)", "'yy', which is not a column"),
        ("x + (1 | g)", "needs a response"),
        ("y ~ (1 | g) + (x | g)", "Intercept is in two random-effect terms"),
        ("y ~ offset(x) + (1 | g)", "an offset is an argument"),
        ("y + x ~ (1 | g)", "only a binomial model takes two"),
        ("y ~ I(1 / (x > 0)) + (1 | g)", "is infinite in row"),
        ("y ~ I(2 * y) + (1 | g)", "reproduce the response exactly"),
        ("I(g ** 2) ~ x + (1 | g)", "no residual variance"),
        ("y ~ x + (1 | x)", "150 levels of x has one row"),
    ],
)
def test_bad_formulas(frame, formula, message):
    with pytest.raises(ValueError, match=message):
        lmm(formula, frame)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: lmm("y ~ x + (1 | g)", d.assign(g=1)), "g has a single level"),
        (lambda d: lmm("y ~ x + (1 | g)", d.assign(y=np.nan)), "None of the 150 rows"),
        (lambda d: lmm("y ~ x + (1 | g)", d[:0]), "None of the 0 rows"),
        (lambda d: lmm("y ~ x + (1 | g)", d, weights="h"), "weights has the value 0"),
        (lambda d: lmm("y ~ x + (1 | g)", d, weights=[1, 2]), "each of the 150 rows"),
        (lambda d: lmm("y ~ x + (1 | g)", d, BINOMIAL), "For a family, use glmm"),
        (lambda d: lmm("y ~ x + (1 | g)", d.assign(y="a")), "is not numeric"),
        (lambda d: glmm("h ~ x + (1 | g)", d, BINOMIAL), "lies from 0 to 1"),
        (lambda d: glmm("y ~ x + (1 | g)", d, POISSON), "cannot be negative"),
        (lambda d: glmm("b ~ x + (1 | g)", d.assign(b=1), BINOMIAL), "is 1 in every row"),
        (lambda d: glmm("b ~ x + (1 | g)", d, 3), "not a name or a statsmodels family"),
        (lambda d: glmm("b ~ x + (1 | g)", d, sm.families.Gaussian()), r"lmm\(\) for a normal"),
        (lambda d: glmm("b ~ x + (1 | g)", d, BINOMIAL, exposure=2), "needs the Log"),
        (lambda d: lmm("y ~ (1 | g)", d).predict(d[["x"]]), "lack the grouping column 'g'"),
        (lambda d: lmm("y ~ (1 | g)", d).predict(new_groups="mean"), "new_groups='mean'"),
        (lambda d: lmm("y ~ (1 | g)", d, offset=d.x).predict(d), "given as values"),
    ],
)
def test_bad_arguments(frame, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(frame)


def test_a_boundary_fit_is_least_squares(frame):
    frame["y"] -= frame.groupby("g").y.transform("mean")
    fit, plain = lmm("y ~ 1 + (1 | g)", frame, reml=False), smf.ols("y ~ 1", frame).fit()
    assert fit.singular and fit.converged and fit.random_sd["g"].item() == 0
    assert fit.llf == pytest.approx(plain.llf)
    assert "The fit is singular" in fit.summary()


def test_groups_with_one_row_against_the_dense_likelihood(frame):
    frame.iloc[:6, 0] = np.arange(100, 106)
    fit = lmm("y ~ x + (1 | g)", frame, reml=False)
    same = frame.g.to_numpy()[:, None] == frame.g.to_numpy()
    V = fit.scale * np.eye(150) + fit.cov_re["g"].iloc[0, 0] * same
    r = frame.y - fit.predict(random_effects=False)
    assert -2 * fit.llf == pytest.approx(
        np.linalg.slogdet(2 * np.pi * V)[1] + r @ np.linalg.solve(V, r)
    )
    assert_allclose(fit.resid, fit.scale * np.linalg.solve(V, r), atol=1e-10)


@pytest.mark.parametrize("change", ["I(1e6 * x + 1e9)", "I(1e-8 * x)", "I(x + 2000)"])
def test_units_do_not_matter(frame, change):
    plain = lmm("y ~ x + (x | g)", frame).fittedvalues
    moved = lmm(f"I(1e5 * y + 1e9) ~ {change} + ({change} | g)", frame).fittedvalues
    assert_allclose((moved - 1e9) / 1e5, plain, atol=1e-5)


def test_groups_that_differ_enormously(frame):
    frame["y"] += 3e3 * np.sin(frame.g)
    fit, within = lmm("y ~ x + (1 | g)", frame), smf.ols("y ~ x + C(g)", frame).fit()
    assert fit.converged
    assert [fit.params["x"], fit.scale] == pytest.approx([within.params["x"], within.scale], 1e-5)


def test_aliased_columns_and_no_fixed_effects(frame):
    aliased, plain = lmm("y ~ x + I(2 * x) + (1 | g)", frame), lmm("y ~ x + (1 | g)", frame)
    assert_allclose(aliased.fittedvalues, plain.fittedvalues, atol=1e-6)
    assert "aliased" in aliased.summary()
    for bare in (lmm("y ~ 0 + (1 | g)", frame), glmm("b ~ (1 | g) - 1", frame, BINOMIAL)):
        fast, slow = (cvkit.cv(bare, k=3, seed=0, method=m).value for m in ("auto", "refit"))
        assert bare.params.empty and "none" in bare.summary() and fast == pytest.approx(slow)


@pytest.mark.parametrize("term", ["x", "bs(x, df=4)", "standardize(x)"])
def test_incomplete_rows_are_left_out(frame, term):
    holed = frame.assign(w=1.0, g=frame.g.astype("Int64"))
    for row, column in enumerate(["x", "y", "g", "w"]):
        holed.loc[holed.index[row], column] = None
    formula = f"y ~ {term} + (1 | g)"
    fit, complete = lmm(formula, holed, weights="w"), lmm(formula, frame[4:])
    pd.testing.assert_series_equal(fit.fittedvalues, complete.fittedvalues)
    assert cvkit.cv(fit, k=3, seed=0).predictions.index.equals(frame.index[4:])


def test_labels_and_awkward_names(frame):
    plain = glmm("b ~ x + (1 | g)", frame, BINOMIAL)
    named = frame.assign(
        b=frame.b.map({0: "<no>", 1: "<yes>"}), g=frame.g.astype(str).astype("category")
    )
    named = named.rename(columns={"g": "a | b", "b": "the b"})
    fit = glmm("Q('the b') ~ x + (1 | Q('a | b'))", named, BINOMIAL)
    assert_allclose(fit.predict(named), plain.predict(), atol=1e-6)
    assert "probability of '<yes>'" in fit.summary()
    assert "<yes>" not in fit.summary()._repr_html_()
    assert cvkit.cv(fit, seed=0).value == pytest.approx(cvkit.cv(plain, seed=0).value)
    truth = glmm("I(y > 0) ~ x + (1 | C(g))", frame, BINOMIAL)
    assert_allclose(truth.params, plain.params)


def test_clusters_may_come_from_another_frame(frame):
    fit = lmm("y ~ x + (1 | g)", frame[["y", "x", "g"]])
    found = cvkit.cv(fit, frame[::-1], clusters="h")
    assert found.value == pytest.approx(cvkit.cv(lmm(fit.formula, frame), clusters="h").value)


def test_separation_and_non_convergence_are_reported(frame, monkeypatch):
    with pytest.warns(cvkit.CVWarning, match=r"separation on I\(y > 1\)"):
        glmm("b ~ x + I(y > 1) + (1 | g)", frame, BINOMIAL)
    monkeypatch.setattr(bfgs, "_MOST_EVALUATIONS", 1)
    with pytest.warns(cvkit.CVWarning, match="did not converge"):
        assert not lmm("y ~ x + (x | g)", frame).converged


@pytest.mark.parametrize("structure", ["(x | g) + (x | h)", "(x | a/g/h)"])
def test_dense_and_sparse_products_agree(frame, structure, monkeypatch):
    fits = []
    for most_pairs in (0, 10**9):
        monkeypatch.setattr(coupling, "_MOST_PAIRS", most_pairs)
        monkeypatch.setattr(coupling, "_FLOPS_PER_PAIR", 0)
        fits.append(lmm(f"y ~ x + {structure}", frame.assign(a=frame.g // 3, h=frame.h // 3)))
    assert fits[0].llf == pytest.approx(fits[1].llf, abs=1e-7)


def test_the_entry_point_is_light():
    code = "import sys, cvkit_mixed.plugin; print({'scipy', 'statsmodels'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.filterwarnings("error")
def test_huge_counts_are_as_good_as_seeing_the_effects(frame):
    rng = np.random.default_rng(1)
    effects = pd.Series(rng.normal(22, 2, 15))
    frame["c"] = rng.poisson(np.exp(effects[frame.g].to_numpy() + frame.x))
    fit = glmm("c ~ x + (1 | g)", frame, POISSON)
    assert list(fit.params) == pytest.approx([effects.mean(), 1], rel=1e-4)
    assert fit.bse["Intercept"] == pytest.approx(effects.sem(ddof=0), rel=1e-3)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("b ~ stray + (1 | g)", {}),
        ("b ~ np.log1p(stray) + (1 | g)", {}),
        ("b ~ x + (stray | g)", {}),
        ("b ~ x + (1 | stray)", {}),
        ("stray ~ x + (1 | g)", {}),
        ("I(stray + 1) ~ x + (1 | g)", {}),
        ("b ~ x + (1 | g)", {"zero_inflation": "stray"}),
        ("b ~ x + (1 | g)", {"offset": "stray"}),
    ],
)
def test_a_misspelt_column_is_not_found_further_up_the_stack(frame, formula, options):
    stray = frame.h.to_numpy()  # noqa: F841
    with pytest.raises(ValueError, match="stray"):
        (lambda: glmm(formula, frame, "poisson", **options))()
    if not options:
        with pytest.raises(ValueError, match="stray"):
            (lambda: lmm(formula, frame))()


def test_the_callers_own_variables_are_found(frame):
    doubled = 2 * frame.x.to_numpy()  # noqa: F841
    found, plain = lmm("y ~ doubled + (1 | g)", frame), lmm("y ~ x + (1 | g)", frame)
    assert 2 * found.params["doubled"] == pytest.approx(plain.params["x"])


@pytest.mark.parametrize(
    "random",
    ["(C(x) | g)", "(bs(x, df=40) || g)", "(bs(x, df=20) | g) + (bs(x, df=19) | h)"],
)
def test_too_many_effects_in_a_row_are_refused(frame, random):
    with pytest.raises(ValueError, match=r"at least (150|41) random effects.*the limit is 40"):
        lmm(f"y ~ x + {random}", frame)


@pytest.mark.parametrize(
    ("response", "family", "options", "example"),
    [
        ("I(h + 0.5)", "poisson", {}, r"\d\.5"),
        ("I(h / 4)", "poisson", {"weights": 2}, r"\d\.5"),
        ("I(h + 0.5)", "negative_binomial", {}, r"\d\.5"),
        ("I(h + 0.5)", "poisson", {"zero_inflation": "1"}, r"\d\.5"),
        ("I(h / 10)", "binomial", {}, r"0\.\d"),
        ("h + I(h + 0.5)", "binomial", {}, r"\d\.5"),
    ],
)
def test_counts_that_are_not_whole_are_warned_of(frame, response, family, options, example):
    with pytest.warns(cvkit.CVWarning, match=f"not a whole number, such as {example}, in"):
        glmm(f"{response} ~ x + (1 | g)", frame, family, **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("response", "family", "weights"),
    [
        ("h", "poisson", 1.5),
        ("I(h / 3)", "poisson", 3),
        ("I(np.round(h / 7, 5))", "binomial", 7),
        ("b", "binomial", 1.5),
        ("h + I(7 - h)", "binomial", 1.5),
        ("I(h + 0.5)", "gamma", None),
    ],
)
def test_rates_proportions_and_weights_are_not_fractional_counts(frame, response, family, weights):
    assert glmm(f"{response} ~ x + (1 | g)", frame, family, weights=weights).converged


def test_a_new_level_of_the_inflation_gets_the_mean_logit_of_those_seen(frame):
    rng = np.random.default_rng(1)
    frame["f"] = rng.choice(list("abc"), 150, p=[0.5, 0.3, 0.2])
    extra = rng.random(150) < frame.f.map({"a": 0.15, "b": 0.4, "c": 0.6})
    frame["c"] = rng.poisson(np.exp(2 + frame.x / 3)) * ~extra
    frame.loc[frame.index[:3], "f"] = "d"
    train, test = frame[3:], frame[:3]
    fit = glmm("c ~ x + (1 | g)", train, "poisson", zero_inflation="0 + f")
    logit = fit.inflation_params.to_numpy() @ train.f.value_counts(normalize=True).sort_index()
    expected = np.exp(fit.predict(test, which="linear")) / (1 + np.exp(logit))
    with pytest.warns(cvkit.CVWarning, match="level of f is absent"):
        assert_allclose(fit.predict(test), expected)
    assert fit.predict(test.assign(f=None)).isna().all()
    for coding in ("f", "C(f, Treatment('c'))", "C(f, Sum)"):
        whole = glmm("c ~ x + (1 | g)", frame, "poisson", zero_inflation=coding)
        with pytest.warns(cvkit.CVWarning, match="absent from the training rows"):
            result = cvkit.cv(whole, folds=[(np.arange(3, 150), np.arange(3))])
        assert_allclose(result.predictions[test.index], expected, rtol=1e-5)
