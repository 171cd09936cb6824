"""Both formula engines, outside names, learned terms, and terms that read other rows."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy.interpolate import make_lsq_spline
from statsmodels import formula as formula_module
from support import cycle, has_note, line, loop, refit_loop

import cvkit

LABELS = cycle(60)


@pytest.fixture(params=["patsy", "formulaic"])
def engine(request, monkeypatch):
    monkeypatch.setattr(formula_module.options, "formula_engine", request.param)
    return request.param


@pytest.mark.parametrize("method", ["auto", "refit"])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x * g + np.log(z)",
        "y ~ 0 + g + x:g",
        "np.log(z) ~ I(x ** 2) + C(event) + (x + y) ** 2",
        "y ~ C(g, Sum) * I(z > 3)",
        "y ~ center(x):z + g",
        "y ~ 0 + standardize(z)",
        "y ~ I(center(x) ** 2) + standardize(np.log(z)):g",
        "y ~ bs(x, df=5, lower_bound=-4, upper_bound=4) * C(event)",
        "y ~ bs(x, knots=[0], degree=2, lower_bound=-4, upper_bound=4)",
        "y ~ 0 + cr(x, df=4)",
        "y ~ cr(x, df=4)",
    ],
)
@pytest.mark.filterwarnings("ignore:The design matrix is rank")
def test_formulas_agree_with_a_plain_loop(data, engine, formula, method):
    def fit(rows):
        return smf.ols(formula, rows).fit()

    result = cvkit.cv(fit(data), folds=LABELS, method=method)
    np.testing.assert_allclose(result.predictions, refit_loop(data, LABELS, fit), 1e-8)
    assert result.notes == ()
    assert pickle.loads(pickle.dumps(result)).baseline == result.baseline


@pytest.mark.parametrize(
    ("engine", "formula"),
    [
        ("formulaic", "y ~ poly(x, 3) + scale(np.log(`a b`))"),
        ("patsy", "y ~ te(cr(x, df=3), cr(z, df=3)) - 1"),
    ],
    indirect=["engine"],
)
def test_each_engines_own_transforms(data, engine, formula):
    data["a b"] = data.z

    def fit(rows):
        return smf.ols(formula, rows).fit()

    np.testing.assert_allclose(
        cvkit.cv(fit(data), folds=LABELS).predictions, refit_loop(data, LABELS, fit), 1e-7
    )


@pytest.mark.parametrize("k", [5, 60])
@pytest.mark.parametrize("missing", [False, True])
def test_a_spline_takes_its_knots_from_training_rows_and_extrapolates(data, engine, k, missing):
    def spline(train, test):
        train = train.sort_values("x")
        knots = np.quantile(train.x, [0, 0, 0, 0, 1 / 3, 2 / 3, 1, 1, 1, 1])
        return make_lsq_spline(train.x, train.y, knots)(test.x)

    if missing:
        data.loc[:9, "y"] = np.nan
    labels, used = cycle(60, k), data.y.notna()
    result = cvkit.cv(smf.ols("y ~ bs(x, df=5)", data).fit(), folds=labels)
    np.testing.assert_allclose(result.predictions, loop(data[used], labels[used], spline), 1e-8)
    assert has_note(result, "bs(x, df=5)", "extrapolated", "fold")


@pytest.mark.parametrize("k", [5, 60])
@pytest.mark.parametrize(
    "term", ["bs(x, df=4, lower_bound=-4, upper_bound=4)", "standardize(x)", "center(x):z"]
)
def test_learned_terms_in_a_glm(data, term, k):
    def fit(rows):
        return smf.glm(f"count ~ {term} + g", rows, family=sm.families.Poisson()).fit()

    labels = cycle(60, k)
    result = cvkit.cv(fit(data), folds=labels)
    np.testing.assert_allclose(result.predictions, refit_loop(data, labels, fit), 1e-6)
    np.testing.assert_allclose(
        result.fold_coefficients.iloc[3], fit(data[labels != 3]).params, 1e-5, 1e-7
    )


@pytest.mark.filterwarnings("ignore")
def test_a_spline_whose_knots_fall_on_its_bounds(data):
    data["x"] = data.x.clip(-0.3, 0.3)
    fit = smf.ols("y ~ bs(x, df=6)", data).fit()
    assert cvkit.cv(fit, seed=1).full == pytest.approx(np.mean(fit.resid**2))


def test_local_functions_and_loop_variables_are_those_of_the_fit(data):
    def make(power):
        def bend(values):
            return abs(values) ** power

        return smf.ols("y ~ bend(x) + I(z ** power)", data).fit()

    fits = [make(power) for power in (1, 2)]
    for power, fit in zip((1, 2), fits, strict=True):
        plain = smf.ols(f"y ~ I(abs(x) ** {power}) + I(z ** {power})", data).fit()
        for select in (None, cvkit.Stepwise(0)):
            got, want = (cvkit.cv(each, seed=1, select=select).value for each in (fit, plain))
            assert got == pytest.approx(want)


def test_a_user_function_that_has_gone_out_of_scope(data, engine):
    def make():
        def halve(values):
            return values / 2

        return smf.ols("y ~ halve(x) + center(z)", data).fit()

    assert cvkit.cv(make(), seed=1).value == pytest.approx(
        cvkit.cv(smf.ols("y ~ x + z", data).fit(), seed=1).value
    )


def test_outside_arrays_follow_their_rows(data, engine):
    outside = data.z.to_numpy()  # noqa: F841
    data.loc[4, "x"] = np.nan
    got = cvkit.cv(smf.ols("y ~ x + center(outside):x", data).fit(), seed=1)
    assert got.value == pytest.approx(
        cvkit.cv(smf.ols("y ~ x + center(z):x", data).fit(), seed=1).value
    )


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "I(x / x.max())",
        "x.rank()",
        "x.shift(1)",
        "np.cumsum(x)",
        "I(m.fillna(m.mean()))",
    ],
)
def test_a_term_that_reads_other_rows_is_evaluated_once(data, term):
    data["m"] = data.x.mask(data.index % 9 == 4)
    data["computed"] = eval(term, {"np": np, "I": lambda v: v, "x": data.x, "m": data.m})
    want = cvkit.cv(smf.ols("y ~ 0 + computed + center(z)", data).fit(), folds=LABELS)
    with pytest.warns(cvkit.CVWarning, match="reads other rows"):
        got = cvkit.cv(smf.ols(f"y ~ 0 + {term} + center(z)", data).fit(), folds=LABELS)
    assert got.value == pytest.approx(want.value)


@pytest.mark.parametrize(
    "term", ["np.where(x > 0, x, 0)", "x.clip(0)", "g.map({'a': 1, 'b': 2, 'c': 4})"]
)
def test_a_row_wise_term_is_not_mistaken_for_one(data, term):
    assert cvkit.cv(smf.ols(f"y ~ {term}", data).fit()).notes == ()


@pytest.mark.parametrize("term", ["y.shift(1)", "y.groupby(g).transform('mean')"])
def test_a_term_that_reads_other_rows_responses_is_refused(data, term):
    with pytest.raises(ValueError, match="reads the response 'y'"):
        cvkit.cv(smf.ols(f"y ~ x + {term}", data).fit())


def test_the_response_keeps_the_scale_of_the_fit(data):
    scaled = data.assign(y=(data.y - data.y.mean()) / data.y.std(ddof=0))
    got = cvkit.cv(smf.ols("standardize(y) ~ x", data).fit(), seed=1)
    assert got.value == pytest.approx(cvkit.cv(smf.ols("y ~ x", scaled).fit(), seed=1).value)


def test_dropped_columns_stay_dropped(data):
    got = cvkit.cv(smf.ols("y ~ center(x) + z + g", data, drop_cols=["z", "g[T.c]"]).fit(), seed=1)
    assert got.value == pytest.approx(
        cvkit.cv(smf.ols("y ~ x + I(g == 'b')", data).fit(), seed=1).value
    )


def test_the_engine_may_be_switched_after_the_fit(data, monkeypatch):
    fit = smf.ols("y ~ bs(x, df=4) + g", data).fit()
    before = cvkit.cv(fit, seed=1, select="stepwise").value
    monkeypatch.setattr(formula_module.options, "formula_engine", "formulaic")
    assert cvkit.cv(fit, seed=1, select="stepwise").value == before


@pytest.mark.parametrize(
    "term", ["bs(x, df=5, lower_bound=-5, upper_bound=5)", "cr(x, df=4, constraints='center')"]
)
def test_a_spline_of_many_repeated_values(term):
    def fit(rows):
        return smf.ols(f"y ~ {term}", rows).fit()

    data, labels = line(3000).round({"x": 1}), cycle(3000, 3)
    np.testing.assert_allclose(
        cvkit.cv(fit(data), folds=labels).predictions, refit_loop(data, labels, fit), atol=1e-10
    )
